//! Pretending moves no wall.

use std::fs;
use std::os::unix::fs::MetadataExt;

use agentrt_integration::{Cmd, DEBIAN, Run, Scratch, agentrt, docker, json, unique};

use crate::under;

#[test]
fn to_the_kernel_it_is_the_sandbox_user_with_nothing() {
    let shared = Scratch::new();
    let run = Run::image(DEBIAN).volume(&shared, "/shared");
    let script = "id -u; grep -E '^(Uid|CapEff|CapBnd|NoNewPrivs)' /proc/self/status; touch /shared/file 2>&1";
    let expected = "0\nUid:\t65532\t65532\t65532\t65532\nCapEff:\t0000000000000000\nCapBnd:\t0000000000000000\n\
        NoNewPrivs:\t1\ntouch: cannot touch '/shared/file': Read-only file system\n";
    let benchmark = under("benchmark", &run);
    assert_eq!(benchmark.sh(script).stdout, expected);
    assert_eq!(benchmark.start().exec(script).stdout, expected);
    assert_eq!(
        under("coding", &run)
            .run(&["sudo", "sh", "-c", script])
            .stdout,
        expected
    );
    assert_eq!(under("coding", &run).sh("id -u").ok(), "65532");
    run.control().sh(script).exits(0).says("Uid:\t0");
}

#[test]
fn nothing_pretended_reaches_the_host() {
    let script = "chown 7:7 old; echo a >new; mkdir directory; chown 0:7 new directory; cp new setuid; chmod 6755 setuid; mknod device c 1 3; true";
    let attributes = |project: &Scratch| {
        Cmd::new("getfattr")
            .args(["-R", "-d", "-m", "-", "."])
            .dir(project)
            .ok()
    };
    let project = Scratch::new();
    project.write("old", "a\n");
    project.chown(1000);
    let run = Run::image(DEBIAN)
        .volume(&project, "/work")
        .workdir("/work");
    let ended = under("benchmark", &run).sh(&format!("{script}; stat -c %u:%g old new"));
    assert_eq!(ended.ok(), "7:7\n0:7");
    ended.log().has(json!({"kind": "exit"}));
    agentrt(["diff", ended.id()])
        .run()
        .says("new")
        .never_says("old");
    agentrt(["apply", ended.id()]).run().says("setuid");
    for name in ["old", "new"] {
        let file = fs::metadata(project.join(name)).unwrap();
        assert_eq!(
            (file.uid(), file.gid(), file.mode() & 0o7000),
            (1000, 1000, 0)
        );
    }
    assert!(!project.join("device").exists() && !project.join("setuid").exists());
    assert_eq!(attributes(&project), "");

    run.control().sh(script).ok();
    assert_eq!(fs::metadata(project.join("old")).unwrap().uid(), 7);
}

#[test]
fn a_committed_image_runs_elsewhere_with_the_pretended_owners_and_without_a_word() {
    const LOOK: &str = "su - dev -c 'id -un; touch ~/new'
        stat -c '%n %u:%g %a' /etc/passwd /etc/shadow /home/dev/* /usr/given /usr/given/* /usr/bin/passwd /usr/bin/chage";
    let elsewhere = |run: &Run| {
        let container = run.start();
        let give_away = "useradd -m dev && su dev -c 'touch ~/own' && mkdir /home/dev/roots \
            && install -d -o 7 -g 8 /usr/given && install -g 42 -m 2755 /bin/true /usr/given/program";
        container.exec(give_away).ok();
        container.docker(&["restart", "-t", "0"]).ok();
        container.exec("mkdir /usr/given/later").ok();
        let image = unique("lab.test/committed");
        docker(["commit", &container.name, &image]).ok();
        let looked = Run::image(&image).control().sh(LOOK);
        (looked.ok(), looked.stderr.clone())
    };
    let run = Run::image(DEBIAN);
    let expected = elsewhere(&run.control());
    assert!(expected.0.contains("/usr/given 7:8"), "{expected:?}");
    assert_eq!(elsewhere(&under("benchmark", &run)), expected);
}

#[test]
fn verify_passes_under_both_profiles() {
    for profile in ["coding", "benchmark"] {
        agentrt(["verify", "--engine", "docker", "--profile", profile]).ok();
    }
}
