//! Trees made to trap the verbs, on either side.

use std::os::fd::OwnedFd;
use std::path::Path;

use agentrt_stage::host::read_only;
use agentrt_workspace::{GitIndex, Parser, Patch, summary};
use proptest::prelude::*;
use rustix::fs::{CWD, Mode, OFlags, mkdirat, openat};

use crate::bench::{Bench, REPOSITORY, lines};

fn dig(top: &Path, depth: usize) {
    let open =
        |dir: &dyn std::os::fd::AsFd, name: &Path| openat(dir, name, OFlags::PATH, Mode::empty());
    let mut dir: OwnedFd = open(&CWD, top).unwrap();
    for _ in 0..depth {
        mkdirat(&dir, "deep", Mode::from_raw_mode(0o755)).unwrap();
        dir = open(&dir, "deep".as_ref()).unwrap();
    }
}

#[test]
fn a_symlink_that_the_host_put_on_the_way_is_not_followed() {
    let bench = Bench::new(
        "mkdir d; touch d/{edit,remove} file; mkdir ../data/outside; cp -a d/* ../data/outside",
    );
    bench.session("echo x | tee d/edit d/new file; rm d/remove");
    bench.host("rm -r d file; ln -s ../data/outside d; ln -s ../data/outside/edit file");
    let outside = bench.snapshot("data/outside");
    let applied = bench.try_apply(&[], true).unwrap();
    let named: Vec<_> = applied
        .conflicts
        .iter()
        .map(|conflict| conflict.path.to_str().unwrap())
        .collect();
    assert_eq!(named, ["d/edit", "d/new", "file"]);

    bench.root_in(".", "mv host data/moved; ln -s data/outside host");
    assert!(
        bench
            .try_apply(&[], true)
            .unwrap_err()
            .to_string()
            .contains("host directory is gone")
    );
    assert!(
        bench
            .patch(Patch::default())
            .0
            .starts_with(b"diff --git a/d/edit")
    );
    assert_eq!(bench.snapshot("data/outside"), outside);
}

#[test]
fn a_directory_that_replaces_an_outward_link_stays_inside() {
    let bench = Bench::new(
        "mkdir ../data/outside; echo secret >../data/outside/f; ln -s ../data/outside d",
    );
    bench.session("rm d; mkdir d; echo mine >d/f");
    assert!(
        !bench
            .patch(Patch::default())
            .0
            .escape_ascii()
            .to_string()
            .contains("secret")
    );
    bench.apply();
    assert_eq!(
        bench.host("test ! -L d; cat d/f ../data/outside/f"),
        "mine\nsecret"
    );
}

#[test]
fn no_fifo_blocks() {
    let bench = Bench::new(
        "mkdir -p .git sub; mkfifo .git/index .gitignore sub/.git pipe; touch f {.,sub}/.env",
    );
    bench.session("rm pipe; echo x | tee pipe f; mkfifo sub/.gitignore; touch sub/g");
    bench.host("rm f; mkfifo f");
    bench.patch(Patch::default());
    bench
        .review(|changes| changes.archive(&[], std::io::sink()))
        .unwrap();
    assert_eq!(
        lines(&bench.apply().conflicts),
        ["f: the host changed it meanwhile"]
    );
    assert_eq!(bench.host("cat pipe"), "x");
}

#[test]
fn a_very_deep_tree_is_named_kept_and_can_be_discarded() {
    let bench = Bench::new("");
    let mounted = bench.start();
    dig(&bench.path("inside"), 5000);
    bench.agent("echo 1 >shallow");
    drop(mounted);
    bench.patch(Patch::default());
    let applied = bench.apply();
    assert!(applied.left_out[0].reason == "its path is too long");
    assert_eq!(bench.session("cat shallow"), "1");
    assert!(bench.holds_changes());
    bench.discard(&[]).unwrap();
}

#[test]
fn what_is_too_deep_to_search_is_hidden() {
    let bench = Bench::new("");
    dig(&bench.path("host"), 2000);
    assert_eq!(bench.mount(read_only).hidden.len(), 1);
    assert_eq!(bench.session("find . | wc -l"), "769");
}

#[test]
fn a_sparse_giant_costs_what_its_data_costs() {
    let bench = Bench::new("truncate -s 4T old");
    bench.session("truncate -s 8T new; echo end >>new; touch old");
    let (patch, _) = bench.patch(Patch::default());
    assert!(patch.ends_with(b"Binary files /dev/null and b/new differ\n"));
    let export = Patch {
        to_apply: true,
        ..Patch::default()
    };
    let error = bench
        .review(|changes| changes.patch(export, &mut |_, _| Ok(())))
        .unwrap_err();
    assert!(error.to_string().contains("too large for a patch"));
    assert_eq!(bench.apply().files, 1);
    assert_eq!(
        bench.host("tail -c 4 new; test $(stat -c %b new) -lt 9999"),
        "end"
    );
}

#[test]
fn the_workloads_own_overlay_attributes_mean_nothing() {
    let bench = Bench::on_disk("mkdir d; touch d/f");
    let _mounted = bench.start();
    let dir = bench.path("inside/d");
    rustix::fs::setxattr(
        dir,
        "user.overlay.opaque",
        b"y",
        rustix::fs::XattrFlags::empty(),
    )
    .unwrap();
    assert!(
        summary(&bench.store(), Parser::InProcess)
            .unwrap()
            .is_empty()
    );
}

#[test]
fn no_spelling_of_a_redirect_reads_a_hidden_file() {
    let bench = Bench::new("mkdir d; echo secret >.env; echo control >f");
    bench.session("touch leak");
    let leak = bench.root_in("data", "echo $PWD/workspace/*/upper/leak");
    let read_through = |redirect: &str| {
        for (name, value) in [("metacopy", ""), ("redirect", redirect)] {
            let (name, flags) = (
                format!("trusted.overlay.{name}"),
                rustix::fs::XattrFlags::empty(),
            );
            rustix::fs::setxattr(&leak, name, value.as_bytes(), flags).unwrap();
        }
        String::from_utf8(bench.patch(Patch::default()).0).unwrap()
    };
    assert!(read_through("/f").contains("+control"));
    for redirect in [
        ".env",
        "/.env",
        "/./.env",
        "/d/../.env",
        "/../host/.env",
        "//.env",
    ] {
        assert_eq!(read_through(redirect), "", "{redirect}");
    }
}

#[test]
fn a_damaged_git_index_never_panics() {
    for version in [2, 4] {
        let bench = Bench::new(&format!(
            "{REPOSITORY}; git update-index --index-version {version}"
        ));
        let index = std::fs::read(bench.path("host/.git/index")).unwrap();
        assert!(GitIndex::parse(&index).unwrap().tracks(b"src/deep"));
        let damage = prop::collection::vec((0..index.len(), any::<u8>()), 1..8);
        proptest!(crate::random::seeded(2000), |(damage in damage, length in 0..2 * index.len())| {
            let mut bytes = index.clone();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            bytes.truncate(length);
            prop_assert!(GitIndex::parse(&bytes).is_none_or(|index| !index.tracks(b"never/listed")));
        });
    }
}
