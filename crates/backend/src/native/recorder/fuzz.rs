//! Entry points for the fuzz targets, which play a workload in this process, and panic if a promise
//! breaks. The product calls none of them.

use std::ffi::CString;

use super::invocation::Invocation;
use agentrt_linux::proc;

/// `memory` holds an `execve`'s arguments. Each small word in it is made a pointer into it.
pub fn execve(memory: &[u8], at: bool) {
    let mut copy = [memory, &[0; 16]].concat();
    let base = copy.as_ptr().expose_provenance() as u64;
    let length = memory.len() as u64;
    for word in copy.as_chunks_mut().0 {
        let offset = u64::from_ne_bytes(*word);
        if (1..length).contains(&offset) {
            *word = (base + offset).to_ne_bytes();
        }
    }
    let words = copy.as_chunks().0;
    let arguments =
        std::array::from_fn(|index| words.get(index).map_or(0, |it| u64::from_ne_bytes(*it)));
    if let Ok(request) = Invocation::read(std::process::id() as i32, arguments, at) {
        assert!(request.argv.len() <= 1026 && request.argv.concat().len() <= 64 << 10);
    }
    std::hint::black_box(copy);
}

/// The start of a program's file.
pub fn program(start: &[u8]) {
    let is_elf = start.starts_with(b"\x7fELF");
    assert!(super::elf::loader(start).is_none() || is_elf);
}

/// No name that a thread takes changes what /proc says of it.
pub fn name(name: &[u8]) {
    let thread = rustix::thread::gettid().as_raw_nonzero().get();
    let facts = || {
        let stat = proc::stat(thread).expect("our own stat");
        let ids = proc::status(thread).expect("our own status");
        (stat.ppid, stat.starttime, stat.state, ids.tgid, ids.nstgid)
    };
    let before = facts();
    if CString::new(name).is_ok_and(|name| rustix::thread::set_name(&name).is_ok()) {
        assert_eq!(facts(), before);
    }
}
