//! A data directory with no room left: in bytes, or in inodes.

use agentrt_integration::{Bundle, Cmd, Output, Scratch, agentrt, json, sh};

/// A small data directory, and a project.
struct Site {
    data: Scratch,
    project: Scratch,
}

impl Site {
    fn new() -> Self {
        Self::with("size=2m,nr_inodes=300")
    }

    fn with(options: &str) -> Self {
        let (data, project) = (Scratch::new(), Scratch::new());
        let mount = format!("mount -t tmpfs -o {options},mode=700 tmpfs");
        sh(&format!("{mount} {}", data.str())).ok();
        project.write("file", "old\n");
        Self { data, project }
    }

    fn verb(&self, words: &str) -> Cmd {
        agentrt(["--data-dir", self.data.str()])
            .args(words.split(' '))
            .dir(&self.project)
    }

    fn sandbox(&self, script: &str) -> Output {
        self.verb("sandbox -- sh -c").arg(script).run()
    }

    fn last(&self) -> String {
        sh("basename $(readlink last)").dir(&self.data).ok()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        Cmd::new("umount")
            .args(["--lazy", self.data.str()])
            .attempt();
    }
}

const FILLERS: [&str; 2] = [
    "! cat /dev/zero >filler",
    "i=0; while touch filler$i; do i=$((i + 1)); done",
];

#[test]
fn a_start_is_refused_clearly_and_held_changes_can_still_be_taken() {
    for filler in FILLERS {
        let site = Site::new();
        site.sandbox("true").ok();
        site.sandbox("echo new >file; echo more >added").ok();
        let id = site.last();
        sh(filler).dir(&site.data).ok();

        site.sandbox("echo ran")
            .exits(125)
            .says("is full")
            .never_says("ran\n");
        assert_eq!(site.verb("sessions --json").ok().lines().count(), 2);
        site.verb(&format!("diff {id}")).run().exits(0).says("+new");
        site.verb(&format!("export {id}"))
            .run()
            .exits(0)
            .says("+more");
        site.verb(&format!("log {id} --check"))
            .run()
            .exits(0)
            .says("intact");
        site.verb("prune --all")
            .run()
            .exits(0)
            .says("holds changes");
        sh(&filler.replace("filler", "further"))
            .dir(&site.data)
            .ok();
        site.verb(&format!("apply {id}"))
            .run()
            .exits(1)
            .says("Nothing is lost");
        assert_eq!(site.project.read("file"), "old\n");
        sh("rm filler* further*").dir(&site.data).ok();
        site.verb(&format!("apply {id}")).ok();
        assert_eq!(
            ["file", "added"].map(|it| site.project.read(it)),
            ["new\n", "more\n"]
        );

        assert_eq!(site.sandbox("cat added").ok(), "more");
    }
}

#[test]
fn a_workload_that_fills_it_is_ended_with_the_reason_and_its_neighbour_goes_on() {
    let site = Site::with("size=128m");
    let mut neighbour = site
        .verb("sandbox -- sh -c")
        .arg("echo up; read _; for i in $(seq 300); do /bin/true; done; sleep 1.5")
        .spawn();
    neighbour.wait_for("up");
    let script = "echo new >file; cat /dev/zero >big; sleep 60";
    site.sandbox(script).exits(137).says("filling the disk");
    sh("! cat /dev/zero >rest").dir(&site.data).ok();
    neighbour.send("\n");
    neighbour.finish().exits(0);
    site.verb("sessions")
        .run()
        .says("exited 137 (disk)")
        .says("exited 0")
        .says("held");
    site.verb("log last --check").run().exits(0).says("intact");
    site.verb("apply last file").ok();
    assert_eq!(site.project.read("file"), "new\n");
    site.verb("discard last").ok();
    assert_eq!(site.sandbox("cat file").ok(), "new");
}

#[test]
fn a_session_that_was_left_without_its_lock_does_not_block_prune() {
    let site = Site::new();
    site.data.write("sessions/half-made/meta.json", "");
    sh(FILLERS[1]).dir(&site.data).ok();
    assert_eq!(site.verb("prune --all").ok(), "removed 1 session");
}

#[test]
fn a_restart_records_the_end_that_found_no_room() {
    let site = Site::new();
    let mut bundle = Bundle::new("long=$(seq 2000); while :; do /bin/true $long; done");
    let run = |bundle: &Bundle| {
        bundle.save();
        bundle.verb(&["--data-dir", site.data.str(), "run"]).run()
    };
    run(&bundle).exits(137);
    bundle.config["process"]["args"] = json!(["true"]);
    sh(&format!("mount -o remount,size=8m {}", site.data.str())).ok();
    for _ in 0..2 {
        run(&bundle).ok();
    }
    let records = site.verb("log last --json --kind start,limit,exit").ok();
    let records: Vec<serde_json::Value> =
        records.lines().map(|line| line.parse().unwrap()).collect();
    let kinds: Vec<_> = records.iter().map(|it| &it["kind"]).collect();
    assert_eq!(
        kinds,
        ["start", "limit", "exit", "start", "exit", "start", "exit"]
    );
    assert!(records[1]["detail"].as_str().unwrap().contains("is full"));
    assert_eq!(
        (&records[2]["status"], &records[2]["reason"]),
        (&json!(137), &json!("log"))
    );
    site.verb("log last --check").run().exits(0).says("intact");
}
