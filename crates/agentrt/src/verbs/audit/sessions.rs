//! `agentrt sessions`

use std::io::Write;
use std::process::ExitCode;

use agentrt_report::sessions::{HEADING, HOMES_HEADING, as_json, as_row, home_as_row};
use agentrt_session::{Error, Store, text};
use anyhow::Result;
use clap::Args;

use crate::output::Output;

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
            out.table(HEADING, &rows)?;
            let homes: Vec<_> = store.homes()?.iter().map(home_as_row).collect();
            if !homes.is_empty() {
                writeln!(out)?;
                out.table(HOMES_HEADING, &homes)?;
            }
        }
        if more > 0 {
            out.note(&format!("--all lists {more} more"));
        }
        Ok(ExitCode::SUCCESS)
    }
}
