//! git in a sandbox: identity, subdirectories, linked worktrees, and several at once.

use agentrt_integration::Developer;

const COMMIT: &str =
    "echo two >>\"$(git rev-parse --show-toplevel)/src/notes\"; git commit -qam second";

fn assert_arrived(developer: &Developer, log: &str) {
    assert_eq!(
        developer
            .sh("git status --short; git fsck --strict --no-dangling; git log --format=%s")
            .ok(),
        log
    );
}

#[test]
fn the_identity_comes_along_and_no_helper() {
    for developer in Developer::both() {
        developer.write(".work", "[user]\nemail = dev@work.test\n");
        developer.write(".ignored", "*.swp\n");
        let settings = "git config --global includeIf.gitdir:~/project/.path ~/.work; git config --global core.excludesFile '~/.ignored'
            git config --global credential.helper '!f() { echo password=from-the-helper; echo username=u; }; f'";
        developer.sh(settings).ok();
        let ask = "echo url=https://a.test | GIT_TERMINAL_PROMPT=0 git credential fill";
        developer.sh(ask).run().says("from-the-helper");
        developer
            .sandbox(&[], ask)
            .run()
            .fails()
            .never_says("from-the-helper");

        let script =
            format!("touch a.swp; {COMMIT}; git status --short; git log -1 --format='%an %ae'");
        assert_eq!(developer.sandbox(&[], &script).ok(), "Dev dev@work.test");
    }
}

#[test]
fn a_commit_from_a_subdirectory_or_a_submodule_arrives() {
    for mut developer in Developer::both() {
        developer.cwd.push("src");
        assert_eq!(
            developer
                .sandbox(&[], &format!("{COMMIT}; pwd"))
                .ok()
                .trim(),
            developer.cwd.to_str().unwrap()
        );
        developer.agentrt(&["apply"]).ok();
        assert_arrived(&developer, "second\nfirst");

        developer.sh("git clone -q .. ~/library; git -c protocol.file.allow=always submodule -q add ~/library").ok();
        developer.cwd.push("library");
        developer
            .sandbox(&[], "git commit -q --allow-empty -m third")
            .ok();
        developer.agentrt(&["apply"]).ok();
        assert_arrived(&developer, "third\nsecond\nfirst");
    }
}

#[test]
fn a_commit_in_a_linked_worktree_arrives_there_and_can_be_undone() {
    for mut developer in Developer::both() {
        developer.write("project/only-in-main", "secret");
        developer
            .sh("git worktree add -q ../topic; git pack-refs --all")
            .ok();
        let main = std::mem::replace(&mut developer.cwd, developer.home.join("topic"));
        let script = format!(
            "test -z \"$(git status --short)\"; ! cat ../project/only-in-main; {COMMIT}; git tag v2; git gc -q; echo loose >new"
        );
        developer.sandbox(&[], &script).ok();
        developer
            .sandbox(&["--continue"], "git add new; git commit -qm third")
            .ok();
        developer
            .agentrt(&["diff"])
            .run()
            .says("+two")
            .says("+loose")
            .never_says("a/.git");
        assert_arrived(&developer, "first");

        developer.agentrt(&["apply"]).ok();
        assert_arrived(&developer, "third\nsecond\nfirst");
        assert_eq!(
            developer
                .sh("git branch --show-current; git tag; test -f .git")
                .ok(),
            "topic\nv2"
        );
        let of_main = "git status --short; git log --format=%s; git reflog | wc -l; git worktree list | wc -l";
        assert_eq!(
            developer.sh(of_main).dir(&main).ok(),
            "?? only-in-main\nfirst\n1\n2"
        );
        developer.agentrt(&["undo"]).ok();
        assert_arrived(&developer, "first");
    }
}

#[test]
fn a_linked_worktree_cannot_move_or_damage_the_main_one() {
    let mut developer = Developer::new();
    developer.sh("git worktree add -q ../topic").ok();
    let main = std::mem::replace(&mut developer.cwd, developer.home.join("topic"));
    let state = || {
        developer.sh("git status --short; git log --format=%s; cat .git/worktrees/*/commondir; ls .git/hooks").dir(&main).ok()
    };
    let before = state();
    for script in [
        format!("git switch -q main; {COMMIT}"),
        "echo /tmp >.git/commondir; echo evil >.git/hooks/pre-commit; mkdir -p .git/worktrees/topic; echo /tmp >.git/worktrees/topic/commondir".into(),
        "rm -rf .git".into(),
    ] {
        developer.sandbox(&[], &script).ok();
        developer.agentrt(&["apply", "last"]).attempt();
        assert_eq!(state(), before, "{script}");
        developer.sh("git fsck --strict && git rev-parse topic").ok();
    }
    developer
        .sh("git log --all --format=%s")
        .run()
        .says("second");
}

#[test]
fn no_worktrees_uncommitted_credential_is_among_the_shared_objects() {
    for mut developer in Developer::both() {
        let mistakes = "echo A=hunter1 >.env; git stash -qu; echo A=hunter2 >prod.env; git add -A
            git worktree add -q ../topic; cd ../topic
            echo A=hunter3 >.env; git add -A; git reset -q; echo _authToken=hunter4 >.npmrc; git add .npmrc";
        developer.sh(mistakes).ok();
        let count = "git cat-file --batch-all-objects --batch | grep -ac hunter || true";
        assert_eq!(developer.sh(count).ok(), "4");
        assert_eq!(developer.sandbox(&[], count).ok(), "0");
        developer.cwd = developer.home.join("topic");
        assert_eq!(
            developer.sandbox(&[], &format!("{COMMIT}; {count}")).ok(),
            "0"
        );
        developer.agentrt(&["apply"]).ok();
        let after = developer
            .sh("git status --short; git log -1 --format=%s")
            .ok();
        assert_eq!(after, "A  .npmrc\n?? .env\nsecond");
    }
}

#[test]
fn a_worktree_of_a_bare_repository_works() {
    let mut developer = Developer::new();
    developer
        .sh("git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../tree main")
        .ok();
    developer.cwd = developer.home.join("tree");
    developer
        .sandbox(&[], &format!("{COMMIT}; git switch -qc other"))
        .ok();
    developer.agentrt(&["apply"]).ok();
    assert_arrived(&developer, "second\nfirst");
    assert_eq!(
        developer
            .sh("git branch --show-current; git -C ../bare.git config core.bare")
            .ok(),
        "other\ntrue"
    );
}

#[test]
fn a_git_file_that_the_repository_does_not_know_shows_nothing() {
    let mut developer = Developer::new();
    developer
        .sh("git worktree add -q ../topic; mkdir ../download; cp ../topic/.git ../download")
        .ok();
    developer.cwd = developer.home.join("download");
    developer.sh("git log").run().says("first");
    developer
        .sandbox(&[], "git log")
        .run()
        .fails()
        .never_says("first");
}

#[test]
fn several_sandboxes_work_on_one_repository_at_once() {
    for developer in Developer::both() {
        let script = |name| {
            format!(
                "git switch -qc {name}; touch {name}; git add .; git commit -qm {name}; echo ready; read line"
            )
        };
        let mut running = ["a", "b", "c"].map(|name| developer.sandbox(&[], &script(name)).spawn());
        running.iter_mut().for_each(|it| it.wait_for("ready"));
        for mut one in running {
            one.send("\n");
            one.finish().exits(0);
        }
        for _ in 0..3 {
            developer.agentrt(&["apply"]).attempt();
        }
        let branches = developer
            .sh("git status --short; git branch --format='%(refname:short) %(subject)'")
            .ok();
        assert_eq!(branches, "a a\nb b\nc c\nmain first");
    }
}

#[test]
fn an_agents_own_worktree_is_not_taken_for_settings() {
    let developer = Developer::new();
    developer.sandbox(&[], "mkdir -p .claude/worktrees/x/.claude; cd .claude; touch settings.json worktrees/x/code worktrees/x/.claude/settings.json").ok();
    developer.agentrt(&["apply"]).attempt();
    assert_eq!(
        developer.sh("find .claude -type f").ok(),
        ".claude/worktrees/x/code"
    );
}
