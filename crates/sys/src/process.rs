//! Making and ending processes, and what a process inherits.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::thread::JoinHandleExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::check;

/// Ends the process at once, without destructors or `atexit` handlers.
pub fn exit(status: i32) -> ! {
    // SAFETY: the call takes no pointer and does not return.
    unsafe { libc::_exit(status) }
}

/// Runs `child` in a copy of this process, which exits with the status that it returns.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    require_one_thread()?;
    // SAFETY: with one thread, the copy holds no lock that it cannot release.
    split(check(unsafe { libc::fork() })?, child)
}

/// As [`fork`], but the copy starts in the cgroup v2 directory `cgroup`. Moving it there would wait
/// for a grace period of the kernel's.
pub fn fork_into(cgroup: BorrowedFd<'_>, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    require_one_thread()?;
    // `struct clone_args`: the flags, the exit signal and the cgroup.
    let mut arguments = [0u64; 11];
    arguments[0] = CLONE_INTO_CGROUP;
    arguments[4] = libc::SIGCHLD as u64;
    arguments[10] = cgroup.as_raw_fd() as u64;
    // SAFETY: as in `fork`. No memory is shared, and the size is that of the arguments.
    let pid = unsafe {
        libc::syscall(
            libc::SYS_clone3,
            &raw const arguments,
            size_of_val(&arguments),
        )
    };
    split(check(pid)? as i32, child)
}

/// As [`fork`], but the copy is a child of *our parent*.
pub fn fork_sibling(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    require_one_thread()?;
    let flags = libc::CLONE_PARENT as usize;
    let null = 0usize;
    // SAFETY: as in `fork`. No memory is shared, and every pointer is null.
    let pid = unsafe { libc::syscall(libc::SYS_clone, flags, null, null, null, null) };
    split(check(pid)? as i32, child)
}

fn split(pid: i32, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    match Pid::from_raw(pid) {
        Some(pid) => Ok(pid),
        // A panic must not unwind into the parent's frames, and run its clean-up a second time.
        None => exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(1)),
    }
}

pub(crate) fn require_one_thread() -> io::Result<()> {
    // A thread that has been joined stays in its group for a moment longer.
    let patience = Instant::now() + Duration::from_secs(10);
    // SAFETY: `CLONE_THREAD` changes nothing. It fails if the process has another thread.
    while let Err(error) = check(unsafe { libc::unshare(libc::CLONE_THREAD) }) {
        if error.raw_os_error() != Some(libc::EINVAL) || Instant::now() > patience {
            return Err(io::Error::other(format!(
                "this process has other threads: {error}"
            )));
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    Ok(())
}

/// Gives every signal its default action and unblocks it. Both would survive `execve`.
pub fn reset_signals() {
    // The kernel's `struct sigaction` with `SIG_DFL`, and its empty set, are all zeros.
    let zeros = [0u64; 4];
    // SAFETY: both calls only read `zeros`, which is long enough. `SIGKILL` and `SIGSTOP` fail.
    unsafe {
        for signal in 1..=64 {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &raw const zeros,
                0usize,
                8usize,
            );
        }
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            &raw const zeros,
            0usize,
            8usize,
        );
    }
}

/// That survives `execve`. A signal that cannot be ignored stays as it is.
pub fn ignore_signal(signal: i32) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Sends any signal, a real-time one too, to the process behind `pidfd`.
pub fn signal(pidfd: BorrowedFd<'_>, signal: i32) -> io::Result<()> {
    let fd = pidfd.as_raw_fd();
    // SAFETY: the one pointer is null.
    check(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal, 0usize, 0) }).map(drop)
}

/// Leaves the caller's session keyring for a new, empty one.
pub fn new_session_keyring() -> io::Result<()> {
    // SAFETY: the name is null, which asks for an anonymous keyring.
    let joined =
        unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0usize) };
    match check(joined) {
        Err(error) if error.raw_os_error() != Some(libc::ENOSYS) => Err(error),
        _ => Ok(()),
    }
}

/// Keeps the allocator to one arena. Each further one costs an idle helper pages of its own.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns the heap's free pages to the kernel. A helper uses far more for its set-up than while it waits.
pub fn give_back_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and leaves all that is allocated in place.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Asks that the calling thread get the CPU at once when it wakes, by giving it the shortest time
/// slice. It gets no larger share. Linux before 6.12 ignores the wish.
pub fn prefer_latency() {
    // `struct sched_attr`: its size with `SCHED_OTHER`, flags, nice and priority, then the slice.
    let attributes: [u64; 6] = [48, 0, 0, 100_000, 0, 0];
    // SAFETY: the kernel reads the 48 bytes that the first field announces.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

/// Moves a `thread` that has just been made to another processor than the caller's, and leaves it
/// free to go anywhere again. A scheduler that packs its work would have it wait for the caller.
pub fn start_elsewhere<T>(thread: &JoinHandle<T>) {
    let thread = thread.as_pthread_t();
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: a set is plain integers, and `size` long. A thread that has not been joined has a
    // valid handle. With no other processor the set is empty, and refused.
    unsafe {
        let mut all: libc::cpu_set_t = std::mem::zeroed();
        let ours = libc::sched_getcpu() as usize;
        if libc::sched_getaffinity(0, size, &mut all) == 0 && ours < 8 * size {
            let mut others = all;
            libc::CPU_CLR(ours, &mut others);
            libc::pthread_setaffinity_np(thread, size, &others);
            libc::pthread_setaffinity_np(thread, size, &all);
        }
    }
}
