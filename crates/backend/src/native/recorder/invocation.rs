//! Reads what a thread asks of `execve`.

use std::ffi::OsStr;
use std::io::{IoSliceMut, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// No page is smaller, and a read stops at one that is not mapped.
const PAGE: usize = 4096;
/// How much of the arguments is recorded.
const MAX_BYTES: usize = 16 << 10;
const MAX_ARGUMENTS: usize = 1024;

#[derive(Hash)]
pub(super) struct Invocation {
    pub path: String,
    pub argv: Vec<String>,
    pub cwd: String,
}

impl Invocation {
    pub fn unreadable() -> Self {
        let unreadable = || String::from("(unreadable)");
        Self {
            path: unreadable(),
            argv: vec![unreadable()],
            cwd: unreadable(),
        }
    }

    /// The command that `thread` runs already, and the random bytes that the kernel gave this one run
    /// of it. `path` and `random` are their addresses. `None` if the thread has been killed.
    pub fn of_running(
        thread: i32,
        path: Option<usize>,
        random: Option<usize>,
    ) -> Option<(Self, Option<usize>)> {
        let mut line = Vec::new();
        let file = std::fs::File::open(format!("/proc/{thread}/cmdline")).ok()?;
        file.take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut line)
            .ok()?;
        let words = line
            .strip_suffix(b"\0")
            .unwrap_or(&line)
            .split(|byte| *byte == 0);
        let mut argv: Vec<String> = words
            .map(|word| String::from_utf8_lossy(word).into())
            .collect();
        if line.len() > MAX_BYTES || argv.len() > MAX_ARGUMENTS {
            argv.truncate(MAX_ARGUMENTS);
            argv.push("…".into());
        }
        let mut memory = Memory::of(thread);
        let unreadable = Self::unreadable();
        let path = path.and_then(|address| memory.string(address, PAGE).ok());
        let cwd = std::fs::read_link(format!("/proc/{thread}/cwd"));
        let request = Self {
            path: path.map_or(unreadable.path, |path| {
                String::from_utf8_lossy(&path).into()
            }),
            argv,
            cwd: cwd.map_or(unreadable.cwd, |cwd| text(&cwd)),
        };
        let random = random.and_then(|address| memory.pointer(address).ok());
        Some((request, random))
    }

    /// `at` is for `execveat`. The error is the errno with which the call must fail.
    pub fn read(thread: i32, arguments: [u64; 6], at: bool) -> Result<Self, i32> {
        let [path, argv] = [0, 1].map(|index| arguments[index + usize::from(at)] as usize);
        let link =
            |name: &str| std::fs::read_link(format!("/proc/{thread}/{name}")).unwrap_or_default();
        let cwd = link("cwd");
        let mut memory = Memory::of(thread);
        let mut path = match memory.string(path, PAGE) {
            Ok(path) => PathBuf::from(OsStr::from_bytes(&path)),
            // A rootless warden may not read a process whose program it may not read.
            Err(libc::EPERM) => return Ok(Self::unreadable()),
            Err(_) => return Err(libc::EFAULT),
        };
        let directory = arguments[0] as i32;
        if at && directory != libc::AT_FDCWD && path.is_relative() {
            path = link(&format!("fd/{directory}"))
                .iter()
                .chain(&path)
                .collect();
        }
        let argv = memory.arguments(argv).map_err(|_| libc::EFAULT)?;
        Ok(Self {
            path: text(&path),
            argv,
            cwd: text(&cwd),
        })
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Another process's memory, read a page at a time.
struct Memory {
    thread: Pid,
    start: Option<usize>,
    page: [u8; PAGE],
}

impl Memory {
    fn of(thread: i32) -> Self {
        Self {
            thread: Pid::from_raw(thread),
            start: None,
            page: [0; PAGE],
        }
    }

    /// From `address` to the end of its page.
    fn at(&mut self, address: usize) -> Result<&[u8], i32> {
        let base = address & !(PAGE - 1);
        if self.start != Some(base) {
            self.start = None;
            let remote = [RemoteIoVec { base, len: PAGE }];
            process_vm_readv(self.thread, &mut [IoSliceMut::new(&mut self.page)], &remote)
                .map_err(|errno| errno as i32)?;
            self.start = Some(base);
        }
        Ok(&self.page[address - base..])
    }

    /// Cut off after about `limit` bytes.
    fn string(&mut self, address: usize, limit: usize) -> Result<Vec<u8>, i32> {
        let mut string = Vec::new();
        while string.len() < limit {
            let bytes = self.at(address.wrapping_add(string.len()))?;
            let end = bytes.iter().position(|byte| *byte == 0);
            string.extend(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok(string)
    }

    fn pointer(&mut self, address: usize) -> Result<usize, i32> {
        let mut bytes = [0; size_of::<usize>()];
        for (offset, byte) in bytes.iter_mut().enumerate() {
            *byte = self.at(address.wrapping_add(offset))?[0];
        }
        Ok(usize::from_ne_bytes(bytes))
    }

    /// Ends in `…` if it was cut off.
    fn arguments(&mut self, array: usize) -> Result<Vec<String>, i32> {
        let mut pointers = Vec::new();
        while array != 0 && pointers.len() <= MAX_ARGUMENTS {
            match self.pointer(array.wrapping_add(pointers.len() * size_of::<usize>()))? {
                0 => break,
                pointer => pointers.push(pointer),
            }
        }
        let mut arguments = Vec::new();
        let mut left = MAX_BYTES;
        for (index, pointer) in pointers.into_iter().enumerate() {
            let mut argument = self.string(pointer, left + 1)?;
            let is_cut = argument.len() > left || index == MAX_ARGUMENTS;
            argument.truncate(left);
            left -= argument.len();
            arguments.push(String::from_utf8_lossy(&argument).into_owned());
            if is_cut {
                arguments.push("…".into());
                break;
            }
        }
        Ok(arguments)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use super::*;

    fn read_own(words: &[CString]) -> Result<Invocation, i32> {
        let address = |word: &CString| word.as_ptr().expose_provenance();
        let argv: Vec<_> = words.iter().map(address).chain([0]).collect();
        let arguments = [
            argv[0] as u64,
            argv.as_ptr().expose_provenance() as u64,
            0,
            0,
            0,
            0,
        ];
        Invocation::read(std::process::id() as i32, arguments, false)
    }

    #[test]
    fn arguments_are_read_whole_or_marked_as_cut() {
        let short = read_own(&[c"/bin/echo".into(), c"caf\xe9".into()]).unwrap();
        assert_eq!(short.path, "/bin/echo");
        assert_eq!(short.argv, ["/bin/echo", "caf\u{fffd}"]);

        let long = read_own(&[c"sh".into(), CString::new("x".repeat(1 << 20)).unwrap()]).unwrap();
        assert_eq!(long.argv.concat().len(), MAX_BYTES + "…".len());
        let many = read_own(&vec![c"a".into(); 5000]).unwrap();
        assert_eq!(
            (many.argv.len(), many.argv.last().unwrap().as_str()),
            (MAX_ARGUMENTS + 2, "…")
        );
        assert_eq!(read_own(&[]).err(), Some(libc::EFAULT));
    }
}
