//! `network.ports`: what comes in.

use agentrt_integration::{Profile, Run, eventually, json, sh};

use crate::Network;

const SERVERS: &str = "echo served >/tmp/index.html
    for address in 127.0.0.1:8001 [::1]:8002 0.0.0.0:80 0.0.0.0:9000; do httpd -p $address -h /tmp; done";
const LISTED: [u16; 3] = [8001, 8002, 80];
const UNLISTED: u16 = 9000;

fn profile() -> Profile {
    Profile::new(format!("[network]\nports = {LISTED:?}"))
}

#[test]
fn a_listed_port_is_reached_even_on_localhost_and_another_stays_shut() {
    let network = Network::create();
    let published = LISTED
        .iter()
        .chain([&UNLISTED])
        .map(|port| format!("--publish=127.0.0.1::{port}"));
    let run = Run::busybox()
        .profile(&profile())
        .flags([network.flag()])
        .flags(published);
    let neighbour = network.service("neighbour");
    let (sealed, control) = crate::with_control(run);
    let fetch = |server: &agentrt_integration::Container, port: u16| {
        let address = agentrt_integration::docker(["port", &server.name, &port.to_string()]).ok();
        let inside = format!("wget -qO- http://{}:{port}/", server.name);
        [
            sh(&format!("curl -fsS http://{address}/")).run(),
            neighbour.exec(&inside),
        ]
    };
    for server in [&sealed, &control] {
        server.exec(SERVERS).ok();
    }
    for port in LISTED {
        for answer in fetch(&sealed, port) {
            answer.says("served");
        }
        sealed.log().has(json!({"kind": "ingress", "port": port}));
    }
    for (shut, open) in fetch(&sealed, UNLISTED)
        .iter()
        .zip(fetch(&control, UNLISTED))
    {
        shut.fails();
        open.says("served");
    }
}

#[test]
fn a_listed_port_works_once_its_server_is_up() {
    let sealed = Run::busybox()
        .profile(&profile())
        .flags(["--publish=127.0.0.1::8001"])
        .start();
    let address = agentrt_integration::docker(["port", &sealed.name, "8001"]).ok();
    let fetch = sh(&format!("curl -fsS http://{address}/"));
    fetch.clone().run().fails();
    sealed.exec(SERVERS).ok();
    eventually("the server answers", || {
        fetch.clone().run().contains("served")
    });
}

#[test]
fn ports_are_refused_on_the_hosts_network_and_so_is_the_gates_own() {
    let on_host = Run::busybox().profile(&profile()).flags(["--network=host"]);
    on_host.sh("true").exits(125).says("ports");
    let reserved = Run::busybox().profile(&Profile::new("[network]\nports = [65053]"));
    reserved.sh("true").exits(125).says("the gate's own");
}
