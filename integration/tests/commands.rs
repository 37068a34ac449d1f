//! The record of commands: it fails none, and a workload cannot slip out of it.
//!
//! Engines: docker-28
//! Needs: toolbox

use agentrt_integration::{Bundle, Run, Scratch, TOOLBOX, agentrt, build_image, json, sh};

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

/// Builds `main.c` as `static`, as `dynamic`, and as `swappable`, whose loader is `/tmp/ld`.
const BUILD: &str = "echo 'int main(void) { return 0; }' >main.c && cc -o static -static main.c && \
    cc -o dynamic main.c && cc -o swappable -Wl,--dynamic-linker=/tmp/ld main.c";

/// The warden passes over no file that changed within about a second of the start.
fn let_the_image_age() {
    std::thread::sleep(std::time::Duration::from_secs(2));
}

/// A program of the image is recorded through its loader's opening alone, from its second run on.
/// That must not go for one whose loader can be swapped, or that needs none.
#[test]
fn a_program_is_recorded_however_often_it_has_run() {
    let image = build_image(&format!("FROM {TOOLBOX}\nRUN mkdir /p && cd /p && {BUILD}"));
    let_the_image_age();
    let script = r#"
        ln -s /lib*/ld-linux*.so.? /tmp/ld
        for i in 1 2 3; do /p/dynamic again; /p/static again; /p/swappable again; done
        python3 -c 'if 1:
            import os
            copy = os.memfd_create("ld", 0)
            os.write(copy, open("/tmp/ld", "rb").read())
            os.remove("/tmp/ld")
            os.symlink(f"/proc/self/fd/{copy}", "/tmp/ld")
            os.execv("/p/swappable", ["/p/swappable", "again"])'
    "#;
    let finished = Run::image(&image).sh(script);
    finished.ok();
    finished.log().has(json!({"kind": "exit"}));
    for (program, runs) in [("/p/dynamic", 3), ("/p/static", 3), ("/p/swappable", 4)] {
        let recorded = finished
            .log()
            .matching(json!({"kind": "exec", "argv": [program, "again"]}));
        assert_eq!(recorded.len(), runs, "{program}");
    }
}

#[test]
fn a_program_that_the_host_overwrites_is_still_recorded() {
    let programs = Scratch::new();
    let run = Run::toolbox().volume(&programs, "/p");
    run.control().workdir("/p").sh(BUILD).ok();
    let_the_image_age();
    let container = run.start();
    container.exec("/p/dynamic before").ok();
    sh("cat static >dynamic").dir(&programs).ok();
    container.exec("/p/dynamic after").ok();
    container
        .log()
        .has(json!({"argv": ["/p/dynamic", "after"]}));
}

/// Keeps a file of the image by its other name, and then rewrites it through a mapping, of which
/// fanotify hears nothing.
const REWRITE: &str = r#"
import mmap, os, subprocess
kept = os.open("/tmp/link", os.O_RDONLY)
os.remove("/tmp/link")
subprocess.run(["/p/padded", "before"], check=True)
static = open("/p/static", "rb").read()
with open(f"/proc/self/fd/{kept}", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
    memory[:len(static)] = static
assert open("/p/padded", "rb").read().startswith(static)
subprocess.run(["/p/padded", "after"], check=True)
"#;

/// An overlay would part the two names, so the image is a plain directory, as under Podman's `vfs`.
#[test]
fn a_program_that_is_rewritten_through_a_hard_link_is_still_recorded() {
    let store = Scratch::new();
    let pack = format!(
        "mkdir /p && cd /p && {BUILD} && cat dynamic static >padded && chmod 755 padded && cd / &&
         ln p/padded tmp/link && mkdir -p store/vfs/dir/image && cp -a --parents p tmp lib lib64 usr/lib64 \
         usr/bin/python3* usr/lib/python3.* usr/lib/*/ld-linux* usr/lib/*/lib[cmz].so* usr/lib/*/libexpat* \
         store/vfs/dir/image"
    );
    Run::toolbox()
        .control()
        .volume(&store, "/store")
        .sh(&pack)
        .ok();
    let_the_image_age();
    let mut bundle = Bundle::new("");
    bundle.config["root"] = json!({"path": store.join("vfs/dir/image")});
    bundle.config["process"]["args"] = json!(["python3", "-c", REWRITE]);
    store.write("userdata/config.json", bundle.config.to_string());
    let podmans = store.join("userdata");
    bundle
        .verb(&["run", "--bundle", podmans.to_str().unwrap()])
        .ok();
    agentrt(["log", &bundle.id, "--json"])
        .run()
        .says(r#""argv":["/p/padded","after"]"#);
}
