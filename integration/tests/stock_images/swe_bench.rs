//! The Docker calls of SWE-bench, whose own images are too large to build here.

use agentrt_integration::{Cmd, Profile, TOOLBOX, build_image, idmaps_overlays};

/// With the Docker SDK for Python: files go in by `put_archive` after the start, a patch is applied
/// in the image's own repository, and a script installs into the image's environment and runs tests.
#[test]
fn swe_bench() {
    let image = build_image(&format!(
        "FROM {TOOLBOX}
         WORKDIR /testbed
         ENV PATH=/opt/conda/bin:$PATH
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
    run(sys.argv[3])
finally:
    container.remove(force=True)
"#;
    let profile = Profile::new("");
    // Without an idmap, a file that is put in later stays root's.
    let edit = match idmaps_overlays() {
        true => "sh -c 'echo pass >>late.py'",
        false => "sh -c 'echo pass >new && mv -f new late.py'",
    };
    let python = Cmd::new("python3").args(["-c", harness, &image, &profile.name(), edit]);
    (python.run().exits(0))
        .says("answer 42")
        .says("uid 65532")
        .says("CapEff:\t0000000000000000")
        .says("+def answer(): return 42");
}
