//! Bringing the workload's objects to the host, as `git fetch` would.
//!
//! Each is unpacked, checked and written afresh, after all that it names. So no file of the workload's
//! can stand in for an object of the host's, and nothing arrives that `git fsck` would find broken.

use std::collections::{BTreeSet, HashMap, HashSet};

use gix_hash::ObjectId;
use gix_object::{CommitRef, Kind, TagRef, TreeRef, tree};

use super::Repository;
use crate::error::{Error, Result};
use crate::fs::path;
use crate::git::config::Config;
use crate::git::layout::Site;
use crate::git::objects::{Object, loose_path};
use crate::layer::view::View;
use crate::parser::Spool;
use crate::plan::step::{Phase, Step};

const MAX_NEW_OBJECTS: usize = 500_000;

pub struct Import {
    /// The objects that the workload has loose. The host may have one and not yet all that it names.
    loose: BTreeSet<ObjectId>,
    states: HashMap<ObjectId, State>,
    /// In a partial clone, git fetches what is missing when it needs it.
    may_lack_objects: bool,
    /// The commits whose parents a shallow clone lacks.
    pub shallow: HashSet<ObjectId>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The host has it, or will. Its kind is known if it was read.
    Whole(Option<Kind>),
    Broken,
}

/// An object that waits for those that it names.
struct Visit {
    id: ObjectId,
    kind: Kind,
    links: Vec<(ObjectId, Kind)>,
    checked: usize,
    /// `None` if the host has it.
    write: Option<Step>,
}

impl Import {
    pub fn new(view: &View, site: &Site, config: &Config) -> Self {
        let dir = site.own(b"objects");
        let id_of = |(at, _): (&Vec<u8>, _)| {
            let (fan_out, rest) = path::split(path::below(at, &dir)?);
            ObjectId::from_hex(&[fan_out, rest].concat()).ok()
        };
        Self {
            loose: path::beneath(&view.nodes, &dir).filter_map(id_of).collect(),
            states: HashMap::new(),
            may_lack_objects: config.is_partial_clone(),
            shallow: HashSet::new(),
            steps: Vec::new(),
        }
    }
}

impl Repository<'_> {
    /// The objects that the workload wrote, or that only its packs have.
    pub(super) fn new_objects(&self) -> Result<Vec<ObjectId>> {
        let objects = &self.history.objects;
        let packed = objects.workload.iter().flat_map(|store| store.packed_ids());
        let new =
            (self.import.loose.iter().copied()).chain(packed.filter(|&id| !objects.host_has(id)));
        let new: Vec<_> = new.take(MAX_NEW_OBJECTS + 1).collect();
        if new.len() > MAX_NEW_OBJECTS {
            return Err(Error::Limit("more than 500,000 new objects"));
        }
        objects.check_sizes(&new)?;
        Ok(new)
    }

    /// Brings every new object that is whole, whether a ref leads to it or not.
    pub(super) fn bring_objects(&mut self, spool: Option<&Spool>) -> Result<()> {
        for id in self.new_objects()?.into_iter().filter(|_| spool.is_some()) {
            self.bring(id, spool)?;
        }
        Ok(())
    }

    /// Whether the host will have `id` and all that it names. With no spool, only `id` is looked at.
    pub(super) fn bring(&mut self, id: ObjectId, spool: Option<&Spool>) -> Result<bool> {
        let Some(spool) = spool else {
            let objects = &self.history.objects;
            return Ok(objects.host_has(id) || objects.find(id)?.is_some());
        };
        let mut visits = Vec::from_iter(self.visit(id, spool)?);
        while let Some(visit) = visits.last_mut() {
            let state = match visit.links.get(visit.checked) {
                None => State::Whole(Some(visit.kind)),
                Some(&(link, kind)) => match self.import.states.get(&link) {
                    None => {
                        let next = self.visit(link, spool)?;
                        visits.extend(next);
                        continue;
                    }
                    Some(State::Whole(found)) if found.is_none_or(|found| found == kind) => {
                        visit.checked += 1;
                        continue;
                    }
                    // What the host has already is as whole as it ever was.
                    Some(_) if visit.write.is_none() || self.import.may_lack_objects => {
                        visit.checked += 1;
                        continue;
                    }
                    Some(_) => State::Broken,
                },
            };
            self.import.states.insert(visit.id, state);
            self.import
                .steps
                .extend(visit.write.take().filter(|_| state != State::Broken));
            visits.pop();
        }
        Ok(self.import.states[&id] != State::Broken)
    }

    /// `None` if the state of `id` is known without more ado.
    fn visit(&mut self, id: ObjectId, spool: &Spool) -> Result<Option<Visit>> {
        if self.import.states.contains_key(&id) {
            return Ok(None);
        }
        let host_has = self.history.objects.host_has(id);
        if host_has && !self.import.loose.contains(&id) {
            self.import.states.insert(id, State::Whole(None));
            return Ok(None);
        }
        let object = self.history.objects.find(id)?;
        let Some((links, object)) = object.and_then(|it| Some((self.links_of(id, &it)?, it)))
        else {
            let state = if host_has {
                State::Whole(None)
            } else {
                State::Broken
            };
            self.import.states.insert(id, state);
            return Ok(None);
        };
        Ok(Some(Visit {
            id,
            kind: object.kind,
            links,
            checked: 0,
            write: (!host_has)
                .then(|| self.step_for(id, &object, spool))
                .transpose()?,
        }))
    }

    /// `None` if the object is malformed.
    fn links_of(&self, id: ObjectId, object: &Object) -> Option<Vec<(ObjectId, Kind)>> {
        let data = &object.data;
        let hash = id.kind();
        Some(match object.kind {
            Kind::Blob => Vec::new(),
            Kind::Tag => {
                let tag = TagRef::from_bytes(data, hash).ok()?;
                vec![(tag.target(), tag.target_kind)]
            }
            Kind::Commit => {
                let commit = CommitRef::from_bytes(data, hash).ok()?;
                commit.author().and(commit.committer()).ok()?;
                let parents = commit
                    .parents()
                    .filter(|_| !self.import.shallow.contains(&id));
                let parents = parents.map(|parent| (parent, Kind::Commit));
                parents.chain([(commit.tree(), Kind::Tree)]).collect()
            }
            Kind::Tree => {
                let entries = TreeRef::from_bytes(data, hash).ok()?.entries;
                is_sound(&entries).then_some(())?;
                // A submodule's commit is in another repository.
                let own = entries.iter().filter(|entry| !entry.mode.is_commit());
                let kind = |mode: tree::EntryMode| {
                    if mode.is_tree() {
                        Kind::Tree
                    } else {
                        Kind::Blob
                    }
                };
                own.map(|entry| (entry.oid.into(), kind(entry.mode)))
                    .collect()
            }
        })
    }

    /// Has the host store an object that agentrt made, after all that it names.
    pub(super) fn store(&mut self, object: &Object, spool: Option<&Spool>) -> Result<ObjectId> {
        let id = gix_object::compute_hash(self.host.hash, object.kind, &object.data);
        let id = id.map_err(|_| Error::Limit("a file that was made to collide under SHA-1"))?;
        if let Some(spool) = spool
            && !matches!(self.import.states.get(&id), Some(State::Whole(_)))
            && !self.history.objects.host_has(id)
        {
            let step = self.step_for(id, object, spool)?;
            self.import.steps.push(step);
            self.import
                .states
                .insert(id, State::Whole(Some(object.kind)));
        }
        Ok(id)
    }

    fn step_for(&self, id: ObjectId, object: &Object, spool: &Spool) -> Result<Step> {
        let at = self.site.own(&path::join(b"objects", &loose_path(id)));
        let loose = object
            .to_loose()
            .map_err(Error::at("deflate", path::native(&at)))?;
        let step = Step::made(&at, None, self.host.file_mode & 0o444, &loose, spool)?;
        Ok(step.in_phase(Phase::Objects))
    }
}

/// Whether git would check this name out. It refuses any that could reach a `.git` or a parent.
pub fn is_safe_name(name: &[u8], is_link: bool) -> bool {
    use gix_validate::path::component::{Mode, Options};
    let options = Options {
        protect_windows: false,
        protect_hfs: true,
        protect_ntfs: true,
    };
    gix_validate::path::component(name.into(), is_link.then_some(Mode::Symlink), options).is_ok()
}

/// Sorted, with no name twice, and none unsafe.
fn is_sound(entries: &[tree::EntryRef]) -> bool {
    let mut names = HashSet::new();
    entries.is_sorted()
        && (entries.iter())
            .all(|it| is_safe_name(it.filename, it.mode.is_link()) && names.insert(it.filename))
}
