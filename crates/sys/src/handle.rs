//! `name_to_handle_at`, which `rustix` lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// The bytes by which its file system identifies the open `file`.
pub fn file_handle(file: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    const MAX_HANDLE_SZ: usize = 128;
    #[repr(C)]
    struct Handle {
        length: u32,
        kind: i32,
        bytes: [u8; MAX_HANDLE_SZ],
    }
    let mut handle = Handle {
        length: MAX_HANDLE_SZ as u32,
        kind: 0,
        bytes: [0; MAX_HANDLE_SZ],
    };
    let mut mount_id: libc::c_int = 0;
    // SAFETY: the path is a C string, and `length` tells the kernel how much room follows the header.
    check(unsafe {
        libc::syscall(
            libc::SYS_name_to_handle_at,
            file.as_raw_fd(),
            c"".as_ptr(),
            &raw mut handle,
            &raw mut mount_id,
            libc::AT_EMPTY_PATH,
        )
    })?;
    Ok(handle.bytes[..handle.length as usize].to_vec())
}
