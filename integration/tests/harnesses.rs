//! Docker, driven as agent harnesses drive it: mostly through exec, as root.
//!
//! Engines: docker-20 docker-28
//! Image: toolbox

use agentrt_integration::{Cmd, Output, Profile, Run, Scratch, TOOLBOX, build_image, unique};

/// With the Docker SDK for Python: files go in by `put_archive` after the start, a patch is applied
/// in the image's own repository, and a script installs into the image's environment and runs tests.
#[test]
fn swe_bench() {
    let image = build_image(&format!(
        "FROM {TOOLBOX}
         WORKDIR /testbed
         RUN python3 -m venv --without-pip /opt/conda && echo '. /opt/conda/bin/activate' >/root/.bashrc \
          && echo 'def answer(): return 41' >code_under_test.py && git init -q && git add -A \
          && git -c user.name=t -c user.email=t@example.test commit -qm first"
    ));
    let harness = r#"
import docker, io, sys, tarfile
PATCH = b"""--- a/code_under_test.py
+++ b/code_under_test.py
@@ -1 +1 @@
-def answer(): return 41
+def answer(): return 42
"""
EVAL = b"""set -e
source /root/.bashrc
git config --global --add safe.directory /testbed
echo /testbed >$(python -c 'import site; print(site.getsitepackages()[0])')/editable.pth
cd /; python -c 'import code_under_test; print("answer", code_under_test.answer())'
echo "uid $(id -u)"; grep CapEff /proc/self/status
"""
def put(directory, name, content):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo(name)
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
    assert container.put_archive(directory, archive.getvalue())
def run(command):
    status, output = container.exec_run(command, workdir="/testbed", user="root")
    print(output.decode())
    assert status == 0, command
container = docker.from_env().containers.create(
    sys.argv[1], "tail -f /dev/null", user="root", detach=True, cap_add=["SYS_ADMIN"], runtime=sys.argv[2])
try:
    container.start()
    put("/tmp", "patch.diff", PATCH)
    run("git apply --verbose /tmp/patch.diff")
    put("/", "eval.sh", EVAL)
    run("/bin/bash /eval.sh")
    run("git -c core.fileMode=false diff")
    put("/testbed", "late.py", b"")
    run("sh -c 'echo pass >>late.py'")
finally:
    container.remove(force=True)
"#;
    let profile = Profile::new("[filesystem]\nwritable = ['...', '/opt/conda']");
    let python = Cmd::new("python3").args(["-c", harness, &image, &profile.name()]);
    (python.run().exits(0))
        .says("answer 42")
        .says("uid 65532")
        .says("CapEff:\t0000000000000000")
        .says("+def answer(): return 42");
}

/// With the command line: `sleep 2h` in `/`, and each action a login shell of its own. Its agent
/// works anywhere in the image, which is what the `benchmark` profile is for.
#[test]
fn mini_swe_agent() {
    let image = build_image(&format!(
        "FROM {}\nRUN echo 'export READY=yes' >/root/.bashrc; chmod 700 /root; mkdir /testbed; echo old >/testbed/f",
        agentrt_integration::BUSYBOX
    ));
    let plain = Run::image(&image).workdir("/").flags(["--rm"]);
    let benchmark = plain
        .clone()
        .profile(&Profile::new("extends = 'benchmark'"));
    for (run, place) in [(plain, "/tmp"), (benchmark, "/testbed")] {
        let container = run.start_sh("exec sleep 2h");
        let act = |action: &str| -> Output {
            let flags = ["-w", "/", "-e", "PAGER=cat"];
            container.exec_with(&flags, &["sh", "-lc", action]).run()
        };
        assert_eq!(
            act(". /root/.bashrc; echo $READY $PAGER $PWD").ok(),
            "yes cat /"
        );
        act(&format!(
            "cd {place} && echo new >f; sleep 600 >/dev/null 2>&1 & echo $! >/tmp/pid"
        ))
        .ok();
        assert_eq!(
            act(&format!("kill $(cat /tmp/pid) && cat {place}/f")).ok(),
            "new"
        );
        act("exit 3").exits(3);
    }
}

/// With Compose: `runtime:`, `init: true` and no network. A tool server is put under /var/tmp, and
/// later execs talk to it on a port of localhost.
#[test]
fn inspect() {
    let (project, name) = (Scratch::new(), unique("inspect"));
    let service = format!(
        "version: '2.4'
services:
  default:
    image: {TOOLBOX}
    runtime: agentrt
    init: true
    command: tail -f /dev/null
    network_mode: none
    stop_grace_period: 1s
"
    );
    project.write("docker-compose.yml", service);
    let compose = |args: &[&str]| {
        Cmd::new("docker-compose")
            .args(["-p", &name])
            .args(args)
            .dir(&project)
    };
    let exec = |script: &str| {
        compose(&[
            "exec", "-T", "--user", "root", "default", "sh", "-ec", script,
        ])
    };
    compose(&["up", "-d"]).ok();
    let steps = [
        exec("mkdir /var/tmp/tools; cat >/var/tmp/tools/serve; chmod 700 /var/tmp/tools/serve")
            .stdin("#!/bin/sh\ncd /var/tmp/tools; echo ready >status; exec python3 -m http.server 5555\n"),
        exec("nohup /var/tmp/tools/serve >/dev/null 2>&1 &"),
        exec("curl -4 -fs --retry 60 --retry-delay 1 --retry-connrefused localhost:5555/status; id -u; cat /proc/1/comm"),
    ]
    .map(Cmd::run);
    let down = compose(&["down", "--volumes"]).run();
    assert_eq!(
        steps.map(|step| step.ok()),
        ["", "", "ready\n65532\ndocker-init"]
    );
    down.ok();
}
