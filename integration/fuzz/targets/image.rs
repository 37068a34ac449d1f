//! Whatever links and accounts an image has, nothing outside it is read, and the user is not root.

#![no_main]

use std::fs;
use std::os::unix::fs::symlink;

use agentrt_runtime::Settings;
use agentrt_runtime::bundle::Bundle;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use oci_spec::runtime::Spec;

const NAMES: [&str; 11] = [
    "etc", "passwd", "group", "root", "tmp", "home", "usr", "outside", "proc", "..", ".",
];
/// How many of `NAMES` can be a directory entry.
const ENTRY_NAMES: usize = 9;
/// The fuzzer would learn a constant from the comparison, and put it in the image.
static SECRET: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| format!("{:p}", &SECRET));

#[derive(Arbitrary, Debug)]
enum Entry<'a> {
    Directory,
    File(&'a [u8]),
    Link { absolute: bool, names: Vec<u8> },
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<(u8, u8, Entry)>)| {
    let (uid, entries) = input;
    let top = tempfile::tempdir_in("/dev/shm").unwrap();
    let (rootfs, outside) = (top.path().join("rootfs"), top.path().join("outside"));
    let mut dirs = vec![rootfs.join("etc"), rootfs];
    for dir in [&dirs[0], &outside] {
        fs::create_dir_all(dir).unwrap();
    }
    let secret = format!("{}:x:0:0::/:\n", *SECRET);
    for name in ["passwd", "group"] {
        fs::write(outside.join(name), &secret).unwrap();
    }
    for (parent, name, entry) in entries.iter().take(16) {
        let at =
            dirs[usize::from(*parent) % dirs.len()].join(NAMES[usize::from(*name) % ENTRY_NAMES]);
        if at.symlink_metadata().is_ok() {
            continue;
        }
        let _ = match entry {
            Entry::Directory => fs::create_dir(&at).map(|()| dirs.push(at)),
            Entry::File(content) if String::from_utf8_lossy(content).contains(&*SECRET) => Ok(()),
            Entry::File(content) => fs::write(at, content),
            Entry::Link { absolute, names } => {
                let start = if *absolute { top.path() } else { "".as_ref() };
                let names = names
                    .iter()
                    .map(|&name| NAMES[usize::from(name) % NAMES.len()]);
                symlink(
                    names.fold(start.to_owned(), |path, name| path.join(name)),
                    at,
                )
            }
        };
    }

    let mut spec = Spec::default();
    spec.process_mut()
        .as_mut()
        .unwrap()
        .user_mut()
        .set_uid(uid.into());
    let settings = Settings {
        root: top.path().join("state"),
        config_dir: top.path().join("config"),
        data_dir: top.path().join("data"),
        profile: None,
        allow: Vec::new(),
        end_to_end: Vec::new(),
        timeout: None,
        isolation: None,
        has_flags: false,
        systemd_cgroup: false,
    };
    let bundle = Bundle {
        dir: top.path().into(),
        spec,
    };
    let (hardened, _) = agentrt_runtime::explain(&bundle, &settings).unwrap();
    let user = hardened.process().process().user();
    assert!(user.uid() != 0 && user.gid() != 0);
    for (_, text) in &hardened.mounts().files {
        assert!(!text.contains(&*SECRET));
    }
});
