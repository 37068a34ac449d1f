//! The workspace under `agentrt sandbox`, for an ordinary user and for root.
//!
//! Engines: bare

use agentrt_integration::{Cmd, Output, Scratch, USER, sh};

/// A directory of the ordinary user's, and a data directory that no other test has.
struct Desk {
    dir: Scratch,
    data: Scratch,
}

impl Desk {
    fn new(setup: &str) -> Self {
        let desk = Self {
            dir: Scratch::new(),
            data: Scratch::new(),
        };
        desk.dir.chown(USER);
        desk.data.chown(USER);
        desk.host(setup);
        desk
    }

    #[track_caller]
    fn host(&self, script: &str) -> String {
        sh(&format!("set -e; {script}"))
            .dir(&self.dir)
            .as_user()
            .ok()
    }

    fn agentrt(&self, args: &[&str]) -> Cmd {
        let command = Cmd::new("agentrt").args(["--data-dir", self.data.str()]);
        command.args(args).dir(&self.dir)
    }

    fn verb(&self, args: &[&str]) -> Output {
        self.agentrt(args).as_user().run()
    }

    fn sandbox(&self, script: &str) -> Output {
        self.verb(&["sandbox", "--", "sh", "-ec", script])
    }
}

const COMMIT: &str = "git add -A; git -c user.name=t -c user.email=t@example.test commit -qm";

#[test]
fn it_ends_by_saying_what_changed_and_how_to_take_it() {
    let desk = Desk::new(&format!(
        "git init -q; mkdir d; echo 1 >d/a; {COMMIT} first; echo s >.env"
    ));
    desk.sandbox("git status")
        .exits(0)
        .never_says("agentrt apply");
    let script = format!("test ! -e .env; echo 2 >>d/a; mv d e; {COMMIT} second");
    (desk.sandbox(&script).exits(0))
        .says("2 files changed (1 added, 1 deleted)")
        .says("agentrt apply");
    assert_eq!(desk.host("git status --porcelain; cat d/a"), "?? .env\n1");
    desk.verb(&["diff", "last"]).says("+2");
    desk.verb(&["apply", "last"]).ok();
    let after = "git status --porcelain; git log --format=%s; cat e/a";
    assert_eq!(desk.host(after), "?? .env\nsecond\nfirst\n1\n2");
}

#[test]
fn last_points_to_the_session_that_holds_changes() {
    let desk = Desk::new("echo secret >.env");
    desk.sandbox("touch f .env").exits(0);
    let diff = desk.verb(&["diff", "last"]);
    assert!(diff.stderr.contains("left out: .env") && !diff.stdout.contains(".env"));
    desk.sandbox("true").exits(0);
    desk.verb(&["diff", "last"]).says("a/f b/f");
    let hints = ["diff", "export", "apply"].map(|verb| {
        let said = desk.agentrt(&[verb, "last"]).dir("/").as_user().run();
        said.exits(0)
            .says("the latest session that holds changes is ");
        said.stderr.split_whitespace().last().unwrap().to_owned()
    });
    desk.verb(&["apply", &hints[0]])
        .exits(0)
        .says("Applied 1 file");
}

#[test]
fn an_export_follows_its_files_name_and_replaces_it_only_when_whole() {
    let desk = Desk::new("echo kept >out.patch");
    desk.sandbox("touch f").exits(0);
    desk.verb(&["export", "last", "typo", "-o", "out.patch"])
        .fails();
    desk.verb(&["export", "last", "-o", "out.zip"])
        .fails()
        .says(".tar.gz");
    desk.verb(&["export", "last", "-o", "out.tar.gz"]).ok();
    let after = desk.host("cat out.patch; tar tzf out.tar.gz; ls -A");
    assert_eq!(after, "kept\nf\nout.patch\nout.tar.gz");
}

#[test]
fn root_gets_the_same() {
    let desk = Desk::new("echo 1 >f");
    let sandbox = desk.agentrt(&["sandbox", "--", "sh", "-c", "echo 2 | tee -a f g"]);
    sandbox
        .run()
        .exits(0)
        .says("2 files changed (1 added, 1 modified)");
    desk.agentrt(&["apply", "last"]).ok();
    assert_eq!(desk.host("cat f; stat -c %u g"), format!("1\n2\n{USER}"));
}

#[test]
fn modes_that_lock_out_their_owner_stop_no_verb() {
    let desk = Desk::new("mkdir -p again/old; touch again/old/f");
    let script =
        "mkdir -p d/e; echo inner >d/e/f; chmod 000 d/e/f d/e d; rm -r again; mkdir -m 555 again";
    desk.sandbox(script).exits(0).says("2 files changed");
    desk.verb(&["diff", "last"])
        .exits(0)
        .says("+inner")
        .says("a/again/old/f");
    desk.verb(&["export", "last", "--format=tar"])
        .exits(0)
        .says("inner");
    desk.verb(&["report", "last"]).exits(0).says("d/e/f");
    desk.verb(&["discard", "last"]).ok();
    desk.sandbox(script).exits(0);
    desk.verb(&["apply", "last"]).ok();
    let found = sh("find . -mindepth 1 -printf '%P %m %U\\n' | sort")
        .dir(&desk.dir)
        .ok();
    assert_eq!(found, "again 555 1500\nd 0 1500\nd/e 0 1500\nd/e/f 0 1500");
}

#[test]
fn files_of_other_users_and_groups_can_be_edited() {
    let desk = Desk::new("echo 1 >group");
    let as_root = "chgrp 77 group; mkdir -m 777 theirs; echo 1 >theirs/f";
    sh(as_root).dir(&desk.dir).ok();
    desk.sandbox("echo 2 | tee -a group theirs/f theirs/new")
        .exits(0);
    desk.verb(&["apply", "last"]).ok();
    assert_eq!(
        desk.host("cat group theirs/f theirs/new | xargs"),
        "1 2 1 2 2"
    );
}

#[test]
fn the_data_directory_within_the_workspace_is_out_of_sight() {
    let desk = Desk::new("mkdir state");
    let agentrt = |args: &[&str]| {
        let data = format!("--data-dir={}/state/agentrt", desk.dir.str());
        desk.agentrt(&[&data]).args(args).as_user()
    };
    assert_eq!(
        agentrt(&["sandbox", "--", "sh", "-c", "touch f; ls -A state"]).ok(),
        ""
    );
    agentrt(&["apply", "last"])
        .run()
        .exits(0)
        .says("Applied 1 file");
}

#[test]
fn mounts_that_a_user_namespace_locks_are_shown_or_explained() {
    let desk = Desk::new("mkdir sub");
    // In a mount namespace of its own, which the other tests do not see.
    let with_mounts = |mounts: &str, script: &str| {
        let user = format!("setpriv --reuid {USER} --regid {USER} --clear-groups");
        let sandbox = format!(
            "agentrt --data-dir {} sandbox -- sh -c '{script}'",
            desk.data.str()
        );
        let whole =
            format!("{mounts}; HOME=/home/lab XDG_RUNTIME_DIR=/run/user/{USER} {user} {sandbox}");
        Cmd::new("unshare")
            .args(["-m", "sh", "-ec", &whole])
            .dir(&desk.dir)
            .run()
    };
    let system =
        "mount -t tmpfs tmpfs /usr/src; echo below >/usr/src/f; mount --bind /usr/src/f /etc/issue";
    (with_mounts(system, "cat /usr/src/f /etc/issue; touch /usr/src/g").fails())
        .says("below\nbelow")
        .says("Read-only file system");
    (with_mounts("mount -t tmpfs tmpfs sub", "true").exits(125)).says("/sub is mounted beneath it");
}
