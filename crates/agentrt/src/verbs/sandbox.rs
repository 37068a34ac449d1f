//! `agentrt sandbox -- CMD`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use agentrt_runtime::foreground::Relay;
use agentrt_runtime::sandbox;
use agentrt_session::{Session, Store, text};
use agentrt_workspace::{Parser, count};
use clap::Args;

use crate::cli::Globals;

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
        let terminal =
            io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
        let (relay, streams) = Relay::new(terminal)?;
        let sandbox = sandbox::create(&self.command, terminal, streams, &settings)?;
        if sandbox.workspace.is_none() {
            say(
                "this directory is your home or the system's, so the command starts in an empty one",
            );
        }
        let ended = sandbox
            .container
            .start()
            .and_then(|()| relay.attend(sandbox.container.pid()));
        agentrt_runtime::delete(&settings.root, &sandbox.id, true)?;
        let status = ended?;
        // The command's status counts for more than a summary that cannot be given.
        let session = Store::new(&settings.data_dir).session(&sandbox.id);
        if let Err(error) = session
            .map_err(Into::into)
            .and_then(|session| sum_up(&session))
        {
            say(&format!("{error:#}"));
        }
        Ok(status.into())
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
