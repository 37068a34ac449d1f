//! Podman's runtime `agentrt-gvisor`. The promises are in `promises`, on the engines that end in `+gvisor`.
//!
//! Engines: podman-4 podman-5-rootless
//! Needs: gvisor

use agentrt_integration::{BUSYBOX, agentrt, docker, sh};

/// Podman remembers a container's runtime, but not that runtime's flags.
#[test]
fn a_container_that_is_started_later_is_under_gvisor_each_time() {
    agentrt(["install", "podman", "--isolation=gvisor"]).ok();
    let hosts = sh("uname -r").ok();
    for (runtime, has_the_hosts_kernel) in [("agentrt", true), ("agentrt-gvisor", false)] {
        let id = docker(["--runtime", runtime, "create", BUSYBOX, "uname", "-r"]).ok();
        for _ in 0..2 {
            let kernel = docker(["start", "--attach", &id]).ok();
            assert!(!kernel.is_empty());
            assert_eq!(kernel == hosts, has_the_hosts_kernel, "{runtime}");
        }
        docker(["rm", &id]).ok();
    }

    agentrt(["uninstall", "podman"])
        .run()
        .says("still need the link");
    docker(["--runtime=agentrt-gvisor", "create", BUSYBOX, "true"])
        .run()
        .fails();
}
