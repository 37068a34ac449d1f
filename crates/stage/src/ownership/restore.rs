//! Undoes the chowns while the workload is stopped or paused, which is when an engine commits its layer.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use agentrt_linux::fd::proc_path;
use agentrt_linux::idmap::Owner;
use agentrt_linux::{Context, Error, Root, tree};
use agentrt_protocol::warden::EngineLayer;
use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid, XattrFlags, chownat, fstat, getxattr, openat,
    setxattr,
};
use rustix::io::Errno;

use super::ledger::{Entry, Ledger};
use super::{child, is_directory, owner_of, set_mode};

const CAPABILITIES: &str = "security.capability";
/// The largest value of that attribute, in bytes.
const CAPABILITIES_SIZE: usize = 24;

/// Gives the files of `layer` their owners back, and gives the new ones theirs. Doing so twice changes nothing.
pub fn restore_owners(layer: &EngineLayer) -> Result<(), Error> {
    with_ledger(layer, give_to_owners).at("restore the owners of the files in", &layer.rootfs)
}

/// Undoes [`restore_owners`], before the workload goes on.
pub fn hand_over_again(layer: &EngineLayer) -> Result<(), Error> {
    with_ledger(layer, |root, ledger| give_to_holders(root, &ledger))
        .at("give the sandbox user the files in", &layer.rootfs)
}

/// Most containers have no ledger, and after a crash of the engine's the rootfs may be gone. Then there is
/// nothing to do.
fn with_ledger(layer: &EngineLayer, work: fn(&Root, Ledger) -> io::Result<()>) -> io::Result<()> {
    let opened = File::open(&layer.ledger).and_then(|file| Ok((file, Root::open(&layer.rootfs)?)));
    let (file, root) = match opened {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    // The warden and `delete` may both be at it.
    file.lock()?;
    work(&root, Ledger::open(&layer.ledger, &root)?)
}

fn give_to_owners(layer: &Root, mut ledger: Ledger) -> io::Result<()> {
    let entries = ledger.entries();
    let mut pending: Vec<_> = entries.map(|(path, it)| (path.to_owned(), it)).collect();
    // New files need records. Without room for those, as on a full disk, the image's files still go back.
    let mut outcome = Ok(());
    while let Some((path, entry)) = pending.pop() {
        let Some((file, status)) = open(layer, &path)? else {
            continue;
        };
        if is_directory(&status) && outcome.is_ok() {
            outcome = adopt(layer, &mut ledger, &path, entry, &mut pending);
        }
        if status.st_uid == entry.holder.0 && entry.holder.0 != entry.owner.0 {
            set_owner(file.as_fd(), &status, entry.owner)?;
        }
    }
    outcome
}

pub(super) fn give_to_holders(layer: &Root, ledger: &Ledger) -> io::Result<()> {
    for (path, entry) in ledger.entries() {
        if entry.holder.0 != entry.owner.0
            && let Some((file, status)) = open(layer, path)?
            && status.st_uid == entry.owner.0
        {
            set_owner(file.as_fd(), &status, entry.holder)?;
        }
    }
    Ok(())
}

/// Records what the workload has made in `directory`, whose entry is `parent`, and adds that to `pending`.
fn adopt(
    layer: &Root,
    ledger: &mut Ledger,
    directory: &Path,
    parent: Entry,
    pending: &mut Vec<(PathBuf, Entry)>,
) -> io::Result<()> {
    let Some(heir) = parent.heir.filter(|heir| heir.0 != parent.holder.0) else {
        return Ok(());
    };
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let handle = layer.handle_on_this_mount(directory)?;
    for (name, _) in tree::list::<FileType>(openat(handle, c".", flags, Mode::empty())?)? {
        let path = child(directory, &name);
        if ledger.get(&path).is_none()
            && let Some((_, status)) = open(layer, &path)?
            && status.st_uid == parent.holder.0
        {
            let entry = Entry {
                owner: heir,
                holder: owner_of(&status),
                heir: Some(heir),
            };
            ledger.record(&path, entry)?;
            pending.push((path, entry));
        }
    }
    Ok(())
}

/// `None` if `path` no longer leads to a file of the layer's own, or is too long for an engine to archive.
/// During `docker cp`, the host's files are mounted in there.
fn open(layer: &Root, path: &Path) -> io::Result<Option<(OwnedFd, Stat)>> {
    let file = match layer.handle_on_this_mount(path) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV | Errno::NAMETOOLONG) => {
            return Ok(None);
        }
        opened => opened?,
    };
    let status = fstat(&file)?;
    Ok(Some((file, status)))
}

/// Chowns `file`, which may be open as `O_PATH`, and puts back the set-id bits and capabilities that this clears.
/// They have no effect in the container, but a committed `sudo` or `ping` needs them.
pub(super) fn set_owner(file: BorrowedFd<'_>, status: &Stat, (uid, gid): Owner) -> io::Result<()> {
    let is_regular = FileType::from_raw_mode(status.st_mode) == FileType::RegularFile;
    let path = proc_path(file);
    let mut capabilities = [0; CAPABILITIES_SIZE];
    let is_program = is_regular && status.st_mode & 0o111 != 0;
    let size = is_program.then(|| getxattr(&path, CAPABILITIES, &mut capabilities).ok());

    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    chownat(file, c"", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
    if is_regular && status.st_mode & 0o6000 != 0 {
        set_mode(file, status.st_mode)?;
    }
    if let Some(size) = size.flatten() {
        let capabilities = &capabilities[..size];
        setxattr(&path, CAPABILITIES, capabilities, XattrFlags::empty())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, chown, symlink};

    use agentrt_linux::fd::open_path;
    use agentrt_linux::mount;

    use super::*;

    const HOLDER: u32 = 65532;
    const ENTRY: Entry = Entry {
        owner: (0, 0),
        holder: (HOLDER, HOLDER),
        heir: Some((0, 0)),
    };

    #[test]
    fn a_program_keeps_its_privileges() {
        /// Version 2, effective, with CAP_NET_RAW permitted.
        const NET_RAW: &[u8] = b"\x01\0\0\x02\0\x20\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
        let program = tempfile::NamedTempFile::new().unwrap();
        let path = program.path();
        set_mode(&program, 0o6755).unwrap();
        setxattr(path, CAPABILITIES, NET_RAW, XattrFlags::empty()).unwrap();
        let privileges = || {
            let size = getxattr(path, CAPABILITIES, &mut [0; CAPABILITIES_SIZE]).ok();
            (path.metadata().unwrap().mode() & 0o7777, size)
        };

        set_owner(program.as_fd(), &fstat(&program).unwrap(), (7, 8)).unwrap();
        assert_eq!(owner_of(&fstat(&program).unwrap()), (7, 8));
        assert_eq!(privileges(), (0o6755, Some(NET_RAW.len())));
        chown(path, Some(9), None).unwrap();
        assert_eq!(privileges(), (0o755, None));
    }

    #[test]
    fn no_link_and_no_mount_leads_to_a_file_of_the_hosts() {
        let outer = tempfile::tempdir().unwrap();
        let at = |name| outer.path().join(name);
        for directory in ["host", "layer", "layer/volume", "layer/plain"] {
            fs::create_dir(at(directory)).unwrap();
        }
        for file in ["host/file", "layer/plain/file"] {
            fs::write(at(file), "").unwrap();
            chown(at(file), Some(HOLDER), Some(HOLDER)).unwrap();
        }
        symlink(at("host"), at("layer/linked")).unwrap();
        symlink(at("host/file"), at("layer/link")).unwrap();
        let layer = Root::open(at("layer")).unwrap();
        let mut ledger = Ledger::open(&at("owners"), &layer).unwrap();
        for path in "/plain /volume /volume/file /linked /linked/file /link".split(' ') {
            ledger.record(path.as_ref(), ENTRY).unwrap();
        }

        let with_a_volume = || {
            mount::enter_private_namespace()?;
            let volume = mount::bind(open_path(at("host"))?, mount::INERT)?;
            mount::attach(volume, open_path(at("layer/volume"))?)?;
            give_to_owners(&Root::open(at("layer"))?, ledger)
        };
        agentrt_linux::thread::apart(with_a_volume)
            .unwrap()
            .unwrap();
        let owners = ["host/file", "layer/plain/file"].map(|it| at(it).metadata().unwrap().uid());
        assert_eq!(owners, [HOLDER, 0]);
    }
}
