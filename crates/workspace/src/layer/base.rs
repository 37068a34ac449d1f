//! Finding what a file held at the start, after the host has changed it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;

use super::baseline::{Content, Record};
use super::view::View;
use crate::fs::{Kind, path};
use crate::git::objects::{Objects, Store};
use crate::git::{Index, Location, Repositories};

/// The host's repositories, each opened when it is first needed.
#[derive(Default)]
pub struct Bases {
    repositories: RefCell<Repositories>,
    objects: RefCell<HashMap<PathBuf, Objects<'static>>>,
}

impl Bases {
    /// The content or link target that `at` had, from the baseline's copy or from git's objects.
    pub fn recover(&self, view: &View, at: &[u8]) -> Option<Vec<u8>> {
        let record = view.baseline.records.get(at)?;
        if let Content::Copy(copy) = &record.content {
            return Some(copy.clone());
        } else if record.stamp.size == 0 && record.stamp.kind == Kind::File {
            return Some(Vec::new());
        }
        let (location, id) = self.blob_of(view, at, record)?;
        let blob = self.read(&location, id)?;
        // A checkout may have turned LF into CRLF. What any other filter made of a blob is not known.
        let size = record.stamp.size;
        let text = match blob.len() as u64 == size {
            true => blob,
            false => with_crlf(&blob),
        };
        (text.len() as u64 == size).then_some(text)
    }

    /// The blob `id` of the repository that the host's `file` lies in.
    pub fn blob_at(&self, file: &Path, id: ObjectId) -> Option<Vec<u8>> {
        self.read(&Location::around(file.parent()?)?, id)
    }

    /// Whether git on the host tracks `at`, or anything beneath it.
    pub fn host_tracks(&self, view: &View, at: &[u8]) -> bool {
        let file = view.source.join(path::native(at));
        self.repositories.borrow_mut().track(&file)
    }

    fn blob_of(&self, view: &View, at: &[u8], record: &Record) -> Option<(Location, ObjectId)> {
        let file = view.host.as_ref()?.root().join(path::native(at));
        let mut repositories = self.repositories.borrow_mut();
        let (location, index) = repositories.of(&file)?;
        if let Content::Blob(id) = record.content {
            return Some((location.clone(), id));
        }
        // Until the host stages its edit, its index still describes the file of the start.
        let entry = index.as_ref()?.entry(location.relative(&file))?;
        Index::has_seen(entry, &record.stamp).then(|| (location.clone(), entry.id))
    }

    fn read(&self, location: &Location, id: ObjectId) -> Option<Vec<u8>> {
        let mut all = self.objects.borrow_mut();
        if !all.contains_key(&location.git_dir) {
            let mut stores = Vec::new();
            let dir = location.common_dir().join("objects");
            Store::add_outside(id.kind(), &dir, &mut stores).ok()?;
            let objects = Objects::new(id.kind(), stores, None);
            all.insert(location.git_dir.clone(), objects);
        }
        all[&location.git_dir].get(id, gix_object::Kind::Blob).ok()
    }
}

fn with_crlf(text: &[u8]) -> Vec<u8> {
    let lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
    lines.join(&b"\r\n"[..])
}
