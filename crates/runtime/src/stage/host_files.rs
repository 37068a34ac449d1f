//! The mounts of the host's directories and files, which `agentrt_workspace` makes.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::SystemTime;

use agentrt_harden::{MountKind, PlannedMount, SYSTEM_DIRECTORIES};
use agentrt_protocol::Event;
use agentrt_protocol::event::HIDDEN_BY_NAME;
use agentrt_protocol::warden::Lookout;
use agentrt_workspace::{Reason, Staged, Staging};

use super::{Builder, is_directory};
use crate::error::{Context, Result};
use crate::host::image::Root;
use crate::volumes;

/// The most withheld files that get a record each, in one mount.
const RECORDS: usize = 100;

impl Builder<'_> {
    pub(super) fn of_the_host(&mut self, index: usize, planned: &PlannedMount) -> Result<OwnedFd> {
        let (site, destination) = (self.site, &planned.destination);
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
        let is_the_users = !matches!(planned.kind, MountKind::Private { .. })
            && destination != Path::new(crate::sandbox::INIT[0]);
        let staging = Staging {
            scratch: &scratch,
            rootless: site.rootless,
            owner: site.owner,
            user: site.user,
            hide,
            detector: is_the_users.then_some(site.detector),
            is_system: site.is_sandbox
                && SYSTEM_DIRECTORIES
                    .iter()
                    .any(|it| destination == Path::new(it)),
            mount_points: &mount_points,
        };
        let since = SystemTime::now();
        let mut staged = match &planned.kind {
            MountKind::Workspace { .. } => agentrt_workspace::copy_on_write(
                source,
                destination,
                &site.session.workspace_dir(),
                &staging,
            ),
            MountKind::WriteThrough { .. } => agentrt_workspace::write_through(source, &staging),
            MountKind::ReadOnly { .. } => agentrt_workspace::read_only(source, &staging),
            MountKind::Private { .. } => agentrt_workspace::private_layer(
                source,
                &volumes::store(site.session.dir(), source)?,
                &staging,
            ),
            _ => {
                // The path is canonical, so a symlink in it has been put there since it was judged.
                let file = Root::open("/".as_ref()).and_then(|host| Ok(host.handle(source)?));
                agentrt_workspace::read_only_file(
                    source,
                    file.at("mount at", destination)?,
                    &staging,
                )
            }
        }?;
        for posted in staged.lookouts.drain(..) {
            let lookout = Lookout {
                source: source.iter().chain(&posted.at).collect(),
                destination: destination.iter().chain(&posted.at).collect(),
                hide: hide.into(),
                since,
            };
            self.tree
                .lookouts
                .push((lookout, vec![posted.source, posted.mask]));
        }
        // No command misses what its user could not have entered, or agentrt's own directories.
        let is_ours = |path: &Path| {
            hide.iter().any(|it| {
                it.strip_prefix('/')
                    .is_some_and(|own| path == Path::new(own))
            })
        };
        staged.withheld.retain(|(path, reason)| {
            !staging.is_system || *reason != Reason::Unsearchable && !is_ours(path)
        });
        self.report(destination, &staged);
        Ok(staged.mount)
    }

    fn report(&mut self, destination: &Path, staged: &Staged) {
        let report = &mut self.tree.report;
        for (path, reason) in staged.withheld.iter().take(RECORDS) {
            let (to, why) = words(*reason);
            let path: std::path::PathBuf = destination.iter().chain(path).collect();
            report.events.push(Event::withheld_file(&path, to, why));
        }
        if staged.withheld.len() > RECORDS {
            let (count, place) = (staged.withheld.len(), destination.display());
            report.notes.push(format!(
                "{count} files are withheld in {place}; the log names the first {RECORDS}"
            ));
        }
        self.tree.advice.extend(staged.notes.iter().cloned());
        report.notes.extend(staged.notes.iter().cloned());
        report.uppers.extend(staged.upper.clone());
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
