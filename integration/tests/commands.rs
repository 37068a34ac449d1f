//! The record of commands: it fails none, and a workload cannot slip out of it.
//!
//! Engines: docker-28
//! Image: toolbox

use agentrt_integration::{Run, json};

/// A handler without `SA_RESTART` turns any wait that can be interrupted into `EINTR`.
const STORM: &str = r#"
import os, signal
failed = 0
for _ in range(300):
    if os.fork() == 0:
        signal.signal(signal.SIGWINCH, lambda *_: None)
        me = os.getpid()
        if os.fork() == 0:
            try:
                while os.getppid() == me:
                    os.kill(me, signal.SIGWINCH)
            finally:
                os._exit(0)
        signal.pause()
        try:
            os.execv("/bin/true", ["stormed"])
        finally:
            os._exit(1)
    failed += os.wait()[1] != 0
print(failed)
"#;

#[test]
fn no_signal_makes_a_watched_execve_fail() {
    let finished = Run::toolbox()
        .flags(["--init"])
        .run(&["python3", "-c", STORM]);
    assert_eq!(finished.ok(), "0");
    finished.log().has(json!({"kind": "exit"}));
    assert_eq!(
        finished
            .log()
            .matching(json!({"kind": "exec", "argv": ["stormed"]}))
            .len(),
        300
    );
}

#[test]
fn each_way_to_run_a_program_is_recorded_once() {
    let script = r#"
        printf '#!/bin/sh\n' >/tmp/script; chmod +x /tmp/script; /tmp/script as-script
        cp /bin/true /tmp/copy; /tmp/copy as-copy
        "$(ls /lib*/ld-linux*.so.? | head -n 1)" /bin/true by-loader
        python3 -c 'import os; os.execve(os.open("/bin/true", os.O_RDONLY), ["x", "by-descriptor"], {})'
        python3 -c 'import os; f = os.memfd_create("m"); os.write(f, open("/bin/true", "rb").read()); os.execve(f, ["x", "from-memory"], {})'
        python3 -c 'import os, threading; threading.Thread(target=os.execv, args=("/bin/true", ["x", "from-thread"])).start()'
    "#;
    let finished = Run::toolbox().sh(script);
    finished.ok();
    finished.log().has(json!({"kind": "exit"}));
    let commands = finished.log().matching(json!({"kind": "exec"}));
    for mark in [
        "as-script",
        "as-copy",
        "by-loader",
        "by-descriptor",
        "from-memory",
        "from-thread",
    ] {
        let marked = commands
            .iter()
            .filter(|it| it["argv"].as_array().unwrap().last().unwrap() == mark);
        assert_eq!(marked.count(), 1, "{mark}");
    }
}

#[test]
fn a_daemon_stays_with_the_exec_that_started_it() {
    let container = Run::toolbox().start();
    container.exec("true").ok();
    container
        .exec("(setsid sh -c 'sleep 0.3; /bin/echo daemon' >/dev/null 2>&1 &)")
        .ok();
    container
        .log()
        .has(json!({"kind": "exec", "argv": ["/bin/echo", "daemon"], "origin": 2}));
}
