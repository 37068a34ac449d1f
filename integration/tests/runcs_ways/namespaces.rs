//! Namespaces that a spec names by path.

use agentrt_integration::{Bundle, Cmd, json};

use crate::{WAIT, both};

#[test]
fn a_namespace_of_another_type_is_refused() {
    for kind in ["network", "uts", "ipc", "user"] {
        let mut bundle = Bundle::new("echo ran");
        let listed = bundle.config["linux"]["namespaces"].as_array_mut().unwrap();
        listed.retain(|it| it["type"] != kind);
        listed.push(json!({"type": kind, "path": "/proc/1/ns/cgroup"}));
        bundle.run().fails().says("another type");
    }
}

#[test]
fn a_user_namespace_is_joined() {
    let ids = json!([{"containerID": 0, "hostID": 200_000, "size": 65536}]);
    let [_, mut first] = both(WAIT);
    first.push("/linux/namespaces", json!({"type": "user"}));
    first.config["linux"]["uidMappings"] = ids.clone();
    first.config["linux"]["gidMappings"] = ids;
    first.start();
    let path = format!("/proc/{}/ns/user", first.pid());
    let namespace = Cmd::new("readlink").arg(&path).ok();

    let script = "readlink /proc/self/ns/user; id -u; grep CapPrm /proc/self/status";
    let expected = format!("{namespace}\n1000\nCapPrm:\t0000000000000000");
    let [_, mut second] = both(WAIT);
    second.push("/linux/namespaces", json!({"type": "user", "path": path}));
    second.start();
    assert_eq!(second.exec(script).ok(), expected);
    assert_eq!(second.script("stat -c %u /proc/$(cat pid)").ok(), "201000");

    // One that would make the workload the host's root is not.
    let mut third = Bundle::new(WAIT);
    third.push(
        "/linux/namespaces",
        json!({"type": "user", "path": "/proc/1/ns/user"}),
    );
    third.run().fails().says("which ids to map");
}
