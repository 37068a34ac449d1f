//! Running another program with a given input and a time limit.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::fd::wait_readable;
use crate::processes::open_pidfd;

/// A file with no name that holds `content`, open at its start.
pub fn memory_file(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"agentrt", MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

/// As [`memory_file`], but nobody can change it.
pub fn sealed_file(content: &[u8]) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(memfd_create(c"agentrt", flags)?);
    file.write_all(content)?;
    file.rewind()?;
    fcntl_add_seals(
        &file,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK,
    )?;
    Ok(file)
}

/// The input is a file. Unlike a pipe, that takes any length whether or not the program reads it.
pub fn spawn_with_input(command: &mut Command, input: &[u8]) -> io::Result<Child> {
    command.stdin(memory_file(input)?).spawn()
}

/// Whether `child` exits within `limit`. It is not reaped, so its pid stays its own.
pub fn exits_within(child: &Child, limit: Duration) -> io::Result<bool> {
    let pidfd = open_pidfd(child.id() as i32)?;
    Ok(wait_readable(pidfd, Instant::now().checked_add(limit)))
}

/// A wait status as a shell gives it: the exit code, or 128 plus the fatal signal.
pub fn shell_status(wait_status: i32) -> u8 {
    match libc::WIFSIGNALED(wait_status) {
        true => 128 + libc::WTERMSIG(wait_status) as u8,
        false => libc::WEXITSTATUS(wait_status) as u8,
    }
}
