//! Both sides work at random in one repository. Then `apply` loses nothing, and `undo` takes it back.

use agentrt_workspace::{Parser, Request, undo};
use proptest::prelude::*;

use crate::bench::{ALL, Bench};
use crate::random::seeded;

const START: &str = "git init -q -b main; mkdir d; echo out >.gitignore
    for f in a b d/c; do seq -f \"$f %g\" 30 >$f; done; git add -A; git commit -qm first
    git branch old; echo untracked >u";

/// A shell command. `MARK` becomes a line that no other command writes.
fn action() -> impl Strategy<Value = String> {
    let file = || prop::sample::select(&["a", "a", "b", "d/c", "d/n", "u", "out", ".envrc"][..]);
    let branch = || prop::sample::select(&["main", "old", "topic"][..]);
    let fixed = |command: &str| Just(command.to_owned());
    prop_oneof![
        8 => (file(), 1..30).prop_map(|(file, line)| format!("sed -i '{line}i MARK' {file}")),
        3 => file().prop_map(|file| format!("echo MARK >>{file}")),
        1 => file().prop_map(|file| format!("rm {file}")),
        2 => (file(), file()).prop_map(|(from, to)| format!("mv {from} {to}")),
        1 => fixed("mv d e"),
        1 => file().prop_map(|file| format!("git add {file}")),
        2 => fixed("git commit -qam MARK"),
        2 => fixed("git add -A && git commit -qm MARK"),
        1 => fixed("git commit -q --amend -m MARK"),
        2 => branch().prop_map(|name| format!("git switch -q {name} || git switch -qc {name}")),
        1 => fixed("git stash -q"),
        2 => fixed("git gc -q"),
    ]
}

/// Runs each of `actions` that can be run, and then prints every mark that this side has.
fn script(side: &str, actions: &[String]) -> String {
    let numbered = actions.iter().enumerate();
    let lines = numbered.map(|(number, it)| it.replace("MARK", &format!("mark-{side}-{number}")));
    let lines =
        Vec::from_iter(lines.map(|line| format!("{{ {line}; }} >/dev/null 2>&1 || true\n")));
    lines.concat() + MARKS
}

/// The marks in the working tree, the index, and all that a ref or a stash leads to.
const MARKS: &str = "{ grep -rh --exclude-dir=.git . || true; git diff --cached
    git log -p -m --all $(git stash list --format=%H); } | grep -o 'mark-[a-z]*-[0-9]*' | sort -u";

fn lacking<'a>(wanted: &'a str, found: &str) -> Vec<&'a str> {
    let is_found = |mark: &&str| found.lines().any(|line| line == *mark);
    wanted.lines().filter(|mark| !is_found(mark)).collect()
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn nothing_is_lost_and_undo_gives_the_host_back(
        agents in prop::collection::vec(action(), 1..14),
        hosts in prop::collection::vec(action(), 0..8),
        both: bool,
    ) {
        let bench = Bench::new(START);
        let agents = bench.session(&script("agent", &agents));
        let hosts = bench.host(&script("host", &hosts));
        let before = bench.repository_state();

        let applied = bench.request(Request { both, ..ALL }).unwrap();
        bench.host("git fsck --strict");
        let after = bench.repository_state();
        let on_the_host = bench.host(MARKS);
        prop_assert_eq!(lacking(&hosts, &on_the_host), [""; 0]);
        // What has not arrived is in the session, as a file or in an object.
        let in_the_session = bench.root_in("data", "grep -rah --exclude-dir=.git mark- workspace/*/upper || true");
        let lost = lacking(&agents, &format!("{on_the_host}\n{in_the_session}")).join("\n");
        if !lost.is_empty() {
            prop_assert!(applied.remaining > 0, "{lost:?} {applied:?}");
            let in_the_container = bench.session(MARKS);
            prop_assert_eq!(lacking(&lost, &in_the_container), [""; 0]);
        }

        match undo(&bench.layer(), Parser::InProcess).unwrap() {
            Some(undone) => prop_assert_eq!(undone.left, vec![]),
            None => prop_assert_eq!(&after, &before),
        }
        bench.host("git fsck --strict");
        prop_assert_eq!(bench.repository_state(), before);
        bench.request(Request { both, ..ALL }).unwrap();
        prop_assert_eq!(bench.host(MARKS), on_the_host);
    }
}
