//! A seccomp filter with a listener, which `seccompiler` cannot install.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::check;

/// One instruction of classic BPF, laid out as the kernel reads it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub operand: u32,
}

/// Puts the calling thread under `program`, and returns the listener's descriptor.
pub fn install(program: &[Instruction]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog {
        len: u16::try_from(program.len()).map_err(io::Error::other)?,
        filter: program.as_ptr().cast_mut().cast(),
    };
    // Once the listener has taken a call, only a fatal signal can interrupt it.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel only reads the program. What it returns is a new descriptor.
    unsafe {
        let fd = libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        );
        Ok(OwnedFd::from_raw_fd(check(fd)? as i32))
    }
}

/// Puts the calling thread under `program` as well, which has no listener.
pub fn stack(program: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog {
        len: u16::try_from(program.len()).map_err(io::Error::other)?,
        filter: program.as_ptr().cast_mut(),
    };
    // SAFETY: the kernel only reads the program.
    let result = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            0,
            &raw const program,
        )
    };
    check(result).map(drop)
}

/// A system call that waits for the listener's answer.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    id: u64,
    /// The calling thread, as the listener's pid namespace numbers it.
    pub thread: i32,
    /// An `AUDIT_ARCH_*` value.
    pub arch: u32,
    pub number: u32,
    pub arguments: [u64; 6],
}

/// The supervising end of a filter.
#[derive(Debug)]
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SET_FLAGS: libc::Ioctl = libc::_IOW::<u64>(b'!' as u32, 4);
        const SYNC_WAKE_UP: u64 = 1;
        // Caller and listener then hand one CPU back and forth. Kernels before 6.6 refuse, and are
        // only slower for it.
        // SAFETY: this request takes its argument by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// The next call. `ENOENT` means that its caller has gone.
    pub fn receive(&self) -> io::Result<Call> {
        // SAFETY: the structure is plain integers, and the kernel demands that it be zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one `seccomp_notif`.
        check(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &raw mut call,
            )
        })?;
        Ok(Call {
            id: call.id,
            thread: call.pid as i32,
            arch: call.data.arch,
            number: call.data.nr as u32,
            arguments: call.data.args,
        })
    }

    /// Lets the kernel perform `call`. `ENOENT` means that its caller has gone.
    pub fn proceed(&self, call: &Call) -> io::Result<()> {
        self.answer(call, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)
    }

    /// Makes `call` fail with `errno`. `ENOENT` means that its caller has gone.
    pub fn fail(&self, call: &Call, errno: i32) -> io::Result<()> {
        self.answer(call, -errno, 0)
    }

    fn answer(&self, call: &Call, error: i32, flags: u32) -> io::Result<()> {
        let mut answer = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error,
            flags,
        };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        check(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw mut answer,
            )
        })
        .map(drop)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
