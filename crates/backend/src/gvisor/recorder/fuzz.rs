//! The entry point of the fuzz target `trace`.

use super::trace::Trace;

/// Reads each of `messages` as gVisor's, and returns how many observations each gave.
pub fn trace<'a>(messages: impl Iterator<Item = &'a [u8]>) -> Vec<usize> {
    let mut trace = Trace::default();
    messages.map(|message| trace.read(message).len()).collect()
}
