//! The isolation `gvisor` against plain runsc, and against `native`.

use agentrt_integration::{Profile, Scratch, json};

use crate::lifecycle::{call, life};
use crate::network::{self, ORIGIN};
use crate::{Row, as_docker_would, milliseconds, with_tools, workload};

const OURS: &str = "agentrt-gvisor";

fn row<'a>(work: &'a str, peer: &'a str, unit: &'a str, rounds: usize) -> Row<'a> {
    Row {
        work,
        peer,
        unit,
        rounds,
    }
}

pub fn costs() {
    for (runtime, peer) in [
        ("/opt/lab/runsc-offline", "runsc, with no network"),
        ("agentrt", "native"),
    ] {
        let sides =
            [OURS, runtime].map(|runtime| (runtime, as_docker_would(runtime, &["/bin/true"])));
        row("gVisor: create, start, exit, delete", peer, "ms", 41)
            .compare(sides.each_ref(), |(runtime, bundle)| life(runtime, bundle));
    }
    execs();
    download();
    let sides = [OURS, "agentrt"].map(|runtime| workload::start(runtime, str::to_owned));
    for (work, script) in [
        ("gVisor: a C build in the workspace", workload::BUILD),
        ("gVisor: `git status` on 50,000 files", workload::STATUS),
        ("gVisor: 2,000 tiny commands", workload::TINY),
    ] {
        row(work, "native", "ms", 3).compare(sides.each_ref(), |(bundle, _)| {
            workload::timed(bundle, script)
        });
    }
}

fn execs() {
    let sides =
        [OURS, "agentrt"].map(|runtime| (runtime, as_docker_would(runtime, &["sleep", "3600"])));
    let each = |verb: &[&str]| {
        sides
            .iter()
            .for_each(|(runtime, bundle)| call(runtime, bundle, &[verb, &[&bundle.id]].concat()))
    };
    each(&["run", "--detach"]);
    row("gVisor: exec of /bin/true", "native", "ms", 41).compare(
        sides.each_ref(),
        |(runtime, bundle)| {
            milliseconds(|| call(runtime, bundle, &["exec", &bundle.id, "/bin/true"]))
        },
    );
    each(&["delete", "--force"]);
}

fn download() {
    let files = Scratch::new();
    let (_origin, address) = network::origin(&files);
    let profile = Profile::allowing(&[&format!("{ORIGIN}:8080")]);
    let sides = [
        (OURS, ORIGIN.into()),
        ("/opt/lab/runsc", address.to_string()),
    ]
    .map(|(runtime, host)| {
        let mut bundle = with_tools(runtime);
        bundle.config["annotations"] = json!({"agentrt/profile": profile.name()});
        bundle.start();
        (bundle, host)
    });
    row(
        "gVisor: 1 GiB download",
        "runsc on the host's network",
        "MB/s",
        11,
    )
    .compare(sides.each_ref(), |(bundle, host)| {
        network::download(bundle, &format!("http://{host}:8080"))
    });
}
