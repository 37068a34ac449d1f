//! `agentrt sandbox --isolation vm`. The topic `sandbox` itself runs on `bare+vm`.

use std::io::Write;
use std::net::TcpListener;

use agentrt_integration::{Cmd, Scratch, USER, agentrt, sh};

fn sandbox(project: &Scratch, flags: &[&str], script: &str) -> Cmd {
    let command = agentrt(["sandbox", "--isolation", "vm"]).args(flags);
    command.args(["--", "sh", "-c", script]).dir(project)
}

#[test]
fn a_user_works_in_it_on_a_terminal_and_takes_the_changes() {
    let project = Scratch::new();
    project.write(".env", "hunter2");
    project.chown(USER);
    let script = "cat .env; echo on $(tty) >/dev/tty; read -r line; echo $line >made; exit 3";
    let mut shell = sandbox(&project, &[], script).as_user().tty().spawn();
    shell.wait_for("on /dev/pts/0");
    shell.send("typed\r");
    shell.finish().exits(3).never_says("hunter2");
    assert!(!project.join("made").exists());
    agentrt(["apply"]).dir(&project).as_user().ok();
    assert_eq!(project.read("made"), "typed\n");

    project.write("table", "heading\nrow\n");
    let script = "{ agentrt sandbox --isolation vm -- head -n 1 >/dev/null; cat; } <table";
    assert_eq!(sh(script).dir(&project).ok(), "row");
}

#[test]
fn ports_lead_in_and_out() {
    let hosts = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = hosts.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || hosts.accept().unwrap().0.write_all(b"from the host"));
    let script = format!(
        "bash -c 'cat </dev/tcp/127.0.0.1/{port}' >page; exec python3 -u -m http.server -b 127.0.0.1 8123"
    );
    let project = Scratch::new();
    let mut server = sandbox(&project, &["-p", "8123", "--host-port", &port], &script).spawn();
    server.wait_for("Serving HTTP");
    assert_eq!(
        sh("curl -fsS http://127.0.0.1:8123/page").ok(),
        "from the host"
    );
}
