//! What the guards cost a workload.

use agentrt_integration::{Scratch, json, sh};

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

pub fn times() {
    let sides = ["agentrt", "runc"].map(|runtime| {
        let (project, mut bundle) = (Scratch::new(), with_tools(runtime));
        sh(PROJECT).dir(&project).ok();
        bundle.push("/mounts", json!({"type": "bind", "source": project.str(), "destination": "/srv", "options": ["rbind"]}));
        bundle.config["process"]["cwd"] = json!("/srv");
        bundle.start();
        (bundle, project)
    });
    for (work, script) in [
        ("a C build in the workspace", "make -sB -j2 -C c"),
        ("`git status` on 50,000 files", "git status --short"),
        (
            "2,000 tiny commands",
            "for i in $(seq 2000); do /usr/bin/true; done",
        ),
    ] {
        let row = Row {
            work,
            peer: "runc",
            unit: "ms",
            rounds: 7,
        };
        // Timed from inside, to leave the exec out.
        let timed = format!(
            "began=$(date +%s%N); ({script}) >/dev/null || exit; echo $(($(date +%s%N) - began))"
        );
        row.compare(&sides, |(bundle, _)| {
            bundle.exec(&timed).ok().parse::<f64>().unwrap() / 1e6
        });
    }
}
