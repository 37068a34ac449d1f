//! `agentrt sandbox -- CMD`.

use std::io::{self, Write};
use std::process::ExitCode;

use agentrt_runtime::sandbox::{self, Job};
use agentrt_session::{Session, Store, text};
use agentrt_workspace::{Parser, count};
use clap::Args;

use crate::cli::Globals;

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
            say(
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
            say(&format!("cannot write the command's output: {error}"));
            // The command would have got this error, and not a broken pipe.
            if matches!(ended.status, 0 | BROKEN_PIPE) {
                ended.status = 1;
            }
        }
        // The command's status counts for more than a summary that cannot be given.
        let session = Store::new(&settings.data_dir).session(&sandbox.id);
        if let Err(error) = session
            .map_err(Into::into)
            .and_then(|session| sum_up(&session))
        {
            say(&format!("{error:#}"));
        }
        ended.die_likewise();
        Ok(ended.status.into())
    }
}

fn sum_up(session: &Session) -> anyhow::Result<()> {
    let _ = write!(io::stderr(), "{}", session.refusals()?);
    if let Some(limit) = session.ending().and_then(|ending| ending.reason) {
        say(&match limit.as_str() {
            "timeout" => "the command was ended at its deadline; --timeout sets another".into(),
            "log" if let Some(why) = session.log_failure() => {
                format!("the command was ended, as its log could not be written: {why}")
            }
            "disk" => format!(
                "the command was ended by the profile's limits.disk, or for filling the disk; see `agentrt log {} --kind limit`",
                session.short_id()
            ),
            "log" | "helper" => format!(
                "the command was ended, as a guard failed; see `agentrt log {}`",
                session.short_id()
            ),
            _ => format!("the command was ended by the profile's limits.{limit}"),
        });
    }
    let (changes, id) = (
        agentrt_workspace::summary(&session.workspace_dir(), Parser::Confined)?,
        session.short_id(),
    );
    if !changes.is_empty() {
        say(&format!(
            "{changes}. Nothing is written here until you take it:"
        ));
        let _ = writeln!(io::stderr(), "  agentrt diff {id}\n  agentrt apply {id}");
    }
    if !changes.ignored.is_empty() {
        let ignored = count(changes.ignored.len(), "file");
        say(&format!(
            "{ignored} that git ignores changed, which only `agentrt apply {id} --ignored` takes"
        ));
    }
    Ok(())
}

fn say(line: &str) {
    let _ = writeln!(io::stderr(), "agentrt: {}", text::plain(line));
}
