//! Writing agentrt's files into the image's own layer, where the workload can replace them.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::Path;

use agentrt_linux::{Root, unless_gone};
use rustix::fs::{
    AtFlags, Gid, Mode, OFlags, Uid, chownat, fchmod, fchown, fstat, openat, unlinkat,
};
use rustix::io::Errno;

/// The rootfs with nothing mounted on it, so no symlink of the image leads to a file of the host.
pub struct Layer(pub(crate) Root);

impl Layer {
    /// Puts a new file in the place of whatever is at `path`. No workload may run yet.
    pub fn store(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        // Whoever owns the top of a writable image is shown as the sandbox user.
        let top = fstat(&self.0)?;
        let uid = Some(Uid::from_raw(top.st_uid));
        let gid = Some(Gid::from_raw(top.st_gid));
        let mut give = |directory: BorrowedFd<'_>, made: &std::ffi::OsStr| {
            chownat(directory, made, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
        };
        let parent = self.0.make(&self.0.resolve(parent)?, true, &mut give)?;

        unless_gone(unlinkat(&parent, name, AtFlags::empty()).map_err(io::Error::from))?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&parent, name, flags, Mode::empty())?);
        fchown(&file, uid, gid)?;
        fchmod(&file, Mode::from_raw_mode(0o644))?;
        file.write_all(content)
    }
}
