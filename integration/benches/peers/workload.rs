//! What the guards cost a workload.

use agentrt_integration::{Bundle, Scratch, json, sh};

use crate::{Row, with_tools};

/// 50,000 files under git, and 100 C files with a makefile.
const PROJECT: &str = r#"
    for directory in $(seq 500); do
        mkdir -p tree/$directory
        for file in $(seq 100); do echo $directory >tree/$directory/$file; done
    done
    mkdir c
    for unit in $(seq 100); do
        printf '#include <stdio.h>\n#include <stdlib.h>\nint f%s(void) { return printf("%%d", rand()); }\n' $unit >c/$unit.c
    done
    printf 'all: $(patsubst %%.c,%%.o,$(wildcard *.c))\n\tar rc all.a $^\n' >c/Makefile
    git init -q && git add -A && git -c user.name=lab -c user.email=lab@lab.test -c gc.auto=0 -c maintenance.auto=false commit -qm files
"#;

pub const BUILD: &str = "make -sB -j2 -C c";
pub const STATUS: &str = "git status --short";
pub const TINY: &str = "for i in $(seq 2000); do /usr/bin/true; done";

/// An overlay on `lower`, which goes with the lab's machine.
fn overlay(lower: &str) -> String {
    let mount = r#"cd "$(mktemp -d)" && mkdir upper work merged &&
        mount -t overlay -o "lowerdir=$LOWER,upperdir=upper,workdir=work" overlay merged && echo "$PWD/merged""#;
    sh(mount).env("LOWER", lower).ok()
}

/// Under an engine both runtimes have their image on an overlay. agentrt makes its own for a bare bundle.
pub fn image(runtime: &str, directory: &str) -> String {
    match runtime {
        "runc" => overlay(directory),
        _ => directory.into(),
    }
}

/// Starts `bundle` with `project` for its working directory.
pub fn work_in(bundle: &mut Bundle, project: &str) {
    bundle.push(
        "/mounts",
        json!({"type": "bind", "source": project, "destination": "/srv", "options": ["rbind"]}),
    );
    bundle.config["process"]["cwd"] = json!("/srv");
    bundle.start();
}

pub fn start(runtime: &'static str, show: fn(&str) -> String) -> (Bundle, Scratch) {
    let (project, mut bundle) = (Scratch::new(), with_tools(runtime));
    sh(PROJECT).dir(&project).ok();
    bundle.config["root"]["path"] = json!(image(runtime, "/opt/lab/root"));
    work_in(&mut bundle, &show(project.str()));
    (bundle, project)
}

pub fn times() {
    let [ours, runc] = ["agentrt", "runc"].map(|runtime| start(runtime, str::to_owned));
    // It shows how much of a difference is overlayfs's.
    let overlaid = start("runc", overlay);
    sh("sync").ok();
    for (work, script, peer, side, rounds) in [
        ("a C build in the workspace", BUILD, "runc", &runc, 21),
        ("`git status` on 50,000 files", STATUS, "runc", &runc, 51),
        (
            "`git status`, against another peer",
            STATUS,
            "runc on a plain overlay",
            &overlaid,
            51,
        ),
        ("2,000 tiny commands", TINY, "runc", &runc, 21),
    ] {
        let row = Row {
            work,
            peer,
            unit: "ms",
            rounds,
        };
        row.compare([&ours, side], |(bundle, _)| timed(bundle, script));
    }
}

/// In milliseconds, and from inside, to leave the exec out.
pub fn timed(bundle: &Bundle, script: &str) -> f64 {
    let timed = format!(
        "began=$(date +%s%N); ({script}) >/dev/null || exit; echo $(($(date +%s%N) - began))"
    );
    bundle.exec(&timed).ok().parse::<f64>().unwrap() / 1e6
}
