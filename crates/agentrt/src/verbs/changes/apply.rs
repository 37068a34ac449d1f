//! `agentrt apply`

use std::path::PathBuf;
use std::process::ExitCode;

use agentrt_report::changes::applied;
use agentrt_workspace::find::Seeking;
use agentrt_workspace::{Parser, Request};
use clap::Args;

use super::target::{Target, search};
use crate::cli::Globals;
use crate::output::progress::showing;
use crate::output::say;

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    target: Target,
    /// Only these files or directories, relative to the workspace or absolute
    paths: Vec<PathBuf>,
    /// Also apply what the host would run unasked: hooks, tools' settings, setuid files, outward links
    #[arg(long)]
    include_held: bool,
    /// Also apply what git ignores
    #[arg(long)]
    ignored: bool,
    /// Write both sides of each conflict: between markers in a text, else as workload.NAME beside NAME
    #[arg(long)]
    both: bool,
    /// Only make this branch, of the workload's commits and then its uncommitted work
    #[arg(long, value_name = "NAME", conflicts_with_all = ["paths", "both"])]
    branch: Option<String>,
    /// Where the host directory is now, if it has moved
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

impl Apply {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        let seeking = match self.ignored {
            true => Seeking::AnyChanges,
            false => Seeking::Changes,
        };
        let found = (self.target).find(globals, seeking, &self.paths, self.to.as_deref())?;
        // A branch takes nothing out of the session, so its container may run.
        let _lock = match self.branch {
            Some(_) => None,
            None => Some(found.session.exclusive()?),
        };
        let mut has_conflicts = false;
        let mut has_changes = false;
        for (layer, paths) in found.workspaces()? {
            if self.branch.is_some() && !paths.is_empty() {
                anyhow::bail!("--branch takes all of the work, and no paths");
            }
            let request = Request {
                session: found.id(),
                paths: &paths,
                include_held: self.include_held,
                ignored: self.ignored,
                both: self.both,
                branch: self.branch.as_deref(),
            };
            let report = showing("applying", |progress| {
                let mut tell =
                    |done: usize, total: usize| progress.set(done as u64 + 1, total as u64);
                agentrt_workspace::apply(&layer, request, Parser::Confined, &mut tell)
            })?;
            has_conflicts |= !report.conflicts.is_empty();
            if !report.is_empty() {
                applied(&report, &layer, request).iter().for_each(say);
                has_changes = true;
            }
        }
        if !has_changes {
            found.suggest_another(&search(globals));
            say(format_args!("Session {} holds no changes.", found.id()));
        }
        Ok(ExitCode::from(u8::from(has_conflicts)))
    }
}
