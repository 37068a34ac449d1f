//! Enters this container's namespaces in the registry, so that another sealed one can join them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agentrt_protocol::Channel;
use agentrt_protocol::warden::registry_entry;

/// Dropping it removes the entry, and only then lets the kernel reuse the namespace's inode.
pub(crate) struct Entry {
    path: PathBuf,
    _namespace: File,
}

/// `None` if another warden has entered the namespace, as the one that made it has.
pub(crate) fn enter(registry: &Path, socket: &Path, namespace: File) -> io::Result<Option<Entry>> {
    let path = registry_entry(registry, namespace.metadata()?.ino());
    match fs::hard_link(socket, &path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            if Channel::connect(&path).is_ok() {
                return Ok(None);
            }
            fs::remove_file(&path)?;
            fs::hard_link(socket, &path)?;
        }
        linked => linked?,
    }
    Ok(Some(Entry {
        path,
        _namespace: namespace,
    }))
}

impl Entry {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
