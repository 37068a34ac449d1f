//! Patches and archives, with git and tar as the judges.

use std::fs::{self, File};

use agentrt_workspace::Patch;

use crate::bench::{Bench, REPOSITORY};

const EXPORT: Patch = Patch {
    paths: &[],
    to_apply: true,
    ignored: false,
    stat: false,
};

const TREE: &str = "mkdir dir to-file; seq 100 >long; echo x >dir/f; printf open >'no newline'; touch empty
    head -c 9999 /dev/urandom | tee binary >gone.bin; printf '\\0' >>binary; echo 1 | tee mode to-link \
    to-dir to-file/f emptied; ln -s long link; printf 'a\\r\\nb\\r\\n' >crlf";
const EDITS: &str = "sed -i '1d;20s/$/!/;50,52d;80a new' long; mv dir renamed; printf ed >>'no newline'
    rm -r empty gone.bin to-dir to-file; head -c 99999 /dev/urandom >>binary; chmod +x mode
    ln -sf long to-link; ln -sf mode link; mkdir to-dir; echo 2 | tee to-dir/f >to-file; : >emptied
    touch new-empty; echo odd | tee $'tab\\t\"q\\\\' $'caf\\xe9\\nline' >'é'; printf 'c\\r\\n' >>crlf";

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

#[test]
fn git_applies_the_patch_both_ways() {
    let bench = Bench::new(TREE);
    let before = bench.snapshot("host");
    let _mounted = bench.start();
    bench.agent(EDITS);
    let (patch, rest) = bench.patch(EXPORT);
    assert_eq!(rest, [""; 0]);
    fs::write(bench.path("data/patch"), patch).unwrap();
    bench.root_in("data", "cp -a $HOST copy; cd copy; git apply ../patch");
    assert_eq!(bench.snapshot("data/copy"), bench.snapshot("inside"));

    drop(_mounted);
    bench.discard(&[]).unwrap();
    bench.session("head -c 99 /dev/zero >binary; rm gone.bin; sed -i 3d long");
    fs::write(bench.path("data/patch"), bench.patch(EXPORT).0).unwrap();
    bench.host("git apply ../data/patch; git apply --reverse ../data/patch");
    assert_eq!(bench.snapshot("host"), before);
}

#[test]
fn the_diff_is_what_git_would_print() {
    let bench = Bench::new(&format!(
        "{TREE}; rm -r to-*; git init -q; git add -A; git commit -qm first"
    ));
    let edits = "sed -i '1d;20s/$/!/;50,52d;80a new' long; mv dir renamed; printf ed >>'no newline'
        rm empty; echo >>binary; chmod +x mode; ln -sf mode link; echo odd >$'caf\\xe9'";
    let gits = bench.session(&format!("{edits}; git add -A; git diff --cached"));
    let sections = |patch: &str| {
        let mut all: Vec<_> = patch
            .split("diff --git")
            .map(|part| part.trim().to_owned())
            .collect();
        all.sort();
        all
    };
    assert_eq!(
        sections(&text(bench.patch(Patch::default()).0)),
        sections(&gits)
    );
}

#[test]
fn stat_counts_lines() {
    let bench = Bench::new("seq 5 >a; echo moved >b");
    bench.session("seq 2 7 >a; mv b c; printf '\\0' >d");
    let stat = Patch {
        stat: true,
        ..Patch::default()
    };
    assert_eq!(
        text(bench.patch(stat).0),
        " a      | 3 ++-\n b => c | 0\n d      | Bin 0 -> 1 bytes\n \
         3 files changed, 2 insertions(+), 1 deletion(-)\n"
    );
}

#[test]
fn ignored_files_and_gits_own_are_summed_up_but_tracked_files_never_are() {
    let bench = Bench::new(&format!("echo target/ >.gitignore; {REPOSITORY}"));
    bench.session(
        "mkdir -p target/debug venv/lib hollow; touch target/{a,debug/b} venv/lib/c; echo '*' >venv/.gitignore
         echo src >>.gitignore; echo sly >>src/a; git rm -q --cached src/a; git branch topic; chmod 600 src/deep/b",
    );
    let (patch, rest) = bench.patch(Patch::default());
    assert!(text(patch).contains("+sly"));
    assert_eq!(
        rest,
        [
            "new empty directory: hollow",
            "mode 644 => 600: src/deep/b",
            "ignored by git: target (2 files written)",
            "ignored by git: venv (2 files written)",
            "git's own files: .git (2 files written)",
        ]
    );
    let named = Patch {
        paths: &["target/debug".into()],
        ..Patch::default()
    };
    assert!(text(bench.patch(named).0).starts_with("diff --git a/target/debug/b "));
}

#[test]
fn the_archive_is_a_layer() {
    let bench = Bench::new("mkdir -p gone/sub d; touch gone/sub/f d/old; chown -R 1000:1000 .");
    let long = "n".repeat(200);
    bench.session(&format!(
        "rm -r gone d/old; echo 1 >d/{long}; ln d/{long} hard; ln -s d/{long} soft; echo 2 >suid
         chmod 4755 suid; truncate -s 100G sparse; echo end >>sparse"
    ));
    let file = File::create(bench.path("data/changes.tar")).unwrap();
    bench.review(|changes| changes.archive(&[], file)).unwrap();
    let listing = bench.root_in(
        "data",
        "mkdir out; cd out; tar xf ../changes.tar; test hard -ef soft; tail -c 4 sparse
         stat -c '%a %u' suid; find . ! -type d ! -name 'nn*' | sort | xargs",
    );
    assert_eq!(
        listing,
        "end\n755 1000\n./.wh.gone ./d/.wh.old ./hard ./soft ./sparse ./suid"
    );
}
