//! Answers one origin's seccomp listener.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Instant;

use agentrt_linux::Root;
use agentrt_linux::fd::wait;
use agentrt_seal::filter::SET_THREAD_POINTER;
use agentrt_seal::syscall::Arch;
use agentrt_sys::seccomp::{Call, Listener};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstat, fstatfs, openat2};
use rustix::io::Errno;

use super::invocation::Invocation;
use super::startup::Programs;
use super::{Origin, Recorder, unless_killed};

/// Marks a call of x32, which shares its `AUDIT_ARCH` with x86-64.
const X32: u32 = 1 << 30;

/// So many calls may wait for their answers. Those of killed threads count too, so the container's
/// limit on processes is no bound.
const MOST_TAKEN: usize = 4096;

/// Returns when the last process under the filter has gone.
pub(super) fn follow(recorder: &Recorder, listener: OwnedFd, origin: &Origin) -> io::Result<()> {
    // A signal interrupts a call until we have taken it. So wake fast, and take before answering.
    agentrt_sys::process::prefer_latency();
    let listener = Listener::new(listener);
    let mut taken = VecDeque::new();
    let mut programs = Programs::default();
    loop {
        let mut fds = [PollFd::new(&listener, PollFlags::IN)];
        wait(&mut fds, (!taken.is_empty()).then(Instant::now))?;
        let ready = fds[0].revents();
        if ready.contains(PollFlags::IN) && taken.len() < MOST_TAKEN {
            unless_killed(listener.receive().map(|call| taken.push_back(call)))?;
        } else if let Some(call) = taken.pop_front() {
            unless_killed(match judge(recorder, &call, origin, &mut programs) {
                Ok(()) => listener.proceed(&call),
                Err(errno) => listener.fail(&call, errno),
            })?;
        } else if ready.contains(PollFlags::HUP) {
            return Ok(());
        }
    }
}

/// Records `call`. The error is the errno with which it fails.
fn judge(
    recorder: &Recorder,
    call: &Call,
    origin: &Origin,
    programs: &mut Programs,
) -> Result<(), i32> {
    let native = call.arch == Arch::NATIVE.audit() && call.number & X32 == 0;
    let name = match Arch::NATIVE.name(call.number).filter(|_| native) {
        Some(name @ ("execve" | "execveat")) => {
            let invocation = Invocation::read(call.thread, call.arguments, name == "execveat")?;
            // We fail a probe of PATH ourselves, so no workload can pass a real command off as one.
            if let Some(errno) =
                certain_failure(call.thread, invocation.path.as_ref()).filter(|_| name == "execve")
            {
                return Err(errno);
            }
            recorder.record_command(origin, call.thread, invocation, &mut || ());
            return Ok(());
        }
        Some("arch_prctl") if call.arguments[0] == SET_THREAD_POINTER => {
            if let Some(invocation) = programs.newly_run_by(call.thread) {
                recorder.record_command(origin, call.thread, invocation, &mut || ());
            }
            return Ok(());
        }
        Some(name) => name.into(),
        None if native => format!("unknown call {}", call.number),
        None => format!("foreign call {}", call.number & !X32),
    };
    recorder.record_denial(origin, call.thread, name);
    Err(recorder
        .errnos
        .get(&call.number)
        .filter(|_| native)
        .copied()
        .unwrap_or(libc::ENOSYS))
}

/// Why `thread` cannot run `path`, if that is certain. /proc looks different from here, so what
/// leads there, or through a dangling symlink, is not.
fn certain_failure(thread: i32, path: &Path) -> Option<i32> {
    // The path has been made UTF-8, and may no longer be the one that was asked for.
    path.to_str()
        .filter(|text| text.starts_with('/') && !text.contains(char::REPLACEMENT_CHARACTER))?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = Root::of_process(thread).ok()?;
    // Most paths that come here are missing, and pathrs would spend further calls on each error's message.
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let open = |path: &Path, more| openat2(&root, path, flags | more, Mode::empty(), resolve);
    for (steps, ancestor) in path.ancestors().enumerate() {
        match open(ancestor, OFlags::empty()) {
            Ok(file) if steps == 0 => {
                let mode = fstat(file).ok()?.st_mode;
                let runs =
                    FileType::from_raw_mode(mode) == FileType::RegularFile && mode & 0o111 != 0;
                return (!runs).then_some(libc::EACCES);
            }
            Ok(directory) => {
                return (fstatfs(directory).ok()?.f_type != PROC_SUPER_MAGIC)
                    .then_some(libc::ENOENT);
            }
            Err(Errno::NOENT) if matches!(open(ancestor, OFlags::NOFOLLOW), Err(Errno::NOENT)) => {}
            Err(_) => return None,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_that_is_certain_goes_unrecorded() {
        let directory = tempfile::tempdir().unwrap();
        let dangling = directory.path().join("dangling");
        std::os::unix::fs::symlink("/proc/self/fd/99", &dangling).unwrap();
        let failure = |path: &Path| certain_failure(std::process::id() as i32, path);
        assert_eq!(
            failure(&directory.path().join("no/such")),
            Some(libc::ENOENT)
        );
        assert_eq!(failure(directory.path()), Some(libc::EACCES));
        for uncertain in [
            "/bin/sh",
            "relative",
            "/proc/self/fd/99",
            "/caf\u{fffd}",
            dangling.to_str().unwrap(),
        ] {
            assert_eq!(failure(uncertain.as_ref()), None, "{uncertain}");
        }
    }
}
