//! Namespaces and ids belong to a thread, so work that changes them is done on one that then ends.

use std::io;
use std::panic::resume_unwind;
use std::thread::{self, Builder};

/// As much as a main thread has, since git's formats are parsed by recursion. Only what is used takes memory.
const STACK_BYTES: usize = 8 << 20;

/// Runs `work` on a thread of its own, and waits for it. It fails if no thread can be started.
pub fn apart<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let builder = Builder::new().stack_size(STACK_BYTES);
        let joined = builder.spawn_scoped(scope, work)?.join();
        Ok(joined.unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
