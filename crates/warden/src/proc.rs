//! What /proc says of a process.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

/// The fields of `/proc/PID/stat` that agentrt uses.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub parent: i32,
    pub session: i32,
    /// In ticks since boot. With the pid, it names a process for good.
    pub start_time: u64,
    pub is_dead: bool,
    /// The wait status, while it is a zombie.
    pub status: i32,
}

pub fn stat(pid: i32) -> io::Result<Stat> {
    let mut buffer = [0; 2048];
    let text = read(&format!("/proc/{pid}/stat"), &mut buffer)?;
    // The process chooses its name, which is in parentheses and can hold them too.
    let after_name = text.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    let fields: Vec<_> = str::from_utf8(after_name)
        .unwrap_or("")
        .split_whitespace()
        .collect();
    // proc(5) numbers the fields from 1, and the name is the second.
    let field = |number: usize| fields.get(number - 3).copied();
    let parse = || {
        Some(Stat {
            is_dead: matches!(field(3)?, "Z" | "X"),
            parent: field(4)?.parse().ok()?,
            session: field(6)?.parse().ok()?,
            start_time: field(22)?.parse().ok()?,
            status: field(52)?.parse().ok()?,
        })
    };
    parse().ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// The pid of the process that `thread` belongs to: as we number it, and as the container does.
pub(crate) fn process_of(thread: u32) -> io::Result<(i32, u32)> {
    let mut buffer = [0; 4096];
    let text = String::from_utf8_lossy(read(&format!("/proc/{thread}/status"), &mut buffer)?);
    let last_number = |key| {
        let line = text.split('\n').find_map(|line| line.strip_prefix(key))?;
        line.split_whitespace().next_back()?.parse::<u32>().ok()
    };
    let outside = last_number("Tgid:").ok_or(io::ErrorKind::InvalidData)?;
    // Only some hundred supplementary groups would push this line out of the buffer.
    Ok((outside as i32, last_number("NStgid:").unwrap_or(0)))
}

/// The namespace of this `kind` that the process is in. Its first thread may have exited, and has
/// none then.
pub(crate) fn namespace(pid: i32, kind: &str) -> io::Result<File> {
    File::open(format!("/proc/{pid}/ns/{kind}")).or_else(|error| {
        let mut threads = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
        threads
            .find_map(|thread| File::open(thread.path().join("ns").join(kind)).ok())
            .ok_or(error)
    })
}

pub(crate) fn is_in(pid: i32, kind: &str, ours: &File) -> bool {
    let inode = |namespace: &File| Some(namespace.metadata().ok()?.ino());
    namespace(pid, kind).is_ok_and(|its| inode(&its) == inode(ours))
}

/// These files come whole in one read.
fn read<'a>(path: &str, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let length = File::open(path)?.read(buffer)?;
    Ok(&buffer[..length])
}

/// The number of the call that `thread` sleeps in, with its six arguments, its stack pointer and
/// its program counter. `None` while it runs.
pub(crate) fn blocked_in(thread: u32) -> io::Result<Option<(i64, [u64; 8])>> {
    let mut buffer = [0; 256];
    let text = String::from_utf8_lossy(read(&format!("/proc/{thread}/syscall"), &mut buffer)?);
    let mut fields = text.split_whitespace();
    let Some(number) = fields.next().and_then(|number| number.parse().ok()) else {
        return Ok(None);
    };
    let mut register = |_| u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    Ok(Some((
        number,
        std::array::from_fn(|index| register(index).unwrap_or(0)),
    )))
}
