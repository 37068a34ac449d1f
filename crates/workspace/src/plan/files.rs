//! The steps that write the files that go.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::fate::{Fate, Link, Tie, Wanted};
use super::step::{Clock, Entry, Put, Source, Step};
use super::{Planner, database};
use crate::changes::merge::MergedContent;
use crate::changes::{Change, Outcome, Role};
use crate::error::Result;
use crate::fs::{Kind, path};
use crate::git::objects::MAX_BLOB;
use crate::git::split_git_dir;
use crate::layer::view::Node;
use crate::parser::Spool;

/// It goes before the name, so that the extension stays, and a database keeps its log.
const COPY_PREFIX: &[u8] = b"workload.";
const HALF_A_REPOSITORY: &str = "the rest of git's state waits, as half of it would be wrong";

impl<'a> Planner<'a> {
    /// A repository that only one side has is files, but not ones that can be mixed.
    pub(super) fn tie_new_repositories(&mut self) {
        let mut by_git_dir = BTreeMap::<_, Vec<_>>::new();
        for (index, change) in self.changes.list.iter().enumerate() {
            if let Some((git_dir, _)) = split_git_dir(&change.path)
                && change.role == Role::File
            {
                by_git_dir.entry(git_dir).or_default().push(index);
            }
        }
        for items in by_git_dir.into_values() {
            let is_conflict = |it: &&usize| matches!(self.items[**it].fate, Fate::Conflict(_));
            if let Some(&conflict) = items.iter().find(is_conflict) {
                let git_dir = split_git_dir(&self.changes.list[conflict].path).map(|(dir, _)| dir);
                if self.items[conflict].wanted == Wanted::Yes {
                    self.findings
                        .wait(git_dir.unwrap_or_default(), HALF_A_REPOSITORY);
                }
                for item in items {
                    self.tie(item, conflict, Tie::Checkout, Link::OneWay);
                }
            }
        }
    }

    /// Under `--both`, lets each conflict go of which both sides can be written.
    pub(super) fn take_both_sides(&mut self) -> Result<()> {
        let mut above = HashSet::new();
        for (index, change) in self.changes.list.iter().enumerate().rev() {
            // A directory in which the host's side of a conflict stays cannot go away.
            let must_stay = above.contains(change.path.as_slice())
                && self.items[index].fate == Fate::Goes
                && change.new.as_ref().is_none_or(|new| !new.stamp.is_dir());
            let is_conflict = must_stay || matches!(self.items[index].fate, Fate::Conflict(_));
            if !self.request.both || !is_conflict || change.is_in_git_dir() {
                continue;
            }
            let mut has_room = change
                .new
                .as_ref()
                .is_none_or(|new| !new.stamp.is_dir() || change.host_file().is_none());
            for dir in path::lineage(path::parent(&change.path)) {
                has_room &= self
                    .changes
                    .view
                    .host_stamp(dir)?
                    .is_none_or(|it| it.is_dir());
            }
            // A log is of no use without its database, as the workload had that.
            let main = database::main_file(&change.path).filter(|main| self.changes.has_file(main));
            has_room &= main.is_none_or(|main| {
                self.changes.position(main).is_some() || self.base_of(main).is_some()
            });
            if has_room {
                self.items[index].fate = Fate::Goes;
                self.both.push(index);
                above.insert(path::parent(&change.path));
            }
        }
        self.both.reverse();
        Ok(())
    }

    fn base_of(&self, at: &[u8]) -> Option<Vec<u8>> {
        let view = self.changes.view;
        match view.is_untouched(view.baseline.stamp(at), view.host_stamp(at).ok()?) {
            true => view.host.as_ref()?.read(at, MAX_BLOB).ok()?,
            false => self.changes.bases.recover(view, at),
        }
    }

    pub(super) fn write_files(&mut self, is_repeat: bool) -> Result<()> {
        let Some(spool) = self.spool else {
            return Ok(());
        };
        let changes = self.changes;
        let going: Vec<_> = (0..changes.list.len())
            .filter(|&index| self.items[index].goes())
            .collect();
        let written = || {
            going
                .iter()
                .filter_map(|&it| Some((it, changes.list[it].new_file()?)))
        };
        let touched = self.touched_after_a_build(written());
        let times = written().map(|(_, new)| new.stamp.modified);
        let clock = Clock::new(times.chain(touched.iter().map(|&(_, time)| time)));
        let builds_are_behind = written().any(|(index, _)| self.ignored[index].is_some())
            && (is_repeat || self.host_has_edits()?);
        let mut first_names = self.names_on_the_host()?;
        let mut made_dirs = HashSet::new();

        for &index in &going {
            let change = &changes.list[index];
            let mut step = Step::new(&change.path, change.host, Put::Nothing);
            if let Some(new) = change.new_file() {
                let mut time = clock.time_for(new.stamp.modified);
                if builds_are_behind && self.ignored[index].is_some() {
                    // It was built without what the host has written since, so it must stay older.
                    time = new.stamp.modified.min(clock.now());
                }
                let mut entry = entry_for(change, new, time, &clock, spool)?;
                if let (Some(file), Outcome::Clean) = (new.link_group(), &change.outcome) {
                    let first = *first_names.entry(file).or_insert(&change.path);
                    entry.same_as = (first != change.path).then(|| first.into());
                }
                step.put = Put::Entry(entry);
            } else if let Some(new) = &change.new {
                let mode = new.stamp.mode;
                let put = match change.host_has_dir() {
                    true => Put::Mode(mode),
                    false => Put::Directory { mode, owner: None },
                };
                step = Step::new(&change.path, change.host, put);
                made_dirs.insert(change.path.clone());
            }
            if self.both.binary_search(&index).is_ok() {
                self.write_both(index, step, &clock, &mut made_dirs, spool)?;
                continue;
            }
            if change.host_has_dir() {
                let stat = changes.view.host()?.stat(&change.path).ok();
                step.old_owner = stat.map(|stat| (stat.st_uid, stat.st_gid));
            }
            self.plan.steps.push(step);
        }
        for (at, time) in touched {
            let put = Put::Time(clock.time_for(time));
            let step = Step::new(&at, changes.view.host_stamp(&at)?, put);
            self.plan.steps.push(step);
        }
        Ok(())
    }

    /// A source that was changed, built and changed back is newer than the build, and must stay so.
    fn touched_after_a_build<'n>(
        &self,
        written: impl Iterator<Item = (usize, &'n Node)>,
    ) -> Vec<(Vec<u8>, i64)> {
        let changes = self.changes;
        let view = self.changes.view;
        let may_be_built = |(index, _): &(usize, _)| {
            let change = &changes.list[*index];
            !change.is_in_git_dir() && !changes.bases.host_tracks(view, &change.path)
        };
        let touched = changes
            .touched
            .iter()
            .map(|at| (at.clone(), view.nodes[at].stamp.modified));
        let mut touched: Vec<_> = touched.collect();
        if !touched.is_empty() {
            let earliest = written
                .filter(may_be_built)
                .map(|(_, new)| new.stamp.modified)
                .min();
            touched.retain(|(_, time)| earliest.is_some_and(|earliest| *time > earliest));
        }
        touched
    }

    fn host_has_edits(&self) -> Result<bool> {
        let view = self.changes.view;
        for (at, record) in &view.baseline.records {
            if split_git_dir(at).is_none()
                && !view.is_untouched(Some(record.stamp), view.host_stamp(at)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For each file with several names, one that the host has already.
    fn names_on_the_host(&self) -> Result<HashMap<(bool, u64), &'a [u8]>> {
        let view = self.changes.view;
        let mut names = HashMap::new();
        for (at, node) in &view.nodes {
            if let Some(file) = node.link_group()
                && self.changes.position(at).is_none()
                && !view.baseline.hides(at)
                && view.host_has(at, node, view.host_stamp(at)?)?
            {
                names.insert(file, at.as_slice());
            }
        }
        Ok(names)
    }

    /// Turns `step`, which would write the workload's side of a conflict, into what keeps both.
    fn write_both(
        &mut self,
        index: usize,
        mut step: Step,
        clock: &Clock,
        made_dirs: &mut HashSet<Vec<u8>>,
        spool: &Spool,
    ) -> Result<()> {
        let change = &self.changes.list[index];
        let view = self.changes.view;
        let name = path::quoted(&change.path);
        let is_database = self.databases.iter().any(|family| family.contains(&index));
        let markers = self.changes.with_markers(change)?.filter(|_| !is_database);
        let note = match (&mut step.put, markers) {
            (Put::Nothing | Put::Mode(_), _) => {
                self.findings
                    .notes
                    .push(format!("{name} stays as the host has it."));
                return Ok(());
            }
            (Put::Entry(entry), Some(text)) => {
                entry.source = Source::made(spool, &text)?;
                entry.mode = change.host.map_or(entry.mode, |host| host.mode & 0o777);
                entry.time = Some(clock.time_for(i64::MAX));
                format!("{name} has both sides, between conflict markers.")
            }
            (Put::Entry(_), None) if change.host.is_some() || is_database => {
                step.path = self.name_for_copy(&change.path)?;
                step.old = None;
                if let Some(main) = database::main_file(&change.path)
                    && let Some(copy) = database::main_file(&step.path)
                    && self.changes.position(main).is_none()
                    && self.plan.steps.iter().all(|planned| planned.path != copy)
                    && let Some(bytes) = self.base_of(main)
                {
                    self.plan
                        .steps
                        .push(Step::made(copy, None, 0o600, &bytes, spool)?);
                }
                format!("The workload's {name} is now {}.", path::quoted(&step.path))
            }
            _ => format!("{name} is back, as the workload has it."),
        };
        self.findings.notes.push(note);
        for dir in path::lineage(path::parent(&change.path)) {
            if view.host_stamp(dir)?.is_none() && made_dirs.insert(dir.into()) {
                let mode = view.nodes.get(dir).map_or(0o755, |node| node.stamp.mode);
                let put = Put::Directory { mode, owner: None };
                self.plan.steps.push(Step::new(dir, None, put));
            }
        }
        self.plan.steps.push(step);
        Ok(())
    }

    fn name_for_copy(&self, at: &[u8]) -> Result<Vec<u8>> {
        let view = self.changes.view;
        let mut name = path::name(at).to_vec();
        loop {
            name.splice(..0, COPY_PREFIX.iter().copied());
            let copy = path::join(path::parent(at), &name);
            // A log that an earlier copy left must not meet this database.
            let main = database::main_file(&copy).unwrap_or(&copy);
            let mut is_free = true;
            for member in database::members(main) {
                is_free &= view.host_stamp(&member)?.is_none() && !view.nodes.contains_key(&member);
            }
            if is_free {
                return Ok(copy);
            }
        }
    }
}

fn entry_for(
    change: &Change,
    new: &Node,
    time: i64,
    clock: &Clock,
    spool: &Spool,
) -> Result<Entry> {
    let mut entry = Entry {
        kind: new.stamp.kind,
        mode: new.stamp.mode,
        time: Some(time),
        source: Source::Workload(change.path.clone()),
        same_as: None,
        staged: None,
    };
    if let Outcome::Merged(merged) = &change.outcome {
        entry.kind = Kind::File;
        entry.mode = merged.mode;
        // Neither side has built from this.
        entry.time = Some(clock.time_for(i64::MAX));
        match &merged.content {
            MergedContent::Workloads => {}
            MergedContent::Hosts => entry.source = Source::Host,
            MergedContent::Text(text) => entry.source = Source::made(spool, text)?,
        }
    }
    Ok(entry)
}
