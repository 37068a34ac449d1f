//! Which session is meant when none is named: one that worked on the current directory.

use std::path::Path;

use agentrt_session::text::shown;
use agentrt_session::{Session, Store};

use super::{Error, Result, Search};
use crate::{Layer, Parser, holds_changes, last_applied};

pub const LAST: &str = "last";
/// How many more sessions are looked at, to name the others that hold changes.
const OTHERS: usize = 10;

/// The sessions that have a workspace for which `is_meant` holds, the latest first.
pub fn sessions_with(
    store: &Store,
    is_meant: impl Fn(&Layer) -> bool,
) -> Result<impl Iterator<Item = (Session, Layer)>> {
    let with_layer = move |id: String| {
        let session = store.session(&id).ok()?;
        let layers = Layer::all(&session.workspace_dir()).ok()?;
        Some((session, layers.into_iter().rfind(&is_meant)?))
    };
    Ok(store.ids()?.into_iter().filter_map(with_layer))
}

impl Search {
    /// The first of `candidates` that `holds` what is asked for. Failing that, it is the first in which
    /// anything at all is left, and then simply the first.
    pub(super) fn latest_holding(
        &self,
        mut candidates: impl Iterator<Item = (Session, Layer)>,
        holds: impl Fn(&Session, &Layer) -> bool,
    ) -> Option<Session> {
        let mut passed = Vec::new();
        while let Some((session, layer)) = candidates.next() {
            if !holds(&session, &layer) {
                passed.push((session, layer));
                continue;
            }
            let mut rest = candidates.filter(|(_, layer)| !layer.is_untouched().unwrap_or(false));
            let others: Vec<_> = (rest.by_ref().take(OTHERS))
                .filter(|(_, layer)| layer.holds_changes(Parser::Confined))
                .map(|(other, _)| other.short_id().to_owned())
                .collect();
            if !others.is_empty() {
                (self.remark)(format!(
                    "this is session {}; earlier ones hold changes to this directory too: {}{}",
                    session.short_id(),
                    others.join(", "),
                    match rest.next() {
                        Some(_) => ", and `agentrt sessions` has still older ones",
                        None => "",
                    }
                ));
            }
            return Some(session);
        }
        let has_rest =
            (passed.iter()).position(|(_, layer)| layer.holds_anything(Parser::Confined));
        let (session, _) = passed.into_iter().nth(has_rest.unwrap_or(0))?;
        Some(session)
    }

    /// As [`Self::latest_holding`]. But tidying up after a run must not drop an older session's work, so the
    /// search stops at one that has been applied, or for `last`, at the first.
    pub(super) fn to_discard(
        &self,
        candidates: impl Iterator<Item = (Session, Layer)>,
        is_last: bool,
    ) -> Option<Session> {
        let holds = |_: &Session, layer: &Layer| {
            is_last || last_applied(layer).is_some() || layer.holds_anything(Parser::Confined)
        };
        self.latest_holding(candidates, holds)
    }

    /// The session to use when no id, or `last`, is given, and `here` is the directory's own.
    pub(super) fn here_or_last(
        &self,
        here: Option<Session>,
        dir: &Path,
        is_last: bool,
    ) -> Result<Session> {
        let store = self.store();
        let is_here = here.is_some();
        let session = here.or_else(|| store.find(LAST).ok().filter(|_| is_last));
        let root_is_later = self
            .system_store_changed
            .is_some_and(|changed| session.as_ref().is_none_or(|it| changed > it.started()));
        let sudo = "the sessions of Docker and other system engines are root's, and need sudo";
        match session {
            Some(session) if is_here || !root_is_later => {
                if root_is_later {
                    let id = session.short_id();
                    (self.remark)(format!(
                        "this is your own session {id}, and root has a later one: {sudo}"
                    ));
                }
                Ok(session)
            }
            _ if root_is_later => Err(Error::Unclear(format!(
                "none of your own sessions worked on {}: {sudo}",
                shown(dir)
            ))),
            _ if is_last => Ok(store.find(LAST)?),
            _ => Err(Error::Unclear(format!(
                "no session in {} worked on {}: give an id from `agentrt sessions`{}",
                shown(&self.data_dir),
                shown(dir),
                match std::env::var_os("SUDO_USER") {
                    Some(_) => ", or leave out sudo for the sessions of your own `agentrt sandbox`",
                    None => "",
                }
            ))),
        }
    }

    /// For when `session` holds no changes: a name, or `last`, may have moved on from one that does.
    pub(super) fn suggest_another(&self, query: Option<&str>, session: &Session) {
        let (what, is_named) = match query {
            Some(LAST) => ("session", false),
            Some(name) if session.meta().name.as_deref() == Some(name) => {
                ("session of that name", true)
            }
            _ => return,
        };
        let sessions = self.store().list().unwrap_or_default();
        let mut others =
            (sessions.iter()).filter(|it| !is_named || it.meta().name.as_deref() == query);
        if let Some(other) = others.find(|it| holds_changes(&it.workspace_dir(), Parser::Confined))
        {
            let id = other.short_id();
            (self.remark)(format!("the latest {what} that holds changes is {id}"));
        }
    }
}
