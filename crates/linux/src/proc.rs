//! What /proc says of a process. Its name is its own choice, so nothing here may trip over that.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;

use procfs::FromRead;
pub use procfs::process::{Stat, Status};

/// Reads the file `name` of the process or thread `pid`.
fn read<T: FromRead>(pid: impl std::fmt::Display, name: &str) -> io::Result<T> {
    let bytes = fs::read(format!("/proc/{pid}/{name}"))?;
    // procfs would fail on a name that is not UTF-8.
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).map_err(io::Error::other)
}

/// With the pid, its `starttime` names a process for good.
pub fn stat(pid: i32) -> io::Result<Stat> {
    read(pid, "stat")
}

pub fn status(thread: i32) -> io::Result<Status> {
    read(thread, "status")
}

/// The status of the calling process, whichever pid namespace /proc belongs to.
pub fn own_status() -> io::Result<Status> {
    read("self", "status")
}

/// The bytes that the process, and the children that it has reaped, have sent to a disk.
pub fn bytes_written(pid: i32) -> io::Result<u64> {
    Ok(read::<procfs::process::Io>(pid, "io")?.write_bytes)
}

/// The process's place in each cgroup hierarchy. That of version 2 has the number 0.
pub fn cgroups(pid: impl std::fmt::Display) -> io::Result<Vec<procfs::ProcessCGroup>> {
    Ok(read::<procfs::ProcessCGroups>(pid, "cgroup")?.0)
}

/// Every process that /proc lists.
pub fn all() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The children of all the threads of the process. One that has exited has none.
pub fn children(pid: i32) -> impl Iterator<Item = i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter();
    threads.flatten().flatten().flat_map(|thread| {
        let listed = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        Vec::from_iter(listed.split(' ').filter_map(|child| child.parse().ok()))
    })
}

/// The namespace of this `kind` that the process is in. Its first thread may have exited, and has
/// none then.
pub fn namespace(pid: i32, kind: &str) -> io::Result<File> {
    File::open(format!("/proc/{pid}/ns/{kind}")).or_else(|error| {
        let mut threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
        threads
            .find_map(|thread| File::open(thread.path().join("ns").join(kind)).ok())
            .ok_or(error)
    })
}

pub fn is_in(pid: i32, kind: &str, ours: &File) -> bool {
    let inode = |namespace: &File| Some(namespace.metadata().ok()?.ino());
    namespace(pid, kind).is_ok_and(|its| inode(&its) == inode(ours))
}

/// A system call that a thread sleeps in.
#[derive(Clone, Copy, Debug, Hash)]
pub struct BlockedCall {
    pub number: i64,
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
    pub program_counter: u64,
}

/// `None` while the thread runs. procfs does not read this file.
pub fn blocked_call(thread: i32) -> io::Result<Option<BlockedCall>> {
    // A program waits for this, so it is one `read`, in which the file comes whole.
    let mut buffer = [0; 256];
    let length = rustix::io::read(File::open(format!("/proc/{thread}/syscall"))?, &mut buffer)?;
    let text = String::from_utf8_lossy(&buffer[..length]);
    let mut fields = text.split_whitespace();
    let Some(number) = fields.next().and_then(|number| number.parse().ok()) else {
        return Ok(None);
    };
    let mut register = || {
        let digits = fields.next().unwrap_or_default().trim_start_matches("0x");
        u64::from_str_radix(digits, 16).unwrap_or(0)
    };
    Ok(Some(BlockedCall {
        number,
        arguments: std::array::from_fn(|_| register()),
        stack_pointer: register(),
        program_counter: register(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_forges_no_field() {
        let thread = rustix::thread::gettid().as_raw_nonzero().get();
        let facts = || {
            let stat = stat(thread).unwrap();
            let status = status(thread).unwrap();
            (
                stat.ppid,
                stat.starttime,
                stat.state,
                status.tgid,
                status.nstgid,
            )
        };
        let before = facts();
        for name in [c") Z 1 1 1", c"\nTgid:\t1", c"\xff((", c"", c":\r:"] {
            rustix::thread::set_name(name).unwrap();
            assert_eq!(facts(), before, "{name:?}");
        }
    }
}
