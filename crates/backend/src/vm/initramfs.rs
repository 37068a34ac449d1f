//! What a machine boots from: a copy of the kernel, and an initramfs of its modules and this program.
//!
//! They are made on first use and kept, under a name that changes with any file that they are made from.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agentrt_linux::file::Draft;
use agentrt_linux::{Context, neutral};
use cpio::NewcBuilder;
use serde::{Deserialize, Serialize};

use super::guest::{INIT, MODULES, NETWORK_MODULES};
use super::parts::Parts;
use crate::{Error, Result};

/// The guest's devices: their bus, the link and the files, and then the network.
const DRIVERS: [(&str, &str); 4] = [
    ("virtio_mmio", MODULES),
    ("virtio_console", MODULES),
    ("virtiofs", MODULES),
    ("virtio_net", NETWORK_MODULES),
];
/// What no machine has booted from for so long is removed, when something new is made.
const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);

/// The sandbox user can read both. A distribution's own kernel is often for root alone.
#[derive(Serialize, Deserialize)]
pub(super) struct BootFiles {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
}

/// A file of the initramfs.
struct Member {
    name: PathBuf,
    source: File,
}

impl BootFiles {
    pub fn in_cache(cache: &Path, parts: &Parts) -> Result<Self> {
        let mut kernel = open(&parts.kernel)?;
        let members = members(&parts.modules)?;
        let sources = members.iter().map(|member| &member.source);
        let key = fingerprint(sources.chain([&kernel])).or_cannot("examine the kernel")?;
        let files = Self {
            kernel: cache.join(format!("{key:016x}.kernel")),
            initramfs: cache.join(format!("{key:016x}.initramfs")),
        };
        let made = DirBuilder::new().recursive(true).mode(0o700).create(cache);
        made.at("create", cache)?;
        // Of two first starts, the later would replace a file that the earlier is about to mount.
        let lock = File::open(cache).at("open", cache)?;
        lock.lock().at("lock", cache)?;
        if [&files.kernel, &files.initramfs].map(mark_as_used) == [true; 2] {
            return Ok(files);
        }

        remove_unused(cache);
        write(&files.kernel, |to| io::copy(&mut kernel, to).map(drop))?;
        write(&files.initramfs, |to| archive(members, to))?;
        Ok(files)
    }
}

fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| {
        Error::Reported(format!(
            "cannot read {} for the virtual machine: {}; name a kernel that can be read in the profile's `[vm] kernel`",
            path.display(),
            neutral(&error)
        ))
    })
}

fn members(modules: &Path) -> Result<Vec<Member>> {
    let read = |name| {
        let path = modules.join(name);
        Ok::<_, Error>(io::read_to_string(open(&path)?).at("read", &path)?)
    };
    let needed = load_order(&read("modules.dep")?, &read("modules.builtin")?).map_err(|driver| {
        Error::Reported(format!(
            "the kernel of {} lacks the driver {driver}; install all its modules, or name another in the profile's `[vm] kernel`",
            modules.display()
        ))
    })?;
    let mut paths = vec![(INIT.into(), "/proc/self/exe".into())];
    for library in agentrt_sys::machine::shared_objects() {
        paths.push((library.clone(), library));
    }
    for (index, (module, directory)) in needed.iter().enumerate() {
        // The guest loads them in the order of their names.
        let name = module.file_name().unwrap_or_default().to_string_lossy();
        let name = Path::new(directory).join(format!("{index:02}-{name}"));
        paths.push((name, modules.join(module)));
    }
    let member = |(name, path): (PathBuf, PathBuf)| {
        let source = open(&path)?;
        Ok(Member { name, source })
    };
    paths.into_iter().map(member).collect()
}

/// The modules of the [`DRIVERS`], each after those that it needs, and with its place in the initramfs. The error is a
/// driver that the kernel lacks.
fn load_order(
    dependencies: &str,
    built_in: &str,
) -> std::result::Result<Vec<(PathBuf, &'static str)>, &'static str> {
    let mut order: Vec<(PathBuf, _)> = Vec::new();
    for (driver, directory) in DRIVERS {
        let name = format!("/{driver}.ko");
        if built_in.lines().any(|line| line.ends_with(&name)) {
            continue;
        }
        let mut lines = dependencies.lines().filter_map(|line| line.split_once(':'));
        let (module, needs) = lines.find(|(it, _)| it.contains(&name)).ok_or(driver)?;
        // depmod lists all that a module needs, with the one to load first at the end.
        for path in needs.split_whitespace().rev().chain([module]) {
            if !order.iter().any(|(listed, _)| listed == Path::new(path)) {
                order.push((path.into(), directory));
            }
        }
    }
    Ok(order)
}

fn fingerprint<'a>(files: impl Iterator<Item = &'a File>) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for file in files {
        let file = file.metadata()?;
        (file.dev(), file.ino(), file.len()).hash(&mut hasher);
        (file.ctime(), file.ctime_nsec()).hash(&mut hasher);
    }
    Ok(hasher.finish())
}

/// Returns whether it exists.
fn mark_as_used(path: &PathBuf) -> bool {
    File::open(path)
        .and_then(|file| file.set_modified(SystemTime::now()))
        .is_ok()
}

fn remove_unused(cache: &Path) {
    for file in fs::read_dir(cache).into_iter().flatten().flatten() {
        let used = file.metadata().and_then(|it| it.modified());
        if used.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
            // What stays only takes room.
            let _ = fs::remove_file(file.path());
        }
    }
}

/// A file that a power cut had left half written would never be made again, so it goes to the disk first.
fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let write = || {
        let draft = Draft::new(path, 0o644)?;
        let mut file = BufWriter::new(draft.file());
        fill(&mut file)?;
        file.flush()?;
        drop(file);
        draft.commit_durably()
    };
    Ok(write().at("write", path)?)
}

fn archive(members: Vec<Member>, mut to: impl Write) -> io::Result<()> {
    // The kernel makes no directory that the archive does not list.
    let parents = members.iter().flat_map(|it| it.name.ancestors().skip(1));
    let mut directories = Vec::from_iter(parents.chain([MODULES, NETWORK_MODULES].map(Path::new)));
    directories.sort();
    directories.dedup();
    for directory in directories {
        let entry = NewcBuilder::new(&directory.to_string_lossy()).mode(libc::S_IFDIR | 0o755);
        entry.write(&mut to, 0).finish()?;
    }
    for Member { name, mut source } in members {
        let length = source.metadata()?.len().try_into();
        let entry = NewcBuilder::new(&name.to_string_lossy()).mode(libc::S_IFREG | 0o755);
        let mut content = entry.write(&mut to, length.map_err(io::Error::other)?);
        io::copy(&mut source, &mut content)?;
        content.finish()?;
    }
    cpio::newc::trailer(to).map(drop)
}

#[test]
fn each_module_comes_once_and_after_those_that_it_needs() {
    let dependencies = "k/virtio_net.ko.xz: k/net_failover.ko.xz k/failover.ko.xz k/virtio.ko.xz\n\
                        k/not_virtio_mmio.ko:\nk/virtio_mmio.ko: k/virtio.ko.xz\n";
    let order = load_order(dependencies, "k/virtiofs.ko\nk/virtio_console.ko\n").unwrap();
    let names = Vec::from_iter(order.iter().map(|(it, _)| it.file_prefix().unwrap()));
    assert_eq!(
        names,
        [
            "virtio",
            "virtio_mmio",
            "failover",
            "net_failover",
            "virtio_net"
        ]
    );
    assert_eq!(
        load_order(dependencies, "k/virtio_console.ko\n"),
        Err("virtiofs")
    );
}
