//! What is particular to Podman. The promises themselves are in `promises`.
//!
//! Engines: podman-4 podman-5 podman-4-rootless podman-5-rootless

use agentrt_integration::mock::Site;
use agentrt_integration::{Engine, Profile, Run, Scratch, USER, agentrt, docker, json, sh, unique};

fn podman(args: &[&str]) -> agentrt_integration::Cmd {
    docker(["--runtime=/usr/bin/agentrt"]).args(args)
}

#[test]
fn statuses_terminals_and_stop_are_as_under_runc() {
    for run in [Run::busybox().control(), Run::busybox()] {
        run.sh("exit 7").exits(7);
        run.run(&["nonesuch"]).exits(127);
        run.run(&["/etc/group"]).exits(126);
        run.clone()
            .flags(["-t"])
            .sh("tty")
            .exits(0)
            .says("/dev/pts/0");
        let container = run.start();
        container.exec("exit 8").exits(8);
        container
            .exec_with(&["-t"], &["tty"])
            .run()
            .exits(0)
            .says("/dev/pts/");
        container.docker(&["stop", "-t", "0"]).ok();
        assert_eq!(container.wait(), 137);
        container.docker(&["start"]).ok();
        container.exec("true").ok();
    }
}

#[test]
fn a_refusal_reaches_the_user_in_words() {
    Run::busybox()
        .volume("/proc", "/door")
        .sh("echo started")
        .fails()
        .says("/door")
        .never_says("started");
}

#[test]
fn read_only_keeps_its_scratch_directories() {
    Run::busybox()
        .flags(["--read-only"])
        .sh("touch /tmp/a /var/tmp/a /run/a && ! touch /bin/a")
        .ok();
}

#[test]
fn init_is_pid_one() {
    Run::busybox()
        .flags(["--init"])
        .sh("cat /proc/1/comm; exit 4")
        .exits(4)
        .says("init");
}

#[test]
fn cp_goes_in_and_out() {
    let (container, host) = (Run::busybox().start(), Scratch::new());
    let inside = |path: &str| format!("{}:{path}", container.name);
    docker([
        "cp",
        host.write("in", "text").to_str().unwrap(),
        &inside("/tmp/in"),
    ])
    .ok();
    container.exec("cat /tmp/in >/tmp/out").ok();
    docker(["cp", &inside("/tmp/out"), host.str()]).ok();
    assert_eq!(host.read("out"), "text");
}

fn edit_and_apply(run: Run) {
    let project = Scratch::new();
    project.write("notes", "original\n");
    let container = run.volume(&project, "/work").workdir("/work").start();
    container
        .exec("echo edited >notes; mkdir new; echo new >new/file")
        .ok();
    container.docker(&["stop", "-t", "0"]).ok();
    assert_eq!(project.read("notes"), "original\n");
    container.log().has(json!({"kind": "exit"}));
    agentrt(["diff", &container.name])
        .run()
        .exits(0)
        .says("+edited");
    agentrt(["apply", container.id()]).ok();
    let owner = if Engine::current().is_rootless() {
        USER
    } else {
        0
    };
    assert_eq!(
        sh("cat notes; stat -c %u new/file").dir(&project).ok(),
        format!("edited\n{owner}")
    );
}

#[test]
fn the_workspace_holds_changes_until_applied() {
    edit_and_apply(Run::busybox());
}

#[test]
fn keep_id_keeps_the_user_and_the_guards() {
    let run = Run::busybox().flags(["--userns=keep-id"]);
    if !Engine::current().is_rootless() {
        // Root has no id worth keeping: Podman or agentrt refuses, or the sandbox user stands in.
        run.sh("echo uid $(id -u)")
            .never_says("uid 0")
            .never_says("panicked");
        return;
    }
    let guards =
        "id -u; grep CapBnd /proc/self/status; probe open-write /proc/self/comm; touch /tmp/a";
    let expected = format!("{USER}\nCapBnd:\t0000000000000000\nEACCES");
    assert_eq!(run.sh(guards).ok(), expected);
    assert_eq!(run.start().exec(guards).ok(), expected);
    edit_and_apply(run);
}

#[test]
fn runtime_flags_set_policy_and_annotations_cannot_widen_it() {
    let site = Site::start();
    let fetch = format!("wget -qO- http://{}/", site.name);
    let with = |flag: String| Run::busybox().flags([flag]);
    assert_eq!(
        with(format!("--runtime-flag=allow={}", site.name))
            .sh(&fetch)
            .ok(),
        Site::GREETING
    );
    with(format!("--annotation=agentrt/allow={}", site.name))
        .sh(&fetch)
        .fails()
        .says("Podman");
    assert_eq!(site.requests().len(), 1);
    with("--annotation=agentrt/timeout=1s".into())
        .sh("sleep 3600")
        .exits(137);
}

#[test]
fn a_pod_shares_localhost_and_one_gate() {
    let (allowed, other, pod) = (Site::start(), Site::start(), unique("pod"));
    let profile = Profile::allowing(&[&allowed.name]);
    let flag = format!("--runtime-flag=profile={}", profile.path().display());
    podman(&[&flag, "pod", "create", "--name", &pod]).ok();
    let member = Run::busybox().profile(&profile).flags(["--pod", &pod]);
    let (server, client) = (member.start(), member.start());
    server
        .exec("echo page >/tmp/index.html; httpd -p 80 -h /tmp")
        .ok();
    let fetch = |host: &str| client.exec(&format!("wget -Y off -qO- http://{host}/"));
    assert_eq!(fetch("localhost").ok(), "page");
    assert_eq!(fetch(&allowed.name).ok(), Site::GREETING);
    fetch(&other.name).fails();
    server
        .log()
        .has(json!({"verdict": "deny", "host": other.name}));
    podman(&["pod", "rm", "--force", "--time=0", &pod]).ok();
}

#[test]
fn a_rootfs_of_the_users_is_never_written() {
    let rootfs = Scratch::new();
    sh("cp -r /opt/lab/busybox/root/. .").dir(&rootfs).ok();
    rootfs.write("tmp/kept", "kept");
    let script = "cat /tmp/kept; touch /tmp/new ~/new";
    assert_eq!(
        podman(&[
            "run",
            "--rm",
            "--rootfs",
            rootfs.str(),
            "/bin/sh",
            "-c",
            script
        ])
        .ok(),
        "kept"
    );
    assert_eq!(sh("find tmp root -type f").dir(&rootfs).ok(), "tmp/kept");
}

#[test]
fn a_restart_without_flags_keeps_those_of_the_last_start() {
    let (project, name) = (Scratch::new(), unique("kept"));
    if Engine::current().is_rootless() {
        project.chown(USER);
    }
    let volume = format!("--volume={}:/workspace", project.str());
    let strictly = [
        "--runtime-flag=profile=strict",
        "run",
        "-d",
        "--name",
        &name,
        &volume,
    ];
    podman(&strictly)
        .args(["lab.test/busybox:1", "sleep", "600"])
        .ok();
    let write = || docker(["exec", &name, "touch", "/workspace/new"]).run();
    docker(["restart", "-t", "0", &name]).ok();
    write().fails().says("Read-only file system");

    docker(["stop", "-t", "0", &name]).ok();
    podman(&["--runtime-flag=profile=default", "start", &name]).ok();
    write().exits(0);
    docker(["rm", "-f", "-t", "0", &name]).ok();
}

#[test]
fn what_mounts_conf_injects_is_dropped_like_a_pods_token() {
    let host = Scratch::new();
    host.write("secrets/entitlement", "hunter2");
    let listing = host.write(
        "mounts.conf",
        format!("{}/secrets:/run/secrets\n", host.str()),
    );
    let run = Run::busybox().flags([format!("--default-mounts-file={}", listing.display())]);
    let script = "cat /run/secrets/entitlement $AGENTRT_POLICY; true";
    run.control().sh(script).says("hunter2");
    run.sh(script)
        .never_says("hunter2")
        .says("service_account_token");
}
