//! Compilers, package managers, debuggers and a browser.

use agentrt_integration::{Profile, Run, Scratch, agentrt, json};

use crate::{work, work_in};

const HELLO: &str = "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n";

#[test]
fn make_compiles_in_tmp_and_the_result_runs() {
    let script = "cp main.c /tmp; make -s -j2 -C /tmp main; /tmp/main; make -s main; ./main";
    assert_eq!(work(&[("main.c", HELLO)], script), "hello\nhello");
}

#[test]
fn the_user_has_a_name_and_can_make_a_key() {
    let script = "whoami; mkdir -p ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id; cut -d' ' -f1 ~/.ssh/id.pub";
    assert_eq!(work(&[], script), "sandbox\nssh-ed25519");
}

#[test]
fn pip_installs_under_home_and_onto_the_path_with_or_without_a_venv() {
    let setup = "from setuptools import setup
setup(name='greet', version='1', py_modules=['greet'], entry_points={'console_scripts': ['greet=greet:main']})";
    let files = [
        ("setup.py", setup),
        ("greet.py", "def main(): print('hello')"),
    ];
    let script = "pip wheel -q --no-index --no-build-isolation -w dist . >&2
        pip install -q --no-index dist/*.whl >&2; greet; command -v greet
        python3 -m venv ~/venv; ~/venv/bin/pip install -q --no-index dist/*.whl >&2; ~/venv/bin/greet";
    assert_eq!(work(&files, script), "hello\n/root/.local/bin/greet\nhello");
}

#[test]
fn npm_installs_globally_under_home_and_onto_the_path() {
    let files = [
        (
            "package.json",
            r#"{"name": "greet", "version": "1.0.0", "bin": "greet.js"}"#,
        ),
        ("greet.js", "#!/usr/bin/env node\nconsole.log('hello')"),
    ];
    let script =
        "npm pack >&2; npm install -g --offline ./greet-1.0.0.tgz >&2; greet; command -v greet";
    assert_eq!(work(&files, script), "hello\n/root/.local/bin/greet");
}

#[test]
fn debuggers_and_the_sanitiser_work_under_coding() {
    let dir = Scratch::new();
    dir.write("main.c", HELLO);
    let coding = Run::toolbox().profile(&Profile::new("extends = 'coding'"));
    let script = "gcc -fsanitize=address -o checked main.c; ./checked; gcc -g -o main main.c
        strace -e trace=write ./main; gdb -batch -ex 'break main' -ex run -ex continue ./main";
    (work_in(coding, &dir, script))
        .says("write(1, \"hello")
        .says("Breakpoint 1, main ()")
        .says("exited normally");
    Run::toolbox()
        .sh("strace true")
        .fails()
        .says("Operation not permitted");
}

#[test]
fn headless_chromium_renders_and_does_not_flood_the_log() {
    let dir = Scratch::new();
    dir.write(
        "page.html",
        "<body><script>document.body.append(6 * 7, ' rendered')</script>",
    );
    let script = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
        --disable-component-update --no-first-run --dump-dom --screenshot=shot.png file:///work/page.html";
    let run = Run::toolbox()
        .volume(&dir, "/work")
        .workdir("/work")
        .sh(script);
    run.exits(0).says("42 rendered");
    run.log().has(json!({"kind": "exit"}));
    let denials = run.log().matching(json!({"kind": "syscall"}));
    assert!(denials.len() < 50, "{denials:?}");
    assert!(!dir.join("shot.png").exists());
    agentrt(["diff", run.id(), "--stat"]).run().says("shot.png");
}

/// The manual lists these, each with a way round.
#[test]
fn what_needs_root_or_namespaces_fails_and_its_way_round_works() {
    let script = "mkdir -p p/DEBIAN p/usr/bin; cp /bin/echo p/usr/bin/tool
        printf 'Package: p\\nVersion: 1\\nArchitecture: all\\nMaintainer: t\\nDescription: t\\n' >p/DEBIAN/control
        dpkg-deb -b p p.deb >/dev/null 2>&1
        dpkg -i p.deb 2>/dev/null || echo no install; su -c true </dev/null 2>/dev/null || echo no root
        unshare -U true 2>/dev/null || echo no namespace; dpkg -x p.deb ~/.local; ~/.local/usr/bin/tool unpacked";
    assert_eq!(
        work(&[], script),
        "no install\nno root\nno namespace\nunpacked"
    );
}
