//! Classifies a bind mount, by its source and never by its destination alone.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use agentrt_policy::Profile;
use oci_spec::runtime::Mount;

use super::{
    Decided, Decision, MountKind, MountPlan, asks_to_write, door, has, new_bind, new_mount, special,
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

pub(super) fn decide(
    asked: &Mount,
    workspaces: &[PathBuf],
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
        None if destination == Path::new("/dev/shm") => return Ok(special::private_shm().into()),
        None => {
            door::refuse_doors(&source, destination, profile, facts)?;
            of_the_host(
                &source,
                writable,
                workspaces.contains(destination),
                profile,
                facts,
            )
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
    let mut mount = match kind {
        MountKind::Workspace { .. } => overlay("copy-on-write"),
        MountKind::Private { .. } => overlay("throw-away"),
        _ => new_bind(destination, &source.path, kind.is_writable()),
    };
    if has(asked, "noexec") {
        mount
            .options_mut()
            .get_or_insert_default()
            .push("noexec".into());
    }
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
    at_workspace: bool,
    profile: &Profile,
    facts: &Facts<'_>,
) -> (MountKind, &'static str) {
    const READ_ONLY: &str =
        "host paths are read-only, but for the workspace and filesystem.write_through";
    const THROUGH: &str = "filesystem.write_through names it";
    let named = |allowed: &PathBuf| {
        facts
            .probe
            .source(allowed)
            .is_ok_and(|it| source.path.starts_with(it.path))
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
        (MountKind::WriteThrough { source: path, hide }, THROUGH)
    } else if writable && at_workspace {
        (
            MountKind::Workspace { source: path, hide },
            "the workspace's changes are held until `agentrt apply`",
        )
    } else if writable && is_anonymous_volume(source) {
        (
            MountKind::Private { source: path },
            "an anonymous volume is writable, in a layer that lasts as long as the container",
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

fn is_anonymous_volume(source: &Source) -> bool {
    let names: Vec<_> = source.origin.iter().filter_map(OsStr::to_str).collect();
    matches!(names[..], [.., "volumes", name, "_data"] | [.., "volumes", name] if is_container_id(name))
}

/// Engines name containers and anonymous volumes with 64 random digits.
fn is_container_id(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}
