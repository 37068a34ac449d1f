//! Whether the installed runsc works. Some builds start well, and then crash within a few commands.

use std::path::Path;

use agentrt_policy::{Isolation, Profile};
use agentrt_runtime::Settings;
use agentrt_runtime::sandbox::enter_user_namespace;

use super::{Finding, in_child};

const CHECK: &str = "gVisor";
const CURE: &str = "install a release of runsc from July 2024 or later; Debian's own serve from bookworm-backports and trixie, but not forky";

/// `scratch` is a directory for the trial's session.
pub(super) fn findings(
    profile: &Profile,
    settings: &Settings,
    scratch: &Path,
) -> anyhow::Result<Vec<Finding>> {
    let is_needed = profile.isolation == Isolation::Gvisor;
    match agentrt_backend::chosen(Isolation::Gvisor).check_host(profile) {
        Ok(()) => {}
        Err(error) if is_needed => return Ok(vec![Finding::fail(CHECK, error, CURE)]),
        Err(agentrt_backend::Error::NotInstalled(_)) if profile.gvisor.runsc.is_none() => {
            let detail = "there is no runsc; only the isolation `gvisor` needs one";
            return Ok(vec![Finding::ok(CHECK, detail)]);
        }
        Err(error) => return Ok(vec![Finding::note(CHECK, error, CURE)]),
    }
    let settings = Settings {
        isolation: Some(Isolation::Gvisor),
        data_dir: scratch.into(),
        ..settings.clone()
    };
    in_child(|| {
        let entered = enter_user_namespace().map_err(Into::into);
        let exercise = match entered.and_then(|()| crate::verify::exercise(profile, &settings)) {
            Ok(exercise) => exercise,
            Err(error) if is_needed => {
                return vec![Finding::fail(CHECK, format!("{error:#}"), CURE)];
            }
            Err(error) => return vec![Finding::note(CHECK, format!("{error:#}"), CURE)],
        };
        let mut findings = vec![Finding::ok(CHECK, format!("runsc ran {}", exercise.what))];
        if !exercise.has_terminals {
            findings.push(Finding::note(
                CHECK,
                "this runsc is too old for the host's C library, so programs under `sandbox` and `agent` find no terminal",
                "install a release of runsc from February 2026 or later",
            ));
        }
        findings
    })
}
