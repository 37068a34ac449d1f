//! An engine's configuration file: replaced in one step, and never without a backup.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use agentrt_linux::file::Draft;
use anyhow::{Context, Result, ensure};

pub struct ConfigFile {
    path: PathBuf,
    text: String,
    /// `None` if there is no file yet.
    metadata: Option<Metadata>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            if !path.try_exists()? && !path.is_symlink() {
                return Ok(Self {
                    path: std::path::absolute(path)?,
                    text: String::new(),
                    metadata: None,
                });
            }
            // A link stays a link: the file that it names is edited.
            let path = path.canonicalize()?;
            let metadata = path.metadata()?;
            ensure!(metadata.is_file(), "it is not a regular file");
            Ok(Self {
                text: fs::read_to_string(&path)?,
                metadata: Some(metadata),
                path,
            })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn diff(&self, edited: &str) -> String {
        let name = self.path.to_string_lossy();
        let diff = similar::TextDiff::from_lines(self.text.as_str(), edited);
        diff.unified_diff().header(&name, &name).to_string()
    }

    fn backup_paths(&self) -> impl Iterator<Item = PathBuf> {
        (1..).map(|number| {
            self.path
                .with_added_extension(format!("agentrt-backup-{number}"))
        })
    }

    /// What the file held before each change, the latest first.
    pub fn backups(&self) -> Vec<String> {
        let mut texts: Vec<_> = self
            .backup_paths()
            .map_while(|path| fs::read_to_string(path).ok())
            .collect();
        texts.reverse();
        texts
    }

    /// Gives the backup's path, if there was a file. An empty text removes the file.
    pub fn replace(&self, edited: &str) -> Result<Option<PathBuf>> {
        let replace = || -> io::Result<_> {
            let free = || {
                self.backup_paths()
                    .find(|path| path.symlink_metadata().is_err())
            };
            let backup = self.metadata.as_ref().and_then(|_| free());
            if let Some(backup) = &backup {
                self.write(backup, &self.text)?;
            }
            if edited.is_empty() {
                fs::remove_file(&self.path)?;
            } else {
                self.write(&self.path, edited)?;
            }
            Ok(backup)
        };
        replace()
            .with_context(|| format!("cannot write {}, which is unchanged", self.path.display()))
    }

    /// Gives `path`, which is this file or lies beside it, the `text`, with this file's owner and mode.
    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let draft = Draft::new(path, 0o600)?;
        draft.file().write_all(text.as_bytes())?;
        let mut permissions = Permissions::from_mode(0o644);
        if let Some(metadata) = &self.metadata {
            fchown(draft.file(), Some(metadata.uid()), Some(metadata.gid()))?;
            permissions = metadata.permissions();
        }
        draft.file().set_permissions(permissions)?;
        draft.commit_durably()
    }
}
