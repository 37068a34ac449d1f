//! Removing sessions. One that holds anybody's work goes only on request.

use std::path::Path;
use std::time::Duration;

use agentrt_session::{Pruned, Retention, Session, Spared, Store};
use agentrt_stage::volumes;
use agentrt_workspace::{Parser, can_undo, holds_changes};
use anyhow::Result;

/// What a warden starts now and then: applies the standard retention, and drops the layers of volumes that are gone.
pub fn expire(data_dir: &Path) -> Result<()> {
    let store = Store::new(data_dir);
    store.expire(|session| can_undo(&session.workspace_dir()) || holds_work(session))?;
    for session in store.list()? {
        if !session.is_running() {
            volumes::sweep(session.dir())?;
        }
    }
    Ok(())
}

/// The sessions that are past the standard retention, or past one with the given `age`. Unless an age
/// is given, an apply that can still be undone keeps its session.
pub fn expired(store: &Store, age: Option<Duration>) -> Result<Vec<Session>> {
    let retention = Retention {
        age: age.unwrap_or(Retention::STANDARD.age),
        ..Retention::STANDARD
    };
    let mut expired = store.expired(retention)?;
    expired.retain(|session| age.is_some() || !can_undo(&session.workspace_dir()));
    Ok(expired)
}

pub fn remove(store: &Store, sessions: Vec<Session>, discard_changes: bool) -> Result<Pruned> {
    Ok(store.remove(sessions, |session| !discard_changes && holds_work(session))?)
}

/// Removes the kept homes that no sandbox has started in for `age`, or for the standard retention. Returns
/// each one's name, and why it stays if it does. Nothing calls this unasked, as a home holds conversations.
pub fn remove_homes(
    store: &Store,
    age: Option<Duration>,
) -> Result<Vec<(String, Option<&'static str>)>> {
    let age = age.unwrap_or(Retention::STANDARD.age);
    let mut outcomes = Vec::new();
    for home in store.homes()?.iter().filter(|home| home.idle_for() >= age) {
        let last_run = home.session().and_then(|id| store.session(id).ok());
        let why_kept = if home.is_in_use() {
            Some("it is in use")
        } else if last_run.as_ref().is_some_and(holds_work) {
            Some("its last run holds changes; --home NAME removes it all the same")
        } else {
            store.remove_home(home.name())?;
            None
        };
        outcomes.push((home.name().into(), why_kept));
    }
    Ok(outcomes)
}

/// With the cure.
pub fn why_spared(session: &Session, spared: &Spared) -> &'static str {
    match spared {
        Spared::InUse => "it is in use",
        Spared::HoldsChanges if volumes::are_in_use(session.dir()) => {
            "it holds what was written to a volume; remove that, or add --discard-changes"
        }
        Spared::HoldsChanges => "it holds changes; apply or discard them, or add --discard-changes",
    }
}

fn holds_work(session: &Session) -> bool {
    volumes::are_in_use(session.dir()) || holds_changes(&session.workspace_dir(), Parser::Confined)
}
