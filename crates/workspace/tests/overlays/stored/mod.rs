//! What earlier releases stored still opens whole. The script `record` made each image.

use std::os::unix::fs::symlink;

use crate::bench::{Bench, lines};

/// Mounts the image where it was recorded, and points the bench at the session of the user `uid`.
fn recorded(uid: u32) -> Bench {
    let bench = Bench::new("");
    let image = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/overlays/stored/version-1.ext4.gz"
    );
    bench.root_in(
        ".",
        &format!(
            "gunzip <'{image}' >image; mount -o loop image /mnt
             rmdir host; ln -s /mnt/{uid}/host host"
        ),
    );
    let session = bench.root_in(".", &format!("echo /mnt/{uid}/data/sessions/*/workspace"));
    symlink(session, bench.store()).unwrap();
    bench
}

#[test]
fn version_1_diffs_applies_and_is_undone() {
    for uid in [0, 1500] {
        let bench = recorded(uid);
        let before = bench.repository_state();
        assert!(bench.holds_changes());
        let diff = bench.diff();
        for part in [
            "rename from src/a\nrename to lib/a",
            "\n-5\n+5-agent\n",
            "\n-old\n",
        ] {
            assert!(diff.contains(part), "{diff}");
        }
        assert!(bench.foretold().commits[1].ends_with(": agent"));

        let applied = bench.apply();
        assert_eq!(lines(&applied.conflicts), [""; 0]);
        assert_eq!(applied.held_back.len(), 1);
        assert_eq!(applied.ignored.as_deref(), Some("out (1 file)"));
        assert_eq!(bench.history(), "agent first");
        assert_eq!(
            bench.host("git fsck; git status --porcelain; cat lib/a .env"),
            " M long\n?? .env\n?? new\none\nmade-up"
        );
        assert_eq!(bench.undo().left, []);
        assert_eq!(bench.repository_state(), before);
    }
}

#[test]
fn version_1_merges_with_the_hosts_later_edit() {
    let bench = recorded(0);
    bench.host("sed -i 95s/$/-host/ long");
    assert!(!bench.diff().contains("95"));
    assert_eq!(bench.apply().merged, 1);
    assert_eq!(bench.host("grep - long"), "5-agent\n95-host");
}

#[test]
fn version_1_loses_no_commit_when_the_host_has_committed_and_repacked() {
    let bench = recorded(0);
    bench.host("echo host >h; git add h; git commit -qm host; git gc -q");
    let applied = bench.apply();
    assert_eq!(lines(&applied.conflicts), [""; 0]);
    assert_eq!(
        bench.host("git merge -q --no-edit agentrt/S/main; cat h lib/a new; grep - long"),
        "host\none\nnew\n5-agent"
    );
}
