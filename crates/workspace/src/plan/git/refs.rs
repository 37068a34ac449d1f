//! Where each ref that the workload changed goes. None of the host's is moved from under it.

use std::collections::BTreeSet;

use gix_hash::ObjectId;

use super::checkout::{INCOMPLETE, Way};
use super::{RefEdit, Repository};
use crate::changes::compare::CHANGED;
use crate::changes::hold::{GIT, HISTORY};
use crate::error::Result;
use crate::fs::path;
use crate::git::layout::{BRANCHES, HEAD, STASH};
use crate::git::refs::{self, Head, Value};
use crate::plan::Planner;

const REMOTES: &[u8] = b"refs/remotes/";
/// What stands for the branch of a detached HEAD, in a name of agentrt's.
const DETACHED: &[u8] = b"refs/heads/detached";
const TAGS: &[u8] = b"refs/tags/";
const NO_NAME: &str = "the host has no free name for it";
/// How many refs are named, a line each.
const LISTED: usize = 20;

enum Verdict {
    /// The host has it, or something better.
    Needless,
    ByName,
    /// As `agentrt/ID/NAME`.
    Aside(ObjectId),
    Held(&'static str),
    Conflict(&'static str),
}

impl Planner<'_> {
    pub(super) fn carry_refs(
        &mut self,
        repository: &mut Repository,
        checkout_goes: bool,
    ) -> Result<()> {
        // The work that the host's checkout did not take, and which a merge would bring.
        let (work, why) = match &repository.way {
            Way::Branch { head, tip, why } => (tip.map(|tip| (head.clone(), tip)), Some(*why)),
            Way::Checkout { head, .. } if !checkout_goes => {
                (head.commit.map(|tip| (head.clone(), tip)), None)
            }
            _ => (None, None),
        };
        let mut edits = repository.changed_refs();
        let mut name_of_work = None;
        let mut branch_of_work = None;
        if let Some((head, tip)) = &work {
            // A commit of agentrt's making never goes onto a branch that the host had.
            let own = edits.iter_mut().find(|edit| {
                Some(&edit.name) == head.branch.as_ref()
                    && (edit.old.is_none() || head.commit == Some(*tip))
            });
            match own {
                Some(edit) => {
                    edit.new = Some(Value::Object(*tip));
                    branch_of_work = Some(edit.name.clone());
                }
                None => name_of_work = self.carry_nameless_work(repository, head, *tip)?,
            }
        }
        let earlier = repository.earlier_held.edits.clone();
        let earlier = earlier
            .iter()
            .filter(|held| edits.iter().all(|it| it.name != held.name));
        let current = edits.iter().map(|edit| (edit, repository.has_arrived));
        let all: Vec<_> = current.chain(earlier.map(|edit| (edit, true))).collect();

        for (edit, leaves_the_layer) in all {
            let at = repository.site.own(&edit.name);
            let verdict = match self.is_asked_for(repository, &at) {
                true => Some(self.judge(repository, edit, checkout_goes)?),
                false => None,
            };
            let is_the_workloads_head =
                (work.as_ref()).is_some_and(|(head, _)| head.branch.as_ref() == Some(&edit.name));
            let mut arrives_as = None;
            let mut stays = false;
            match verdict {
                Some(Verdict::Needless) => arrives_as = Some(edit.name.clone()),
                Some(Verdict::ByName) => {
                    self.set(repository, &edit.name, edit.new.clone(), &edit.name);
                    arrives_as = Some(edit.name.clone());
                }
                // The uncommitted work has taken the name, and leads to these commits.
                Some(Verdict::Aside(_)) if name_of_work.is_some() && is_the_workloads_head => {}
                Some(Verdict::Aside(id)) => {
                    arrives_as = self.set_aside(repository, &edit.name, id)?;
                    stays = arrives_as.is_none();
                }
                Some(Verdict::Held(reason)) => {
                    self.findings.held_back.push((at, reason));
                    stays = true;
                }
                Some(Verdict::Conflict(reason)) => {
                    self.findings.conflicts.push((at, reason));
                    // The objects that it would need are in the layer, if anywhere.
                    repository.has_arrived &= reason != INCOMPLETE;
                    stays = true;
                }
                None => stays = true,
            }
            if stays && leaves_the_layer {
                repository.still_held.edits.push(edit.clone());
            }
            if branch_of_work.as_ref() == Some(&edit.name) {
                name_of_work = arrives_as;
            }
        }
        self.tell_of_dropped_commits(repository)?;
        if let (Some((head, tip)), Some(name), Some(why)) = (work, name_of_work, why) {
            if head.commit != Some(tip) {
                let name = path::quoted(short(&name));
                let line = format!("the workload's uncommitted work is the last commit of {name}");
                self.findings.refs.push(line);
            }
            self.advise_merge(repository, &name, tip, why)?;
        }
        Ok(())
    }

    /// A rebase, an amendment or a reset takes commits off a branch of the host's.
    fn tell_of_dropped_commits(&mut self, repository: &Repository) -> Result<()> {
        for edit in repository.planned() {
            let [old, new] = [&edit.old, &edit.new].map(|it| it.as_ref()?.object());
            if let (Some(old), Some(new), true) = (old, new, edit.name.starts_with(BRANCHES))
                && !repository.leads_to(new, old)?
            {
                let dropped = repository.history.new_commits([old], [new])?.len();
                self.findings.refs.push(format!(
                    "{}{} loses {}, up to {}",
                    describe(&edit.name),
                    repository.place(),
                    agentrt_session::text::counted(dropped, "commit"),
                    old.to_hex_with_len(12)
                ));
            }
        }
        Ok(())
    }

    pub(super) fn is_asked_for(&self, repository: &Repository, at: &[u8]) -> bool {
        let has_objects = !matches!(repository.way, Way::NotAsked);
        has_objects || !self.named.is_empty() && self.is_named(at)
    }

    /// For work on a detached HEAD, or left uncommitted on a branch that the host had.
    fn carry_nameless_work(
        &mut self,
        repository: &mut Repository,
        head: &Head,
        tip: ObjectId,
    ) -> Result<Option<Vec<u8>>> {
        let is_a_commit = head.commit == Some(tip);
        if is_a_commit {
            let known = repository.host.refs.objects();
            let is_new = !repository.history.new_commits([tip], known)?.is_empty();
            if !is_new || !repository.bring(tip, self.spool)? {
                return Ok(None);
            }
        }
        let name = head.branch.as_deref().unwrap_or(DETACHED);
        self.set_aside(repository, name, tip)
    }

    fn judge(
        &self,
        repository: &mut Repository,
        edit: &RefEdit,
        checkout_goes: bool,
    ) -> Result<Verdict> {
        let name = edit.name.as_slice();
        let hosts = repository.host.refs.get(name).cloned();
        if hosts == edit.new || repository.change.checkout.iter().any(|it| it.name == name) {
            return Ok(Verdict::Needless);
        }
        let is_unmoved = repository.is_unmoved(name, edit.old.as_ref());
        let is_in_use = match checkout_goes {
            true => repository.host.in_use.contains(name),
            false => repository.host.is_checked_out(name),
        };
        let may_move = is_unmoved
            && !is_in_use
            && (hosts.is_some() || repository.host.has_room_for(name, &repository.planned())?);
        let is_remote = name.starts_with(REMOTES);
        let hold = match &edit.new {
            Some(Value::Symbolic(target)) if !is_remote || !target.starts_with(REMOTES) => {
                Some(GIT)
            }
            _ if is_remote => None,
            None => Some(HISTORY),
            _ if name.starts_with(b"refs/replace/") => Some(HISTORY),
            _ if name.starts_with(TAGS) && hosts.is_some() && is_unmoved => Some(HISTORY),
            _ if may_move && repository.only_rewinds(edit)? => Some(HISTORY),
            _ => None,
        };
        if let Some(reason) = hold.filter(|_| !self.request.include_held) {
            return Ok(Verdict::Held(reason));
        }
        let id = edit.new.as_ref().and_then(Value::object);
        if let Some(id) = id
            && !self.is_whole(repository, name, id)?
        {
            return Ok(Verdict::Conflict(INCOMPLETE));
        }
        let host_tip = hosts
            .as_ref()
            .and_then(Value::object)
            .filter(|_| !is_unmoved);
        Ok(match (id, host_tip) {
            _ if may_move => Verdict::ByName,
            // The host has fetched since, and knows the remote better.
            _ if is_remote => Verdict::Needless,
            (Some(id), Some(tip))
                if name.starts_with(BRANCHES) && repository.history.includes(tip, id)? =>
            {
                Verdict::Needless
            }
            (Some(id), _) => Verdict::Aside(id),
            (None, _) => Verdict::Conflict(CHANGED),
        })
    }

    pub(super) fn is_whole(
        &self,
        repository: &mut Repository,
        name: &[u8],
        id: ObjectId,
    ) -> Result<bool> {
        let is_our_commit = matches!(&repository.way, Way::Branch { head, tip, .. } if *tip == Some(id) && head.commit != *tip);
        Ok(is_our_commit
            || repository.bring(id, self.spool)?
                && (!name.starts_with(BRANCHES) || repository.history.commit(id)?.is_some()))
    }

    /// `workloads` is what the workload called it.
    pub(super) fn set(
        &mut self,
        repository: &mut Repository,
        name: &[u8],
        new: Option<Value>,
        workloads: &[u8],
    ) {
        let what = match (&new, name == workloads) {
            (None, _) => "is deleted".into(),
            (_, true) => "arrives under its own name".into(),
            (_, false) => format!("arrives as {}", path::quoted(short(name))),
        };
        let listed = self.findings.refs.len();
        if listed < LISTED && !name.starts_with(REMOTES) {
            let line = format!("{}{} {what}", describe(workloads), repository.place());
            self.findings.refs.push(line);
        } else if listed == LISTED && !name.starts_with(REMOTES) {
            self.findings.refs.push("and more refs besides".into());
        }
        let old = repository.host.refs.get(name).cloned();
        let name = name.into();
        repository.change.edits.push(RefEdit { name, old, new });
    }

    /// Gives `id` a name of agentrt's, and returns that.
    fn set_aside(
        &mut self,
        repository: &mut Repository,
        name: &[u8],
        id: ObjectId,
    ) -> Result<Option<Vec<u8>>> {
        let class = [BRANCHES, TAGS]
            .into_iter()
            .find(|class| name.starts_with(class));
        let (class, rest) = name.split_at(class.unwrap_or(b"refs/").len());
        let session =
            gix_validate::reference::name_partial_or_sanitize(self.request.session.into());
        // The second form is for a host that has a branch called `agentrt`.
        let stems =
            [b"/", b"-"].map(|joint| [class, b"agentrt", joint, &session, b"/", rest].concat());
        let numbered = |stem: &Vec<u8>| {
            let suffixes = (1..100).map(|number| {
                if number == 1 {
                    String::new()
                } else {
                    format!("-{number}")
                }
            });
            Vec::from_iter(suffixes.map(|suffix| [stem, suffix.as_bytes()].concat()))
        };
        let planned = repository.planned();
        for candidate in stems
            .iter()
            .flat_map(numbered)
            .filter(|it| refs::is_valid_name(it))
        {
            let is_free = match repository.host.refs.get(&candidate).map(Value::object) {
                Some(Some(there)) if there == id => return Ok(Some(candidate)),
                // An earlier `apply` of this session made it.
                Some(Some(there)) => {
                    class == BRANCHES
                        && !repository.host.is_checked_out(&candidate)
                        && repository.leads_to(id, there)?
                }
                Some(None) => false,
                None => repository.host.has_room_for(&candidate, &planned)?,
            };
            let is_taken = planned.iter().any(|edit| edit.name == candidate)
                || repository.workload.refs.values.get(&candidate)
                    != repository.base.refs.values.get(&candidate);
            if is_free && !is_taken {
                self.set(repository, &candidate, Some(Value::Object(id)), name);
                return Ok(Some(candidate));
            }
        }
        self.findings
            .conflicts
            .push((repository.site.own(name), NO_NAME));
        Ok(None)
    }

    fn advise_merge(
        &mut self,
        repository: &Repository,
        name: &[u8],
        tip: ObjectId,
        why: &str,
    ) -> Result<()> {
        let hosts = repository.host.refs.head().and_then(|head| head.commit);
        if let Some(hosts) = hosts
            && repository.history.includes(hosts, tip)?
        {
            return Ok(());
        }
        let place = repository.place();
        self.findings.notes.push(format!(
            "HEAD and the tracked files{place} stay as they are, since {why}. Commit any edits and new \
             files of your own, and take the work with:"
        ));
        self.findings.notes.push(format!(
            "  git merge {}",
            repository.for_a_command(name, tip)
        ));
        Ok(())
    }
}

impl Repository<'_> {
    /// From the base's value to the workload's, for each ref but HEAD and the stash.
    fn changed_refs(&self) -> Vec<RefEdit> {
        let base = &self.base.refs;
        let workload = &self.workload.refs;
        let names: BTreeSet<_> = base.values.keys().chain(workload.values.keys()).collect();
        let edit = |name: &Vec<u8>| RefEdit {
            name: name.clone(),
            old: base.get(name).cloned(),
            new: workload.get(name).cloned(),
        };
        let edits = names
            .into_iter()
            .filter(|name| ![HEAD, STASH].contains(&&name[..]))
            .map(edit);
        edits
            .filter(|it| it.old != it.new && it.new != Some(Value::Unknown))
            .collect()
    }

    /// Whether the host has at `name` what the base had, as far as anything could be lost.
    pub(super) fn is_unmoved(&self, name: &[u8], base: Option<&Value>) -> bool {
        match (base, self.host.refs.get(name)) {
            (Some(Value::Unknown), hosts) => hosts.is_none(),
            (base, hosts) => base == hosts,
        }
    }

    /// Whether `edit` takes commits off a ref, and brings none.
    fn only_rewinds(&self, edit: &RefEdit) -> Result<bool> {
        match [&edit.old, &edit.new].map(|it| it.as_ref()?.object()) {
            [Some(old), Some(new)] => self.history.includes(old, new),
            _ => Ok(false),
        }
    }

    pub(super) fn planned(&self) -> Vec<RefEdit> {
        [&self.change.edits[..], &self.change.checkout].concat()
    }

    /// As `History::includes`, but `later` may be the commit of the uncommitted work, which is not stored yet.
    fn leads_to(&self, later: ObjectId, earlier: ObjectId) -> Result<bool> {
        let later = match &self.way {
            Way::Branch { head, tip, .. } if *tip == Some(later) => head.commit,
            _ => Some(later),
        };
        later.map_or(Ok(false), |later| self.history.includes(later, earlier))
    }

    /// The branch `name` as a word for a shell. The workload chooses names, so one that a shell or git
    /// could take for something else gives way to the id of its commit.
    pub(super) fn for_a_command(&self, name: &[u8], tip: ObjectId) -> String {
        let short = short(name);
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
        let has_namesake = [TAGS, b"refs/"].iter().any(|class| {
            let namesake = [class, short].concat();
            self.host.refs.values.contains_key(&namesake)
                || self.workload.refs.values.contains_key(&namesake)
        });
        let is_special = short.starts_with(b"-")
            || short.ends_with(b"HEAD")
            || short.starts_with(b"refs/")
            || ObjectId::from_hex(short).is_ok();
        match short.iter().all(is_plain) && !has_namesake && !is_special {
            true => path::quoted(short),
            false => tip.to_string(),
        }
    }
}

fn short(name: &[u8]) -> &[u8] {
    (name.strip_prefix(BRANCHES).or(name.strip_prefix(TAGS))).unwrap_or(name)
}

fn describe(name: &[u8]) -> String {
    let noun = match name {
        DETACHED => return "the detached HEAD".into(),
        _ if name.starts_with(BRANCHES) => "branch",
        _ if name.starts_with(TAGS) => "tag",
        _ => "ref",
    };
    format!("{noun} {}", path::quoted(short(name)))
}
