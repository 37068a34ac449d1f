//! `--network container:X` shares one pair of namespaces, one gate and one policy.

use agentrt_integration::mock::Site;
use agentrt_integration::{Container, Profile, Run, json};

fn joining(owner: &Container) -> Run {
    Run::busybox().flags([format!("--network=container:{}", owner.name)])
}

fn fetch(host: &str) -> String {
    format!("wget -Y off -qO- http://{host}/")
}

#[test]
fn a_joiner_shares_localhost_and_the_gate() {
    let (allowed, other) = (Site::start(), Site::start());
    let profile = Profile::allowing(&[&allowed.name]);
    let owner = Run::busybox().profile(&profile).start();
    owner
        .exec("echo owner >/tmp/index.html; httpd -p 80 -h /tmp")
        .ok();
    let joiner = joining(&owner).profile(&profile).start();
    assert_eq!(joiner.exec(&fetch("localhost")).ok(), "owner");
    assert_eq!(joiner.exec(&fetch(&allowed.name)).ok(), Site::GREETING);
    joiner.exec(&fetch(&other.name)).fails();
    for member in [&owner, &joiner] {
        member
            .log()
            .has(json!({"verdict": "deny", "host": other.name}));
    }
}

#[test]
fn the_gate_serves_until_the_last_member_ends() {
    let site = Site::start();
    let profile = Profile::allowing(&[&site.name]);
    let owner = Run::busybox().profile(&profile).start();
    let joiner = joining(&owner).profile(&profile).start();
    let gate = format!("agentrt gate -- {}", owner.id());
    let gate_runs = || {
        agentrt_integration::Cmd::new("pgrep")
            .args(["-f", &gate])
            .run()
            .status
            == 0
    };
    owner.docker(&["kill"]).ok();
    // Docker takes the outer interface away with its owner, but the gate still answers.
    joiner
        .exec("wget -qO- http://denied.test/")
        .fails()
        .says("403");
    assert!(gate_runs());
    joiner.docker(&["kill"]).ok();
    agentrt_integration::eventually("the gate has gone", || !gate_runs());
}

#[test]
fn a_joiner_with_another_policy_is_refused() {
    let owner = Run::busybox().start();
    let wider = Profile::allowing(&["example.test"]);
    joining(&owner)
        .profile(&wider)
        .sh("true")
        .exits(125)
        .says("network");
    joining(&owner).sh("true").ok();
}

#[test]
fn joining_a_runc_container_opens_nothing() {
    let (allowed, other) = (Site::start(), Site::start());
    let stranger = Run::busybox().control().start();
    stranger
        .exec("echo stranger >/tmp/index.html; httpd -p 80 -h /tmp")
        .ok();
    let run = joining(&stranger).profile(&Profile::allowing(&[&allowed.name]));
    let (joiner, control) = (run.start(), run.control().start());
    joiner.exec(&fetch(&allowed.name)).ok();
    for host in ["localhost", &other.name] {
        control.exec(&fetch(host)).ok();
        joiner.exec(&fetch(host)).fails();
    }
}
