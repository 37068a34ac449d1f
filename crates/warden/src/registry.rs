//! Enters this container's namespaces in the registry, so that another sealed one can join them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agentrt_protocol::Channel;
use agentrt_protocol::warden::{PidNamespace, in_place_of_the_hosts, registry_entry};

/// Dropping it removes the entry, and only then lets the kernel reuse the namespace's inode.
pub(crate) struct Registration {
    path: PathBuf,
    _namespace: File,
}

impl Registration {
    /// `None` if another warden has entered the namespace, as the one that made it has.
    pub fn new(registry: &Path, socket: &Path, namespace: File) -> io::Result<Option<Self>> {
        let path = registry_entry(registry, namespace.metadata()?.ino());
        Self::at(path, socket, namespace)
    }

    pub fn of_pids(
        registry: &Path,
        socket: &Path,
        namespace: File,
        sharing: PidNamespace,
    ) -> io::Result<Option<Self>> {
        let path = registry_entry(registry, namespace.metadata()?.ino());
        match sharing {
            PidNamespace::Shared => Self::at(path, socket, namespace),
            PidNamespace::InPlaceOfTheHosts => {
                Self::at(in_place_of_the_hosts(&path), socket, namespace)
            }
            PidNamespace::Refused => Ok(None),
        }
    }

    fn at(path: PathBuf, socket: &Path, namespace: File) -> io::Result<Option<Self>> {
        match fs::hard_link(socket, &path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                if Channel::connect(&path).is_ok() {
                    return Ok(None);
                }
                // Its warden was killed, and the kernel has given its inode to our namespace since.
                fs::remove_file(&path)?;
                fs::hard_link(socket, &path)?;
            }
            linked => linked?,
        }
        Ok(Some(Self {
            path,
            _namespace: namespace,
        }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // One that is left behind leads to no warden, and is replaced when its name is needed.
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use agentrt_protocol::channel::listen;

    use super::*;

    #[test]
    fn a_namespace_is_its_first_living_wardens() {
        let registry = tempfile::tempdir().unwrap();
        let sockets = ["first", "second"].map(|name| registry.path().join(name));
        let [first_warden, _second_warden] =
            sockets.each_ref().map(|socket| listen(socket).unwrap());
        let register = |socket| {
            Registration::new(
                registry.path(),
                socket,
                File::open("/proc/self/ns/uts").unwrap(),
            )
            .unwrap()
        };

        let first = register(&sockets[0]).unwrap();
        assert!(register(&sockets[1]).is_none());
        // A child that another test has just forked may hold the socket too, so closing is not enough.
        rustix::net::shutdown(first_warden, rustix::net::Shutdown::Both).unwrap();
        let second = register(&sockets[1]).unwrap();
        assert!(Channel::connect(first.path()).is_ok());
        drop(second);
        assert!(!first.path().exists());
    }
}
