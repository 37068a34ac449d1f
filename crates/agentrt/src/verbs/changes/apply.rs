//! `agentrt apply`

use std::path::PathBuf;
use std::process::ExitCode;

use agentrt_workspace::{Applied, Request, count};
use clap::Args;

use super::output::say;
use super::target::{Target, shown};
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
}

impl Apply {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        let (session, _lock) = self.target.stopped_session(globals)?;
        let (mut has_conflicts, mut has_changes) = (false, false);
        for (layer, paths) in self.target.choose(&session, &self.paths)? {
            let request = Request {
                paths: &paths,
                include_held: self.include_held,
            };
            let applied = showing("applying", |progress| {
                let mut tell =
                    |done: usize, total: usize| progress.set(done as u64 + 1, total as u64);
                agentrt_workspace::apply(&layer, request, &mut tell)
            })?;
            if applied.files + applied.others + applied.remaining > 0 {
                report(&applied, &shown(layer.source()), session.short_id());
                has_changes = true;
            }
            has_conflicts |= !applied.conflicts.is_empty();
        }
        if !has_changes {
            self.target.suggest_another(globals);
            say(format_args!(
                "Session {} holds no changes.",
                session.short_id()
            ));
        }
        Ok(ExitCode::from(u8::from(has_conflicts)))
    }
}

fn report(applied: &Applied, source: &str, id: &str) {
    let others = match applied.others {
        0 => String::new(),
        others => format!(
            ", and {} to directories or git's own files",
            count(others, "change")
        ),
    };
    say(format_args!(
        "Applied {} to {source}{others}.",
        count(applied.files, "file")
    ));
    for remark in &applied.held_back {
        say(format_args!("held back: {remark}"));
    }
    for remark in &applied.conflicts {
        say(format_args!("conflict: {remark}"));
    }
    applied.notes.iter().for_each(say);
    if !applied.held_back.is_empty() {
        say(format_args!(
            "Read what is held back with `agentrt diff {id} PATH`, and take it with \
             `agentrt apply {id} --include-held PATH`."
        ));
    }
    if !applied.conflicts.is_empty() {
        say(format_args!(
            "The host's side of each conflict is untouched. `agentrt diff {id} PATH` compares it \
             with the workload's, and `agentrt export {id} PATH` gives that."
        ));
    }
    if applied.remaining > 0 {
        let remaining = count(applied.remaining, "change");
        say(format_args!(
            "The session still holds {remaining}; `agentrt discard {id}` drops that."
        ));
    }
}
