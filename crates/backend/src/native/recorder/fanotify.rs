//! Learns of each `execve` from a fanotify group on the container's mounts.
//!
//! The kernel asks once the file has been found and may be run, so a failed probe of `PATH` never
//! comes here. It asks again for a script's interpreter, and for the dynamic loader. One question
//! tells all, so a program that is sure to need the loader is asked about only the first time.

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use agentrt_linux::fd::{file_type, open_path, proc_path};
use agentrt_linux::proc::{self, BlockedCall};
use agentrt_linux::{Root, mountinfo, quota};
use nix::sys::fanotify::{
    EventFFlags, Fanotify, FanotifyResponse, InitFlags, MarkFlags, MaskFlags, Response,
};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::invocation::Invocation;
use super::loader::Image;
use super::{Recorder, unless_killed};

/// How many threads' last calls are remembered, at least.
const REMEMBERED: usize = 2048;
const QUESTION: MaskFlags = MaskFlags::FAN_OPEN_EXEC_PERM;

/// A new group, or `None` where this kernel or this caller can have none. It takes `CAP_SYS_ADMIN` on
/// the machine, and not just in a user namespace.
pub(in crate::native) fn new_group() -> Option<Fanotify> {
    // Past a limit on the queue, the kernel would let a program run unasked.
    let flags = InitFlags::FAN_CLASS_CONTENT
        | InitFlags::FAN_CLOEXEC
        | InitFlags::FAN_REPORT_TID
        | InitFlags::FAN_UNLIMITED_QUEUE;
    let opening = EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC | EventFFlags::O_LARGEFILE;
    let group = quota::on_its_own_account(|| Ok(Fanotify::init(flags, opening)?)).ok()?;
    // A kernel can have fanotify without its permission events. This mount holds no program.
    cover(&group, open_path("/sys").ok()?.as_fd()).ok()?;
    Some(group)
}

/// Covers the mount that `place` is on. The call takes no descriptor that is open as `O_PATH`.
fn cover(group: &Fanotify, place: BorrowedFd<'_>) -> nix::Result<()> {
    let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_MOUNT;
    group.mark(flags, QUESTION, None, Some(&proc_path(place)))
}

/// Stops asking about the open `file`, until it is written to or leaves the kernel's cache.
fn pass_over(group: &Fanotify, file: BorrowedFd<'_>) -> nix::Result<()> {
    let flags =
        MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_IGNORED_MASK | MarkFlags::FAN_MARK_EVICTABLE;
    group.mark::<str>(flags, QUESTION, Some(file.as_raw_fd()), None)
}

/// Covers every mount of `init` from which a program can be run. No workload can add one.
pub(super) fn cover_mounts(group: &Fanotify, init: i32) -> io::Result<()> {
    let root = Root::of_process(init)?;
    let table = fs::read(format!("/proc/{init}/mountinfo"))?;
    for mount in mountinfo::parse(&table).filter(|mount| !mount.has("noexec")) {
        let point = mount.point();
        let place = match root.handle(&point) {
            // Another mount lies over it.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => continue,
            place => place?,
        };
        if matches!(
            file_type(&place)?,
            FileType::Directory | FileType::RegularFile
        ) {
            let failed = |errno| {
                io::Error::other(format!(
                    "cannot watch the commands in {}: {errno}",
                    point.display()
                ))
            };
            cover(group, place.as_fd()).map_err(failed)?;
        }
    }
    Ok(())
}

/// Answers the group's questions, for ever.
pub(super) fn follow(recorder: &Recorder, group: &Fanotify) -> io::Result<()> {
    agentrt_sys::process::prefer_latency();
    let image = Image::of(recorder.processes().init_pid());
    let mut last_calls = LastCalls::default();
    loop {
        let questions = match group.read_events() {
            Err(errno @ nix::Error::EINVAL) => return Err(errno.into()),
            // If the kernel cannot open the file for us, it has failed that `execve`.
            read => read.unwrap_or_default(),
        };
        for question in &questions {
            let file = question.fd().ok_or(io::ErrorKind::InvalidData)?;
            let thread = question.pid();
            let mut answered = Ok(());
            let mut answer = || {
                answered = group.write_response(FanotifyResponse::new(file, Response::FAN_ALLOW))
            };
            if let Some((call, invocation)) = execve_of(thread)
                && last_calls.is_new(thread, (call, &invocation))
                && let Some(origin) = recorder.origins.of(thread)
            {
                recorder.record_command(&origin, thread, invocation, &mut answer);
            } else {
                answer();
            }
            unless_killed(answered.map_err(Into::into))?;
            if image.has_loader_of(file) {
                // Past the limit on marks, it only stays slower.
                let _ = pass_over(group, file);
            }
        }
    }
}

/// The last `execve` of each thread. One call can bring several questions, and gets one record.
#[derive(Default)]
struct LastCalls {
    hasher: RandomState,
    recent: HashMap<i32, u64>,
    older: HashMap<i32, u64>,
}

impl LastCalls {
    fn is_new(&mut self, thread: i32, call: impl std::hash::Hash) -> bool {
        if self.recent.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        let hash = self.hasher.hash_one(call);
        let last = self
            .recent
            .insert(thread, hash)
            .or(self.older.remove(&thread));
        last != Some(hash)
    }
}

/// `None` if the thread has been killed, or is in `execveat`, which the listener has recorded.
fn execve_of(thread: i32) -> Option<(BlockedCall, Invocation)> {
    let mut tries = 0;
    let call = loop {
        // The thread asks first, and only then goes to sleep.
        match proc::blocked_call(thread).ok()? {
            Some(call) => break call,
            None if tries < 8 => std::thread::yield_now(),
            None => std::thread::sleep(Duration::from_micros(20)),
        }
        tries += 1;
    };
    if call.number != libc::SYS_execve {
        return None;
    }
    let invocation = Invocation::read(thread, call.arguments, false);
    Some((
        call,
        invocation.unwrap_or_else(|_| Invocation::unreadable()),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_new_once_however_many_threads_come_between() {
        let mut calls = LastCalls::default();
        assert!(calls.is_new(1, "sh"));
        assert!((2..=REMEMBERED as i32 + 9).all(|thread| calls.is_new(thread, "sh")));
        assert!(!calls.is_new(1, "sh"));
        assert!(calls.is_new(1, "ls"));
    }
}
