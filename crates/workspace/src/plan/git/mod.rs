//! git as git. What the workload did to a repository arrives as objects, refs and staged files, and
//! never by copying git's own files over the host's.

mod branch;
mod checkout;
mod commits;
pub mod host;
mod import;
pub mod index;
mod refs;
mod reftable;
mod snapshot;
mod stashes;
mod versions;

use serde::{Deserialize, Serialize};

use super::Planner;
use super::fate::Wanted;
use crate::changes::Changes;
use crate::error::{Error, Result};
use crate::fs::path;
use crate::git::config::Config;
use crate::git::history::{Difference, History};
use crate::git::layout::{self, Site};
use crate::git::objects::{Objects, Store};
use crate::git::refs::{Stash, Value};
use crate::layer::view::View;
use checkout::Way;
use host::HostRefs;
use import::Import;
use versions::Version;

/// What an `apply` does to one repository's refs. The journal stores this, for `undo`.
#[derive(Clone, Serialize, Deserialize)]
pub struct GitChange {
    pub site: Site,
    pub edits: Vec<RefEdit>,
    /// If the checkout moves: the branch that HEAD is to name, and HEAD, whether they change or not.
    pub checkout: Vec<RefEdit>,
    /// The list of stashes before and after, if it changes.
    pub stashes: Option<[Vec<Stash>; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefEdit {
    pub name: Vec<u8>,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

/// What the workload did to one repository's refs, and an `apply` left in the session.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HeldRefs {
    git_dir: Vec<u8>,
    /// From the base's value to the workload's.
    edits: Vec<RefEdit>,
    dropped_stashes: Vec<Value>,
}

impl HeldRefs {
    fn decode(view: &View) -> Result<Vec<Self>> {
        match view.held_refs.as_slice() {
            [] => Ok(Vec::new()),
            stored => {
                postcard::from_bytes(stored).map_err(|_| Error::Damaged(view.store.root().into()))
            }
        }
    }

    pub(super) fn encode<'a>(all: impl Iterator<Item = &'a Self>) -> Result<Vec<u8>> {
        let all: Vec<_> = all.filter(|held| held.count() > 0).collect();
        match all[..] {
            [] => Ok(Vec::new()),
            _ => postcard::to_stdvec(&all).map_err(|cause| Error::Reported(cause.to_string())),
        }
    }

    /// What is stored, less the refs at and beneath `paths`.
    pub fn without(view: &View, paths: &[Vec<u8>]) -> Result<Vec<u8>> {
        let mut all = Self::decode(view)?;
        for held in &mut all {
            let stays = |name: &[u8]| {
                let at = path::join(&held.git_dir, name);
                paths.iter().all(|named| path::below(&at, named).is_none())
            };
            held.edits.retain(|edit| stays(&edit.name));
            held.dropped_stashes.retain(|_| stays(layout::STASH));
        }
        Self::encode(all.iter())
    }

    fn count(&self) -> usize {
        self.edits.len() + self.dropped_stashes.len()
    }
}

/// One repository that the base, the workload and the host all have.
pub struct Repository<'a> {
    pub site: &'a Site,
    /// Its place in [`Changes::sites`].
    number: usize,
    view: &'a View,
    config: Config,
    history: History<'a>,
    import: Import,
    base: Version,
    workload: Version,
    host: HostRefs<'a>,
    has_staged: bool,
    /// Whether it lies in a directory that stays in the session, as git ignores it.
    is_ignored: bool,
    way: Way,
    /// How the workload's HEAD differs from the base's.
    committed: Difference,
    change: GitChange,
    earlier_held: HeldRefs,
    pub still_held: HeldRefs,
    /// Whether the host gets all but `still_held`, so that git's own files can leave the session.
    pub has_arrived: bool,
}

impl<'a> Repository<'a> {
    /// The repositories in which, or in whose working trees, something changed.
    pub(super) fn all(planner: &Planner<'a>) -> Result<Vec<Self>> {
        let changes = planner.changes;
        let held = HeldRefs::decode(changes.view)?;
        let mut repositories = Vec::new();
        for (number, site) in changes.sites.iter().enumerate() {
            let held = held.iter().find(|held| held.git_dir == site.git_dir);
            let own = changes.beneath(&site.git_dir);
            if held.is_some() || !own.is_empty() || !changes.beneath(&site.top).is_empty() {
                let mut repository = Self::open(changes, number, held.cloned())?;
                let mut whole = own.chain(changes.beneath(&site.top)).take(1);
                let root = whole.find_map(|index| planner.ignored[index]);
                repository.is_ignored = root
                    .is_some_and(|root| path::below(&site.top, root).is_some())
                    && planner.named.is_empty()
                    && !planner.request.ignored;
                repositories.push(repository);
            }
        }
        Ok(repositories)
    }

    fn open(changes: &'a Changes, number: usize, held: Option<HeldRefs>) -> Result<Self> {
        let view = changes.view;
        let site = &changes.sites[number];
        let host = HostRefs::read(view.host()?, site)?;
        let config = host.config()?;
        let [base, workload] = Version::base_and_workload(view, site, &host)?;

        let objects_dir = site.own(b"objects");
        let hosts = Store::with_alternates(host.hash, view.host()?, &objects_dir)?;
        let packs = path::beneath(&view.nodes, &site.own(b"objects/pack"));
        let open = move |name: &[u8]| {
            let at = path::join(&objects_dir, name);
            view.file(&at, view.nodes.get(&at)?).ok()
        };
        let workloads = Store::new(host.hash, open, packs.map(|(at, _)| path::name(at).into()))?;
        let nothing_held = HeldRefs {
            git_dir: site.git_dir.clone(),
            ..HeldRefs::default()
        };
        Ok(Self {
            site,
            number,
            view,
            history: History::new(Objects::new(host.hash, hosts, Some(workloads))),
            import: Import::new(view, site, &config),
            config,
            base,
            workload,
            host,
            has_staged: changes.position(&site.own(layout::INDEX)).is_some(),
            is_ignored: false,
            way: Way::NotAsked,
            committed: Difference::new(),
            change: GitChange {
                site: site.clone(),
                edits: Vec::new(),
                checkout: Vec::new(),
                stashes: None,
            },
            earlier_held: held.unwrap_or(nothing_held.clone()),
            still_held: nothing_held,
            has_arrived: false,
        })
    }

    /// Whether the workload changed a ref or staged something.
    fn is_touched(&self) -> bool {
        self.has_staged || self.base != self.workload
    }

    /// Whether the base's HEAD no longer says what the changes that stay were made against.
    pub(super) fn leaves_its_base(&self) -> bool {
        self.has_arrived && (self.is_touched() || matches!(self.way, Way::Branch { .. }))
    }

    pub(super) fn remaining(&self) -> usize {
        let waits = self.is_touched() && !self.has_arrived && !self.is_ignored;
        usize::from(waits) + self.still_held.count()
    }

    /// `at`, a path of the working tree, as a path of the workspace.
    fn in_workspace(&self, at: &[u8]) -> Vec<u8> {
        path::join(&self.site.top, at)
    }

    /// The words that say which repository is meant, where that is not the workspace's own.
    fn place(&self) -> String {
        match self.site.top.as_slice() {
            b"" => String::new(),
            top => format!(" in {}", path::quoted(top)),
        }
    }
}

impl<'a> Planner<'a> {
    /// Plans the writes to `repository`, now that it is known which files go.
    pub(super) fn carry_git(&mut self, repository: &mut Repository<'a>) -> Result<()> {
        let checkout_goes = self.carry_checkout(repository)?;
        self.carry_refs(repository, checkout_goes)?;
        self.carry_stashes(repository)?;
        self.write_git(repository)
    }

    fn write_git(&mut self, repository: &mut Repository) -> Result<()> {
        let Some(spool) = self.spool else {
            return Ok(());
        };
        self.plan.steps.append(&mut repository.import.steps);
        let message = format!("agentrt apply {}", self.request.session);
        let (steps, locks) = repository.host.write(&repository.change, &message, spool)?;
        self.plan.steps.extend(steps);
        self.plan.locks.extend(locks);
        self.plan.git.push(repository.change.clone());
        Ok(())
    }

    /// The changes to the files of `repository`'s own working tree, each with its path there.
    fn working_tree(&self, repository: &Repository) -> Vec<(usize, &'a [u8])> {
        let changes = self.changes;
        let top = &repository.site.top;
        let mut inner_tops = std::collections::HashMap::new();
        let mut own = Vec::new();
        for index in changes.beneath(top) {
            let change = &changes.list[index];
            let dirs = path::lineage(&change.path).take_while(|dir| dir.len() > top.len());
            let is_anothers = { dirs }.any(|dir| {
                *inner_tops.entry(dir).or_insert_with(|| {
                    let dot_git = path::join(dir, b".git");
                    changes.view.nodes.contains_key(&dot_git)
                        || changes.view.baseline.records.contains_key(&dot_git)
                })
            });
            if !is_anothers && !change.is_in_git_dir() {
                own.extend(path::below(&change.path, top).map(|at| (index, at)));
            }
        }
        own
    }

    /// The changes to files such as `MERGE_HEAD`.
    fn checkout_files(&self, repository: &Repository) -> Vec<usize> {
        let role = crate::changes::Role::Git(repository.number, layout::Part::OfTheCheckout);
        let own = self.changes.beneath(&repository.site.git_dir);
        own.filter(|&index| self.changes.list[index].role == role)
            .collect()
    }

    /// Has such files leave the session unwritten, as they would describe a checkout that the host lacks.
    fn drop_checkout_files(&mut self, repository: &Repository) {
        for index in self.checkout_files(repository) {
            self.items[index].wanted = Wanted::Committed;
        }
    }
}
