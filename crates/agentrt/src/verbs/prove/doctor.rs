//! `agentrt doctor`

use std::io::Write;
use std::process::ExitCode;

use agentrt_admin::doctor::{self, Status};
use agentrt_report::Tone;
use agentrt_session::text;
use clap::Args;
use serde_json::json;

use crate::cli::Globals;
use crate::output::Output;

#[derive(Args)]
pub struct Doctor {
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self, globals: &Globals, out: &mut Output) -> anyhow::Result<ExitCode> {
        let findings = doctor::examine(&globals.settings())?;
        let ok = findings
            .iter()
            .all(|finding| finding.status != Status::Fail);
        if self.json {
            writeln!(out, "{}", json!({"v": 1, "ok": ok, "findings": findings}))?;
        } else {
            for finding in &findings {
                let status = match finding.status {
                    Status::Ok => out.paint(Tone::Good, "ok  "),
                    Status::Note => out.paint(Tone::Warning, "note"),
                    Status::Fail => out.paint(Tone::Bad, "FAIL"),
                };
                writeln!(
                    out,
                    "{status}  {:16} {}",
                    finding.check,
                    text::plain(&finding.detail)
                )?;
                if let Some(cure) = &finding.cure {
                    writeln!(out, "{:23}cure: {cure}", "")?;
                }
            }
        }
        Ok(ExitCode::from(u8::from(!ok)))
    }
}
