//! Learns of each `execve` from a fanotify group on the container's mounts.
//!
//! The kernel asks once the file has been found and may be run, so a failed probe of `PATH` never
//! comes here. It asks again for a script's interpreter, and for the dynamic loader. One question
//! tells all, so a program that is sure to need the loader is asked about only the first time.

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use agentrt_sys::fanotify::ExecGroup;
use agentrt_sys::mountinfo;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat};
use rustix::io::Errno;

use super::loader::Image;
use super::request::Request;
use super::unless_killed;
use crate::{Warden, proc};

/// How many threads' last calls are remembered, at least.
const REMEMBERED: usize = 2048;

/// A new group, or `None` where this kernel or this caller can have none.
pub fn exec_group() -> Option<ExecGroup> {
    let group = crate::quota::on_its_own_account(ExecGroup::create).ok()?;
    // A kernel can have fanotify without its permission events. This mount holds no program.
    let harmless = rustix::fs::open("/sys", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    group.cover(harmless.as_fd()).ok().map(|()| group)
}

/// Covers every mount of `init` from which a program can be run. No workload can add one.
pub fn cover_mounts(group: &ExecGroup, init: i32) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(format!("/proc/{init}/root"), flags, Mode::empty())?;
    let table = fs::read(format!("/proc/{init}/mountinfo"))?;
    for point in mountinfo::parse(&table)
        .filter(|mount| !mount.has("noexec"))
        .map(|mount| mount.point())
    {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let place = match rustix::fs::openat2(
            &root,
            &point,
            flags | OFlags::NOFOLLOW,
            Mode::empty(),
            resolve,
        ) {
            // Another mount lies over it.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => continue,
            place => place?,
        };
        if matches!(
            FileType::from_raw_mode(fstat(&place)?.st_mode),
            FileType::Directory | FileType::RegularFile
        ) {
            let failed = |error| {
                io::Error::other(format!(
                    "cannot watch the commands in {}: {error}",
                    point.display()
                ))
            };
            group.cover(place.as_fd()).map_err(failed)?;
        }
    }
    Ok(())
}

pub(crate) fn follow_group(warden: &Warden, group: &ExecGroup) -> io::Result<()> {
    agentrt_sys::process::prefer_latency();
    let (image, hasher) = (Image::of(warden.members.pid()), RandomState::new());
    let (mut recent, mut older) = (HashMap::new(), HashMap::new());
    loop {
        // If the kernel cannot open the file for us, it has failed that `execve`.
        let opening = match group.receive() {
            Err(error)
                if error
                    .raw_os_error()
                    .is_some_and(|errno| errno != libc::EINVAL) =>
            {
                continue;
            }
            opening => opening?,
        };
        let thread = opening.thread;
        let new = execve_of(thread).filter(|call| {
            let call = hasher.hash_one(call);
            recent.insert(thread, call).or(older.remove(&thread)) != Some(call)
        });
        let answer = || unless_killed(group.answer(&opening));
        match new.and_then(|(_, request)| Some((warden.origins.of(thread)?, request))) {
            Some((origin, request)) => origin.record_command(warden, thread, request, answer)?,
            None => answer()?,
        }
        if image.has_loader_of(opening.as_fd()) {
            // Past the limit on marks, it only stays slower.
            let _ = group.pass_over(opening.as_fd());
        }
        if recent.len() >= REMEMBERED {
            older = std::mem::take(&mut recent);
        }
    }
}

/// `None` if the thread has been killed, or is in `execveat`, which the listener has recorded.
fn execve_of(thread: u32) -> Option<([u64; 8], Request)> {
    let mut tries = 0;
    let (number, registers) = loop {
        // It tells us first, and then goes to sleep.
        match proc::blocked_in(thread).ok()? {
            Some(call) => break call,
            None if tries < 8 => std::thread::yield_now(),
            None => std::thread::sleep(Duration::from_micros(20)),
        }
        tries += 1;
    };
    let [arguments @ .., _stack, _counter] = registers;
    let request = (number == libc::SYS_execve).then(|| Request::read(thread, arguments, false))?;
    Some((registers, request.unwrap_or_else(|_| Request::unreadable())))
}
