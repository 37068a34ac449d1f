//! `agentrt sessions`

use std::io::Write;
use std::process::ExitCode;

use agentrt_session::text::{self, plain, shorten};
use agentrt_session::{Error, FORMAT_VERSION, Session, Store};
use agentrt_workspace::{Layer, Parser, holds_changes};
use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::describe::{date, state};
use super::output::Output;

/// A table stops here, so that it costs the same however many sessions are stored.
const LATEST: usize = 50;

#[derive(Args)]
pub struct Sessions {
    /// Every session, and not only the latest 50
    #[arg(long, short)]
    all: bool,
    /// Every session, as one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Sessions {
    pub fn run(self, store: &Store, out: &mut Output) -> Result<ExitCode> {
        let (ids, more) = if self.all || self.json {
            (store.ids()?, 0)
        } else {
            store.latest(LATEST)?
        };
        let mut rows = Vec::new();
        for id in &ids {
            match store.session(id) {
                Ok(session) if self.json => writeln!(out, "{}", text::json(&as_json(&session)))?,
                Ok(session) => rows.push(as_row(&session)),
                // Pruned meanwhile.
                Err(Error::Unknown { .. }) => {}
                Err(error) => out.note(&error.to_string()),
            }
        }
        if !self.json {
            out.table(
                [
                    "ID",
                    "NAME",
                    "STATE",
                    "STARTED",
                    "ENGINE",
                    "PROFILE",
                    "CHANGES",
                    "DIRECTORY",
                    "COMMAND",
                ],
                &rows,
            )?;
        }
        if more > 0 {
            out.note(&format!("--all lists {more} more"));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The host directories of its workspaces.
fn directories(session: &Session) -> Vec<String> {
    let layers = Layer::all(&session.workspace_dir()).unwrap_or_default();
    let sources = layers.iter().map(Layer::source);
    sources.map(|dir| dir.to_string_lossy().into()).collect()
}

fn as_row(session: &Session) -> [String; 9] {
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
    .map(|cell| plain(cell).into())
}

fn as_json(session: &Session) -> String {
    let (meta, running) = (session.meta(), session.is_running());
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
        "running": running,
        "status": ending.as_ref().and_then(|end| end.status),
        "reason": ending.and_then(|end| end.reason),
        "gaps": session.has_gaps(),
        "directories": directories(session),
        "changes": holds_changes(&session.workspace_dir(), Parser::Confined),
    })
    .to_string()
}
