//! One container in a virtual machine, from its boot to `apply`. An emulated boot takes seconds, so the rest is in
//! `vm_in_depth`, and in the topics that run on the engines which end in `+vm`.
//!
//! Engines: docker-28
//! Needs: vm

use agentrt_integration::mock::Site;
use agentrt_integration::{Profile, Run, Scratch, agentrt, json, sh};

#[test]
fn a_guest_works_behind_the_same_walls_and_its_changes_come_out() {
    let allowed = Site::start();
    let other = Site::start();
    let project = Scratch::new();
    project.write(".env", "hunter2");
    let profile = Profile::allowing(&[&allowed.name]);
    let run = Run::busybox().profile(&profile).volume(&project, "/work");
    let run = run.workdir("/work");
    let script = format!(
        "cat /proc/sys/kernel/random/boot_id; id -u; cat .env; /bin/touch /bin/new
         wget -qO page http://{}/; wget -qO- http://{}/; exit 3",
        allowed.name, other.name
    );
    let hosts_boot = sh("cat /proc/sys/kernel/random/boot_id").ok();

    let guest = run
        .clone()
        .flags(["--annotation=agentrt/isolation=vm"])
        .sh(&script);
    guest.exits(3).says("65532").says("Read-only file system");
    guest.never_says(&hosts_boot).never_says("hunter2");
    assert!(other.requests().is_empty());
    let log = guest.log();
    log.has(json!({"kind": "start", "isolation": "vm"}));
    log.has(json!({"kind": "exec", "argv": ["/bin/touch", "/bin/new"], "origin": 0}));
    log.has(json!({"kind": "connect", "verdict": "deny", "host": other.name}));
    assert!(!project.join("page").exists());
    agentrt(["apply", guest.id()]).ok();
    assert_eq!(project.read("page").trim(), Site::GREETING);

    let control = run.control().sh(&script);
    control
        .says(&hosts_boot)
        .says("hunter2")
        .says(Site::GREETING);
    control.never_says("Read-only");
}
