//! What a virtual machine must be given of this one: the rate of its clock, and this program's libraries.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The processor's count of cycles, where it has one that a guest reads too.
pub fn time_stamp_counter() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// The dynamic loader and the libraries of this process, each by the path at which it was looked for.
pub fn shared_objects() -> Vec<PathBuf> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, whose name is a C string, and our own pointer.
        unsafe {
            let name = CStr::from_ptr((*info).dlpi_name).to_bytes();
            (*list.cast::<Vec<PathBuf>>()).push(OsStr::from_bytes(name).into());
        }
        0
    }
    let mut list = Vec::<PathBuf>::new();
    // SAFETY: `note` runs only during the call, while nothing else uses the list.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut list).cast()) };
    // The program itself has no name there, and the kernel's own object is no file.
    list.retain(|path| path.is_absolute());
    list
}
