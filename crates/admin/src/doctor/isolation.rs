//! Whether the other kernels work. Some builds of runsc start well, and then crash within a few commands. And /dev/kvm can
//! open, and then run nothing. So only a real container tells.

use std::path::Path;

use agentrt_policy::{Isolation, Profile};
use agentrt_runtime::Settings;
use agentrt_runtime::sandbox::enter_user_namespace;

use super::{Finding, in_child};

struct Check {
    name: &'static str,
    isolation: Isolation,
    /// Whether the profile has settings for it.
    is_set_up: fn(&Profile) -> bool,
    /// For a host that lacks it, and has no use for it.
    absent: &'static str,
    /// What runs the commands.
    runner: fn(&Profile) -> &'static str,
    cure: &'static str,
}

const CHECKS: [Check; 2] = [
    Check {
        name: "gVisor",
        isolation: Isolation::Gvisor,
        is_set_up: |profile| profile.gvisor != Default::default(),
        absent: "there is no runsc; only the isolation `gvisor` needs one",
        runner: |_| "runsc",
        cure: "install a release of runsc from July 2024 or later; Debian's own serve from bookworm-backports and trixie, but not forky",
    },
    Check {
        name: "VM",
        isolation: Isolation::Vm,
        is_set_up: |profile| profile.vm != Default::default(),
        absent: "QEMU, virtiofsd or a kernel is missing; only the isolation `vm` needs them",
        runner: |profile| match profile.vm.emulate {
            true => "an emulated guest booted and",
            false => "a guest booted under KVM and",
        },
        cure: "the isolation `vm` needs a KVM that works, QEMU with `microvm`, the virtiofsd that is written in Rust, and a kernel with its modules",
    },
];

/// `scratch` is a directory for the trials' sessions.
pub(super) fn findings(
    profile: &Profile,
    settings: &Settings,
    scratch: &Path,
) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for check in CHECKS {
        findings.extend(check.run(profile, settings, scratch)?);
    }
    Ok(findings)
}

impl Check {
    fn run(
        &self,
        profile: &Profile,
        settings: &Settings,
        scratch: &Path,
    ) -> anyhow::Result<Vec<Finding>> {
        let is_needed = profile.isolation == self.isolation;
        let problem = |detail: String| match is_needed {
            true => vec![Finding::fail(self.name, detail, self.cure)],
            false => vec![Finding::note(self.name, detail, self.cure)],
        };
        match agentrt_backend::chosen(self.isolation).check_host(profile) {
            Ok(()) => {}
            Err(agentrt_backend::Error::NotInstalled(_))
                if !is_needed && !(self.is_set_up)(profile) =>
            {
                return Ok(vec![Finding::ok(self.name, self.absent)]);
            }
            Err(error) => return Ok(problem(error.to_string())),
        }
        let settings = Settings {
            isolation: Some(self.isolation),
            data_dir: scratch.into(),
            ..settings.clone()
        };
        in_child(|| {
            let entered = enter_user_namespace().map_err(Into::into);
            let exercise = match entered.and_then(|()| crate::verify::exercise(profile, &settings))
            {
                Ok(exercise) => exercise,
                Err(error) => return problem(format!("{error:#}")),
            };
            let detail = format!("{} ran {}", (self.runner)(profile), exercise.what);
            let mut findings = vec![Finding::ok(self.name, detail)];
            if self.isolation == Isolation::Gvisor && !exercise.has_terminals {
                findings.push(Finding::note(
                    self.name,
                    "this runsc is too old for the host's C library, so programs under `sandbox` and `agent` find no terminal",
                    "install a release of runsc from February 2026 or later",
                ));
            }
            findings
        })
    }
}
