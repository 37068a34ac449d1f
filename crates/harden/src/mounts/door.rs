//! Host paths that are doors out of the container, even when read-only.

use std::path::Path;

use agentrt_policy::Profile;
use agentrt_policy::hide::{Hide, Ruling};

use crate::error::{Error, refuse};
use crate::facts::{Facts, Source, SourceKind};

const HOSTS_OWN: &[&str] = &["/proc", "/sys", "/dev", "/run", "/var/run"];
const SYSTEM_CREDENTIALS: &[&str] = &[
    "/etc/shadow",
    "/etc/gshadow",
    "/etc/ssl/private",
    "/etc/kubernetes",
];
const LEAVE_OUT: &str = "leave the mount out";

pub(super) fn refuse_doors(
    source: &Source,
    destination: &Path,
    profile: &Profile,
    facts: &Facts<'_>,
) -> Result<(), Error> {
    let door = match source.kind {
        SourceKind::Socket => Some((
            "a socket gives the workload whatever its server can do".into(),
            LEAVE_OUT,
        )),
        SourceKind::Fifo => Some((
            "a FIFO is a channel to a process of the host".into(),
            LEAVE_OUT,
        )),
        _ => None,
    };
    let door = door
        .or_else(|| {
            [&source.path, &source.origin]
                .into_iter()
                .find_map(|path| by_path(path, profile, facts))
        })
        .or_else(|| {
            let special = matches!(source.kind, SourceKind::Device | SourceKind::Kernel);
            special.then(|| {
                (
                    "it is a device, or one of the kernel's own files".into(),
                    LEAVE_OUT,
                )
            })
        });
    match door {
        Some((why, cure)) => refuse(
            format!(
                "to mount {} at {}",
                source.path.display(),
                destination.display()
            ),
            why,
            cure,
        ),
        None => Ok(()),
    }
}

/// Desktops mount removable disks at `/run/media/USER/LABEL`.
fn is_on_a_disk(path: &Path) -> bool {
    path.strip_prefix("/run/media")
        .is_ok_and(|rest| rest.iter().next().is_some())
}

fn by_path(path: &Path, profile: &Profile, facts: &Facts<'_>) -> Option<(String, &'static str)> {
    if path == Path::new("/") {
        Some((
            "it is the host's root directory".into(),
            "mount only the directory that the work needs",
        ))
    } else if let Some(own) = HOSTS_OWN
        .iter()
        .find(|own| path.starts_with(own) && !is_on_a_disk(path))
    {
        Some((
            format!("it lies in the host's {own}"),
            "leave the mount out, or copy the files elsewhere",
        ))
    } else if facts
        .private
        .iter()
        .any(|private| path.starts_with(private))
    {
        Some((
            "agentrt keeps its profiles, secrets or sessions there".into(),
            LEAVE_OUT,
        ))
    } else if SYSTEM_CREDENTIALS.iter().any(|it| path.starts_with(it)) {
        Some(("it holds the host's credentials".into(), LEAVE_OUT))
    } else {
        let hide = Hide::new(&profile.filesystem.hide);
        let Ruling::Hidden(pattern) = hide.rule_from_the_top(path) else {
            return None;
        };
        let is_a_virtualenv = |dir: &Path| {
            let marker = facts.probe.source(&dir.join("pyvenv.cfg"));
            dir.ends_with(pattern) && marker.is_ok_and(|it| it.kind == SourceKind::File)
        };
        let cure = "lend a token through `secrets`, or take the pattern back with a \"!PATTERN\" in \
            filesystem.hide";
        let why = format!("it is a credential path, by the pattern {pattern}");
        (!path
            .ancestors()
            .any(|dir| dir.ends_with(".env") && is_a_virtualenv(dir)))
        .then_some((why, cure))
    }
}
