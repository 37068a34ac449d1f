//! Random edits, made through the workspace and on a plain copy, end in equal trees.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use agentrt_workspace::{Error, Request};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::bench::{ALL, Bench};

/// `PROPTEST_RNG_SEED` and `PROPTEST_CASES` search further.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

#[derive(Clone, Debug)]
enum Edit {
    Write(PathBuf, Vec<u8>),
    Append(PathBuf, Vec<u8>),
    MakeDir(PathBuf),
    Remove(PathBuf),
    Rename(PathBuf, PathBuf),
    Link(PathBuf, PathBuf),
    Symlink(PathBuf, PathBuf),
    Chmod(PathBuf, u32),
    Restart,
    Apply(PathBuf),
}

const TREE: &str = "mkdir -p a/a a/b b/a; for f in c a/c a/a/a a/a/b b/a/c $'a/b/\\xff'
    do seq -f \"$f %g\" 20 >$f; done
    ln a/c b/c; ln a/a/a a/b/a; ln -s a b/b";

fn path() -> impl Strategy<Value = PathBuf> {
    let name = prop::sample::select(vec![&b"a"[..], b"a", b"b", b"b", b"c", b"\xff"]);
    prop::collection::vec(name.prop_map(OsStr::from_bytes), 1..4).prop_map(PathBuf::from_iter)
}

fn edit() -> impl Strategy<Value = Edit> {
    let content = || prop::collection::vec(prop::sample::select(&b"12\n\n\n x\0"[..]), 0..12);
    let mode = prop::sample::select(&[0o755, 0o644, 0o600, 0, 0o1777][..]);
    prop_oneof![
        2 => (path(), content()).prop_map(|(at, bytes)| Edit::Write(at, bytes)),
        3 => (path(), content()).prop_map(|(at, bytes)| Edit::Append(at, bytes)),
        2 => path().prop_map(Edit::MakeDir),
        2 => path().prop_map(Edit::Remove),
        6 => (path(), path()).prop_map(|(from, to)| Edit::Rename(from, to)),
        3 => (path(), path()).prop_map(|(from, to)| Edit::Link(from, to)),
        1 => (path(), path()).prop_map(|(to, at)| Edit::Symlink(to, at)),
        2 => (path(), mode).prop_map(|(at, mode)| Edit::Chmod(at, mode)),
        1 => prop_oneof![Just(Edit::Restart), path().prop_map(Edit::Apply)],
    ]
}

fn perform(edit: &Edit, top: &Path) -> io::Result<()> {
    match edit {
        Edit::Write(at, bytes) => fs::write(top.join(at), bytes),
        Edit::Append(at, bytes) => File::options()
            .append(true)
            .open(top.join(at))?
            .write_all(bytes),
        Edit::MakeDir(at) => fs::create_dir_all(top.join(at)),
        Edit::Remove(at) => {
            fs::remove_file(top.join(at)).or_else(|_| fs::remove_dir_all(top.join(at)))
        }
        Edit::Rename(from, to) => fs::rename(top.join(from), top.join(to)),
        Edit::Link(from, to) => fs::hard_link(top.join(from), top.join(to)),
        Edit::Symlink(to, at) => symlink(to, top.join(at)),
        Edit::Chmod(at, mode) => fs::set_permissions(top.join(at), Permissions::from_mode(*mode)),
        Edit::Restart | Edit::Apply(_) => Ok(()),
    }
}

/// Makes the edits on both sides, and leaves the workspace unmounted.
fn play(bench: &Bench, edits: &[Edit]) {
    bench.root_in("data", "cp -a $HOST plain");
    let mut mounted = bench.start();
    for edit in edits {
        if let Edit::Restart | Edit::Apply(_) = edit {
            drop(mounted);
            if let Edit::Apply(at) = edit {
                let request = Request {
                    paths: std::slice::from_ref(at),
                    ..ALL
                };
                match bench.request(request) {
                    Ok(applied) => assert_eq!(applied.conflicts, []),
                    Err(error) => assert!(matches!(error, Error::Unchanged(_)), "{error}"),
                }
            }
            mounted = bench.start();
        }
        let [inside, plain] =
            ["inside", "data/plain"].map(|top| perform(edit, &bench.path(top)).is_ok());
        assert_eq!(inside, plain, "{edit:?}");
    }
    assert_eq!(bench.snapshot("inside"), bench.snapshot("data/plain"));
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn after_apply_the_trees_are_equal(
        edits in prop::collection::vec(edit(), 1..80),
        owners in prop::sample::select(&["true", "chown -hR 1000 .; chown -hR 7 a/a c"][..]),
    ) {
        let bench = Bench::new(&format!("{TREE}; {owners}"));
        play(&bench, &edits);
        let before = bench.snapshot("host");
        let applied = bench.apply();
        prop_assert_eq!((applied.conflicts, applied.remaining), (vec![], 0));
        prop_assert_eq!(bench.snapshot("host"), bench.snapshot("data/plain"));
        prop_assert!(bench.layer().is_untouched().unwrap());
        if applied.files + applied.others > 0 {
            prop_assert_eq!(bench.undo().left, vec![]);
            prop_assert_eq!(bench.snapshot("host"), before);
            prop_assert_eq!(bench.apply().conflicts, vec![]);
            prop_assert_eq!(bench.snapshot("host"), bench.snapshot("data/plain"));
        }
    }

    #[test]
    fn after_git_apply_the_files_are_equal(edits in prop::collection::vec(edit(), 1..60)) {
        let bench = Bench::new(TREE);
        play(&bench, &edits);
        let holds = bench.holds_changes();
        prop_assert_eq!(holds, bench.snapshot("host") != bench.snapshot("data/plain"));
        bench.save_patch();
        // A patch has no empty directories, and two modes.
        let as_git_has_it = "find . -mindepth 1 -type d -empty -delete; find . -type d -exec chmod 755 {} +
            find . -type f -perm -100 -exec chmod 755 {} + -o -type f -exec chmod 644 {} +";
        bench.root_in("data", &format!(
            "cp -r $HOST copy; cd copy; {as_git_has_it}; git apply --allow-empty ../patch
             cd ../plain; {as_git_has_it}"
        ));
        prop_assert_eq!(bench.snapshot("data/copy"), bench.snapshot("data/plain"));
    }
}
