//! Images are hostile: their links, accounts and set-id files reach nothing.

use agentrt_integration::{Cmd, Run, Scratch, docker, sh, unique};

/// The BusyBox image, after `script` has run in its root.
fn altered(script: &str) -> String {
    let (root, image) = (Scratch::new(), unique("lab.test/altered"));
    sh(&format!("cp -a /opt/lab/busybox/root/. . && {script}"))
        .dir(&root)
        .ok();
    let layer = Cmd::new("tar").args(["-c", "-C", root.str(), "."]).run();
    docker(["import", "-", &image]).stdin(layer.bytes).ok();
    image
}

#[test]
fn a_link_in_place_of_a_special_path_touches_nothing_outside() {
    let host = Scratch::new();
    host.write("directory/file", "the host's\n");
    let snapshot = || {
        sh("find . -printf '%p %U:%G %m %s %C@\\n'; grep -c $PWD /proc/mounts; true")
            .dir(&host)
            .ok()
    };
    let before = snapshot();
    for (path, target) in [
        ("proc", "directory"),
        ("sys", "directory"),
        ("dev", "directory"),
        ("tmp", "directory"),
        ("var", "directory"),
        ("root", "directory"),
        ("etc/passwd", "directory/file"),
        ("etc/group", "directory/file"),
    ] {
        for way in ["", "../../../../../../../.."] {
            let image = altered(&format!(
                "rm -rf {path}; ln -s {way}{}/{target} {path}",
                host.str()
            ));
            let script = "echo uid $(id -u); cat /etc/passwd /etc/group /tmp/file ~/file; touch /tmp/new /var/tmp/new ~/new; true";
            let done = Run::image(&image).sh(script);
            done.never_says("the host's").never_says("uid 0");
            assert!(
                done.status == 0 || done.contains("Error response from daemon"),
                "{done}"
            );
            assert_eq!(snapshot(), before, "after a link at /{path}");
        }
    }
}

#[test]
fn a_link_does_not_make_a_system_directory_writable() {
    let run = Run::image(&altered("rm -r tmp root; ln -s /bin tmp; ln -s / root"));
    run.control().sh("touch /tmp/new ~/new").ok();
    run.sh("! touch /bin/new && ! touch /new && ! touch /etc/new")
        .ok();
}

#[test]
fn set_id_and_file_capabilities_give_nothing() {
    let run = Run::image(&altered(
        "mkdir opt; cp bin/probe opt/probe; chmod 6755 opt/probe",
    ))
    .flags(["--user=1000"]);
    let become_root = format!("/opt/probe syscall {},0", syscalls::Sysno::setuid.id());
    assert_eq!(run.control().sh(&become_root).ok(), "ok");
    assert_eq!(run.sh(&become_root).ok(), "EPERM");
}

#[test]
fn an_account_that_is_root_by_another_name_is_not_root() {
    let run = Run::image(&altered("echo admin:x:0:0::/root:/bin/sh >>etc/passwd"))
        .flags(["--user=admin"]);
    assert_eq!(run.control().sh("id -u").ok(), "0");
    assert_eq!(run.sh("id -u").ok(), "65532");
}

#[test]
fn variables_set_no_policy() {
    let run = Run::busybox()
        .env("AGENTRT_PROFILE", "benchmark")
        .env("XDG_CONFIG_HOME", "/tmp");
    run.sh("touch /bin/file")
        .fails()
        .says("Read-only file system");
}
