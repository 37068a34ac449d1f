//! The verbs that engines call, as runc has them.

mod create;
mod events;
mod exec;
mod explain;
mod features;
mod kill;
mod list;
mod ps;
mod spec;
mod update;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use agentrt_runtime::Container;
use anyhow::bail;
use clap::{Args, Command, Subcommand};
use liboci_cli as runc;

use crate::cli::Globals;
use crate::output::Output;

#[derive(Subcommand)]
pub enum Verb {
    /// Show what would be changed in a bundle's spec, and why
    Explain(explain::Explain),
    /// Create a container from a bundle
    Create(runc::Create),
    /// Run a created container's command
    Start(runc::Start),
    /// Print a container's state
    State(runc::State),
    /// Send a signal to a container
    Kill(kill::Kill),
    /// Remove a container
    Delete(runc::Delete),
    /// Create a container, and start it
    Run(runc::Run),
    /// Run another process in a container
    Exec(Box<runc::Exec>),
    /// List a container's processes
    Ps(runc::Ps),
    /// Suspend a container's processes
    Pause(runc::Pause),
    /// Resume a paused container
    Resume(runc::Resume),
    /// Change a container's resource limits
    Update(Box<runc::Update>),
    /// List the containers
    List(list::List),
    /// Print a container's resource figures and OOM kills
    Events(events::Events),
    /// Write a config.json to start from
    Spec(runc::Spec),
    /// Print what this runtime supports
    Features,
    /// Podman takes a working `checkpoint --help` for support.
    #[command(hide = true, alias = "restore", disable_help_flag = true)]
    Checkpoint(Anything),
}

/// The parser of a verb that engines call for every container or exec, as [`Verb`] has it.
pub fn frequent_verb(name: &str) -> Option<Command> {
    Some(match name {
        "create" => runc::Create::augment_args(Command::new("create")),
        "start" => runc::Start::augment_args(Command::new("start")),
        "state" => runc::State::augment_args(Command::new("state")),
        "exec" => runc::Exec::augment_args(Command::new("exec")),
        "kill" => kill::Kill::augment_args(Command::new("kill")),
        "delete" => runc::Delete::augment_args(Command::new("delete")),
        _ => return None,
    })
}

#[derive(Args)]
pub struct Anything {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Verb {
    pub fn run(self, globals: &Globals, out: &mut Output) -> anyhow::Result<ExitCode> {
        let open = |id: &str| Container::open(&globals.root(), id);
        match self {
            Self::Run(arguments) => return create::run(arguments, globals),
            Self::Exec(arguments) => return exec::run(&open(&arguments.container_id)?, *arguments),
            Self::Explain(verb) => verb.run(globals, out)?,
            Self::Create(arguments) => create::create(arguments, globals)?,
            Self::Start(it) => open(&it.container_id)?.start()?,
            Self::State(it) => writeln!(out, "{:#}", open(&it.container_id)?.describe())?,
            Self::Kill(verb) => verb.run(globals)?,
            Self::Delete(it) => {
                agentrt_runtime::delete(&globals.root(), &it.container_id, it.force)?
            }
            Self::Ps(arguments) => ps::run(&open(&arguments.container_id)?, &arguments, out)?,
            Self::Pause(it) => open(&it.container_id)?.pause()?,
            Self::Resume(it) => open(&it.container_id)?.resume()?,
            Self::Update(arguments) => update::run(&open(&arguments.container_id)?, *arguments)?,
            Self::List(verb) => verb.run(globals, out)?,
            Self::Events(verb) => verb.run(globals, out)?,
            Self::Spec(arguments) => spec::run(arguments)?,
            Self::Features => features::run(out)?,
            Self::Checkpoint(_) => bail!(
                "checkpoint and restore are not supported: a restored process would come back \
                 without its guards; stop the container and start it again"
            ),
        }
        Ok(ExitCode::SUCCESS)
    }
}
