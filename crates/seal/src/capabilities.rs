//! Giving up every capability for good.

use std::io;

use caps::CapSet;
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set, set_no_new_privs};

/// Empties the calling thread's bounding set. Needs `CAP_SETPCAP`, so it comes before a `setuid`.
pub fn empty_bounding_set() -> io::Result<()> {
    // Count until the kernel objects: a list of names would miss a capability newer than it.
    for number in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Ok(()) => {}
            Err(Errno::INVAL) if number > 0 => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// Empties the calling thread's other four sets, and sets `no_new_privs`.
pub fn empty_held_sets() -> io::Result<()> {
    // Clearing the permitted set clears the effective one with it.
    for set in [CapSet::Ambient, CapSet::Inheritable, CapSet::Permitted] {
        caps::clear(None, set).map_err(io::Error::other)?;
    }
    Ok(set_no_new_privs(true)?)
}
