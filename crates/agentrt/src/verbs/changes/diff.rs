//! `agentrt diff`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use agentrt_workspace::{Changes, Patch};
use clap::Args;

use super::output::{Printer, left_out, warn, warnings};
use super::target::{Target, shown};
use crate::cli::Globals;
use crate::verbs::progress::{showing, showing_beside_output};

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    target: Target,
    /// Only these files or directories, relative to the workspace or absolute
    paths: Vec<PathBuf>,
    /// A line for each file, in place of the patch
    #[arg(long)]
    stat: bool,
    /// Show files that git ignores, in place of a summary of them
    #[arg(long)]
    ignored: bool,
}

impl Diff {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        let session = self.target.session(globals)?;
        let chosen = self.target.choose(&session, &self.paths)?;
        let mut out = Printer::new(io::stdout().lock());
        let (mut has_changes, mut remarks) = (false, Vec::new());
        for (layer, paths) in &chosen {
            let changes = showing("comparing", |_| Changes::of(layer))?;
            has_changes |= !changes.is_empty();
            remarks.extend(left_out(&changes));
            if chosen.len() > 1 && !changes.is_empty() {
                let (inside, host) = (shown(layer.destination()), shown(layer.source()));
                out.comment(&format!("workspace {inside}, which is {host} on the host"))?;
            }
            let options = Patch {
                paths,
                binary: false,
                ignored: self.ignored,
                stat: self.stat,
            };
            let summed_up = showing_beside_output("writing", |_| {
                changes.patch(options, &mut |kind, text| out.line(kind, text))
            })?;
            for line in summed_up.iter().chain(&warnings(&changes)?) {
                out.comment(line)?;
            }
        }
        out.finish()?;
        remarks.iter().for_each(warn);
        if !has_changes {
            self.target.suggest_another(globals);
        }
        Ok(ExitCode::SUCCESS)
    }
}
