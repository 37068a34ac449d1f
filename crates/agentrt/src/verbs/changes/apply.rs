//! `agentrt apply`

use std::path::PathBuf;
use std::process::ExitCode;

use agentrt_workspace::{Parser, Report, Request, count};
use clap::Args;

use super::output::{ignored_line, say};
use super::target::{Seeking, Target, shown};
use crate::cli::Globals;
use crate::verbs::progress::showing;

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
        let (mut has_conflicts, mut has_changes) = (false, false);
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
                self.tell(&report, &shown(layer.source()), found.id());
                has_changes = true;
            }
        }
        if !has_changes {
            found.suggest_another(globals);
            say(format_args!("Session {} holds no changes.", found.id()));
        }
        Ok(ExitCode::from(u8::from(has_conflicts)))
    }

    fn tell(&self, report: &Report, source: &str, id: &str) {
        let mut line = format!("Applied {} to {source}", count(report.files, "file"));
        if report.merged > 0 {
            line += &format!(", {} merged with the host's edits", report.merged);
        }
        if report.others > 0 {
            let others = count(report.others, "change");
            line += &format!(", and {others} to directories or git's own files");
        }
        match self.branch {
            Some(_) => say(format_args!("The checkout in {source} stays as it is.")),
            None => say(line + "."),
        }
        report.refs.iter().chain(&report.commits).for_each(say);
        for (label, remarks) in [
            ("held back", &report.held_back),
            ("conflict", &report.conflicts),
            ("waits", &report.waiting),
            ("left out", &report.left_out),
        ] {
            for remark in remarks {
                say(format_args!("{label}: {remark}"));
            }
        }
        ignored_line(report, id).into_iter().for_each(say);
        if !report.held_back.is_empty() {
            say(format_args!(
                "Read what is held back with `agentrt diff {id} PATH`, and take it with \
                 `agentrt apply {id} --include-held`, all of it or a PATH."
            ));
        }
        if report.has_both_sides {
            say(format_args!(
                "The host's side of each conflict is untouched. `agentrt apply {id} --both` writes \
                 both sides, for you to choose."
            ));
        }
        if report.remaining > 0 && self.branch.is_none() {
            let remaining = count(report.remaining, "change");
            say(format_args!(
                "The session still holds {remaining}; `agentrt discard {id}` drops that."
            ));
        }
        report.notes.iter().for_each(say);
    }
}
