//! `agentrt verify`

use std::io::{self, Write};
use std::process::ExitCode;

use agentrt_admin::verify::{Outcome, Verdicts, verify};
use agentrt_report::Tone;
use clap::Args;
use serde_json::json;

use crate::cli::Globals;
use crate::output::Output;

#[derive(Args)]
pub struct Verify {
    /// Go through this engine, as it is set up
    #[arg(long, value_parser = ["docker", "podman"])]
    engine: Option<String>,
    /// Try this runtime instead: a program such as runc, or a name that the engine knows
    #[arg(long, value_name = "NAME|PATH")]
    runtime: Option<String>,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self, globals: &Globals, out: &mut Output) -> anyhow::Result<ExitCode> {
        if self.engine.is_none() {
            agentrt_runtime::sandbox::become_root()?;
        }
        let verdicts = verify(
            self.engine.as_deref(),
            self.runtime.as_deref(),
            &globals.settings(),
        )?;
        let missing = verdicts.walls_with(Outcome::Missing);
        if self.json {
            writeln!(
                out,
                "{}",
                json!({"v": 1, "ok": missing.is_empty(), "missing": missing, "walls": verdicts.walls})
            )?;
        } else {
            print(&verdicts, out)?;
        }
        if !verdicts.has_tried_the_deadline {
            out.note("the deadline was not tried: only Docker 24 and later can pass a short one");
        }
        Ok(ExitCode::from(u8::from(!missing.is_empty())))
    }
}

fn print(verdicts: &Verdicts, out: &mut Output) -> io::Result<()> {
    let mut rows = Vec::new();
    for verdict in &verdicts.walls {
        let fields = json!(verdict);
        let keys = ["wall", "result", "control", "run", "exec", "probe"];
        rows.push(keys.map(|key| fields[key].as_str().unwrap_or_default().into()));
    }
    out.table(
        [
            "WALL",
            "RESULT",
            "CONTROL",
            "IN RUN",
            "IN EXEC",
            "THE PROBE TRIES TO",
        ],
        &rows,
    )?;

    let missing = verdicts.walls_with(Outcome::Missing);
    let unproven = verdicts.walls_with(Outcome::Unproven);
    let summary = if !missing.is_empty() {
        out.paint(Tone::Bad, &format!("Missing: {}.", missing.join(", ")))
    } else if !unproven.is_empty() {
        out.paint(
            Tone::Warning,
            &format!(
                "No wall was passed. Without a control that worked: {}.",
                unproven.join(", ")
            ),
        )
    } else {
        out.paint(Tone::Good, &format!("All {} walls hold.", rows.len()))
    };
    writeln!(out, "\n{summary}")
}
