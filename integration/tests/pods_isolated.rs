//! Pods of the RuntimeClasses `agentrt-gvisor` and `agentrt-vm`.
//!
//! Engines: kubernetes+gvisor
//! Long engines: kubernetes+vm

use agentrt_integration::pod::{Pod, container, idle, kubectl};
use agentrt_integration::{Log, eventually, is_vm, json, sh};

#[test]
fn members_have_their_own_kernels_and_statuses_and_share_localhost() {
    let isolation = if is_vm() { "vm" } else { "gvisor" };
    let class = format!("agentrt-{isolation}");
    let server = container(
        "server",
        "echo page >/tmp/index.html; exec httpd -f -p 127.0.0.1:8080 -h /tmp",
        json!({}),
    );
    let client = container(
        "client",
        "until wget -qO- localhost:8080 2>/dev/null; do sleep 0.2; done; exit 42",
        json!({}),
    );
    let pod = Pod::create(
        &class,
        json!({"restartPolicy": "Never", "containers": [client, server]}),
    );
    assert_eq!(
        pod.status("/containerStatuses/0/state/terminated/exitCode"),
        42
    );
    assert_eq!(kubectl(&["logs", &pod.0, "-c", "client"]).ok(), "page");
    assert_ne!(pod.exec("server", "uname -r").ok(), sh("uname -r").ok());
    assert_eq!(pod.exec("server", "hostname").ok(), pod.0);
    Log::of(&pod.session(1))
        .has(json!({"kind": "start", "isolation": isolation, "profile": "kubernetes"}));
    let pause = if is_vm() { "native" } else { isolation };
    Log::of(&pod.0).has(json!({"kind": "start", "isolation": pause}));

    let sharing = Pod::create(
        &class,
        json!({"shareProcessNamespace": true, "containers": [idle("main")]}),
    );
    eventually("it is refused", || {
        let events = sharing.describe();
        events.contains("refused to") && events.contains("the pid namespace")
    });
}
