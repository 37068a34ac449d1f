//! `agentrt sandbox -- CMD`, and what `agent` shares with it.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;

use agentrt_developer::{Finished, Launch, Start, Wishes};
use agentrt_protocol::gate::Published;
use agentrt_report::sessions::why_ended;
use agentrt_session::Store;
use agentrt_session::text::{counted, plain};
use agentrt_workspace::Parser;
use clap::Args;

use super::changes::search;
use crate::cli::Globals;
use crate::output::{to_stderr, warn};

/// The status of a command that `SIGPIPE` killed.
const BROKEN_PIPE: u8 = 141;

#[derive(Args)]
pub struct Sandbox {
    #[command(flatten)]
    flags: Flags,
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(Args)]
pub struct Flags {
    /// Start from a session's held changes [default: the latest for this directory]
    #[arg(
        long = "continue",
        id = "continue",
        value_name = "ID",
        require_equals = true
    )]
    resume: Option<Option<String>>,
    /// Keep the home under this name, for later runs
    #[arg(long, value_name = "NAME")]
    home: Option<String>,
    /// Show this path of the host too, read-only
    #[arg(long, value_name = "PATH")]
    ro: Vec<PathBuf>,
    /// Open a port of the sandbox on the host's localhost
    #[arg(short, long, value_name = "[HOST_PORT:]PORT", value_parser = published)]
    publish: Vec<Published>,
    /// Lead localhost:PORT in the sandbox to the host's
    #[arg(long, value_name = "PORT", value_parser = port)]
    host_port: Vec<u16>,
}

fn port(text: &str) -> Result<u16, &'static str> {
    let port = text.parse().map(NonZeroU16::get);
    port.map_err(|_| "a port is a number from 1 to 65535, and is always on localhost; the command's own flags go after `--`")
}

fn published(text: &str) -> Result<Published, &'static str> {
    let (outside, inside) = text.split_once(':').unwrap_or((text, text));
    Ok(Published {
        outside: port(outside)?,
        inside: port(inside)?,
    })
}

impl Flags {
    /// `start` counts unless `--continue` is given.
    pub fn wishes(self, command: Vec<String>, start: Start) -> Wishes {
        Wishes {
            command,
            start: self
                .resume
                .map_or(start, |id| id.map_or(Start::Latest, Start::Session)),
            home: self.home,
            read_only: self.ro,
            published: self.publish,
            host_ports: self.host_port,
        }
    }
}

impl Sandbox {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        agentrt_runtime::sandbox::become_root()?;
        let settings = globals.settings();
        let wishes = self.flags.wishes(self.command, Start::Fresh);
        carry_out(Launch::new(wishes, None, &settings)?, globals)
    }
}

pub fn carry_out(launch: Launch, globals: &Globals) -> anyhow::Result<ExitCode> {
    let Finished { id, mut ended } = launch.run(&search(globals))?;
    if let Some(error) = &ended.write_error {
        warn(format_args!("cannot write the command's output: {error}"));
        // The command would have got this error, and not a broken pipe.
        if matches!(ended.status, 0 | BROKEN_PIPE) {
            ended.status = 1;
        }
    }
    // The command's status counts for more than a summary that cannot be given.
    if let Err(error) = sum_up(&Store::new(&globals.data_dir()), &id) {
        warn(plain(&format!("{error:#}")));
    }
    ended.die_likewise();
    Ok(ended.status.into())
}

fn sum_up(store: &Store, id: &str) -> anyhow::Result<()> {
    let session = store.session(id)?;
    let id = session.short_id();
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
