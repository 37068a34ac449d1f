//! Three versions of a file: the base, the workload's and the host's.

use agentrt_workspace::{Patch, Request};

use crate::bench::{ALL, Bench, REPOSITORY, lines};

/// Each way in which the base's text can be had after the host has changed the file.
const BASES: [&str; 6] = [
    "seq 100 >f",
    "git init -q; seq 100 >f; git add f; git commit -qm first",
    "git init -q; seq 100 >f; git add f; git commit -qm first; git gc -q",
    "git init -q; seq 99 >f; git add f; git commit -qm first; echo 100 >>f",
    "git init -q; git commit -qm first --allow-empty; seq 100 >f",
    "git init -q --object-format=sha256; seq 100 >f; git add f; git commit -qm first",
];

#[test]
fn edits_to_different_lines_merge_and_diff_shows_the_workloads_alone() {
    for base in BASES {
        let bench = Bench::new(base);
        bench.session("sed -i 5s/$/-agent/ f");
        bench.host("sed -i 95s/$/-host/ f");
        let diff = bench.diff();
        assert!(diff.contains("\n-5\n+5-agent\n"), "{base}: {diff}");
        assert!(!diff.contains("95"), "{base}: {diff}");
        let applied = bench.apply();
        assert_eq!((applied.merged, applied.conflicts), (1, vec![]), "{base}");
        assert_eq!(bench.host("grep - f; wc -l <f"), "5-agent\n95-host\n100");
    }
}

#[test]
fn an_edit_merges_with_what_the_host_has_committed_since() {
    let bench = Bench::new(BASES[1]);
    bench.session("sed -i 5s/$/-agent/ f");
    bench.host("sed -i 95s/$/-host/ f; git commit -qam second; git gc -q");
    assert_eq!(bench.apply().merged, 1);
    assert_eq!(bench.host("git diff -U0 | tail -n 2"), "-5\n+5-agent");
}

#[test]
fn an_exported_patch_keeps_the_hosts_edit() {
    let bench = Bench::new(BASES[1]);
    bench.session("sed -i 5s/$/-agent/ f");
    bench.host("sed -i 7s/$/-host/ f");
    bench.save_patch();
    assert_eq!(
        bench.host("git apply ../data/patch; grep - f"),
        "5-agent\n7-host"
    );
}

#[test]
fn line_ends_and_modes_survive_a_merge() {
    let bench = Bench::new(
        "git init -q; echo '* text eol=crlf' >.gitattributes; seq -f $'%g\\r' 100 >f
         git add -A; git commit -qm first",
    );
    bench.session("sed -i 5s/^/agent/ f");
    bench.host("sed -i 95s/^/host/ f; chmod +x f");
    assert_eq!(bench.apply().conflicts, []);
    assert_eq!(
        bench.host("test -x f; grep -c $'\\r$' f; grep -c '^[ah]' f"),
        "100\n2"
    );
}

#[test]
fn overlapping_edits_leave_the_hosts_file_until_both_sides_are_asked_for() {
    let bench = Bench::new("seq 9 >text; printf '\\0old' >data.bin; echo old | tee ours theirs");
    bench.session(
        "sed -i 5s/$/-agent/ text; printf '\\0agent' >data.bin; rm ours; echo agent >theirs",
    );
    bench.host("sed -i 5s/$/-host/ text; printf '\\0host' >data.bin; echo host >ours; rm theirs");
    let before = bench.snapshot("host");
    let applied = bench.apply();
    assert_eq!((applied.conflicts.len(), applied.has_both_sides), (4, true));
    assert_eq!(bench.snapshot("host"), before);

    let applied = bench.request(Request { both: true, ..ALL }).unwrap();
    assert_eq!((applied.conflicts, applied.remaining), (vec![], 0));
    assert_eq!(
        bench.host("grep -c '^[<=>]' text; grep - text; cat ours theirs; cat *.bin | tr '\\0' ,"),
        "3\n5-host\n5-agent\nhost\nagent\n,host,agent"
    );
    assert_eq!(bench.undo().left, []);
    assert_eq!(bench.snapshot("host"), before);
}

#[test]
fn a_base_that_cannot_be_had_is_a_conflict_and_diff_says_so() {
    let bench = Bench::new("seq 200000 >f");
    bench.session("sed -i 5s/$/-agent/ f");
    bench.host("sed -i 95s/$/-host/ f");
    let (patch, rest) = bench.patch(Patch::default());
    assert!(!String::from_utf8(patch).unwrap().contains("95-host"));
    let conflicts = lines(&bench.apply().conflicts);
    assert!(conflicts[0].contains("start"), "{conflicts:?} {rest:?}");
    assert_eq!(bench.host("grep - f"), "95-host");
}

#[test]
fn touching_a_file_is_no_conflict() {
    let bench = Bench::new(REPOSITORY);
    bench.session("echo more >>src/a; git rm -q src/deep/b; git commit -qam second");
    bench.host("touch src/a src/deep/b; git status");
    assert_eq!(bench.apply().conflicts, []);
    assert_eq!(bench.history(), "second first");
    assert_eq!(bench.host("git status --porcelain"), "");
}

#[test]
fn a_renamed_directory_keeps_the_bases_text_when_the_host_switches_branch() {
    let bench = Bench::new(&format!(
        "{REPOSITORY}; git switch -qc other; echo other >src/a; git commit -qam other; git switch -q main"
    ));
    bench.session("mv src lib");
    bench.host("git switch -q other");
    assert!(!bench.diff().contains("other"));
    assert_eq!(bench.apply().conflicts, []);
    assert_eq!(
        bench.host("cat src/a; git status --porcelain; git show agentrt/S/main:lib/a"),
        "other\none"
    );
}

#[test]
fn a_moved_source_keeps_its_deletions_and_takes_them_where_it_is_now() {
    for change in ["mv host data/moved", "cp -a host data/moved; rm -r host"] {
        let bench = Bench::new("echo 1 | tee gone stays");
        bench.session("rm gone");
        bench.root_in(".", change);
        assert!(bench.holds_changes());
        let mut archive = Vec::new();
        let archived = bench.review(|changes| changes.archive(&[], &mut archive));
        archived.unwrap();
        assert!(archive.starts_with(b".wh.gone\0"));
        let error = bench.request(ALL).unwrap_err().to_string();
        assert!(error.contains("--to DIR"), "{error}");

        let mut layer = bench.layer();
        layer.relocate(&bench.path("data/moved")).unwrap();
        let parser = agentrt_workspace::Parser::InProcess;
        agentrt_workspace::apply(&layer, ALL, parser, &mut |_, _| {}).unwrap();
        assert_eq!(bench.root_in("data/moved", "ls"), "stays");
        assert_eq!(bench.undo().files, 1);
        assert_eq!(bench.root_in("data/moved", "ls"), "gone\nstays");
    }
}

#[test]
fn discarding_a_path_keeps_the_rest() {
    let bench = Bench::new("mkdir d e; echo old | tee a b d/c d/f e/g");
    bench.session("echo new | tee a b d/c n; rm d/f; rm -r e");
    bench.discard(&["a", "d/f", "e", "n"]).unwrap();
    let error = bench.discard(&["a"]).unwrap_err();
    assert!(error.to_string().starts_with("nothing changed at a "));
    bench.apply();
    assert_eq!(
        bench.host("grep -r . | sort | xargs"),
        "a:old b:new d/c:new d/f:old e/g:old"
    );
}
