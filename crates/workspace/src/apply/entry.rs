//! Making one file, link or FIFO, whole, under a name that nothing uses yet.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Uid, XattrFlags, chmod, chownat, fchmod, fgetxattr,
    flistxattr, fsetxattr, fstat, futimens, linkat, mknodat, openat, symlinkat, utimensat,
};
use rustix::io::Errno;

use crate::fs::{Kind, Stamp, Tree, content, proc_path, timestamps};

pub const SETUID: u32 = 0o4000;
pub const SETGID: u32 = 0o2000;

pub enum Content {
    File(File),
    Bytes(Vec<u8>),
    Link(Vec<u8>),
    Fifo,
}

/// What a new entry is to be like.
pub struct Attributes {
    pub owner: (u32, u32),
    pub mode: u32,
    pub time: Option<i64>,
    /// The file whose ACL and `user.` attributes it gets.
    pub model: Option<File>,
}

pub fn make(
    dir: BorrowedFd,
    name: &[u8],
    content: Content,
    attributes: &Attributes,
) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let create = || openat(dir, name, flags, Mode::RUSR | Mode::WUSR).map(File::from);
    let file = match content {
        Content::File(data) => {
            let file = create()?;
            content::copy(&data, &file)?;
            file
        }
        Content::Bytes(bytes) => {
            let file = create()?;
            file.write_all_at(&bytes, 0)?;
            file
        }
        Content::Link(target) => {
            symlinkat(target, dir, name)?;
            return set_attributes(dir, name, attributes);
        }
        Content::Fifo => {
            mknodat(dir, name, FileType::Fifo, Mode::empty(), 0)?;
            return set_attributes(dir, name, attributes);
        }
    };
    if let Some(model) = &attributes.model {
        copy_extended_attributes(model, &file);
    }
    // A change of owner clears the setuid bit, so the mode comes after it.
    set_owner(&file, attributes.owner)?;
    fchmod(&file, Mode::from_raw_mode(attributes.mode))?;
    if let Some(time) = attributes.time {
        futimens(&file, &timestamps(time))?;
    }
    Ok(())
}

/// For what cannot be opened to write: a directory, a link or a FIFO.
pub fn set_attributes(dir: BorrowedFd, name: &[u8], attributes: &Attributes) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let entry = openat(dir, name, flags, Mode::empty())?;
    set_owner(&entry, attributes.owner)?;
    if Stamp::from(&fstat(&entry)?).kind != Kind::Symlink {
        chmod(proc_path(&entry), Mode::from_raw_mode(attributes.mode))?;
    }
    attributes
        .time
        .map_or(Ok(()), |time| set_time(dir, name, time))
}

pub fn set_time(dir: BorrowedFd, name: &[u8], time: i64) -> io::Result<()> {
    match utimensat(dir, name, &timestamps(time), AtFlags::SYMLINK_NOFOLLOW) {
        // Only a file's owner may choose its time.
        Ok(()) | Err(Errno::PERM) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn set_owner(entry: impl AsFd, (uid, gid): (u32, u32)) -> io::Result<()> {
    let uid = Some(Uid::from_raw(uid));
    let gid = Some(Gid::from_raw(gid));
    match chownat(entry, c"", uid, gid, AtFlags::EMPTY_PATH) {
        // An ordinary user cannot give files away, and some file systems have no owners.
        Ok(()) | Err(Errno::PERM | Errno::INVAL | Errno::NOTSUP) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Makes `name` another name of the entry `at` of `tree`, or failing that a copy with all its attributes.
pub fn duplicate(
    tree: &Tree,
    (from_dir, at): (BorrowedFd, &[u8]),
    dir: BorrowedFd,
    name: &[u8],
) -> io::Result<()> {
    if linkat(
        from_dir,
        crate::fs::path::name(at),
        dir,
        name,
        AtFlags::empty(),
    )
    .is_ok()
    {
        return Ok(());
    }
    let stat = tree.stat(at)?;
    let stamp = Stamp::from(&stat);
    let mut attributes = Attributes {
        owner: (stat.st_uid, stat.st_gid),
        mode: stamp.mode,
        time: Some(stamp.modified),
        model: None,
    };
    let content = match stamp.kind {
        Kind::File => {
            let file = tree.file(at).map_err(io::Error::other)?;
            attributes.model = Some(file.try_clone()?);
            Content::File(file)
        }
        Kind::Symlink => Content::Link(tree.link_target(at).map_err(io::Error::other)?),
        _ => Content::Fifo,
    };
    make(dir, name, content, &attributes)
}

/// Keeps the host's ACL and notes on a file that is replaced. File capabilities would give the new
/// content the old one's powers, and stay behind.
fn copy_extended_attributes(from: &File, to: &File) {
    let mut names = [0; 4096];
    let length = flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0) {
        if name.starts_with(b"user.") || name == b"system.posix_acl_access" {
            let mut value = vec![0; 64 * 1024];
            // The file system that gets the copy may have no such attributes.
            let _ = fgetxattr(from, name, &mut value[..])
                .and_then(|length| fsetxattr(to, name, &value[..length], XattrFlags::empty()));
        }
    }
}
