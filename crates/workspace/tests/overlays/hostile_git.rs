//! Repositories made to trap the verbs. Each gets a refusal, or is passed over, and nothing runs.

use agentrt_workspace::{Error, Patch, Request};

use crate::bench::{ALL, Bench, REPOSITORY, lines};

/// `forge ID` stores its input, a header and a content, as the loose object `ID`.
const FORGE: &str = "forge() { mkdir -p .git/objects/${1:0:2}; rm -f .git/objects/${1:0:2}/${1:2}
        python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read()))' \
        >.git/objects/${1:0:2}/${1:2}; }
    ID=1111111111111111111111111111111111111111";

fn session(script: &str) -> Bench {
    let bench = Bench::new(REPOSITORY);
    bench.session(&format!("{FORGE}; {script}"));
    bench
}

#[test]
fn past_a_limit_apply_refuses_and_the_files_can_still_be_had() {
    let tree_bomb = "t=$(git rev-parse HEAD:src)
        for i in $(seq 12); do t=$(seq -f \"040000 tree $t\"$'\\t%g' 10 | git mktree); done
        git update-ref HEAD $(git commit-tree -p HEAD -m bomb $t)";
    for (script, limit) in [
        ("printf 'blob 99999999999\\0x' | forge $ID", "512 MiB"),
        ("printf 'tree 99999999\\0x' | forge $ID", "32 MiB"),
        (
            "for i in $(seq 10 29); do printf 'blob 500000000\\0' | forge $i${ID:2}; done",
            "4 GiB",
        ),
        (tree_bomb, "1,000,000 changed paths"),
        ("truncate -s 1T .git/packed-refs", "128 MiB of refs"),
    ] {
        let bench = session(&format!("echo agent >src/a; {script}"));
        let before = bench.snapshot("host");
        let error = bench.request(ALL).unwrap_err();
        assert!(
            matches!(error, Error::Limit(it) if it.contains(limit)),
            "{error}"
        );
        assert_eq!(bench.snapshot("host"), before);
        assert!(bench.diff().contains("+agent"));
        bench.discard(&[".git"]).unwrap();
        assert_eq!(bench.apply().files, 1);
    }
}

#[test]
fn a_cyclic_forged_or_unsafe_commit_never_arrives() {
    let cyclic = "body=\"tree $(git rev-parse HEAD:)\nparent $ID\nauthor a <a> 1 +0000\ncommitter a <a> 1 +0000\n\nloop\"
        printf 'commit %d\\0%s' ${#body} \"$body\" | forge $ID; echo $ID >.git/refs/heads/main";
    let with_entry = |name: &str| {
        format!(
            "t=$(printf '040000 tree %s\\t{name}' $(git rev-parse HEAD:src) | git mktree)
             git update-ref HEAD $(git commit-tree -p HEAD -m sly $t)"
        )
    };
    let forged = "echo new >f; git add f; git commit -qm sly; printf 'blob 4\\0evil' | forge $(git rev-parse HEAD:f)";
    for script in [cyclic, forged, &with_entry(".git"), &with_entry("..")] {
        let bench = session(script);
        let conflicts = lines(&bench.try_apply(&[], true).unwrap().conflicts);
        assert!(conflicts[0].contains("missing or damaged"), "{conflicts:?}");
        bench.host("git fsck --strict");
        assert_eq!(bench.history(), "first");
    }
}

#[test]
fn an_object_that_the_host_has_cannot_be_replaced() {
    let bench = session(
        "printf 'blob 5\\0evil\\n' | forge $(git rev-parse HEAD:src/a); git show HEAD:src/a | grep evil",
    );
    bench.try_apply(&[], true).unwrap();
    assert_eq!(bench.host("git fsck; git show HEAD:src/a"), "one");
}

#[test]
fn damaged_files_of_gits_never_panic_and_never_harm_the_host() {
    let files = "HEAD index packed-refs refs/heads/main logs/refs/stash shallow objects/pack/*.idx objects/pack/*.pack";
    for file in files.split(' ') {
        for damage in [
            "head -c 999 /dev/zero >$f",
            "touch $f; truncate -s %64 $f; truncate -s -30 $f",
            "touch $f; seq 999 | dd of=$f bs=1 seek=40 conv=notrunc count=40",
            "rm -f $f; mkfifo $f",
            "rm -f $f; ln -s /dev/zero $f",
            "rm -f $f; mkdir $f",
        ] {
            let bench = session(&format!(
                "echo 2 >>src/a; git commit -qam agent; git gc -q; f=$(echo .git/{file})
                 chmod -R u+w .git; mkdir -p $(dirname $f); {damage}"
            ));
            // Either outcome will do.
            let _ = bench.review(|changes| changes.foretell(ALL));
            let _ = bench.request(ALL);
            let history = bench.host("git fsck --strict --no-dangling; git log --format=%s");
            assert!(history.ends_with("first"), "{file}: {damage}");
        }
    }
}

#[test]
fn no_verb_runs_what_the_repository_names() {
    let bench = Bench::new(&format!(
        "seq 99 >f; {REPOSITORY}; echo '* filter=x diff=x merge=x' >.gitattributes
         for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv merge.x.driver; do
             git config -f .git/more $key \"touch $HOST/../data/ran; :\"; done
         git config include.path more; git config -f .git/more include.path config.loop
         for hook in reference-transaction post-index-change post-checkout; do
             printf '#!/bin/sh\\ntouch %s' $HOST/../data/ran | install /dev/stdin .git/hooks/$hook; done"
    ));
    bench.session("sed -i 5d f; git config --unset include.path; git -c core.hooksPath=/ commit -qam agent; echo 2 >>src/a");
    bench.host("sed -i 95d f");
    bench.patch(Patch::default());
    bench.foretold();
    let branch = Some("review");
    bench.request(Request { branch, ..ALL }).unwrap();
    assert_eq!(bench.apply().merged, 1);
    bench.undo();
    bench.host("test ! -e ../data/ran; git status; test -e ../data/ran");
}

#[test]
fn includes_that_loop_or_never_end_are_bounded() {
    let bench = Bench::new(&format!(
        "{REPOSITORY}; mkfifo .git/pipe
         printf '[include]\\npath = config\\npath = pipe\\npath = /dev/zero\\n' >>.git/config"
    ));
    bench.session("echo 2 >>src/a");
    assert_eq!(bench.apply().files, 1);

    bench.host("for i in $(seq 200); do printf '[include]\\npath = %d\\n' $((i + 1)) >.git/$i; done; echo 'path = 1' >>.git/config");
    bench.session("echo 3 >>src/a");
    let error = bench.request(ALL).unwrap_err().to_string();
    assert!(error.contains("limit of 100 included files"), "{error}");
}
