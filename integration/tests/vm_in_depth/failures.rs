//! A machine that dies ends its container, with a record, and what it had written is there.

use agentrt_integration::{Container, Run, Scratch, agentrt, json, sh};

use crate::{on_the_host, with_qemu};

/// The real QEMU, with a monitor in the inner network, and a name for the link's port.
const WITH_A_MONITOR: &str = r#"exec /usr/bin/qemu-system-x86_64 "${@/virtserialport/virtserialport,id=port}" -monitor tcp:127.0.0.2:4444,server=on,wait=off"#;

fn dies_with(words: &str, kill: impl FnOnce(&Container)) {
    let dir = Scratch::new();
    let project = Scratch::new();
    let profile = with_qemu(&dir, "", WITH_A_MONITOR);
    let run = Run::busybox().profile(&profile).volume(&project, "/work");
    let container = run.workdir("/work").start();
    container
        .exec("seq 200000 >synced; sync; echo plain >unsynced")
        .ok();
    let mut exec = container
        .exec_with(&[], &["sh", "-c", "echo waiting; sleep 3600"])
        .spawn();
    exec.wait_for("waiting");

    kill(&container);
    assert_eq!(container.wait(), 137);
    exec.finish().exits(137);
    let record = container
        .log()
        .has(json!({"kind": "limit", "reason": "helper"}));
    assert!(
        record["detail"].as_str().unwrap().contains(words),
        "{record}"
    );
    agentrt(["apply", container.id()]).ok();
    sh("seq 200000 | cmp - synced && grep -qx plain unsynced")
        .dir(&project)
        .ok();
}

fn tell_the_monitor(container: &Container, command: &str) {
    let qemu = on_the_host(container, "qemu");
    let talk = format!("exec 3<>/dev/tcp/127.0.0.2/4444; echo {command} >&3; cat <&3");
    sh(&format!("nsenter -t {qemu} -n bash -c '{talk}'")).attempt();
}

#[test]
fn when_qemu_is_killed() {
    dies_with("QEMU has ended with status 137", |container| {
        sh(&format!("kill -KILL {}", on_the_host(container, "qemu"))).ok();
    });
}

#[test]
fn when_virtiofsd_is_killed() {
    dies_with("virtiofsd has ended with status 137", |container| {
        sh(&format!(
            "kill -KILL {}",
            on_the_host(container, "virtiofsd")
        ))
        .ok();
    });
}

/// No signal can kill a kernel's first process, so it is made to fail.
#[test]
fn when_the_guests_init_dies() {
    dies_with("agentrt's init: cannot hear the host", |container| {
        tell_the_monitor(container, "device_del port");
    });
}

/// As its kernel does when it panics.
#[test]
fn when_the_guest_resets() {
    dies_with("the guest has stopped", |container| {
        tell_the_monitor(container, "system_reset");
    });
}
