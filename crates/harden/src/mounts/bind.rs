//! Classifies a bind mount, by its source and never by its destination alone.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use agentrt_policy::{Profile, Through};
use oci_spec::runtime::Mount;

use super::writable::Wanted;
use super::{
    Decided, Decision, MountKind, MountPlan, asks_to_write, door, new_bind, new_mount, special,
};
use crate::error::Error;
use crate::facts::{Facts, Source, SourceKind};

/// Marks the overlays in a hardened spec. It grants nothing: such a mount is read as a bind.
const MARK: &str = "x-agentrt.";

pub(super) fn is_bind(mount: &Mount) -> bool {
    let mut options = mount.options().iter().flatten();
    mount.typ().as_deref() == Some("bind")
        || options.any(|it| it == "bind" || it == "rbind" || it.starts_with(MARK))
}

/// Where in the container a mount lies.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Position {
    AtAWorkspace,
    /// In a workspace, or in another place that the workload expects to write to.
    InAWritablePlace,
    Elsewhere,
}

impl Position {
    pub fn of(destination: &Path, workspaces: &[PathBuf], writable: &[Wanted]) -> Self {
        // A working directory of `/` does not make the whole container a workspace.
        let workspaces = || workspaces.iter().filter(|it| it.parent().is_some());
        let mut places = workspaces().chain(writable.iter().flat_map(|it| [&it.named, &it.real]));
        if workspaces().any(|it| it == destination) {
            Self::AtAWorkspace
        } else if places.any(|it| destination.starts_with(it)) {
            Self::InAWritablePlace
        } else {
            Self::Elsewhere
        }
    }
}

pub(super) fn decide(
    asked: &Mount,
    position: Position,
    profile: &Profile,
    facts: &Facts<'_>,
    plan: &mut MountPlan,
) -> Result<Decision, Error> {
    let destination = asked.destination();
    let named = asked.source().as_deref().unwrap_or("".as_ref());
    // An engine binds these from the host where it could not mount them anew.
    if let Some(ours) =
        special::kernel(destination).filter(|it| named == destination && it.kind != MountKind::Dev)
        && (facts.rootless.is_some() || destination == Path::new("/dev/mqueue"))
    {
        return Ok(ours.into());
    }
    let source = facts.probe.source(named).map_err(|why| {
        let source = named.display();
        let destination = destination.display();
        Error::Bundle(format!("cannot mount {source} at {destination}: {why}"))
    })?;
    // A rootless engine cannot make a device, so its `--device` arrives as a bind.
    if source.kind == SourceKind::Device
        && facts.rootless.is_some()
        && destination.starts_with("/dev")
    {
        return Ok(Decision::Withhold(
            "the container gets no device of the host",
        ));
    }
    if source.kind == SourceKind::File {
        let for_gate = match destination.to_str() {
            Some("/etc/resolv.conf") => Some(&mut plan.resolv_conf),
            Some("/etc/hosts") => Some(&mut plan.hosts),
            _ => None,
        };
        if let Some(for_gate) = for_gate {
            *for_gate = Some(source.path);
            return Ok(Decision::Drop("the gate reads it"));
        }
    }

    let writable = asks_to_write(asked);
    let (kind, reason) = match lifetime(&source, destination, facts) {
        Some(Lifetime::Token) if !profile.filesystem.service_account_token => {
            return Ok(Decision::Withhold(
                "it is a credential; filesystem.service_account_token keeps it",
            ));
        }
        Some(Lifetime::Scratch) => (
            MountKind::Plain {
                source: source.path.clone(),
                writable,
            },
            "it ends with the container or pod",
        ),
        Some(Lifetime::Settings | Lifetime::Token) => (
            MountKind::Plain {
                source: source.path.clone(),
                writable: false,
            },
            "the engine's own files are read-only",
        ),
        None if facts.kept_home == Some(&source.path) => (
            MountKind::KeptHome {
                source: source.path.clone(),
            },
            "agentrt keeps this home for later runs",
        ),
        None if destination == Path::new("/dev/shm") => return Ok(special::private_shm().into()),
        None => {
            door::refuse_doors(&source, destination, profile, facts)?;
            of_the_host(&source, writable, position, profile, facts)
        }
    };
    let overlay = |mark| {
        new_mount(
            destination,
            "overlay",
            &source.path,
            &["nosuid", "nodev", "rw", &format!("{MARK}{mark}")],
        )
    };
    let mount = match kind {
        MountKind::Workspace { .. } => overlay("copy-on-write"),
        MountKind::Private { .. } | MountKind::Layered { .. } => overlay("throw-away"),
        _ => new_bind(destination, &source.path, kind.is_writable()),
    };
    Ok(Decided {
        mount,
        kind,
        reason,
    }
    .into())
}

fn of_the_host(
    source: &Source,
    writable: bool,
    position: Position,
    profile: &Profile,
    facts: &Facts<'_>,
) -> (MountKind, &'static str) {
    const READ_ONLY: &str =
        "host paths are read-only, but for the workspace and filesystem.write_through";
    const THROUGH: &str = "filesystem.write_through names it";
    let volume = volume_name(source);
    let named = |allowed: &Through| match allowed {
        Through::Volume(name) => volume == Some(name.as_str()),
        Through::Path(path) => {
            let allowed = facts.probe.source(path);
            allowed.is_ok_and(|it| source.path.starts_with(it.path))
        }
    };
    let through = writable && profile.filesystem.write_through.iter().any(named);
    let path = source.path.clone();
    let inside = facts
        .private
        .iter()
        .filter_map(|private| private.strip_prefix(&source.origin).ok());
    let mut hide: Vec<_> = inside.map(|rest| format!("/{}", rest.display())).collect();
    hide.extend(profile.filesystem.hide.iter().cloned());
    if source.kind != SourceKind::Directory {
        return match through {
            true => (
                MountKind::Plain {
                    source: path,
                    writable,
                },
                THROUGH,
            ),
            false => (MountKind::ReadOnlyFile { source: path, hide }, READ_ONLY),
        };
    }
    if through {
        let mut entries = profile.filesystem.write_through.iter();
        let is_volume = entries.any(|it| matches!(it, Through::Volume(_)) && named(it));
        (
            MountKind::WriteThrough {
                source: path,
                hide,
                is_volume,
            },
            THROUGH,
        )
    } else if writable && position == Position::AtAWorkspace {
        (
            MountKind::Workspace { source: path, hide },
            "the workspace's changes are held until `agentrt apply`",
        )
    } else if writable && is_anonymous_volume(source) {
        (
            MountKind::Private { source: path },
            "an anonymous volume is writable, in a layer that lasts as long as the container",
        )
    } else if writable && volume.is_some() && position == Position::InAWritablePlace {
        (
            MountKind::Layered { source: path, hide },
            "writes to a named volume last as long as the container, unless filesystem.write_through has volume:NAME",
        )
    } else {
        (MountKind::ReadOnly { source: path, hide }, READ_ONLY)
    }
}

/// What an engine keeps for this one container or pod.
enum Lifetime {
    /// Made to be written, and removed with it.
    Scratch,
    /// To be read. The engine may change it while the container runs.
    Settings,
    /// A credential that the platform hands to containers unasked.
    Token,
}

fn lifetime(source: &Source, destination: &Path, facts: &Facts<'_>) -> Option<Lifetime> {
    if !matches!(source.kind, SourceKind::Directory | SourceKind::File) {
        return None;
    }
    let names: Vec<_> = source.origin.iter().filter_map(OsStr::to_str).collect();
    if is_injected(source, &names, destination, facts) {
        return Some(Lifetime::Token);
    }
    if let Some(at) = names
        .windows(2)
        .position(|pair| pair[0] == "pods" && Some(pair[1]) == facts.pod)
    {
        return match names[at + 2..] {
            ["volumes", "kubernetes.io~empty-dir", _, ..] | ["containers", _, _] => {
                Some(Lifetime::Scratch)
            }
            [
                "volumes",
                "kubernetes.io~configmap"
                | "kubernetes.io~secret"
                | "kubernetes.io~projected"
                | "kubernetes.io~downward-api",
                _,
                ..,
            ] => Some(Lifetime::Settings),
            _ => None,
        };
    }
    // A member of a pod gets these from the directory of the pod's first container.
    let in_a_containers = match names[..] {
        [.., id, "userdata" | "mounts", name] | [.., id, name] if is_container_id(id) => Some(name),
        _ => None,
    };
    match (in_a_containers, destination.to_str()) {
        (Some("shm"), Some("/dev/shm")) => Some(Lifetime::Scratch),
        (Some("hostname"), Some("/etc/hostname"))
        | (Some(".containerenv"), Some("/run/.containerenv")) => Some(Lifetime::Settings),
        _ if is_container_id(facts.id)
            && names.contains(&facts.id)
            && !is_anonymous_volume(source) =>
        {
            Some(Lifetime::Settings)
        }
        _ => None,
    }
}

/// `names` are those of the source's path.
fn is_injected(source: &Source, names: &[&str], destination: &Path, facts: &Facts<'_>) -> bool {
    let after = |wanted: &str| Some(&names[names.iter().rposition(|name| *name == wanted)? + 1..]);
    match (after("kubernetes.io~projected"), after("userdata")) {
        (Some([volume, ..]), _) => {
            volume.starts_with("kube-api-access-") || facts.probe.holds_a_token(&source.path)
        }
        // Podman and CRI-O copy what `mounts.conf` names to the same path in the container's directory.
        (_, Some(rest @ [_, _, ..])) => {
            names.contains(&facts.id) && destination.iter().skip(1).eq(rest.iter().map(OsStr::new))
        }
        _ => false,
    }
}

/// Docker and Podman keep a volume in `volumes/NAME/_data`, and may mount a directory within it.
fn volume_name(source: &Source) -> Option<&str> {
    let names: Vec<_> = source.origin.iter().filter_map(OsStr::to_str).collect();
    names.windows(3).find_map(|names| match names {
        ["volumes", name, "_data"] => Some(*name),
        _ => None,
    })
}

fn is_anonymous_volume(source: &Source) -> bool {
    let names: Vec<_> = source.origin.iter().filter_map(OsStr::to_str).collect();
    matches!(names[..], [.., "volumes", name, "_data"] | [.., "volumes", name] if is_container_id(name))
}

/// Engines name containers and anonymous volumes with 64 random digits.
fn is_container_id(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}
