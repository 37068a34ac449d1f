//! The verbs that engines call, as runc has them.

mod create;
mod events;
mod exec;
mod explain;
mod features;
mod kill;
mod list;
mod pidfd;
mod ps;
mod runc;
mod spec;
mod update;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use agentrt_runtime::{Container, build_step};
use anyhow::bail;
use clap::{Args, Command, Subcommand};

use crate::cli::Globals;
use crate::output::{Output, failure};
use pidfd::WithPidfd;

#[derive(Subcommand)]
pub enum Verb {
    /// Show what would be changed in a bundle's spec, and why
    Explain(explain::Explain),
    /// Create a container from a bundle
    Create(WithPidfd<liboci_cli::Create>),
    /// Run a created container's command
    Start(liboci_cli::Start),
    /// Print a container's state
    State(liboci_cli::State),
    /// Send a signal to a container
    Kill(kill::Kill),
    /// Remove a container
    Delete(liboci_cli::Delete),
    /// Create a container, and start it
    Run(WithPidfd<liboci_cli::Run>),
    /// Run another process in a container
    Exec(Box<WithPidfd<liboci_cli::Exec>>),
    /// List a container's processes
    Ps(liboci_cli::Ps),
    /// Suspend a container's processes
    Pause(liboci_cli::Pause),
    /// Resume a paused container
    Resume(liboci_cli::Resume),
    /// Change a container's resource limits
    Update(Box<update::Update>),
    /// List the containers
    List(list::List),
    /// Print a container's resource figures and OOM kills
    Events(events::Events),
    /// Write a config.json to start from
    Spec(liboci_cli::Spec),
    /// Print what this runtime supports
    Features,
    /// Podman takes a working `checkpoint --help` for support.
    #[command(hide = true, alias = "restore", disable_help_flag = true)]
    Checkpoint(Anything),
}

/// The parser of a verb that engines call for every container or exec, as [`Verb`] has it.
pub fn frequent_verb(name: &str) -> Option<Command> {
    Some(match name {
        "create" => WithPidfd::<liboci_cli::Create>::augment_args(Command::new("create")),
        "start" => liboci_cli::Start::augment_args(Command::new("start")),
        "state" => liboci_cli::State::augment_args(Command::new("state")),
        "exec" => WithPidfd::<liboci_cli::Exec>::augment_args(Command::new("exec")),
        "kill" => kill::Kill::augment_args(Command::new("kill")),
        "delete" => liboci_cli::Delete::augment_args(Command::new("delete")),
        _ => return None,
    })
}

#[derive(Args)]
pub struct Anything {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Verb {
    /// The name and the container of a verb that Docker uses on a step of a build, once that exists.
    fn subject(&self) -> Option<(&'static str, &str)> {
        Some(match self {
            Self::Start(it) => ("start", &it.container_id),
            Self::State(it) => ("state", &it.container_id),
            Self::Kill(it) => ("kill", &it.container_id),
            Self::Delete(it) => ("delete", &it.container_id),
            Self::Ps(it) => ("ps", &it.container_id),
            Self::Pause(it) => ("pause", &it.container_id),
            Self::Resume(it) => ("resume", &it.container_id),
            _ => return None,
        })
    }

    pub fn run(self, globals: &Globals, out: &mut Output) -> anyhow::Result<ExitCode> {
        if let Some((verb, id)) = self.subject()
            && build_step::exists(&globals.root(), id)
        {
            return Err(runc::hand_over(verb, globals));
        }
        let open = |id: &str| Container::open(&globals.root(), id);
        match self {
            Self::Run(arguments) => return create::run(arguments, globals),
            Self::Exec(arguments) => {
                return exec::run(&open(&arguments.verb.container_id)?, *arguments);
            }
            Self::Explain(verb) => verb.run(globals, out)?,
            Self::Create(arguments) => create::create(arguments, globals)?,
            Self::Start(it) => open(&it.container_id)?.start()?,
            Self::State(it) => writeln!(out, "{:#}", open(&it.container_id)?.describe())?,
            Self::Kill(verb) => verb.run(globals)?,
            Self::Delete(it) => delete(&it.container_id, it.force, globals)?,
            Self::Ps(arguments) => ps::run(&open(&arguments.container_id)?, &arguments, out)?,
            Self::Pause(it) => warn_of(open(&it.container_id)?.pause()?, globals),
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

fn warn_of(failures: impl IntoIterator<Item = agentrt_linux::Error>, globals: &Globals) {
    for error in failures {
        failure::warn(&error.to_string(), globals.engine.log_for_errors());
    }
}

fn delete(id: &str, force: bool, globals: &Globals) -> anyhow::Result<()> {
    warn_of(
        agentrt_runtime::delete(&globals.root(), id, force)?,
        globals,
    );
    Ok(())
}
