//! Planning an `undo`. It overwrites nothing that the host has changed since the `apply`.
//!
//! Each step is judged by what the host has now, and not by how far the `apply` came. So the same
//! reasoning takes back a whole one, half of one, and what is left after half an `undo`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;

use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::undo::Undone;
use crate::changes::Remark;
use crate::error::{Error, Result, if_present};
use crate::fs::{Kind, Stamp, Tree, content, path};
use crate::git::layout::{self, HEAD, STASH};
use crate::git::objects::{Objects, Store};
use crate::git::refs::Value;
use crate::git::{self, Index};
use crate::layer::{self, view::View};
use crate::parser::Spool;
use crate::plan::git::host::{HostRefs, lock_for};
use crate::plan::git::{GitChange, RefEdit};
use crate::plan::step::{self, Clock, Entry, Phase, Put, Source, Step};
use crate::plan::{Plan, database};

const CHANGED: &str = "the host has changed it since";
const DATABASE: &str = "the host has changed this database since, or has it open";
const CHECKOUT: &str =
    "the host has committed, staged or switched branches since, so its checkout stays as it is";
const IN_USE: &str = "the host has it checked out";
const PRUNED: &str = "git has dropped the commit that it named";

#[derive(Serialize, Deserialize)]
pub struct Reversal {
    pub plan: Plan,
    /// The paths that will have the content from before the `apply`.
    pub restored: Vec<Vec<u8>>,
    pub undone: Undone,
}

/// What the host has at the path of one step.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    /// What it had before the `apply`.
    Old,
    /// What the `apply` put there.
    New,
    /// Something that must stay, for this reason. With none, another path's speaks for it.
    Other(Option<&'static str>),
}

struct Reversing<'a> {
    view: &'a View,
    host: &'a Tree,
    journal: &'a Journal,
    /// The steps that are taken back as files, by path, each with its number.
    steps: BTreeMap<Vec<u8>, (usize, &'a Step, Found)>,
    left: Vec<(Vec<u8>, &'static str)>,
    plan: Plan,
    refs: usize,
}

pub fn reverse(view: &View, journal: &Journal, applied: &Plan, spool: &Spool) -> Result<Reversal> {
    let mut reversing = Reversing {
        view,
        host: view.host()?,
        journal,
        steps: BTreeMap::new(),
        left: Vec::new(),
        plan: Plan::default(),
        refs: 0,
    };
    for (number, step) in applied.steps.iter().enumerate() {
        if matches!(step.phase, Phase::Files | Phase::GitFiles) && !matches!(step.put, Put::Time(_))
        {
            let found = reversing.find(number, step)?;
            reversing
                .steps
                .insert(step.path.clone(), (number, step, found));
        }
    }
    reversing.keep_databases_whole()?;
    for change in &applied.git {
        reversing.reverse_git(change, spool)?;
    }
    reversing.finish()
}

impl Reversing<'_> {
    fn find(&self, number: usize, step: &Step) -> Result<Found> {
        let now = self.host.stamp(&step.path)?;
        let is_old = match (step.old, now) {
            (Some(old), Some(now)) if old.is_dir() => {
                now.is_dir() && (now.mode == old.mode || !matches!(step.put, Put::Mode(_)))
            }
            (Some(old), Some(now)) => {
                let kept = self.journal.kept(number);
                old.looks_like(&now)
                    || old.mode == now.mode && self.is_copy_of(step, &now, &kept)?
            }
            (old, now) => old.is_none() && now.is_none(),
        };
        let is_new = match (&step.put, now) {
            _ if is_old => return Ok(Found::Old),
            (Put::Nothing, None) => true,
            // The `apply` was cut short between removing a file and making a directory, or the reverse.
            (Put::Directory { .. }, None) => step.old.is_some(),
            (Put::Entry(_), None) => step.old.is_some_and(|old| old.is_dir()),
            (Put::Directory { .. }, Some(now)) => now.is_dir(),
            (Put::Mode(mode), Some(now)) => now.is_dir() && now.mode == *mode,
            (Put::Entry(entry), Some(now)) => self.was_written(number, step, entry, &now)?,
            _ => false,
        };
        Ok(if is_new {
            Found::New
        } else {
            Found::Other(Some(CHANGED))
        })
    }

    fn was_written(&self, number: usize, step: &Step, entry: &Entry, now: &Stamp) -> Result<bool> {
        if git::is_index(&step.path) {
            // `git status` rewrites the file.
            let staged = self.index_digest(self.host, &step.path);
            if staged.is_some() && staged == entry.staged {
                return Ok(true);
            }
        }
        let has_mode = now.kind == Kind::Symlink || (now.mode ^ entry.mode) & 0o777 == 0;
        if now.kind != entry.kind || !has_mode {
            return Ok(false);
        }
        match &entry.source {
            Source::Host => self.is_copy_of(step, now, &self.journal.kept(number)),
            Source::Made(spooled, digest) => {
                let bytes = self.host.read(&step.path, spooled.length()).ok().flatten();
                Ok(bytes.is_some_and(|bytes| Source::digest(&bytes) == *digest))
            }
            Source::Workload(from) => {
                let in_layer = path::join(layer::UPPER.as_bytes(), from);
                Ok(
                    self.is_copy_of(step, now, &self.journal.in_store(&in_layer))?
                        || self.is_copy_of(step, now, &in_layer)?,
                )
            }
        }
    }

    /// Whether the host has at the step's path what the store has at `stored`.
    fn is_copy_of(&self, step: &Step, now: &Stamp, stored: &[u8]) -> Result<bool> {
        let store = &self.view.store;
        let at = step.path.as_slice();
        if store
            .stamp(stored)?
            .is_none_or(|stamp| stamp.kind != now.kind)
        {
            return Ok(false);
        }
        match now.kind {
            Kind::Symlink => Ok(store.link_target(stored)? == self.host.link_target(at)?),
            Kind::File if git::is_index(at) => {
                let staged = self.index_digest(self.host, at);
                Ok(staged.is_some() && staged == self.index_digest_of(store.file(stored).ok(), at))
            }
            Kind::File => {
                let Some(file) = if_present(self.host.file(at))? else {
                    return Ok(false);
                };
                content::equal(&store.file(stored)?, &file).map_err(self.host.failed("compare", at))
            }
            _ => Ok(true),
        }
    }

    fn index_digest(&self, tree: &Tree, at: &[u8]) -> Option<Vec<u8>> {
        self.index_digest_of(tree.file(at).ok(), at)
    }

    /// Of `file`, as the host's index at `at`.
    fn index_digest_of(&self, file: Option<File>, at: &[u8]) -> Option<Vec<u8>> {
        let open = |name: &[u8]| match name {
            layout::INDEX => file.as_ref()?.try_clone().ok(),
            _ => self.host.file(&path::join(path::parent(at), name)).ok(),
        };
        Some(Index::read(open)?.digest())
    }

    /// An old database beside a newer log is a damaged one.
    fn keep_databases_whole(&mut self) -> Result<()> {
        let paths = || self.steps.keys().map(Vec::as_slice);
        let mut databases = database::with_logs(self.host, paths())?;
        databases.extend(paths().filter_map(database::main_file).map(Vec::from));
        let applied_at = self
            .journal
            .time()
            .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        let applied_at = applied_at.map_or(0, |time| time.as_nanos() as i64);
        for main in databases {
            let mut has_changed = database::is_in_use(self.host, &main);
            for at in database::members(&main) {
                has_changed |= match self.steps.get(&at) {
                    Some((.., found)) => matches!(found, Found::Other(_)),
                    None => self
                        .host
                        .stamp(&at)?
                        .is_some_and(|now| now.modified >= applied_at),
                };
            }
            for at in database::members(&main).filter(|_| has_changed) {
                self.steps
                    .entry(at)
                    .and_modify(|(.., found)| *found = Found::Other(Some(DATABASE)));
            }
        }
        Ok(())
    }

    fn reverse_git(&mut self, change: &GitChange, spool: &Spool) -> Result<()> {
        let site = &change.site;
        if self.host.stamp(&site.own(HEAD))?.is_none() {
            return Ok(());
        }
        let host = HostRefs::read(self.host, site)?;
        let stores = Store::with_alternates(host.hash, self.host, &site.own(b"objects"))?;
        let objects = Objects::new(host.hash, stores, None);
        let obstacle = |edit: &RefEdit| {
            let now = host.refs.get(&edit.name);
            let is_gone = |old: gix_hash::ObjectId| !objects.host_has(old);
            match now == edit.new.as_ref() {
                _ if now == edit.old.as_ref() => None,
                true => edit
                    .old
                    .as_ref()
                    .and_then(Value::object)
                    .is_some_and(is_gone)
                    .then_some(PRUNED),
                false => Some(CHANGED),
            }
        };
        let reversed = |edit: &RefEdit| RefEdit {
            name: edit.name.clone(),
            old: host.refs.get(&edit.name).cloned(),
            new: edit.old.clone(),
        };
        let mut back = GitChange {
            site: site.clone(),
            edits: Vec::new(),
            checkout: Vec::new(),
            stashes: None,
        };

        let tables = site.own(b"reftable");
        let has_tables = path::beneath(&self.steps, &tables).next().is_some();
        let own = path::beneath(&self.steps, &tables).map(|(_, it)| it);
        let has_other_files = (own.chain(self.steps.get(&site.own(layout::INDEX))))
            .any(|(.., found)| matches!(found, Found::Other(_)));
        let checkout_stays = (has_tables || !change.checkout.is_empty())
            && (has_other_files || change.checkout.iter().any(|edit| obstacle(edit).is_some()));
        if checkout_stays {
            self.left.push((site.git_dir.clone(), CHECKOUT));
            for (at, (.., found)) in &mut self.steps {
                if path::below(at, &site.top)
                    .or(path::below(at, &site.git_dir))
                    .is_some()
                {
                    *found = Found::Other(None);
                }
            }
        } else {
            back.checkout = change.checkout.iter().rev().map(reversed).collect();
        }
        for edit in change
            .edits
            .iter()
            .filter(|it| host.refs.get(&it.name) != it.old.as_ref())
        {
            let is_in_use = match back.checkout.is_empty() {
                true => host.is_checked_out(&edit.name),
                false => host.in_use.contains(&edit.name),
            };
            let has_room = edit.new.is_some() || host.has_room_for(&edit.name, &[])?;
            match obstacle(edit)
                .or(is_in_use.then_some(IN_USE))
                .or((!has_room).then_some(CHANGED))
            {
                Some(reason) => self.left.push((site.own(&edit.name), reason)),
                None => back.edits.push(reversed(edit)),
            }
        }
        if let Some([old, new]) = change
            .stashes
            .as_ref()
            .filter(|[old, _]| *old != host.stashes)
        {
            let mut commits = old.iter().filter_map(|stash| stash.commit.object());
            match *new == host.stashes {
                true if commits.all(|id| objects.host_has(id)) => {
                    back.stashes = Some([new.clone(), old.clone()])
                }
                true => self.left.push((site.own(STASH), PRUNED)),
                false => self.left.push((site.own(STASH), CHANGED)),
            }
        }

        let moved = back
            .edits
            .iter()
            .chain(&back.checkout)
            .filter(|edit| edit.old != edit.new);
        self.refs += moved.count() + usize::from(back.stashes.is_some());
        let (steps, locks) = host.write(&back, "agentrt undo", spool)?;
        self.plan.steps.extend(steps);
        self.plan.locks.extend(locks);
        for inner in [layout::INDEX, b"reftable/tables.list"] {
            if matches!(self.steps.get(&site.own(inner)), Some((.., Found::New))) {
                self.plan.locks.push(lock_for(site, inner));
            }
        }
        self.plan.git.push(back);
        Ok(())
    }

    /// A directory that the `apply` made goes only if nothing is left in it, and a file comes back only
    /// into a directory.
    fn mind_directories(&mut self) -> Result<()> {
        let paths: Vec<_> = self.steps.keys().cloned().collect();
        let mut gone = HashSet::new();
        for at in paths.iter().rev() {
            let (_, step, found) = self.steps[at];
            if found != Found::New {
                continue;
            }
            let mut inside = self.host.names(at)?.into_iter();
            if matches!(step.put, Put::Directory { .. })
                && !inside.all(|(name, _)| gone.contains(&path::join(at, &name)))
            {
                let found = step.old.map_or(Found::Old, |_| Found::Other(Some(CHANGED)));
                self.steps
                    .insert(at.clone(), (self.steps[at].0, step, found));
            } else if step.old.is_none() {
                gone.insert(at.clone());
            }
        }
        let mut is_dir = HashMap::new();
        for at in &paths {
            let (number, step, found) = self.steps[at];
            let parent = path::parent(at);
            if !is_dir.contains_key(parent) {
                is_dir.insert(
                    parent,
                    self.host.stamp(parent)?.is_some_and(|it| it.is_dir()),
                );
            }
            if found == Found::New && !is_dir[parent] {
                self.steps
                    .insert(at.clone(), (number, step, Found::Other(Some(CHANGED))));
            } else if found == Found::New && step.old.is_some_and(|old| old.is_dir()) {
                is_dir.insert(at, true);
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Reversal> {
        self.mind_directories()?;
        let mut undone = Undone::default();
        let mut restored = Vec::new();
        // With its old time, a file would be older than a build of what is now taken back.
        let clock = Clock::new(
            self.steps
                .values()
                .filter_map(|(_, step, _)| Some(step.old?.modified)),
        );
        for (at, &(number, step, found)) in &self.steps {
            if let Found::Other(reason) = found {
                self.left.extend(reason.map(|reason| (at.clone(), reason)));
                if step.displaces_a_file() && reason.is_some() {
                    let kept = self
                        .view
                        .store
                        .root()
                        .join(path::native(&self.journal.kept(number)));
                    let at = path::quoted(at);
                    let kept = path::quoted(path::bytes(&kept));
                    undone
                        .kept
                        .push(format!("{at} from before the apply is kept as {kept}"));
                }
                continue;
            } else if step.displaces_a_file() {
                restored.push(at.clone());
            }
            if found == Found::Old {
                continue;
            }
            let is_gits = git::split_git_dir(at).is_some();
            let put = match (step.old, &step.put) {
                (None, _) => Put::Nothing,
                (Some(old), Put::Mode(_)) => Put::Mode(old.mode),
                (Some(old), _) if old.is_dir() => Put::Directory {
                    mode: old.mode,
                    owner: step.old_owner,
                },
                (Some(old), _) => {
                    Put::Kept(number, (!is_gits).then(|| clock.time_for(old.modified)))
                }
            };
            if matches!(put, Put::Kept(..))
                && self.view.store.stamp(&self.journal.kept(number))?.is_none()
            {
                return Err(Error::Damaged(self.journal.dir().into()));
            }
            undone.files += usize::from(
                !is_gits && (step.displaces_a_file() || matches!(step.put, Put::Entry(_))),
            );
            let mut back = Step::new(at, self.host.stamp(at)?, put);
            if is_gits && !matches!(back.put, Put::Directory { .. }) {
                // In one phase, a directory is emptied before it is removed.
                back.phase = Phase::GitFiles;
            }
            self.plan.steps.push(back);
        }
        step::sort(&mut self.plan.steps);
        undone.refs = self.refs;
        undone.left = Remark::gather(self.left);
        let plan = self.plan;
        Ok(Reversal {
            plan,
            restored,
            undone,
        })
    }
}
