//! An engine's configuration file: replaced in one step, and never without a backup.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use agentrt_linux::file::Draft;
use anyhow::{Context, Result, ensure};

use super::place::Place;

const MARK: &str = "\u{feff}";

pub struct ConfigFile {
    path: PathBuf,
    /// What its backups' names start with.
    stem: PathBuf,
    /// As it is stored.
    stored: String,
    /// With no byte order mark, and with plain newlines.
    text: String,
    /// `None` if there is no file yet.
    metadata: Option<Metadata>,
}

fn has_crlf(text: &str) -> bool {
    text.contains('\n') && text.matches('\n').count() == text.matches("\r\n").count()
}

fn plain(stored: &str) -> String {
    let text = stored.strip_prefix(MARK).unwrap_or(stored);
    match has_crlf(text) {
        true => text.replace("\r\n", "\n"),
        false => text.into(),
    }
}

impl ConfigFile {
    pub fn read(place: &Place) -> Result<Self> {
        let path = &place.path;
        let read = || -> Result<_> {
            if !path.try_exists()? {
                ensure!(
                    !path.is_symlink(),
                    "it is a link that leads nowhere; remove it, or make its target"
                );
                return Ok((path.clone(), String::new(), None));
            }
            // A link stays a link: the file that it names is edited.
            let path = path.canonicalize()?;
            let metadata = path.metadata()?;
            ensure!(metadata.is_file(), "it is not a regular file");
            let stored = fs::read_to_string(&path)?;
            Ok((path, stored, Some(metadata)))
        };
        let (path, stored, metadata) =
            read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            stem: place.backups.clone().unwrap_or_else(|| path.clone()),
            text: plain(&stored),
            path,
            stored,
            metadata,
        })
    }

    /// `text` with this file's byte order mark and line ends.
    fn dressed(&self, text: &str) -> String {
        let mark = if self.stored.starts_with(MARK) {
            MARK
        } else {
            ""
        };
        match has_crlf(&self.stored) {
            true => format!("{mark}{}", text.replace('\n', "\r\n")),
            false => format!("{mark}{text}"),
        }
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
            self.stem
                .with_added_extension(format!("agentrt-backup-{number}"))
        })
    }

    /// What the file held before each change, the latest first.
    pub fn backups(&self) -> Vec<String> {
        let mut texts: Vec<_> = self
            .backup_paths()
            .map_while(|path| Some(plain(&fs::read_to_string(path).ok()?)))
            .collect();
        texts.reverse();
        texts
    }

    /// Gives the backup's path, if there is a file.
    pub fn back_up(&self) -> Result<Option<PathBuf>> {
        let free = self
            .backup_paths()
            .find(|path| path.symlink_metadata().is_err());
        let backup = free.filter(|_| self.metadata.is_some());
        if let Some(backup) = &backup {
            self.write(backup, &self.stored)
                .with_context(|| self.unchanged())?;
        }
        Ok(backup)
    }

    /// With no text, the file is removed.
    pub fn replace(&self, edited: Option<&str>) -> Result<()> {
        let replaced = match edited {
            Some(text) => self.write(&self.path, &self.dressed(text)),
            None => fs::remove_file(&self.path),
        };
        replaced.with_context(|| self.unchanged())
    }

    fn unchanged(&self) -> String {
        format!("cannot write {}, which is unchanged", self.path.display())
    }

    /// Gives `path`, which is this file or a backup, the `text`, with this file's owner and mode.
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
