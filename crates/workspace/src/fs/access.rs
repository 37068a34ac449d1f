//! Letting an ordinary user past the modes of that user's own files.

use std::path::Path;

use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::process::{getegid, geteuid};

use crate::error::{Error, Result};

/// A workload can leave a file of mode 000, or a read-only directory with files to put in it. So
/// this moves an ordinary user into a user namespace that maps only that user: its capabilities
/// then reach the user's own files, and no others. The process must have one thread.
pub fn gain_access() -> Result<()> {
    let uid = geteuid();
    let gid = getegid().as_raw();
    // Where namespaces are forbidden, all but those odd modes still works.
    if uid.is_root() || unshare(UnshareFlags::NEWUSER).is_err() {
        return Ok(());
    }
    let owner = (uid.as_raw(), gid);
    agentrt_linux::idmap::map_self(owner, owner).map_err(Error::at(
        "set up a user namespace in",
        Path::new("/proc/self"),
    ))
}
