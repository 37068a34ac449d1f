//! A workload that starts again never reverts what the host has committed meanwhile.

use crate::bench::Bench;

const NUMBERS: &str = "git init -q -b main; mkdir dir; seq 20 | tee a b dir/c >gone; ln -s a link; git add -A; git commit -qm first";
const HOSTS_WORK: &str = "sed -i 1s/.*/host/ a b; git rm -qr gone dir; ln -sf b link; mkdir -p new/deep; echo host | tee dir added >new/deep/file
    git add -A; git commit -qm host";

#[test]
fn the_hosts_commit_is_merged_into_uncommitted_work() {
    let bench = Bench::new(NUMBERS);
    bench.session("sed -i 20s/.*/agent/ a; touch b; git status >/dev/null");
    bench.host(HOSTS_WORK);
    let changed = bench.session(
        "git status --short; git commit -qam agent; git show --format= | grep '^[-+][^-+]'",
    );
    assert_eq!(changed.trim(), "M a\n-20\n+agent");
    assert!(bench.apply().conflicts.is_empty());
    assert_eq!(bench.history(), "agent host first");
    assert_eq!(
        bench.host("git status --short; sed -n '1p;$p' a"),
        "host\nagent"
    );
}

#[test]
fn a_conflict_with_the_hosts_commit_stays_one() {
    let bench = Bench::new(NUMBERS);
    bench.session("sed -i 1s/.*/agent/ a");
    bench.host(HOSTS_WORK);
    bench.session("git commit -qam agent");
    assert_eq!(bench.apply().conflicts.len(), 1);
    assert_eq!(
        bench.host("git show HEAD:a | head -1; head -1 a"),
        "host\nhost"
    );
}

#[test]
fn a_workload_with_commits_of_its_own_keeps_to_them() {
    for hosts_branch in ["true", "git switch -qc other"] {
        for first in [
            "sed -i 20s/.*/agent/ a; git commit -qam agent",
            "git switch -qc topic; git commit -q --allow-empty -m agent",
        ] {
            let bench = Bench::new(NUMBERS);
            bench.session(first);
            bench.host(&format!(
                "{hosts_branch}; {HOSTS_WORK}; echo note >untracked"
            ));
            for _ in 0..2 {
                assert_eq!(
                    bench.session("git status --short; test ! -e new"),
                    "?? untracked",
                    "{first}"
                );
            }
            bench.session("sed -i 20s/.*/agent/ b; git commit -qam again");
            let applied = bench.apply();
            let merge = applied
                .notes
                .iter()
                .find(|it| it.starts_with("  git merge"));
            bench.host(merge.unwrap_or_else(|| panic!("{applied:?}")));
            let state = bench.host(
                "git status --short; sed -n '1p;$p' b; cat dir added new/deep/file; readlink link",
            );
            assert_eq!(
                state, "?? untracked\nhost\nagent\nhost\nhost\nhost\nb",
                "{first}"
            );
        }
    }
}
