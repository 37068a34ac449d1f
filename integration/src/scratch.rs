//! Directories that the test and the engine both see.

use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Cmd, Engine, USER, machine};

/// A directory on a plain file system, mode 0755, removed when dropped. It and what [`write`]
/// makes belong to root, or to the ordinary user under a rootless engine.
///
/// [`write`]: Self::write
pub struct Scratch(TempDir);

impl Scratch {
    #[expect(clippy::new_without_default, reason = "it makes a directory")]
    pub fn new() -> Self {
        Self::under("/tmp")
    }

    pub(crate) fn under(parent: &str) -> Self {
        machine::engine_name();
        let directory = TempDir::with_prefix_in("scratch-", parent).unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
        let scratch = Self(directory);
        scratch.give_to_operator();
        scratch
    }

    /// Writes a file, and makes the directories on the way.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        self.give_to_operator();
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.join(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// The path, as text.
    pub fn str(&self) -> &str {
        self.to_str().unwrap()
    }

    /// Hands over everything in it, with `uid` as the group too.
    pub fn chown(&self, uid: u32) {
        Cmd::new("chown")
            .args(["-hR", &format!("{uid}:{uid}"), self.str()])
            .ok();
    }

    fn give_to_operator(&self) {
        if Engine::current().is_rootless() {
            self.chown(USER);
        }
    }
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.0.path()
    }
}

impl AsRef<Path> for Scratch {
    fn as_ref(&self) -> &Path {
        self
    }
}
