//! `agentrt sandbox -- CMD`.

use std::process::ExitCode;

use agentrt_report::sessions::why_ended;
use agentrt_runtime::sandbox::{self, Job};
use agentrt_session::Store;
use agentrt_session::text::{counted, plain};
use agentrt_workspace::Parser;
use clap::Args;

use crate::cli::Globals;
use crate::output::{to_stderr, warn};

/// The status of a command that `SIGPIPE` killed.
const BROKEN_PIPE: u8 = 141;

#[derive(Args)]
pub struct Sandbox {
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl Sandbox {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        sandbox::become_root()?;
        let settings = globals.settings();
        let (job, streams) = Job::new()?;
        let sandbox = sandbox::create(&self.command, streams, &settings)?;
        if sandbox.workspace.is_none() {
            warn(
                "this directory is your home or the system's, so the command starts in an empty one",
            );
        }
        let ended = sandbox
            .container
            .start()
            .and_then(|()| job.attend(sandbox.container.pid()));
        agentrt_runtime::delete(&settings.root, &sandbox.id, true)?;
        let mut ended = ended?;
        if let Some(error) = &ended.write_error {
            warn(format_args!("cannot write the command's output: {error}"));
            // The command would have got this error, and not a broken pipe.
            if matches!(ended.status, 0 | BROKEN_PIPE) {
                ended.status = 1;
            }
        }
        // The command's status counts for more than a summary that cannot be given.
        if let Err(error) = sum_up(&Store::new(&settings.data_dir), &sandbox.id) {
            warn(plain(&format!("{error:#}")));
        }
        ended.die_likewise();
        Ok(ended.status.into())
    }
}

fn sum_up(store: &Store, id: &str) -> anyhow::Result<()> {
    let session = store.session(id)?;
    to_stderr(session.refusals()?);
    if let Some(why) = why_ended(&session) {
        warn(why);
    }
    let changes = agentrt_workspace::summary(&session.workspace_dir(), Parser::Confined)?;
    if !changes.is_empty() {
        warn(plain(&format!(
            "{changes}. Nothing is written here until you take it:"
        )));
        to_stderr(format_args!("  agentrt diff {id}\n  agentrt apply {id}\n"));
    }
    if !changes.ignored.is_empty() {
        let ignored = counted(changes.ignored.len(), "file");
        warn(format_args!(
            "{ignored} that git ignores changed, which only `agentrt apply {id} --ignored` takes"
        ));
    }
    Ok(())
}
