//! The changes as a tar archive, in the form of an OCI image layer: `.wh.NAME` marks a deletion.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header, HeaderMode};

use crate::changes::{Change, Changes};
use crate::error::{Error, Result, if_present};
use crate::fs::{Kind, path};

/// A file with this much in holes is stored as a sparse one.
const SPARSE: u64 = 1 << 20;

impl Changes<'_> {
    /// [`Self::archive`], through gzip.
    pub fn compressed_archive(&self, paths: &[PathBuf], out: impl Write) -> Result<()> {
        let mut gzip = GzEncoder::new(out, Compression::default());
        self.archive(paths, &mut gzip)?;
        (gzip.finish().and_then(|mut out| out.flush())).map_err(Error::Output)
    }

    /// Writes the changes at and beneath `paths`, or all of them, with git's own files and those
    /// that it ignores. No file in the archive is setuid or setgid.
    pub fn archive(&self, paths: &[PathBuf], out: impl Write) -> Result<()> {
        let mut archive = Archive {
            changes: self,
            tar: Builder::new(out),
            first_names: HashMap::new(),
            template: Header::new_gnu(),
        };
        let top = self.view.host.as_ref().and_then(|host| host.stat(b"").ok());
        let (uid, gid) = top.map_or((0, 0), |top| (top.st_uid, top.st_gid));
        archive.template.set_uid(uid.into());
        archive.template.set_gid(gid.into());
        archive.template.set_size(0);
        // For sparse files, whose headers the library makes.
        archive.tar.mode(HeaderMode::Deterministic);
        let selected = self.select(paths)?;
        for (change, _) in self
            .list
            .iter()
            .zip(&selected)
            .filter(|(_, chosen)| **chosen)
        {
            // One entry stands for all that a removed or replaced directory held.
            let parent = self.position(path::parent(&change.path));
            if !parent.is_some_and(|parent| {
                let new = self.list[parent].new.as_ref();
                selected[parent] && new.is_none_or(|new| !new.stamp.is_dir())
            }) {
                // A running workload may have removed it since.
                if if_present(archive.add(change))?.is_none() {
                    archive.first_names.retain(|_, first| *first != change.path);
                }
            }
        }
        (archive.tar.into_inner().and_then(|mut out| out.flush())).map_err(Error::Output)
    }
}

struct Archive<'a, W: Write> {
    changes: &'a Changes<'a>,
    tar: Builder<W>,
    first_names: HashMap<(bool, u64), &'a [u8]>,
    template: Header,
}

impl<'a, W: Write> Archive<'a, W> {
    fn add(&mut self, change: &'a Change) -> Result<()> {
        let view = self.changes.view;
        let at = change.path.as_slice();
        let mut header = self.template.clone();
        let name = path::native(at);
        let Some(new) = &change.new else {
            let marker = path::join(path::parent(at), &[b".wh.", path::name(at)].concat());
            header.set_mode(0o644);
            header.set_mtime(0);
            let added = self
                .tar
                .append_data(&mut header, path::native(&marker), io::empty());
            return added.map_err(Error::Output);
        };
        header.set_mode(new.stamp.mode & if new.stamp.is_dir() { 0o3777 } else { 0o777 });
        header.set_mtime((new.stamp.modified / 1_000_000_000).max(0) as u64);
        let first = (new.link_group()).map(|group| *self.first_names.entry(group).or_insert(at));
        match (new.stamp.kind, first.filter(|first| *first != at)) {
            (Kind::File, Some(first)) => {
                header.set_entry_type(EntryType::Link);
                self.tar.append_link(&mut header, name, path::native(first))
            }
            (Kind::File, None) => {
                let mut file = view.file(at, new)?;
                let metadata = file.metadata().map_err(Error::at("examine", name))?;
                if metadata.len().saturating_sub(metadata.blocks() * 512) >= SPARSE {
                    self.tar.append_file(name, &mut file)
                } else {
                    header.set_size(metadata.len());
                    // A running workload may change the length.
                    let content = file.chain(io::repeat(0)).take(metadata.len());
                    self.tar.append_data(&mut header, name, content)
                }
            }
            (Kind::Symlink, _) => {
                header.set_entry_type(EntryType::Symlink);
                let target = view.link_target(at, new)?;
                self.tar
                    .append_link(&mut header, name, path::native(&target))
            }
            (kind, _) => {
                let is_dir = kind == Kind::Directory;
                header.set_entry_type(if is_dir {
                    EntryType::Directory
                } else {
                    EntryType::Fifo
                });
                self.tar.append_data(&mut header, name, io::empty())
            }
        }
        .map_err(Error::Output)
    }
}
