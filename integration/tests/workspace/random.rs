//! Random edits, made in a workspace and under runc on a plain copy, end in equal trees.

use agentrt_integration::agentrt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{in_workspace, on_host, tree};

const TREE: &str =
    "mkdir -p a/a a/b b/a; seq 20 | tee c a/c a/a/a a/a/b b/a/c; ln a/c b/c; ln -s a b/b
    chown -hR 1000:1000 .; chown -R 0:0 a/b c; chown -R 2000:2000 b/a";

fn command() -> impl Strategy<Value = String> {
    let path = || "[ab](/[abc]){0,2}|c|[ab]/\\$odd";
    let verb = prop::sample::select(vec![
        "echo 1 >ONE",
        "printf '\\0x' >>ONE",
        "sed -i 1d ONE",
        "mkdir -p ONE",
        "rm -r ONE",
        "mv -T ONE TWO",
        "mv -T ONE TWO",
        "ln -T ONE TWO",
        "ln -sT ONE TWO",
        "cp -RT ONE TWO",
        "chmod 750 ONE",
    ]);
    (verb, path(), path())
        .prop_map(|(verb, one, two)| verb.replace("ONE", &one).replace("TWO", &two))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4,
        max_shrink_iters: 20,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn after_apply_the_trees_are_equal(commands in prop::collection::vec(command(), 60..120)) {
        let script = format!("odd=$(printf '\\377'); {}; true", commands.join("; "));
        let (dir, plain) = (tree(TREE), tree(TREE));
        let list = |dir| on_host(dir, "find . -printf '%p %M %l\\n' -type f -exec md5sum {} + | sort");
        in_workspace(&plain).control().sh(&script).ok();
        let run = in_workspace(&dir).sh(&script);
        run.ok();
        prop_assert_ne!(list(&dir), list(&plain));
        agentrt(["apply", run.id()]).ok();
        prop_assert_eq!(list(&dir), list(&plain));
    }
}
