//! `agentrt sandbox --isolation gvisor`. The topic `sandbox` itself runs on `bare+gvisor`.

use agentrt_integration::{Cmd, Profile, Scratch, USER, agentrt, sh};

fn sandbox(project: &Scratch, flags: &[&str], argv: &[&str]) -> Cmd {
    let command = agentrt(["sandbox", "--isolation", "gvisor"]).args(flags);
    command.arg("--").args(argv).dir(project)
}

#[test]
fn root_and_a_user_work_in_it_and_take_the_changes() {
    for as_whom in [|it| it, Cmd::as_user] {
        let project = Scratch::new();
        project.write(".env", "hunter2");
        project.chown(USER);
        let script = "uname -r; id -u; cat .env; cat /dev/stdin >made; exit 3";
        let run = as_whom(sandbox(&project, &[], &["sh", "-c", script]))
            .stdin("typed")
            .run();
        run.exits(3)
            .says("65532")
            .never_says("hunter2")
            .never_says(&sh("uname -r").ok());
        assert!(!project.join("made").exists());
        as_whom(agentrt(["apply"]).dir(&project)).ok();
        assert_eq!(project.read("made"), "typed");

        project.write("table", "heading\nrow\n");
        let script = "{ agentrt sandbox --isolation gvisor -- head -n 1 >/dev/null; cat; } <table";
        assert_eq!(as_whom(sh(script).dir(&project)).ok(), "row");

        let script = "echo on /dev/tty >/dev/tty; read -r line; echo got $line";
        let mut shell = as_whom(sandbox(&project, &[], &["sh", "-c", script]))
            .tty()
            .spawn();
        shell.wait_for("on /dev/tty");
        shell.send("it\r");
        shell.finish().exits(0).says("got it");
    }
}

#[test]
fn without_a_cgroup_memory_is_limited_all_the_same() {
    let project = Scratch::new();
    project.chown(USER);
    let profile = Profile::new("limits.memory = '200MiB'");
    let path = profile.path().display().to_string();
    let allocate = |mebibytes: u32| {
        let program = format!("import time; held = b'x' * ({mebibytes} << 20); time.sleep(2)");
        sandbox(
            &project,
            &["--profile", &path],
            &["python3", "-c", &program],
        )
        .as_user()
        .run()
    };
    allocate(50).ok();
    allocate(400).exits(137).says("memory");
}
