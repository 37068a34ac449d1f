//! Carrying a workspace's changes to the host, and taking that back.
//!
//! An `apply` happens whole or not at all. One that fails is taken back at once, and one that is killed
//! or loses power is taken back by the next command, which then plans afresh.

pub mod entry;
pub mod journal;
mod keep;
mod reversal;
mod transaction;
mod undo;

use std::collections::HashSet;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::Parser;
use crate::changes::compare::compare;
use crate::error::{Error, Result};
use crate::fs::path;
use crate::git::layout;
use crate::layer::Layer;
use crate::layer::view::View;
use crate::parser::Spool;
use crate::plan::git::index;
use crate::plan::step::Phase;
use crate::plan::{Plan, Report, Request};
use journal::{Journal, State};
use transaction::Transaction;

pub use journal::UNDO_PERIOD;
pub use undo::{Undone, undo};

/// Applies the changes of `layer`, whose container must not be running, unless only a branch is asked
/// for. `progress` is told how much is done, and of how much.
pub fn apply(
    layer: &Layer,
    request: Request,
    parser: Parser,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Report> {
    let _lock = layer.lock()?;
    let takes_files = request.branch.is_none();
    recover(layer, parser, takes_files)?;
    if layer.is_untouched()? && request.paths.is_empty() {
        return Ok(Report::default());
    }
    let mut view = layer.view(parser)?;
    view.host()?;
    if takes_files {
        view.flatten()?;
    }
    let spool = Spool::new()?;
    let is_repeat = Journal::latest(layer)?.is_some();
    let (plan, mut report) = parser.run(&view, || {
        compare(&view, layer.patterns())?.plan(request, Some(&spool), is_repeat)
    })?;

    if takes_files {
        layer.save_description()?;
    }
    let journal = Journal::begin(layer, &plan)?;
    match write(&view, &spool, &journal, &plan, parser, progress) {
        Ok(notes) => report.notes.extend(notes),
        Err(error) => {
            // If this fails too, the next command tries again. The first error is the one to report.
            let _ = undo::take_back(layer, journal, parser);
            return Err(error);
        }
    }
    if takes_files {
        journal.enter(State::Releasing)?;
        journal.release(layer, &plan)?;
    } else {
        journal.enter(State::Applied)?;
    }
    // `undo` means the latest `apply` that did something.
    let has_written = plan.steps.iter().any(|step| step.phase != Phase::Objects);
    if !has_written && !plan.release.has_committed {
        journal.remove()?;
    }
    Ok(report)
}

/// Takes the steps of `plan`. Returns what the operator should know of them.
fn write(
    view: &View,
    spool: &Spool,
    journal: &Journal,
    plan: &Plan,
    parser: Parser,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Vec<String>> {
    let mut done = 0..;
    let mut count = || progress(done.next().unwrap_or_default(), 2 * plan.steps.len());
    let mut transaction = Transaction::new(view, spool, journal, &plan.steps, &plan.locks)?;
    let host = view.host()?;
    let store = &view.store;
    let kept_dir = journal.in_store(journal::KEPT.as_bytes());
    // Keeping takes as long as staging where the store is on another file system, so they overlap.
    let kept = std::thread::scope(|scope| {
        let keeping = scope.spawn(|| keep::keep(host, &plan.steps, store, &kept_dir));
        transaction.stage(&mut count)?;
        keeping.join().unwrap_or_else(|panic| resume_unwind(panic))
    })?;
    transaction.flush_staged()?;
    view.store.flush(kept.iter())?;
    journal.enter(State::Writing)?;
    commit(transaction, view, plan, parser, &mut count)
}

/// Makes the staged entries the host's.
fn commit(
    mut transaction: Transaction,
    view: &View,
    plan: &Plan,
    parser: Parser,
    progress: &mut dyn FnMut(),
) -> Result<Vec<String>> {
    transaction.prepare()?;
    for phase in [Phase::Files, Phase::GitFiles, Phase::Refs] {
        transaction.write(phase, progress)?;
    }
    for site in plan.git.iter().map(|change| &change.site) {
        let at = site.own(layout::INDEX);
        if plan.steps.iter().any(|step| step.path == at) {
            let written: HashSet<_> = plan.steps.iter().map(|step| step.path.as_slice()).collect();
            if let Some(bytes) =
                parser.run(view, || index::refreshed(view.host()?, site, &written))?
            {
                transaction.refresh_index(&at, bytes)?;
            }
        }
    }
    transaction.unlock()
}

/// Brings an `apply` or an `undo` that was cut short to an end. `is_stopped` says that the container
/// does not run, so that its layer may change.
fn recover(layer: &Layer, parser: Parser, is_stopped: bool) -> Result<()> {
    let Some(journal) = Journal::latest(layer)? else {
        return Ok(());
    };
    match journal.state() {
        State::Applied => Ok(()),
        State::Releasing if is_stopped => Journal::finish_releasing(layer),
        State::Releasing | State::Undoing if !is_stopped => Err(Error::Branch(
            "an earlier command was cut short; stop the container, and run that again first".into(),
        )),
        _ => undo::take_back(layer, journal, parser).map(drop),
    }
}

/// Deletes the changes at and beneath `paths`, or with none, all. The container must not be running.
pub fn discard(layer: &Layer, paths: &[PathBuf], parser: Parser) -> Result<()> {
    let _lock = layer.lock()?;
    let recovered = recover(layer, parser, true);
    if paths
        .iter()
        .all(|at| path::normal(at).is_some_and(|at| at.is_empty()))
    {
        // Changes can be discarded even if their directory is gone, or their baseline is damaged.
        if !matches!(recovered, Err(Error::SourceGone(_) | Error::Damaged(_))) {
            recovered?;
        }
        return layer.clear();
    }
    recovered?;
    let mut view = layer.view(parser)?;
    view.flatten()?;
    let mut named = Vec::new();
    for given in paths {
        let is_changed = |at: &Vec<u8>| {
            view.nodes.contains_key(at)
                || view.removed.contains(at)
                || view.unusable.contains_key(at)
                || !view.held_refs.is_empty() && layout::split_git_dir(at).is_some()
        };
        let at = path::normal(given).filter(is_changed);
        named.push(at.ok_or_else(|| Error::Unchanged(given.clone()))?);
    }
    let moved = parser.run(&view, || compare(&view, layer.patterns())?.moved_to(&named))?;
    if let Some(source) = moved {
        return Err(Error::HalfAMove(path::native(&source).into()));
    }
    if !view.held_refs.is_empty() {
        let rest = parser.run(&view, || crate::plan::git::HeldRefs::without(&view, &named))?;
        layer.set_held_refs(&rest)?;
    }
    named.iter().try_for_each(|at| view.drop_entry(at))
}

/// When the latest `apply` that can be undone began.
pub fn last_applied(layer: &Layer) -> Option<SystemTime> {
    Journal::latest(layer).ok()??.time()
}

/// Whether a session's `workspace_dir` has an `apply` of the last [`UNDO_PERIOD`].
pub fn can_undo(workspace_dir: &Path) -> bool {
    let is_recent =
        |layer: &Layer| matches!(Journal::latest(layer), Ok(Some(it)) if !it.has_expired());
    Layer::all(workspace_dir).is_ok_and(|layers| layers.iter().any(is_recent))
}
