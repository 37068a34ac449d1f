//! `agentrt learn`

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use agentrt_report::learn::Draft;
use agentrt_session::Store;
use anyhow::Result;
use clap::Args;

use super::records::scan;
use crate::output::Output;

#[derive(Args)]
pub struct Learn {
    /// The sessions: ids, prefixes of them, names, or `last`
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

impl Learn {
    pub fn run(self, store: &Store, config_dir: &Path, out: &mut Output) -> Result<ExitCode> {
        let mut draft = Draft::default();
        let mut sessions = BTreeSet::new();
        for id in &self.ids {
            let session = store.find(id)?;
            if sessions.insert(session.short_id().to_owned()) {
                scan(&session, out, |record| {
                    draft.add(&record);
                    Ok(())
                })?;
            }
        }
        draft.write(out, &sessions, config_dir)?;
        Ok(ExitCode::SUCCESS)
    }
}
