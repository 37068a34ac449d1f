//! The record of commands: it fails none, and a workload cannot slip out of it.
//!
//! Engines: docker-28
//! Image: toolbox

use agentrt_integration::{Run, Scratch, json};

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

/// A program on a read-only mount is recorded through its loader's opening alone, from its second
/// run on. That must not go for one whose loader can be swapped, or that needs none.
#[test]
fn a_program_is_recorded_however_often_it_has_run() {
    let programs = Scratch::new();
    programs.write("main.c", "int main(void) { return 0; }");
    let build =
        "cc -o swappable -Wl,--dynamic-linker=/tmp/ld main.c && cc -o static -static main.c";
    Run::toolbox()
        .control()
        .volume(&programs, "/p")
        .workdir("/p")
        .sh(build)
        .ok();
    let script = r#"
        ln -s /lib*/ld-linux*.so.? /tmp/ld
        for i in 1 2 3; do /bin/true again; /p/static again; /p/swappable again; done
        python3 -c 'if 1:
            import os
            copy = os.memfd_create("ld", 0)
            os.write(copy, open("/tmp/ld", "rb").read())
            os.remove("/tmp/ld")
            os.symlink(f"/proc/self/fd/{copy}", "/tmp/ld")
            os.execv("/p/swappable", ["/p/swappable", "again"])'
    "#;
    let finished = Run::toolbox().volume(&programs, "/p").sh(script);
    finished.ok();
    finished.log().has(json!({"kind": "exit"}));
    for (program, runs) in [("/bin/true", 3), ("/p/static", 3), ("/p/swappable", 4)] {
        let recorded = finished
            .log()
            .matching(json!({"kind": "exec", "argv": [program, "again"]}));
        assert_eq!(recorded.len(), runs, "{program}");
    }
}
