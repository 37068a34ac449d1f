//! `doctor`.

mod engines;
mod kernel;

use std::io::Write;
use std::process::ExitCode;

use agentrt_session::text;
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::cli::Globals;
use crate::verbs::audit::output::{Output, Tone};

#[derive(Args)]
pub struct Doctor {
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Containers start and are sealed, and something works less well.
    Note,
    /// No container can start.
    Fail,
}

#[derive(Serialize, Deserialize)]
struct Finding {
    check: String,
    status: Status,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cure: Option<String>,
}

impl Finding {
    fn ok(check: &str, detail: impl ToString) -> Self {
        Self {
            check: check.into(),
            status: Status::Ok,
            detail: detail.to_string(),
            cure: None,
        }
    }

    fn note(check: &str, detail: impl ToString, cure: impl ToString) -> Self {
        Self {
            status: Status::Note,
            cure: Some(cure.to_string()),
            ..Self::ok(check, detail)
        }
    }

    fn fail(check: &str, detail: impl ToString, cure: impl ToString) -> Self {
        Self {
            status: Status::Fail,
            ..Self::note(check, detail, cure)
        }
    }
}

impl Doctor {
    pub fn run(self, globals: &Globals, out: &mut Output) -> anyhow::Result<ExitCode> {
        let mut findings = kernel::findings(&globals.data_dir())?;
        findings.push(match super::profile(globals) {
            Ok(profile) => Finding::ok("profile", format!("{} loads", profile.name)),
            Err(error) => Finding::fail(
                "profile",
                error,
                "mend it; `agentrt profile check` tries every profile",
            ),
        });
        findings.extend(engines::findings());
        let ok = findings
            .iter()
            .all(|finding| finding.status != Status::Fail);
        if self.json {
            writeln!(
                out,
                "{}",
                serde_json::json!({"v": 1, "ok": ok, "findings": findings})
            )?;
        }
        for Finding {
            check,
            status,
            detail,
            cure,
        } in findings.iter().filter(|_| !self.json)
        {
            let status = match status {
                Status::Ok => out.paint(Tone::Good, "ok  "),
                Status::Note => out.paint(Tone::Warning, "note"),
                Status::Fail => out.paint(Tone::Bad, "FAIL"),
            };
            writeln!(out, "{status}  {check:16} {}", text::plain(detail))?;
            cure.iter()
                .try_for_each(|cure| writeln!(out, "{:23}cure: {cure}", ""))?;
        }
        Ok(if ok {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
