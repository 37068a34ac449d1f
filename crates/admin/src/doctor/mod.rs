//! Whether this host can run containers, and how to mend what is wrong.

mod engines;
mod kernel;

use agentrt_runtime::Settings;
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
    let mut findings = kernel::findings(&settings.data_dir)?;
    findings.push(match crate::profiles::flagged(settings, None) {
        Ok(profile) => Finding::ok("profile", format!("{} loads", profile.name)),
        Err(error) => Finding::fail(
            "profile",
            error,
            "mend it; `agentrt profile check` tries every profile",
        ),
    });
    findings.extend(engines::findings());
    Ok(findings)
}
