//! A session in a few words: its row in a list, and why it ended.

use agentrt_protocol::Limit;
use agentrt_session::text::{self, shorten};
use agentrt_session::{FORMAT_VERSION, Home, Session, short_id};
use agentrt_workspace::{Layer, Parser, holds_changes};
use serde_json::json;

use crate::describe::{date, state};

pub const HEADING: [&str; 9] = [
    "ID",
    "NAME",
    "STATE",
    "STARTED",
    "ENGINE",
    "PROFILE",
    "CHANGES",
    "DIRECTORY",
    "COMMAND",
];

pub const HOMES_HEADING: [&str; 5] = ["HOME", "STATE", "USED", "SESSION", "DIRECTORY"];

pub fn home_as_row(home: &Home) -> [String; 5] {
    [
        home.name().into(),
        if home.is_in_use() { "in use" } else { "idle" }.into(),
        date(home.used()),
        home.session().map_or("-", short_id).into(),
        home.project().map_or("-".into(), text::shown),
    ]
}

/// The host directories of its workspaces.
fn directories(session: &Session) -> Vec<String> {
    let layers = Layer::all(&session.workspace_dir()).unwrap_or_default();
    let sources = layers.iter().map(Layer::source);
    sources.map(|dir| dir.to_string_lossy().into()).collect()
}

pub fn as_row(session: &Session) -> [String; 9] {
    let meta = session.meta();
    let changes = if holds_changes(&session.workspace_dir(), Parser::Confined) {
        "held"
    } else {
        "-"
    };
    [
        session.short_id(),
        meta.name.as_deref().unwrap_or("-"),
        &state(session),
        &date(session.started()),
        &meta.engine,
        &meta.profile,
        changes,
        &Some(directories(session).join(","))
            .filter(|it| !it.is_empty())
            .unwrap_or("-".into()),
        &shorten(&text::command(&meta.argv), 40),
    ]
    .map(|cell| text::plain(cell).into())
}

pub fn as_json(session: &Session) -> String {
    let meta = session.meta();
    let running = session.is_running();
    let ending = session.ending().filter(|_| !running);
    json!({
        "v": FORMAT_VERSION,
        "id": meta.id,
        "name": meta.name,
        "started": session.started(),
        "engine": meta.engine,
        "profile": meta.profile,
        "argv": meta.argv,
        "network": meta.network,
        "home": meta.home,
        "running": running,
        "status": ending.as_ref().and_then(|end| end.status),
        "reason": ending.and_then(|end| end.reason),
        "gaps": session.has_gaps(),
        "directories": directories(session),
        "changes": holds_changes(&session.workspace_dir(), Parser::Confined),
    })
    .to_string()
}

/// If a limit ended its command: which, and what to do about it.
pub fn why_ended(session: &Session) -> Option<String> {
    let id = session.short_id();
    Some(match session.ending()?.reason? {
        Limit::Timeout => "the command was ended at its deadline; --timeout sets another".into(),
        Limit::Log if let Some(why) = session.log_failure() => {
            format!(
                "the command was ended, as its log could not be written: {}",
                text::plain(&why)
            )
        }
        Limit::Disk => format!(
            "the command was ended by the profile's limits.disk, or for filling the disk; see `agentrt log {id} --kind limit`"
        ),
        Limit::Log | Limit::Helper => {
            format!("the command was ended, as a guard failed; see `agentrt log {id}`")
        }
        limit => format!(
            "the command was ended by the profile's limits.{}",
            text::plain(limit.as_str())
        ),
    })
}
