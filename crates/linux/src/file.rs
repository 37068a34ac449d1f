//! Replacing a file in one step, so that a reader sees all of the old content or all of the new.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

/// A new file beside the one that it will replace. Dropping it uncommitted removes it.
pub struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
    is_committed: bool,
}

impl Draft {
    /// The draft's name is the target's, with a dot before it and numbers after it. The umask applies to `mode`.
    pub fn new(target: &Path, mode: u32) -> io::Result<Self> {
        static DRAFTS: AtomicU32 = AtomicU32::new(0);
        let name = target.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        loop {
            let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
            let path = target.with_file_name(format!(
                ".{:.40}.{}-{number}",
                name.to_string_lossy(),
                std::process::id()
            ));
            match File::options()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(&path)
            {
                // A crash has left it, or a process of another pid namespace has our number.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                opened => {
                    return Ok(Self {
                        file: opened?,
                        path,
                        target: target.into(),
                        is_committed: false,
                    });
                }
            }
        }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn commit(mut self) -> io::Result<()> {
        fs::rename(&self.path, &self.target)?;
        self.is_committed = true;
        Ok(())
    }

    /// As [`Self::commit`], and a power cut too leaves the old file or the new.
    pub fn commit_durably(self) -> io::Result<()> {
        // A rename can reach the disk before the data does, and would then name an empty file.
        self.file.sync_data()?;
        let directory = self.target.with_file_name(".");
        self.commit()?;
        File::open(directory)?.sync_all()
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_committed {
            // The caller is reporting the error that brought it here, and a stray draft does no harm.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Gives the file at `path` this content and exactly this `mode`, whatever the umask.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let draft = Draft::new(path, mode)?;
    draft.file().write_all(content)?;
    draft.file().set_permissions(Permissions::from_mode(mode))?;
    draft.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_committed_draft_changes_anything() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state");
        replace(&path, b"old", 0o666).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o666);

        let [abandoned, kept] = [b"lost", b"kept"].map(|content| {
            let draft = Draft::new(&path, 0o600).unwrap();
            draft.file().write_all(content).unwrap();
            draft
        });
        drop(abandoned);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        kept.commit_durably().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"kept");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }
}
