//! How the cost grows with what runs and what is stored.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use agentrt_integration::{Bundle, Scratch, agentrt, sh};
use ring::digest::{SHA256, digest};

use crate::{Row, lifecycle, milliseconds};

fn time(data: &Path, words: &str) -> f64 {
    let mut command = Command::new("agentrt");
    command.arg("--data-dir").arg(data).args(words.split(' '));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    milliseconds(|| assert!(command.status().unwrap().success(), "{words} failed"))
}

fn row<'a>(work: &'a str, peer: &'a str, rounds: usize) -> Row<'a> {
    Row {
        work,
        peer,
        unit: "ms",
        rounds,
    }
}

/// The latest 60 are real, and the rest copies.
fn store_sessions(data: &Path, count: usize) {
    let project = Scratch::new();
    let run = || {
        agentrt(["--data-dir"])
            .arg(data)
            .args(["sandbox", "--", "true"])
            .dir(&project)
            .ok()
    };
    run();
    let present = fs::read_dir(data.join("sessions")).unwrap().count();
    for index in present..count - 60 {
        let copy = data.join(format!("sessions/copy-{index}"));
        fs::create_dir(&copy).unwrap();
        for file in ["meta.json", "log.jsonl"] {
            fs::copy(data.join("last").join(file), copy.join(file)).unwrap();
        }
    }
    (0..60).for_each(|_| _ = run());
}

/// A session `s` of so many commands, ten to a parent, chained as docs/audit.md says.
fn with_log(records: u64) -> Scratch {
    let data = Scratch::new();
    let mut log = BufWriter::new(File::create(data.write("sessions/s/log.jsonl", "")).unwrap());
    let mut hash = String::from("s");
    for seq in 1..=records {
        let parent = seq / 10;
        let line = format!(
            r#"{{"v":1,"seq":{seq},"time":"2026-01-02T03:04:05.000000Z","kind":"exec","argv":["cc","-c","file{seq}.c"],"path":"/usr/bin/cc","cwd":"/work","pid":{seq},"id":{seq},"parent":{parent},"origin":0"#
        );
        let sum = digest(&SHA256, (hash + &line).as_bytes());
        hash = sum
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        writeln!(log, r#"{line},"hash":"{hash}"}}"#).unwrap();
    }
    log.flush().unwrap();
    data.write(
        "sessions/s/head.json",
        format!(r#"{{"seq":{records},"hash":"{hash}"}}"#),
    );
    data
}

/// Has a sandbox rewrite each of the project's files, a hundred to a directory.
fn change_all((data, project): &(Scratch, Scratch)) {
    in_sandbox(data, project, "for file in */*; do echo more >>$file; done");
}

fn in_sandbox(data: &Scratch, project: &Scratch, script: &str) {
    let sandbox = agentrt(["--data-dir", data.str(), "sandbox", "--", "sh", "-c"]);
    sandbox.arg(script).dir(project).limit(600).ok();
    sh("sync").ok();
}

pub fn growth() {
    let (many, few) = (Path::new("/var/lib/agentrt"), Scratch::new());
    store_sessions(many, 5000);
    store_sessions(&few, 100);
    row("`sessions`, with 5,000 stored", "with 100", 51)
        .compare([&many, &&*few], |data| time(data, "sessions"));
    let running: Vec<_> = (0..200).map(|_| Bundle::running()).collect();
    lifecycle::whole_life("create to delete, with 200 running and 5,000 stored");
    drop(running);

    let logs = [1_000_000, 100_000].map(with_log);
    for words in ["log s", "log s --check", "tree s"] {
        let work = format!("`{}` of a million records", words.replace(" s", ""));
        row(&work, "of a tenth", 3).compare(logs.each_ref(), |data| time(data, words));
    }
}

/// A project of a hundred files to a directory, all of which a sandbox has rewritten.
fn changed_project(directories: usize) -> (Scratch, Scratch) {
    let files = format!(
        "for d in $(seq {directories}); do mkdir $d; for f in $(seq 100); do echo old >$d/$f; done; done"
    );
    let site = (Scratch::new(), Scratch::new());
    sh(&files).dir(&site.1).ok();
    change_all(&site);
    site
}

pub fn changes() {
    let added = "text=$(seq 500); for d in $(seq 200); do mkdir -p $d; for f in $(seq 100); do echo $text >$d/$f; done; done";
    let original = Scratch::new();
    sh(added).dir(&original).limit(600).ok();
    for (work, replaces) in [("new", false), ("replaced", true)] {
        let target = || {
            let target = Scratch::new();
            let old = added.replace("seq 500", "seq 499");
            sh(if replaces { &old } else { ":" }).dir(&target).ok();
            sh("sync").ok();
            target
        };
        let apply = || {
            let (data, project) = (Scratch::new(), target());
            in_sandbox(&data, &project, added);
            time(&data, "apply last")
        };
        let copy = || {
            let (copy, target) = (format!("cp -a {}/. .; sync", original.str()), target());
            milliseconds(|| _ = sh(&copy).dir(&target).ok())
        };
        let ways: [&dyn Fn() -> f64; 2] = [&apply, &copy];
        let work = format!("`apply` of 20,000 {work} files");
        row(&work, "`cp -a` and `sync`", 5).compare(ways.each_ref(), |way| way());
    }

    let sites = [1000, 100].map(changed_project);
    row("`diff` of 100,000 changed files", "of a tenth", 3)
        .compare(sites.each_ref(), |site| time(&site.0, "diff last"));
    row("`apply` of them", "of a tenth", 1).compare(sites.each_ref(), |site| {
        let elapsed = time(&site.0, "apply last");
        change_all(site);
        elapsed
    });
}
