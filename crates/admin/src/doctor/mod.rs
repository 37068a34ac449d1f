//! Whether this host can run containers, and how to mend what is wrong.

mod engines;
mod isolation;
mod kernel;

use std::path::Path;

use agentrt_protocol::Channel;
use agentrt_runtime::Settings;
use anyhow::Context;
use rustix::process::{WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Containers start and are sealed, and something works less well.
    Note,
    /// No container can start.
    Fail,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub status: Status,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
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

pub fn examine(settings: &Settings) -> anyhow::Result<Vec<Finding>> {
    let scratch = tempfile::tempdir_in(nearest_existing(&settings.data_dir));
    let scratch = scratch.ok().map(tempfile::TempDir::keep);
    let findings = examine_with(settings, scratch.as_deref());
    if let Some(scratch) = scratch {
        agentrt_linux::tree::remove(&scratch)?;
    }
    findings
}

fn examine_with(settings: &Settings, scratch: Option<&Path>) -> anyhow::Result<Vec<Finding>> {
    let mut findings = kernel::findings(&settings.data_dir, scratch)?;
    match crate::profiles::flagged(settings, None) {
        Ok(profile) => {
            findings.push(Finding::ok("profile", format!("{} loads", profile.name)));
            if let Some(scratch) = scratch {
                findings.extend(isolation::findings(
                    &profile,
                    settings,
                    &scratch.join("data"),
                )?);
            }
        }
        Err(error) => findings.push(Finding::fail(
            "profile",
            error,
            "mend it; `agentrt profile check` tries every profile",
        )),
    }
    findings.extend(engines::findings());
    Ok(findings)
}

/// It is on the file system that will hold `directory`.
fn nearest_existing(directory: &Path) -> &Path {
    let existing = directory.ancestors().find(|it| it.is_dir());
    existing.unwrap_or(directory)
}

/// For trials that change the process.
fn in_child(trials: impl FnOnce() -> Vec<Finding>) -> anyhow::Result<Vec<Finding>> {
    let (ours, theirs) = Channel::pair()?;
    let child = agentrt_sys::process::fork(move || theirs.send(&trials()).is_err().into())?;
    let findings = ours.receive();
    waitpid(Some(child), WaitOptions::empty())?;
    findings?.context("a trial died")
}
