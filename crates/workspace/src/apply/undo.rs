//! Taking an `apply` back, whether it ended or was cut short.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::journal::{Journal, State};
use super::reversal::{Reversal, reverse};
use super::transaction::{Transaction, clear_up};
use crate::Parser;
use crate::changes::Remark;
use crate::error::Result;
use crate::fs::Tree;
use crate::layer::baseline::{self, Baseline, is_git_state};
use crate::layer::view::View;
use crate::layer::{self, Layer, release};
use crate::parser::Spool;
use crate::plan::Plan;

/// What came of an `undo`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Undone {
    /// Files and links put back or removed, outside `.git`.
    pub files: usize,
    pub refs: usize,
    /// What stays as it is, since the host has changed it.
    pub left: Vec<Remark>,
    /// Where the version from before the `apply` is, for each file of those.
    pub kept: Vec<String>,
}

/// Takes back the latest `apply` of `layer`, whose container must not be running, and holds its changes
/// again. `None` if there is none.
pub fn undo(layer: &Layer, parser: Parser) -> Result<Option<Undone>> {
    let _lock = layer.lock()?;
    let Some(journal) = Journal::latest(layer)? else {
        return Ok(None);
    };
    let undone = take_back(layer, journal, parser)?;
    if Journal::latest(layer)?.is_none() {
        layer.move_back()?;
    }
    Ok(Some(undone))
}

pub(super) fn take_back(layer: &Layer, journal: Journal, parser: Parser) -> Result<Undone> {
    let plan = journal.plan()?;
    let mut view = layer.unread_view()?;
    view.host()?;
    clear_up(&view, &plan.steps)?;
    if journal.state() == State::Staging {
        // Nothing has changed, but a file's ctime does when it is linked into the journal.
        let steps = plan.steps.iter().filter(|step| step.displaces_a_file());
        let mut unchanged = Vec::new();
        for step in steps {
            let now = view.host_stamp(&step.path)?;
            let is_linked = now.is_some_and(|now| now.linked);
            if is_linked && view.is_untouched(step.old, now) {
                unchanged.push(step.path.clone());
            }
        }
        renew_stamps(layer, &view, &plan, &unchanged)?;
        journal.remove()?;
        return Ok(Undone::default());
    }
    if journal.state() != State::Writing {
        journal.enter(State::Undoing)?;
        hold_again(layer, &journal, &plan, parser)?;
        view = layer.unread_view()?;
    }
    view.baseline = layer.baseline()?;

    let spool = Spool::new()?;
    let Reversal {
        plan: reversed,
        restored,
        undone,
    } = parser.run(&view, || reverse(&view, &journal, &plan, &spool))?;
    let mut transaction =
        Transaction::new(&view, &spool, &journal, &reversed.steps, &reversed.locks)?;
    let staged = transaction
        .stage(&mut || {})
        .and_then(|()| transaction.flush_staged());
    if let Err(error) =
        staged.and_then(|()| super::commit(transaction, &view, &reversed, parser, &mut || {}))
    {
        clear_up(&view, &[plan.steps, reversed.steps].concat())?;
        return Err(error);
    }
    renew_stamps(layer, &view, &plan, &restored)?;
    match undone.left.is_empty() {
        true => journal.remove()?,
        // It has the only copies of what could not be put back.
        false => journal.enter(State::Applied)?,
    }
    Ok(undone)
}

/// Gives the layer back what the `apply` took from it, and the baseline that those changes were made against.
fn hold_again(layer: &Layer, journal: &Journal, plan: &Plan, parser: Parser) -> Result<()> {
    layer.set_only_ignored(false)?;
    if plan.release.paths.is_empty() && plan.release.held_refs == plan.release.earlier_held_refs {
        return Ok(());
    }
    let upper = layer.dir().join(layer::UPPER);
    layer::private_dir(&upper)?;
    layer.view(parser)?.flatten()?;

    let old = Baseline::load(&journal.dir().join(baseline::FILE))?;
    let mut baseline = layer.baseline()?;
    let is_restored_state =
        |at: &[u8]| plan.git.iter().any(|it| is_git_state(at, &it.site.git_dir));
    baseline.records.retain(|at, _| !is_restored_state(at));
    let states = old.records.keys().filter(|at| is_restored_state(at));
    for at in plan.release.paths.iter().chain(states) {
        match old.records.get(at) {
            Some(record) => baseline.records.insert(at.clone(), record.clone()),
            None => baseline.records.remove(at),
        };
    }
    baseline.save(layer)?;

    let upper = Tree::open(&upper)?;
    release::move_back(&Tree::open(&journal.dir().join(layer::UPPER))?, &upper)?;
    upper.flush(super::journal::parents(&plan.release.roots).into_iter())?;
    layer.set_held_refs(&plan.release.earlier_held_refs)
}

/// The files at `restored` hold what they held before the `apply`, but `stat` no longer says so. Where
/// that was the base's content, the baseline must still count them as untouched.
fn renew_stamps(layer: &Layer, view: &View, plan: &Plan, restored: &[Vec<u8>]) -> Result<()> {
    if restored.is_empty() {
        return Ok(());
    }
    let before: HashMap<_, _> = plan
        .steps
        .iter()
        .map(|step| (&step.path, step.old))
        .collect();
    let mut baseline = layer.baseline()?;
    let mut shared = HashMap::new();
    for at in restored {
        let (Some(&Some(old)), Some(now)) = (before.get(at), view.host_stamp(at)?) else {
            continue;
        };
        if old.linked {
            shared.insert(old.inode, (old, now));
        }
        if let Some(record) = baseline.records.get_mut(at)
            && view.is_untouched(Some(record.stamp), Some(old))
        {
            record.stamp = now;
        }
    }
    // A file's other names have its new time too.
    for record in baseline.records.values_mut() {
        if let Some((old, now)) = shared.get(&record.stamp.inode)
            && record.stamp.still(old)
            && now.inode == old.inode
        {
            record.stamp = *now;
        }
    }
    baseline.save(layer)
}
