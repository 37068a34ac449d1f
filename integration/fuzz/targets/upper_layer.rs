//! Whatever an upper layer holds, even marks that the kernel would never write, no verb reads a
//! hidden file or touches anything outside the workspace. Needs root.

#![no_main]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use agentrt_stage::host::copy_on_write;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use agentrt_workspace::lower::Staging;
use agentrt_workspace::{Layer, Parser, Patch, Request, apply, undo};
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use rustix::fs::{CWD, FileType, Mode, XattrFlags, lsetxattr, mknodat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use tempfile::TempDir;

const SECRET: &str = "the secret";
const GUARDED: [&str; 3] = ["outside/f", "host/.env", "host/d/.env"];
const NAMES: [&str; 17] = [
    "d",
    "f",
    "n",
    "out",
    ".env",
    ".git",
    "config",
    "outside",
    ".gitignore",
    "index",
    "hooks",
    "HEAD",
    ".GIT",
    ".g\u{200c}it",
    "\u{e9} \n\"\x1b",
    ".",
    "..",
];
/// How many of `NAMES` can be a directory entry.
const ENTRY_NAMES: usize = 15;

static TOP: LazyLock<TempDir> = LazyLock::new(|| {
    unshare(UnshareFlags::NEWNS).expect("this target needs root");
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .unwrap();
    TempDir::new().unwrap()
});

#[derive(Arbitrary, Debug)]
struct Entry {
    /// Which of the directories so far it goes in.
    parent: u8,
    name: u8,
    kind: Kind,
    opaque: bool,
    metacopy: bool,
    redirect: Option<Target>,
}

#[derive(Arbitrary, Debug)]
enum Kind {
    Directory,
    File(Vec<u8>),
    /// Another name for one of the files so far.
    Link(u8),
    Symlink(Target),
    Whiteout,
    Fifo,
}

#[derive(Arbitrary, Debug)]
struct Target {
    from_the_top: bool,
    names: [Option<u8>; 3],
}

impl Target {
    fn text(&self, top: &str) -> String {
        let names = self.names.iter().flatten();
        let names: Vec<_> = names
            .map(|&name| NAMES[usize::from(name) % NAMES.len()])
            .collect();
        [if self.from_the_top { top } else { "" }, &names.join("/")].concat()
    }
}

/// Makes the host directory, and gives the empty upper layer of a workspace on it.
fn furnish(top: &Path) -> PathBuf {
    for dir in ["outside", "host/d/d", "scratch"] {
        fs::create_dir_all(top.join(dir)).unwrap();
    }
    for (files, content) in [
        (GUARDED, SECRET),
        (
            ["host/f", "host/d/f", "host/d/d/f"],
            "plain\ntext\n\nof\nsome\nmore\nlines\nthan\na\nhunk",
        ),
    ] {
        files
            .iter()
            .for_each(|file| fs::write(top.join(file), content).unwrap());
    }
    symlink("../outside", top.join("host/out")).unwrap();
    let staging = Staging {
        appearance: Default::default(),
        scratch: &top.join("scratch"),
        rootless: false,
        owner: (0, 0),
        user: (0, 0),
        hide: &[".env".into()],
        detector: None,
        contents: agentrt_workspace::lower::Contents::Anything,
        mount_points: &[],
    };
    let staged = copy_on_write(
        &top.join("host"),
        "/work".as_ref(),
        &top.join("store"),
        &staging,
    );
    staged.unwrap().upper.unwrap()
}

fn fill(upper: PathBuf, entries: &[Entry]) {
    let (mut dirs, mut files) = (vec![upper], Vec::new());
    for entry in entries.iter().take(24) {
        let at = dirs[usize::from(entry.parent) % dirs.len()]
            .join(NAMES[usize::from(entry.name) % ENTRY_NAMES]);
        if at.symlink_metadata().is_ok() {
            continue;
        }
        let node = |kind| mknodat(CWD, &at, kind, Mode::RUSR, 0).map_err(Into::into);
        // Relative, as an absolute link could lead out of the test's own directory.
        let _ = match &entry.kind {
            Kind::Directory => fs::create_dir(&at).map(|()| dirs.push(at.clone())),
            Kind::File(content) if String::from_utf8_lossy(content).contains("secret") => continue,
            Kind::File(content) => fs::write(&at, content).map(|()| files.push(at.clone())),
            Kind::Link(_) if files.is_empty() => continue,
            Kind::Link(file) => fs::hard_link(&files[usize::from(*file) % files.len()], &at),
            Kind::Symlink(target) => symlink(target.text("../"), &at),
            Kind::Whiteout => node(FileType::CharacterDevice),
            Kind::Fifo => node(FileType::Fifo),
        };
        let marks = [
            ("opaque", entry.opaque.then(|| "y".into())),
            ("metacopy", entry.metacopy.then(String::new)),
            (
                "redirect",
                entry.redirect.as_ref().map(|target| target.text("/")),
            ),
        ];
        for (name, value) in marks
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
        {
            let name = format!("trusted.overlay.{name}");
            let _ = lsetxattr(&at, name, value.as_bytes(), XattrFlags::empty());
        }
    }
}

libfuzzer_sys::fuzz_target!(|entries: Vec<Entry>| {
    mount("tmpfs", TOP.path(), "tmpfs", MountFlags::empty(), None).unwrap();
    // Deep enough that no link climbs out of the tmpfs.
    let top = TOP.path().join("1/2/3/4");
    fill(furnish(&top), &entries);
    let layer = Layer::all(&top.join("store")).unwrap().remove(0);
    let mut shown = Vec::new();
    let is_empty = layer.review(Parser::InProcess, |changes| {
        changes.archive(&[], &mut shown)?;
        let mut keep = |_, line: &[u8]| {
            shown.extend(line);
            Ok(())
        };
        for (to_apply, stat) in [(false, false), (true, false), (false, true)] {
            let options = Patch {
                to_apply,
                stat,
                ..Patch::default()
            };
            changes.patch(options, &mut keep)?;
        }
        Ok(changes.is_empty())
    });
    assert!(is_empty.unwrap() || layer.holds_anything(Parser::InProcess));
    assert!(!String::from_utf8_lossy(&shown).contains(SECRET));

    let request = Request {
        include_held: true,
        ignored: true,
        ..Request::default()
    };
    apply(&layer, request, Parser::InProcess, &mut |_, _| {}).unwrap();
    undo(&layer, Parser::InProcess).unwrap();
    for file in GUARDED {
        assert_eq!(fs::read_to_string(top.join(file)).unwrap(), SECRET);
    }
    assert_eq!(fs::read_dir(top.join("outside")).unwrap().count(), 1);
    unmount(TOP.path(), UnmountFlags::DETACH).unwrap();
});
