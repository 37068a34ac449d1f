//! A kernel without nftables: no capture, and no hole.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use agentrt_integration::mock::{Site, dns};
use agentrt_integration::{Profile, Run, Scratch, docker, eventually, json, sh};

use crate::{connect, with_control};

/// Runs agentrt where `socket(AF_NETLINK, _, NETLINK_NETFILTER)` fails as it does on such a kernel.
const WITHOUT_NFTABLES: &str = r#"#!/usr/bin/python3
import ctypes, errno, os, struct, sys
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
program = [
    (LOAD, 0, 0, 0), (IF_EQUAL, 0, 5, SYS_SOCKET),
    (LOAD, 0, 0, 16), (IF_EQUAL, 0, 3, 16),
    (LOAD, 0, 0, 32), (IF_EQUAL, 0, 1, 12),
    (RETURN, 0, 0, 0x50000 | errno.EPROTONOSUPPORT), (RETURN, 0, 0, 0x7FFF0000),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code))) == 0
os.execv("/usr/bin/agentrt", ["agentrt", *sys.argv[1:]])
"#;

#[test]
fn without_tproxy_the_container_is_still_sealed_and_the_proxy_works() {
    let (allowed, other, scratch) = (Site::start(), Site::start(), Scratch::new());
    let profile = Profile::allowing(&[&allowed.name]);
    let wrapper = WITHOUT_NFTABLES.replace("SYS_SOCKET", &libc::SYS_socket.to_string());
    let wrapper = scratch.write("runtime", wrapper);
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    let runtime = json!({"path": wrapper, "runtimeArgs": ["--profile", profile.name()]});
    sh(&format!(
        "cd /etc/docker && jq '.runtimes[\"no-nftables\"] = {runtime}' daemon.json >new &&
         mv new daemon.json && kill -HUP $(cat /var/run/docker.pid)"
    ))
    .ok();
    eventually("Docker knows the runtime", || {
        docker(["info"]).run().contains("no-nftables")
    });

    let fetch = |proxy: &str, host: &str| format!("wget -Y {proxy} -qO- http://{host}/");
    let (captured, control) = with_control(Run::busybox().profile(&profile));
    let sealed = Run::busybox().flags(["--runtime=no-nftables"]).start();
    sealed
        .exec(&fetch("on", &allowed.name))
        .says(Site::GREETING);
    sealed.exec(&fetch("on", &other.name)).fails().says("403");
    sealed.exec(&fetch("off", &other.name)).fails();
    for host in [&allowed.name, &other.address.to_string()] {
        sealed
            .exec(&fetch("off", host))
            .fails()
            .says("Network is unreachable");
    }
    assert!(other.requests().is_empty() && !dns::was_asked(&other.name));
    sealed.log().has(connect("deny", &other.name));
    sealed
        .log()
        .has(json!({"kind": "dns", "verdict": "deny", "host": other.name}));
    let start = sealed.log().has(json!({"kind": "start"}));
    assert!(start["notes"].to_string().contains("nft_tproxy"), "{start}");

    captured
        .exec(&fetch("off", &allowed.name))
        .says(Site::GREETING);
    control
        .exec(&fetch("off", &other.name))
        .says(Site::GREETING);
}
