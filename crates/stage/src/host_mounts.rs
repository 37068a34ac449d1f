//! Turns a planned mount of the host's into a call of [`crate::host`], and its findings into records.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use agentrt_harden::{MountKind, PlannedMount, SYSTEM_DIRECTORIES};
use agentrt_linux::Context;
use agentrt_protocol::event::HIDDEN_BY_NAME;
use agentrt_protocol::warden::MaskedDirectory;
use agentrt_protocol::{Event, Fd};
use agentrt_workspace::lower::{Findings, Reason, Staging};

use crate::builder::{Builder, is_directory, open_source};
use crate::{Result, host, volumes};

/// The most withheld files that get a record each, in one mount.
const RECORDS: usize = 100;

impl Builder<'_> {
    pub fn make_host_mount(&mut self, index: usize, planned: &PlannedMount) -> Result<OwnedFd> {
        let site = self.site;
        let destination = &planned.destination;
        let scratch = site.stage.join(index.to_string());
        fs::create_dir(&scratch).at("create", &scratch)?;
        let beneath = |later: &PlannedMount| {
            let rest = later.destination.strip_prefix(destination).ok()?;
            Some((rest.to_owned(), is_directory(&later.kind)))
        };
        let mount_points: Vec<_> = site.mounts[index + 1..]
            .iter()
            .filter_map(beneath)
            .collect();
        let (source, hide) = match &planned.kind {
            MountKind::Workspace { source, hide }
            | MountKind::WriteThrough { source, hide }
            | MountKind::ReadOnly { source, hide }
            | MountKind::ReadOnlyFile { source, hide } => (source, hide.as_slice()),
            MountKind::Private { source } => (source, &[][..]),
            other => unreachable!("{other:?} is not the host's"),
        };
        // An anonymous volume holds the image's files, and agentrt's own program holds no secret.
        let is_user_data = !matches!(planned.kind, MountKind::Private { .. })
            && Some(destination.as_path()) != site.own_program;
        let staging = Staging {
            scratch: &scratch,
            rootless: site.rootless,
            owner: site.owner,
            user: site.user,
            hide,
            detector: is_user_data.then_some(site.detector),
            is_system: site.is_sandbox
                && SYSTEM_DIRECTORIES
                    .iter()
                    .any(|it| destination == Path::new(it)),
            mount_points: &mount_points,
        };
        let since = SystemTime::now();
        let mut staged = match &planned.kind {
            MountKind::Workspace { .. } => {
                host::copy_on_write(source, destination, site.workspace_dir, &staging)
            }
            MountKind::WriteThrough { .. } => host::write_through(source, &staging),
            MountKind::ReadOnly { .. } => host::read_only(source, &staging),
            MountKind::Private { .. } => {
                host::private_layer(source, &volumes::store(site.session_dir, source)?, &staging)
            }
            _ => host::read_only_file(
                source,
                open_source(source).at("mount at", destination)?,
                &staging,
            ),
        }?;

        let findings = &mut staged.findings;
        for masked in findings.masked.drain(..) {
            self.report.masked.push(MaskedDirectory {
                directory: Fd::new(masked.source),
                mask: Fd::new(masked.mask),
                source: source.iter().chain(&masked.at).collect(),
                destination: destination.iter().chain(&masked.at).collect(),
                hide: hide.into(),
                since,
            });
        }
        if staging.is_system {
            // No command misses what its user could not have entered, or agentrt's own directories.
            let is_ours = |path: &Path| {
                hide.iter()
                    .filter_map(|it| it.strip_prefix('/'))
                    .any(|own| path == Path::new(own))
            };
            findings
                .withheld
                .retain(|(path, reason)| *reason != Reason::Unsearchable && !is_ours(path));
        }
        self.record(destination, findings);
        self.report.uppers.extend(staged.upper);
        Ok(staged.mount)
    }

    fn record(&mut self, destination: &Path, findings: &Findings) {
        let report = &mut self.report;
        for (path, reason) in findings.withheld.iter().take(RECORDS) {
            let (to, why) = words(*reason);
            let path: PathBuf = destination.iter().chain(path).collect();
            report.events.push(Event::withheld_file(&path, to, why));
        }
        if findings.withheld.len() > RECORDS {
            let count = findings.withheld.len();
            let place = destination.display();
            report.notes.push(format!(
                "{count} files are withheld in {place}; the log names the first {RECORDS}"
            ));
        }
        if findings.unread > 0 {
            report.notes.push(format!(
                "{} files in {} were not searched for credentials, as the search has a limit",
                findings.unread,
                destination.display()
            ));
        }
        report.advice.extend(findings.notes.iter().cloned());
        report.notes.extend(findings.notes.iter().cloned());
    }
}

/// What the workload gets, and why.
fn words(reason: Reason) -> (&'static str, &'static str) {
    match reason {
        Reason::Name => ("hidden", HIDDEN_BY_NAME),
        Reason::Unsearchable => ("hidden", "it could not be searched for credentials"),
        Reason::Credential => (
            "hidden",
            "it is a credential; a \"!PATTERN\" in filesystem.hide shows it",
        ),
        Reason::Redacted => (
            "redacted",
            "it is shown without its credentials; a \"!PATTERN\" in filesystem.hide shows it whole",
        ),
        Reason::Uncommitted => (
            "as committed",
            "it matches filesystem.hide, so only what git has is shown",
        ),
    }
}
