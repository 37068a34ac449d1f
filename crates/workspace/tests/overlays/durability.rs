//! A power cut at any point leaves a session that opens, and an `apply` that a rerun mends.
//!
//! The host directory and the store are on ext4 in an image file. A copy of that file holds only what
//! the kernel has written so far, as the disk would after a power cut.

use agentrt_workspace::{Parser, apply};

use crate::bench::{ALL, Bench, REPOSITORY};

const WORK: &str =
    "seq 9999 >>src/a; git mv src/deep lib; seq 5000 >new; git add -A; git commit -qm agent
    echo loose >notes";
const STATE: &str = "git fsck --no-dangling; git log --format=%s; git status --porcelain
    find . -name '*.lock' -o -name '.agentrt*'; cat src/a lib/b new notes | md5sum";

fn on_an_image(setup: &str) -> Bench {
    let bench = Bench::new("");
    bench.root_in(".", "mkdir disk; truncate -s 24M image; mkfs.ext4 -q image");
    attach(&bench, "image");
    bench.host(setup);
    bench.host("sync -f .");
    bench
}

fn attach(bench: &Bench, image: &str) {
    bench.root_in(
        ".",
        &format!(
            "mount -o loop,noauto_da_alloc {image} disk; mkdir -p disk/host disk/data
             mount --bind disk/host host; mount --bind disk/data data"
        ),
    );
}

/// Keeps what a power cut would leave now. The journal is committed first, as it is every few seconds.
/// That writes names and sizes, and not the data that they lead to.
fn keep_image(bench: &Bench, name: &str) {
    let script = format!("date >disk/tick; sync disk/tick; cp --sparse=always image {name}");
    bench.root_in(".", &script);
}

fn boot_from(bench: &Bench, image: &str) {
    bench.root_in(".", "umount host data disk");
    attach(bench, image);
}

#[test]
fn a_copy_of_the_image_lacks_what_was_not_flushed() {
    let bench = on_an_image("true");
    bench.host("echo text >draft; mv draft file");
    keep_image(&bench, "cut");
    boot_from(&bench, "cut");
    assert_eq!(bench.host("wc -c file"), "0 file");
}

#[test]
fn a_session_opens_after_a_power_cut_soon_after_its_start() {
    let bench = on_an_image(REPOSITORY);
    bench.session("echo agent >>src/a; sync src/a");
    keep_image(&bench, "cut");
    boot_from(&bench, "cut");
    assert!(bench.diff().contains("+agent"));
}

#[test]
fn a_rerun_mends_a_power_cut_at_any_point_of_an_apply() {
    let bench = on_an_image(REPOSITORY);
    bench.session(WORK);
    bench.host("sync -f .");
    let before = bench.repository_state();
    let mut cuts = 0;
    let mut cut = || {
        keep_image(&bench, &format!("cut{cuts}"));
        cuts += 1;
    };
    apply(&bench.layer(), ALL, Parser::InProcess, &mut |_, _| cut()).unwrap();
    cut();
    let expected = bench.host(STATE);
    assert!(cuts > 20 && expected.starts_with("agent\nfirst\n?? notes\n"));

    for cut in 0..cuts {
        boot_from(&bench, &format!("cut{cut}"));
        // No ref leads to an object that is not whole. Locks and temporary files are left out of that check,
        // as a recent git takes them for bad refs, and the rerun removes them.
        bench.host(
            "copy=$(mktemp -d); tar -c --exclude '.agentrt-*' --exclude '*.lock' .git | tar -x -C $copy
             git -C $copy fsck --no-dangling; rm -rf $copy",
        );
        assert_eq!(bench.apply().conflicts, [], "{cut}");
        assert_eq!(bench.host(STATE), expected, "{cut}");
        assert_eq!(bench.undo().left, [], "{cut}");
        assert_eq!(bench.repository_state(), before, "{cut}");
    }
}
