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

/// An overlay on `lower`, which goes with the lab's machine.
fn overlay(lower: &str) -> String {
    let mount = r#"cd "$(mktemp -d)" && mkdir upper work merged &&
        mount -t overlay -o "lowerdir=$LOWER,upperdir=upper,workdir=work" overlay merged && echo "$PWD/merged""#;
    sh(mount).env("LOWER", lower).ok()
}

fn start(runtime: &'static str, show: fn(&str) -> String) -> (Bundle, Scratch) {
    let (project, mut bundle) = (Scratch::new(), with_tools(runtime));
    sh(PROJECT).dir(&project).ok();
    // Under an engine both have their image on an overlay. agentrt makes its own for a bare bundle.
    if runtime == "runc" {
        bundle.config["root"]["path"] = json!(overlay("/opt/lab/root"));
    }
    bundle.push("/mounts", json!({"type": "bind", "source": show(project.str()), "destination": "/srv", "options": ["rbind"]}));
    bundle.config["process"]["cwd"] = json!("/srv");
    bundle.start();
    (bundle, project)
}

pub fn times() {
    let [ours, runc] = ["agentrt", "runc"].map(|runtime| start(runtime, str::to_owned));
    // It shows how much of a difference is overlayfs's.
    let overlaid = start("runc", overlay);
    sh("sync").ok();
    let (status, tiny) = (
        "git status --short",
        "for i in $(seq 2000); do /usr/bin/true; done",
    );
    for (work, script, peer, side, rounds) in [
        (
            "a C build in the workspace",
            "make -sB -j2 -C c",
            "runc",
            &runc,
            21,
        ),
        ("`git status` on 50,000 files", status, "runc", &runc, 51),
        (
            "`git status`, against another peer",
            status,
            "runc on a plain overlay",
            &overlaid,
            51,
        ),
        ("2,000 tiny commands", tiny, "runc", &runc, 21),
    ] {
        let row = Row {
            work,
            peer,
            unit: "ms",
            rounds,
        };
        // Timed from inside, to leave the exec out.
        let timed = format!(
            "began=$(date +%s%N); ({script}) >/dev/null || exit; echo $(($(date +%s%N) - began))"
        );
        row.compare([&ours, side], |(bundle, _)| {
            bundle.exec(&timed).ok().parse::<f64>().unwrap() / 1e6
        });
    }
}
