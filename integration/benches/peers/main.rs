//! agentrt against its peers, in turns. `integration/bench` builds and runs it.

mod agent;
mod gvisor;
mod lifecycle;
mod network;
mod packages;
mod sandbox;
mod scale;
mod vm;
mod workload;

use std::time::Instant;

use agentrt_integration::{Bundle, Value, json, sh};

fn main() {
    let groups: [(&str, fn()); 12] = [
        ("lifecycle", lifecycle::times),
        ("busy", lifecycle::on_a_busy_machine),
        ("sandbox", sandbox::start),
        ("memory", lifecycle::memory),
        ("network", network::rates),
        ("workload", workload::times),
        ("packages", packages::install),
        ("scale", scale::growth),
        ("changes", scale::changes),
        ("agent", agent::start),
        ("gvisor", gvisor::costs),
        ("vm", vm::costs),
    ];
    let asked: Vec<_> = std::env::args().skip(1).collect();
    for name in &asked {
        assert!(
            groups.iter().any(|(group, _)| group == name),
            "no group is called {name}"
        );
    }
    // The lab installs it in memory, in small pages, which are slower to map than the peers' files on the disk.
    sh("install /usr/bin/agentrt /var/tmp && ln -sf /var/tmp/agentrt /usr/bin && sync").ok();
    println!("| Work | agentrt | Peer | Ratio | Its quartiles |\n|---|---|---|---|---|");
    for (name, group) in groups {
        // The virtual machine has a lab of its own.
        if asked.is_empty() && name != "vm" || asked.iter().any(|asked| asked == name) {
            group();
        }
    }
}

/// One line of the table.
struct Row<'a> {
    work: &'a str,
    peer: &'a str,
    unit: &'a str,
    rounds: usize,
}

impl Row<'_> {
    /// Measures agentrt and the peer in turns, after one round to warm up, and prints the medians.
    /// The ratio is taken within each round, as a shared machine's speed drifts.
    fn compare<T>(&self, [ours, theirs]: [&T; 2], measure: impl Fn(&T) -> f64) {
        let round = |_| [ours, theirs].map(&measure);
        let rounds: Vec<_> = (0..=self.rounds).map(round).collect();
        let quartiles = |figure: fn(&[f64; 2]) -> f64| {
            let mut samples: Vec<_> = rounds[1..].iter().map(figure).collect();
            samples.sort_by(f64::total_cmp);
            [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4])
        };
        let (ours, theirs) = (quartiles(|it| it[0])[1], quartiles(|it| it[1])[1]);
        let [low, ratio, high] = quartiles(|it| it[0] / it[1]);
        let Self {
            work, peer, unit, ..
        } = self;
        println!(
            "| {work} | {ours:.1} {unit} | {peer}: {theirs:.1} {unit} | {ratio:.2} | {low:.2} to {high:.2} |"
        );
    }
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

/// BusyBox under Docker's default spec, less the files that only Docker has.
fn as_docker_would(runtime: &'static str, argv: &[&str]) -> Bundle {
    let mut bundle = Bundle::new("").under(runtime);
    let mut config: Value =
        serde_json::from_str(include_str!("../../fixtures/docker-28-default.config.json")).unwrap();
    config["mounts"]
        .as_array_mut()
        .unwrap()
        .retain(|mount| mount["type"] != "bind");
    config["root"] = json!({"path": "rootfs"});
    config["process"]["args"] = json!(argv);
    config["linux"]["cgroupsPath"] = bundle.config["linux"]["cgroupsPath"].take();
    bundle.config = config;
    bundle.save();
    bundle
}

/// A container that waits, with the machine's own programs, on the machine's network.
fn with_tools(runtime: &'static str) -> Bundle {
    let mut bundle = as_docker_would(runtime, &["sleep", "3600"]);
    bundle.config["root"] = json!({"path": "/opt/lab/root", "readonly": true});
    bundle.config["process"]["env"] = json!(["PATH=/usr/bin"]);
    bundle.config["linux"]["sysctl"] = json!({});
    let namespaces = bundle.config["linux"]["namespaces"].as_array_mut().unwrap();
    namespaces.retain(|namespace| namespace["type"] != "network");
    bundle.push(
        "/mounts",
        json!({"type": "tmpfs", "source": "tmpfs", "destination": "/tmp"}),
    );
    bundle
}
