//! What the previous release started and stored, this one controls and opens.
//!
//! Engines: docker-20 docker-28
//! Long: it builds that release

use agentrt_integration::mock::Site;
use agentrt_integration::{Cmd, Profile, Run, Scratch, agentrt, checkout, eventually, json, sh};

/// Puts `binary` in place as a package manager does, and gives the version that then answers.
fn install(binary: &str) -> String {
    sh(r#"install "$BINARY" /usr/bin/agentrt.new && mv /usr/bin/agentrt.new /usr/bin/agentrt"#)
        .env("BINARY", binary)
        .ok();
    agentrt(["--version"]).ok()
}

/// It is the only test here, as it replaces the machine's runtime.
#[test]
fn running_containers_and_their_sessions_outlast_an_upgrade() {
    sh("cp /usr/bin/agentrt /root/current").ok();
    let previous = checkout().join("target/previous/bin/agentrt");
    let previous_version = install(previous.to_str().unwrap());

    let [allowed, later] = [Site::start(), Site::start()];
    let profile = Profile::allowing(&[&allowed.name]);
    let run = Run::busybox().profile(&profile);
    let project = Scratch::new();
    project.write("notes", "first\n");
    let running = run
        .clone()
        .volume(&project, "/work")
        .workdir("/work")
        .start();
    running.exec("echo second >>notes").ok();
    let created = run.prepare(&["id", "-u"]).0;
    let runtime = format!("--runtime={}", profile.name());
    Cmd::new("docker")
        .args(["create", "--name", &created.name, &runtime])
        .args([agentrt_integration::BUSYBOX, "id", "-u"])
        .ok();
    assert_eq!(created.docker(&["start", "-a"]).ok(), "65532");
    let doomed = run.start();

    assert_ne!(install("/root/current"), previous_version);

    let walls = "id -u; probe open-write /proc/self/comm; grep '^Seccomp:' /proc/self/status";
    assert_eq!(running.exec(walls).ok(), "65532\nEACCES\nSeccomp:\t2");
    running.exec("no-such-program").exits(127);
    let fetch = |site: &Site| format!("wget -qO- http://{}/", site.name);
    assert_eq!(running.exec(&fetch(&allowed)).ok(), Site::GREETING);
    running.exec(&fetch(&later)).fails().says("403");
    agentrt(["allow", running.id(), &later.name]).ok();
    assert_eq!(running.exec(&fetch(&later)).ok(), Site::GREETING);
    agentrt(["revoke", running.id(), &later.name]).ok();
    running.exec(&fetch(&later)).fails().says("403");

    let joiner = run
        .clone()
        .flags(["--network", &format!("container:{}", running.name)]);
    assert_eq!(joiner.sh(&fetch(&allowed)).ok(), Site::GREETING);

    running.docker(&["update", "--pids-limit", "50"]).ok();
    running.docker(&["pause"]).ok();
    assert_eq!(running.inspect(".State.Status"), "paused");
    running.docker(&["unpause"]).ok();
    running.docker(&["top"]).run().exits(0).says("sleep 3600");
    running.exec("echo third >>notes").ok();
    running.docker(&["stop", "-t", "1"]).ok();
    running.log().has(json!({"kind": "exit"}));
    agentrt(["log", running.id(), "--check"]).ok();
    agentrt(["diff", running.id()])
        .run()
        .says("+second")
        .says("+third");
    agentrt(["apply", running.id()]).ok();
    assert_eq!(project.read("notes"), "first\nsecond\nthird\n");

    // A session that the previous release began goes on in one chain.
    assert_eq!(created.docker(&["start", "-a"]).ok(), "65532");
    eventually("both ends are on record", || {
        created.log().matching(json!({"kind": "exit"})).len() == 2
    });
    agentrt(["log", created.id(), "--check"]).ok();

    let id = doomed.id().to_owned();
    doomed.docker(&["rm", "--force"]).ok();
    let remains = format!("find /run/docker/runtime-* /sys/fs/cgroup -name '*{id}*'");
    assert_eq!(sh(&remains).run().stdout, "");
    eventually("no helper is left", || {
        sh("exec pgrep '^agentrt-'").run().status == 1
    });
}
