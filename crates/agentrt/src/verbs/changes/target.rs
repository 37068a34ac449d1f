//! The arguments that name a session and a workspace.

use std::path::{Path, PathBuf};

use agentrt_workspace::find::{Found, Query, Search, Seeking};
use clap::Args;

use crate::cli::Globals;
use crate::output::warn;

#[derive(Args)]
pub struct Target {
    /// The session: its id, a prefix of that, its name, or `last` [default: this directory's]
    id: Option<PathBuf>,
    /// Of several workspaces, the one with this path in the container or on the host
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Target {
    pub fn find<'a>(
        &'a self,
        globals: &Globals,
        seeking: Seeking,
        paths: &'a [PathBuf],
        moved_to: Option<&'a Path>,
    ) -> anyhow::Result<Found<'a>> {
        agentrt_workspace::gain_access()?;
        let query = Query {
            first: self.id.as_deref(),
            paths,
            workspace: self.workspace.as_deref(),
            moved_to,
        };
        Ok(search(globals).find(query, seeking)?)
    }
}

pub fn search(globals: &Globals) -> Search {
    Search {
        data_dir: globals.data_dir(),
        system_store_changed: globals.system_store_changed(),
        remark: warn,
    }
}
