//! Every client reaches allowed hosts, and nothing else leaves.
//!
//! Engines: docker-28
//! Long engines: docker-28+gvisor docker-28@arm64
//! On arm64: an_address_is another_port a_listed_port_works a_wildcard_covers a_tunnel_to another_sites_host every_thread
//! Needs: toolbox

mod addresses;
mod clients;
mod fallback;
mod ingress;
mod limits;
mod live;
mod name_servers;
mod names;
mod shared_hosts;
mod streams;
mod upstream;

use agentrt_integration::mock::trusting_toolbox;
use agentrt_integration::{Container, Output, Profile, Run, Value, docker, json, unique};

/// The two ways in which a client comes to the gate, as flags for curl.
const PROXIED_AND_CAPTURED: [&str; 2] = ["", "--noproxy '*'"];

/// A running toolbox that may reach `rules`, and its control under runc.
fn allowing(rules: &[&str]) -> (Container, Container) {
    with_control(trusting_toolbox().profile(&Profile::allowing(rules)))
}

fn with_control(run: Run) -> (Container, Container) {
    (run.start(), run.control().start())
}

#[track_caller]
fn python(container: &Container, program: &str, arguments: &[&str]) -> Output {
    let argv = [&["python3", "-c", program], arguments].concat();
    container.exec_with(&[], &argv).run()
}

fn connect(verdict: &str, host: &str) -> Value {
    json!({"kind": "connect", "verdict": verdict, "host": host})
}

/// A user-defined network, as Compose makes. Declare it before its containers, to outlive them.
struct Network(String);

impl Network {
    fn create() -> Self {
        let name = unique("net");
        docker(["network", "create", &name]).ok();
        Self(name)
    }

    fn flag(&self) -> String {
        format!("--network={}", self.0)
    }

    /// A web server on it under runc, on port 8000, whose page says `served`.
    fn service(&self, alias: &str) -> Container {
        let flags = [self.flag(), format!("--network-alias={alias}")];
        let service = Run::busybox().control().flags(flags).start();
        service
            .exec("echo served >/tmp/index.html && httpd -p 8000 -h /tmp")
            .ok();
        service
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        docker(["network", "rm", &self.0]).attempt();
    }
}
