//! What the host would run unasked arrives only when the operator says so.

use crate::bench::{Bench, REPOSITORY};

/// Each script makes one thing, and the second field is how it is named.
const HELD: [(&str, &str); 32] = [
    ("put .git/hooks/pre-commit", ".git/hooks/pre-commit"),
    ("git config core.fsmonitor evil", ".git/config"),
    ("put .git/commondir", ".git/commondir"),
    (
        "put .git/objects/info/alternates",
        ".git/objects/info/alternates",
    ),
    ("put .git/rebase-merge/git-rebase-todo", ".git/rebase-merge"),
    (
        "put .git/modules/refs/hooks/post-checkout",
        ".git/modules/refs/hooks/post-checkout",
    ),
    ("put .git/modules/a/b/config", ".git/modules/a/b/config"),
    ("ln -s ../src .git/worktrees", ".git/worktrees"),
    ("rm -r .git", ".git"),
    ("git branch -D other", ".git/refs/heads/other"),
    (
        "git update-index --add --cacheinfo 100644,$(git rev-parse @:src/a),.env",
        ".git/index",
    ),
    ("put src/.git", "src/.git"),
    ("put src/.git/config", "src/.git/config"),
    ("put bare/HEAD; put bare/config", "bare/config"),
    ("put later/HEAD", "later/HEAD"),
    ("put .GIT/Hooks/x", ".GIT/Hooks/x"),
    ("put $'.g\\xe2\\x80\\x8cit/config'", ".g\u{200c}it/config"),
    ("put 'GIT~1/config. '", "GIT~1/config. "),
    ("put $'.v\\xc5\\xbfcode/tasks.json'", ".v\u{17f}code"),
    ("put src/.envrc", "src/.envrc"),
    ("put .claude/settings.json", ".claude"),
    ("put .github/workflows/ci.yml", ".github/workflows"),
    ("ln -s src .github", ".github"),
    ("put .cargo/config.toml", ".cargo/config.toml"),
    ("mv src/deep .idea", ".idea"),
    ("put tool; chmod 4755 tool", "tool"),
    ("chmod g+s src/a", "src/a"),
    ("ln -s /etc/passwd out", "out"),
    ("ln -s ../../x src/out", "src/out"),
    ("ln -s . here; ln -s here/.. out", "out"),
    ("ln -s ../.env src/peek", "src/peek"),
    ("mkfifo pipe", "pipe"),
];

fn session(script: &str) -> Bench {
    let setup = format!(
        "{REPOSITORY}; git branch other; mkdir later; touch .env later/config; chown -R 1000:1000 ."
    );
    let bench = Bench::new(&setup);
    bench.session(&format!(
        "put() {{ mkdir -p \"$(dirname \"$1\")\"; echo x >\"$1\"; }}; {script}"
    ));
    bench
}

#[test]
fn each_is_held_back_named_and_then_applied_on_request() {
    for (script, named) in HELD {
        let bench = session(&format!("echo more >>.env.example; {script}"));
        let at_named = || {
            let mut all = bench.snapshot("host");
            all.retain(|path, _| path.starts_with(named));
            all
        };
        let before = at_named();
        let applied = bench.apply();
        let held: Vec<_> = applied
            .held_back
            .iter()
            .map(|held| held.path.to_str())
            .collect();
        assert_eq!(held, [Some(named)], "{script}");
        assert_eq!(at_named(), before, "{script}");
        assert_eq!(bench.host("cat .env.example"), "shape\nmore");
        assert_eq!(bench.try_apply(&[], true).unwrap().remaining, 0, "{script}");
        assert_ne!(at_named(), before, "{script}");
    }
}

#[test]
fn ordinary_neighbours_are_not() {
    let bench = session(
        "git checkout -qb config; git tag hooks; put src/config; put src/hooks/use.js; put .github/README
         put node_modules/p/.vscode/settings.json; ln -s ../a src/deep/up; mkdir -m 2775 shared
         git add -A; git commit -qm second; put src/a; git stash -q; git checkout -q main; git merge -q config",
    );
    let applied = bench.apply();
    assert_eq!((applied.held_back, applied.remaining), (vec![], 0));
}

#[test]
fn what_the_hosts_hooks_and_settings_lead_to_is_held_too() {
    let bench = Bench::new(
        "git init -q; mkdir ci tools; touch tools/{check,env,other} shared.cfg
         ln -s ../../tools/check .git/hooks/pre-commit; ln -s $HOST/tools/env .envrc; ln -s tools/other plain
         git config core.hooksPath ci; git config include.path ../shared.cfg",
    );
    bench.session("echo x | tee ci/pre-push shared.cfg tools/*");
    let applied = bench.apply();
    let held = applied
        .held_back
        .iter()
        .map(|held| held.path.to_str().unwrap());
    assert_eq!(
        held.collect::<Vec<_>>(),
        ["ci", "shared.cfg", "tools/check", "tools/env"]
    );
    assert_eq!(bench.host("grep -rlx x ."), "./tools/other");
}

#[test]
fn the_hooks_path_is_read_as_git_reads_it() {
    for text in [
        "[core]\n\thooksPath = ci # team",
        "[core]\r\n\thooksPath = \"ci\" ; team\r",
        "[CORE] HOOKSPATH = c\\\ni/",
        "[core]\nhooksPath = other\n[includeIf \"onbranch:**\"]\npath = more",
    ] {
        let bench = Bench::new(&format!(
            "{REPOSITORY}; echo '{text}' >>.git/config; git config -f .git/more core.hooksPath ./ci"
        ));
        assert!(bench.host("git config core.hooksPath").contains("ci"));
        bench.session("mkdir ci; echo x >ci/pre-commit");
        assert_eq!(bench.apply().held_back.len(), 1, "{text}");
        bench.host("test ! -e ci");
    }
}

#[test]
fn no_flag_makes_a_setuid_root_file() {
    let bench = Bench::new("");
    bench.session("cp /bin/true tool; chmod 6755 tool; ln tool other");
    let applied = bench.try_apply(&[], true).unwrap();
    assert!(applied.notes[0].contains("belongs to root"));
    assert_eq!(bench.host("stat -c %a tool other"), "755\n755");
}
