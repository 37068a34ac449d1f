//! The extended attributes in which a chowned file keeps its owner. They follow it through links and renames,
//! outlast a crash, and go with the layer.
//!
//! The layer's top has `agentrt.since`, with the text `FORMAT NANOSECONDS`: the time of its first start. A file
//! has `agentrt.owners`, with `NANOSECONDS OWNER HOLDER`. As an overlay does with its own, root keeps them under
//! `trusted.`, where no workload can read or write, and anyone else under `user.`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use agentrt_linux::Root;
use agentrt_linux::fd::proc_path;
use agentrt_linux::idmap::Owner;
use rustix::fs::{AtFlags, Gid, Stat, Uid, XattrFlags, chownat, getxattr, setxattr};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use super::set_mode;

const FORMAT: &str = "1";
const CAPABILITIES: &str = "security.capability";
/// No attribute that is read here is longer.
const MOST_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Mark {
    /// Whose the file is to the engine.
    pub owner: Owner,
    /// Whose it is while the workload runs.
    pub holder: Owner,
}

/// The marks of one layer.
pub(super) struct Marks {
    /// `trusted` or `user`.
    pub namespace: &'static str,
    /// In nanoseconds. It also tells this layer's marks from those that Podman has carried into an image.
    pub since: i64,
}

impl Marks {
    /// `None` if none were ever made in `layer`.
    pub fn of(layer: &Root, rootless: bool) -> io::Result<Option<Self>> {
        let namespace = namespace(rootless);
        let Some(text) = attribute(layer.as_fd(), &format!("{namespace}.agentrt.since")) else {
            return Ok(None);
        };
        let text = String::from_utf8_lossy(&text);
        match text.split_once(' ') {
            Some((FORMAT, since)) => Ok(since.parse().ok().map(|since| Self { namespace, since })),
            _ => Err(io::Error::other(format!(
                "their owners are kept in another format than {FORMAT}; use the release of agentrt that first started the container"
            ))),
        }
    }

    /// For a `layer` that has none so far.
    pub fn begin(layer: &Root, rootless: bool) -> io::Result<Self> {
        // This is the clock by which files are born.
        let now = clock_gettime(ClockId::RealtimeCoarse);
        let since = nanoseconds(now.tv_sec, now.tv_nsec);
        let namespace = namespace(rootless);
        let name = format!("{namespace}.agentrt.since");
        set_if_possible(layer.as_fd(), &name, &format!("{FORMAT} {since}"))?;
        Ok(Self { namespace, since })
    }

    pub fn read(&self, file: BorrowedFd<'_>) -> Option<Mark> {
        let text = String::from_utf8(attribute(file, &self.name())?).ok()?;
        let owners = text.strip_prefix(&format!("{} ", self.since))?;
        let ids = owners.split([' ', ':']).map(|id| id.parse().ok());
        match ids.collect::<Option<Vec<u32>>>()?[..] {
            [uid, gid, holder_uid, holder_gid] => Some(Mark {
                owner: (uid, gid),
                holder: (holder_uid, holder_gid),
            }),
            _ => None,
        }
    }

    pub fn write(&self, file: BorrowedFd<'_>, Mark { owner, holder }: Mark) -> io::Result<()> {
        let since = self.since;
        let text = format!("{since} {}:{} {}:{}", owner.0, owner.1, holder.0, holder.1);
        set_if_possible(file, &self.name(), &text)
    }

    fn name(&self) -> String {
        format!("{}.agentrt.owners", self.namespace)
    }
}

fn namespace(rootless: bool) -> &'static str {
    if rootless { "user" } else { "trusted" }
}

pub(super) fn nanoseconds(seconds: i64, rest: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(rest)
}

/// `file` may be open as `O_PATH`, and be a symlink.
pub(super) fn attribute(file: BorrowedFd<'_>, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; MOST_BYTES];
    let size = getxattr(proc_path(file), name, &mut value).ok()?;
    Some(value[..size].into())
}

/// Some file systems take no attributes, and only files and directories take a user's.
fn set_if_possible(file: BorrowedFd<'_>, name: &str, value: &str) -> io::Result<()> {
    match setxattr(proc_path(file), name, value.as_bytes(), XattrFlags::empty()) {
        Err(Errno::NOTSUP | Errno::PERM) => Ok(()),
        set => Ok(set?),
    }
}

/// Chowns `file`, and puts back the set-id bits and capabilities that this clears. They have no effect in the
/// container, but a committed `sudo` or `ping` needs them.
pub(super) fn set_owner(file: BorrowedFd<'_>, status: &Stat, (uid, gid): Owner) -> io::Result<()> {
    let is_regular = super::is_regular(status);
    let is_program = is_regular && status.st_mode & 0o111 != 0;
    let capabilities = is_program.then(|| attribute(file, CAPABILITIES)).flatten();

    let (uid, gid) = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
    chownat(file, c"", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
    if is_regular && status.st_mode & 0o6000 != 0 {
        set_mode(file, status.st_mode)?;
    }
    if let Some(value) = capabilities {
        setxattr(proc_path(file), CAPABILITIES, &value, XattrFlags::empty())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, chown};

    use rustix::fs::fstat;

    use super::*;

    #[test]
    fn a_program_keeps_its_privileges() {
        /// Version 2, effective, with CAP_NET_RAW permitted.
        const NET_RAW: &[u8] = b"\x01\0\0\x02\0\x20\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
        let program = tempfile::NamedTempFile::new().unwrap();
        let path = program.path();
        set_mode(&program, 0o6755).unwrap();
        setxattr(path, CAPABILITIES, NET_RAW, XattrFlags::empty()).unwrap();
        let state = || {
            let status = path.metadata().unwrap();
            let capabilities = attribute(program.as_fd(), CAPABILITIES);
            (status.uid(), status.mode() & 0o7777, capabilities)
        };

        set_owner(program.as_fd(), &fstat(&program).unwrap(), (7, 8)).unwrap();
        assert_eq!(state(), (7, 0o6755, Some(NET_RAW.into())));
        chown(path, Some(9), None).unwrap();
        assert_eq!(state(), (9, 0o755, None));
    }

    #[test]
    fn another_layers_mark_is_none_and_a_later_format_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let layer = Root::open(directory.path()).unwrap();
        assert!(Marks::of(&layer, false).unwrap().is_none());
        let mark = Mark {
            owner: (0, 42),
            holder: (65532, 65533),
        };
        let begun = Marks::begin(&layer, false).unwrap();
        begun.write(layer.as_fd(), mark).unwrap();
        let mut marks = Marks::of(&layer, false).unwrap().unwrap();
        assert_eq!(marks.read(layer.as_fd()), Some(mark));
        marks.since += 1;
        assert_eq!(marks.read(layer.as_fd()), None);

        set_if_possible(layer.as_fd(), "trusted.agentrt.since", "2 0").unwrap();
        let refusal = Marks::of(&layer, false).err().unwrap();
        assert!(refusal.to_string().contains("another format"), "{refusal}");
    }
}
