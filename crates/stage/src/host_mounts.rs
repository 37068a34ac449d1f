//! Turns a planned mount of the host's into a call of [`crate::host`], and its findings into records.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use agentrt_harden::{MountKind, PlannedMount, SYSTEM_DIRECTORIES};
use agentrt_linux::mount::{self, Attributes};
use agentrt_linux::{Context, Root};
use agentrt_protocol::event::HIDDEN_BY_NAME;
use agentrt_protocol::warden::MaskedDirectory;
use agentrt_protocol::{Event, Fd};
use agentrt_sys::namespace::user_namespace;
use agentrt_workspace::lower::{Appearance, Contents, Findings, Reason, Staging};

use crate::{Report, Result, Site, host, volumes};

/// The most withheld files that get a record each, in one mount.
const RECORDS: usize = 100;

/// The detached mount for the plan's entry `index`.
pub(crate) fn make(site: &Site<'_>, index: usize, report: &mut Report) -> Result<OwnedFd> {
    let planned = &site.plan.mounts[index];
    let destination = &planned.destination;
    let scratch = site.stage.join(index.to_string());
    fs::create_dir(&scratch).at("create", &scratch)?;
    let beneath = |later: &PlannedMount| {
        let rest = later.destination.strip_prefix(destination).ok()?;
        Some((rest.to_owned(), is_directory(&later.kind)))
    };
    let mount_points: Vec<_> = site.plan.mounts[index + 1..]
        .iter()
        .filter_map(beneath)
        .collect();
    let (source, hide) = match &planned.kind {
        MountKind::Workspace { source, hide }
        | MountKind::WriteThrough { source, hide, .. }
        | MountKind::Layered { source, hide }
        | MountKind::ReadOnly { source, hide }
        | MountKind::ReadOnlyFile { source, hide } => (source, hide.as_slice()),
        MountKind::Private { source } => (source, &[][..]),
        other => unreachable!("{other:?} is not the host's"),
    };
    // An anonymous volume holds the image's files, and agentrt's own program holds no secret.
    let is_user_data = !matches!(planned.kind, MountKind::Private { .. })
        && Some(destination.as_path()) != site.own_program;
    let namespace = ids_of(planned).at("map the ids at", destination)?;
    // A single file is staged as an entry of its directory.
    let maps_beneath =
        !is_directory(&planned.kind) || planned.ids.as_ref().is_some_and(|it| it.is_recursive);
    let staging = Staging {
        scratch: &scratch,
        rootless: site.rootless,
        owner: site.owner,
        user: site.user,
        hide,
        detector: is_user_data.then_some(site.detector),
        contents: contents_at(site, destination),
        mount_points: &mount_points,
        appearance: Appearance {
            label: site.label,
            idmap: namespace.as_ref().map(|it| (it.as_fd(), maps_beneath)),
        },
    };
    let since = SystemTime::now();
    let mut staged = match &planned.kind {
        MountKind::Workspace { .. } => {
            host::copy_on_write(source, destination, site.workspace_dir, &staging)
        }
        MountKind::WriteThrough { is_volume, .. } => {
            if *is_volume {
                volumes::give_to(source, site.owner).at("give the sandbox user", source)?;
            }
            host::write_through(source, &staging)
        }
        MountKind::Layered { .. } => {
            let store = volumes::store_for_named(site, source, destination)?;
            host::private_layer(source, &store, &staging)
        }
        MountKind::ReadOnly { .. } => host::read_only(source, &staging),
        MountKind::Private { .. } => host::private_layer(
            source,
            &volumes::store_for_anonymous(site.session_dir, source)?,
            &staging,
        ),
        _ => host::read_only_file(
            source,
            open_source(source).at("mount at", destination)?,
            &staging,
        ),
    }?;

    let findings = &mut staged.findings;
    for masked in findings.masked.drain(..) {
        report.masked.push(MaskedDirectory {
            directory: Fd::new(masked.source),
            mask: Fd::new(masked.mask),
            source: source.iter().chain(&masked.at).collect(),
            destination: destination.iter().chain(&masked.at).collect(),
            hide: hide.into(),
            since,
        });
    }
    if matches!(staging.contents, Contents::System) {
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
    record(destination, findings, report);
    report.uppers.extend(staged.upper);
    Ok(staged.mount)
}

/// A detached bind of `source`, as it is.
pub(crate) fn plain(
    planned: &PlannedMount,
    source: &Path,
    attributes: Attributes,
) -> io::Result<OwnedFd> {
    let bind = mount::bind(open_source(source)?, attributes)?;
    if let Some(namespace) = ids_of(planned)? {
        mount::idmap(&bind, namespace.as_fd())?;
    }
    Ok(bind)
}

/// A user namespace with the mount's own id mappings, if it has any.
fn ids_of(planned: &PlannedMount) -> io::Result<Option<OwnedFd>> {
    let Some(ids) = &planned.ids else {
        return Ok(None);
    };
    user_namespace(&ids.map.uids.to_string(), &ids.map.gids.to_string()).map(Some)
}

fn contents_at<'a>(site: &Site<'a>, destination: &Path) -> Contents<'a> {
    let is_the_systems = SYSTEM_DIRECTORIES
        .iter()
        .any(|it| destination == Path::new(it));
    match site.worktree {
        Some((top, worktree)) if top == destination => Contents::Worktree(worktree),
        Some((_, worktree)) if worktree.objects() == destination => Contents::Objects,
        _ if site.is_sandbox && is_the_systems => Contents::System,
        _ if site.toolchains.iter().any(|it| it == destination) => Contents::Toolchain,
        _ => Contents::Anything,
    }
}

/// Opens a source of the host's as `O_PATH`. Its path is canonical, so a symlink in it has been put
/// there since it was judged, and is refused.
fn open_source(source: &Path) -> io::Result<OwnedFd> {
    Ok(Root::open("/")?.handle(source)?)
}

fn is_directory(kind: &MountKind) -> bool {
    match kind {
        MountKind::Generated { source } | MountKind::Plain { source, .. } => source.is_dir(),
        MountKind::ReadOnlyFile { .. } => false,
        _ => true,
    }
}

fn record(destination: &Path, findings: &Findings, report: &mut Report) {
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
        Reason::GitsCopy => (
            "hidden",
            "it is git's staged or stashed copy of a file with a credential, which no commit has",
        ),
        Reason::Uncommitted => (
            "as committed",
            "it matches filesystem.hide, so only what git has is shown",
        ),
    }
}
