//! Letting go of descriptors that other values own.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use rustix::event::epoll;
use rustix::fs::{Dir, Mode, OFlags, PROC_SUPER_MAGIC, fstatfs};

use crate::check;

/// Has every descriptor above stderr, except `keep`, let go of its file. Locks are then released and
/// peers see the end, as after `close`.
///
/// Closing them would be unsound: a value that owns one would go on to use, or close, whichever file
/// got that number next. So each number stays taken, by a file that can be neither read nor written,
/// and closes at `execve`.
pub fn release_all_but(keep: &[BorrowedFd<'_>]) -> io::Result<()> {
    // With another thread, a number could be closed and taken anew between the listing and its turn.
    crate::process::require_one_thread()?;
    let open = open_descriptors()?;
    let placeholder = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let is_kept = |number| {
        number <= 2
            || number == placeholder.as_raw_fd()
            || keep.iter().any(|fd| fd.as_raw_fd() == number)
    };
    for number in open.into_iter().filter(|number| !is_kept(*number)) {
        // SAFETY: the call takes no pointer, and `number` is open before it and after it.
        check(unsafe { libc::dup3(placeholder.as_raw_fd(), number, libc::O_CLOEXEC) })?;
    }
    Ok(())
}

fn open_descriptors() -> io::Result<Vec<RawFd>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let listing = rustix::fs::open(c"/proc/self/fd", flags, Mode::empty())?;
    if fstatfs(&listing)?.f_type != PROC_SUPER_MAGIC {
        return Err(io::Error::other("/proc is not the kernel's"));
    }
    let own = listing.as_raw_fd();
    let mut numbers = Vec::new();
    for entry in Dir::new(listing)? {
        let number = entry?.file_name().to_string_lossy().parse::<RawFd>();
        numbers.extend(number.ok().filter(|number| *number != own));
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{Read, Write};
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_released_descriptor_never_comes_to_name_another_file() {
        let check = || -> io::Result<bool> {
            let (mut reader, mut writer) = io::pipe()?;
            release_all_but(&[reader.as_fd()])?;
            let later = File::options().write(true).open("/dev/null")?;
            Ok(reader.read(&mut [0])? == 0
                && later.as_raw_fd() != writer.as_raw_fd()
                && writer.write(b"x").is_err())
        };
        // SAFETY: the child has one thread, takes no lock but the allocator's, which `fork` resets, and never returns.
        match unsafe { nix::unistd::fork() }.unwrap() {
            nix::unistd::ForkResult::Child => {
                crate::process::exit(i32::from(check().ok() != Some(true)))
            }
            nix::unistd::ForkResult::Parent { child } => assert_eq!(
                nix::sys::wait::waitpid(child, None),
                Ok(nix::sys::wait::WaitStatus::Exited(child, 0))
            ),
        }
    }
}
