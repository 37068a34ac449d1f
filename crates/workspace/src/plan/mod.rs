//! Deciding all that an `apply` will do, before anything is written.
//!
//! This only reads. `diff` makes the same decisions, so what it foretells is what happens.

pub mod database;
mod fate;
mod files;
pub mod git;
mod moves;
mod release;
mod report;
pub mod step;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::changes::hold::Holds;
use crate::changes::{Changes, Outcome};
use crate::error::Result;
use crate::fs::path;
use crate::parser::Spool;
use fate::{Fate, Item, Tie, Wanted};
use git::{GitChange, Repository};
use report::Findings;
use step::Step;

pub use release::Release;
pub use report::Report;

/// What to apply.
#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    /// The session's id, which names the branches that cannot have their own names.
    pub session: &'a str,
    /// Relative to the workspace. None means everything that git does not ignore.
    pub paths: &'a [PathBuf],
    /// Also what is otherwise held back.
    pub include_held: bool,
    /// Also what git ignores.
    pub ignored: bool,
    /// Write both sides of each conflict.
    pub both: bool,
    /// Only make this branch.
    pub branch: Option<&'a str>,
}

/// All that one `apply` does. The journal stores this, so it is part of the journal's format.
#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// In the order in which they are taken.
    pub steps: Vec<Step>,
    /// The lock files that keep git away meanwhile.
    pub locks: Vec<Vec<u8>>,
    pub git: Vec<GitChange>,
    pub release: Release,
}

pub(crate) struct Planner<'a> {
    changes: &'a Changes<'a>,
    request: Request<'a>,
    holds: &'a Holds<'a>,
    /// Where new content goes. `None` when only foretelling.
    spool: Option<&'a Spool>,
    named: Vec<Vec<u8>>,
    /// For each change, the ignored path that it is or lies in.
    ignored: Vec<Option<&'a [u8]>>,
    /// One for each change, and then the checkouts.
    items: Vec<Item<'a>>,
    /// An item, one that it needs, and why.
    ties: Vec<(usize, usize, Tie)>,
    /// The items of each database.
    databases: Vec<Vec<usize>>,
    /// The conflicts of which both sides are to be written.
    both: Vec<usize>,
    plan: Plan,
    findings: Findings,
}

impl Changes<'_> {
    /// What `apply` would say, with the workload's commits, and without a write.
    pub fn foretell(&self, request: Request) -> Result<Report> {
        Ok(self.plan(request, None, false)?.1)
    }

    /// As [`Self::foretell`], for the files alone: no object or ref is read.
    pub fn foretell_files(&self, request: Request) -> Result<Report> {
        self.view.host()?;
        let holds = Holds::new(self)?;
        let mut planner = Planner::new(self, request, &holds, None)?;
        planner.tie_databases()?;
        Ok(planner.finish(&[]).1)
    }

    /// A file that git lacks, and whose only copy the workload has moved to one of `paths`.
    pub(crate) fn moved_to(&self, paths: &[Vec<u8>]) -> Result<Option<Vec<u8>>> {
        let holds = Holds::new(self)?;
        let everything = Request {
            ignored: true,
            ..Request::default()
        };
        Ok(Planner::new(self, everything, &holds, None)?
            .source_of(paths)?
            .cloned())
    }

    /// `is_repeat` says that an earlier `apply` has written to the host.
    pub(crate) fn plan(
        &self,
        request: Request,
        spool: Option<&Spool>,
        is_repeat: bool,
    ) -> Result<(Plan, Report)> {
        self.view.host()?;
        let holds = Holds::new(self)?;
        let mut planner = Planner::new(self, request, &holds, spool)?;
        let mut repositories = Repository::all(&planner)?;
        if let Some(name) = request.branch {
            planner.only_branch(name, &mut repositories)?;
            step::sort(&mut planner.plan.steps);
            return Ok(planner.finish(&[]));
        }

        for repository in &mut repositories {
            planner.choose_way(repository)?;
        }
        planner.tie_tree()?;
        planner.tie_databases()?;
        planner.tie_new_repositories();
        planner.take_both_sides()?;
        planner.tie_moves()?;
        planner.follow_ties();

        for repository in &mut repositories {
            planner.carry_git(repository)?;
        }
        planner.write_files(is_repeat)?;
        planner.release(&repositories)?;
        step::sort(&mut planner.plan.steps);
        Ok(planner.finish(&repositories))
    }
}

impl<'a> Planner<'a> {
    fn new(
        changes: &'a Changes,
        request: Request<'a>,
        holds: &'a Holds,
        spool: Option<&'a Spool>,
    ) -> Result<Self> {
        let selected = changes.select(request.paths)?;
        let ignored = changes.ignored_roots();
        let leaves_ignored = request.paths.is_empty() && !request.ignored;
        let mut items = Vec::new();
        for (index, change) in changes.list.iter().enumerate() {
            let wanted = match ignored[index] {
                _ if !selected[index] || !change.is_plain() => Wanted::No,
                Some(_) if leaves_ignored => Wanted::Ignored,
                _ => Wanted::Yes,
            };
            let is_free = request.include_held || !change.is_plain();
            let hold = if is_free {
                None
            } else {
                holds.of_change(change)?
            };
            let fate = match (hold, &change.outcome) {
                (Some(hold), _) => Fate::Held(hold),
                (None, Outcome::Conflict(reason)) => Fate::Conflict(reason),
                (None, _) => Fate::Goes,
            };
            items.push(Item { wanted, fate });
        }
        Ok(Self {
            changes,
            request,
            holds,
            spool,
            named: changes.named(request.paths)?,
            ignored,
            items,
            ties: Vec::new(),
            databases: Vec::new(),
            both: Vec::new(),
            plan: Plan::default(),
            findings: Findings::default(),
        })
    }

    /// Whether the request takes in `at`.
    fn is_named(&self, at: &[u8]) -> bool {
        self.named.is_empty() || self.named.iter().any(|dir| path::below(at, dir).is_some())
    }
}
