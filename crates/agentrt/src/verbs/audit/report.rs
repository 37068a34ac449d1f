//! `agentrt report`

use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use agentrt_report::page::{self, Digest};
use agentrt_report::process_tree::NO_ROOM;
use agentrt_session::Store;
use anyhow::{Context, Result};
use clap::Args;

use super::records::scan;
use crate::output::Output;
use crate::output::progress::showing;

#[derive(Args)]
pub struct Report {
    /// The session: its id, a prefix of that, its name, or `last`
    id: String,
    /// Where to write it [default: standard output, or agentrt-ID.html if that is a terminal]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Report {
    pub fn run(self, store: &Store, out: &mut Output) -> Result<ExitCode> {
        let session = store.find(&self.id)?;
        agentrt_workspace::gain_access()?;
        let mut digest = Digest::new().context(NO_ROOM)?;
        scan(&session, out, |record| digest.add(&record).context(NO_ROOM))?;
        let page = showing("writing the report", |_| page::render(&session, &digest))?;

        let named = || format!("agentrt-{}.html", session.short_id()).into();
        match self
            .output
            .or_else(|| io::stdout().is_terminal().then(named))
        {
            None => out.write_all(page.as_bytes())?,
            Some(path) => {
                // As private as the log that it is made from.
                let file = OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o600)
                    .open(&path);
                file.and_then(|mut file| file.write_all(page.as_bytes()))
                    .with_context(|| format!("cannot write {}", path.display()))?;
                out.note(&format!("wrote {}", path.display()));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
