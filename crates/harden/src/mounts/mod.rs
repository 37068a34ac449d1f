//! The container's mounts: what becomes of the engine's, and which are added.

mod bind;
mod door;
mod generated;
mod idmap;
mod paths;
mod programs;
mod rebind;
mod special;
mod writable;

use std::path::{Path, PathBuf};

use agentrt_policy::{Isolation, Profile};
use oci_spec::runtime::{Mount, Process, User};

pub use idmap::MountIds;
pub(crate) use paths::normal;
pub use paths::{SYSTEM_DIRECTORIES, is_system_directory};

use crate::change::{Changes, Loss};
use crate::error::{Error, refuse};
use crate::facts::{Engine, Facts};
use crate::process::{Account, Context};
use crate::trust::TrustStores;

/// How to build the container's tree.
#[derive(Debug, Default)]
pub struct MountPlan {
    /// A mount comes after those that it lies beneath.
    pub mounts: Vec<PlannedMount>,
    /// Files to write before mounting, by their paths beneath [`Facts::own_dir`].
    pub files: Vec<(PathBuf, String)>,
    /// Those of the files that go into the image's layer, and not on a mount, so that the workload can
    /// replace them.
    pub files_for_the_layer: Vec<PathBuf>,
    /// The writable directories that are only installed into. Where handing a file over means copying it,
    /// their files can mostly stay root's.
    pub for_installing: Vec<PathBuf>,
    /// What the sandbox user takes over of root's access to the image's files.
    pub inheritance: Inheritance,
    /// The image's trust stores that are covered. The covers are filled in once the gate has made its
    /// authority.
    pub stores: TrustStores,
    /// The engine's files, which the gate reads in the workload's place.
    pub resolv_conf: Option<PathBuf>,
    pub hosts: Option<PathBuf>,
}

impl MountPlan {
    pub fn is_image_writable(&self) -> bool {
        self.mounts
            .iter()
            .any(|it| it.destination == Path::new("/"))
    }
}

/// An image can give a file to root alone, or to its group, and expect its own user to have it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Inheritance {
    #[default]
    Nothing,
    RootsGroup,
    Root,
}

impl Inheritance {
    fn of(asked: &User, facts: &Facts<'_>) -> Self {
        let mut groups = asked.additional_gids().iter().flatten();
        // Without root, root's files are the user's already. A `sandbox` has the host's for its image.
        if facts.rootless.is_some() || facts.engine == Engine::Sandbox {
            Self::Nothing
        } else if asked.uid() == 0 {
            Self::Root
        } else if asked.gid() == 0 || groups.any(|gid| *gid == 0) {
            Self::RootsGroup
        } else {
            Self::Nothing
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedMount {
    pub destination: PathBuf,
    pub kind: MountKind,
    pub noexec: bool,
    pub nosymfollow: bool,
    pub ids: Option<MountIds>,
}

/// Every kind is `nosuid`, and `nodev` but for /dev and the terminals.
#[derive(Clone, Debug, PartialEq)]
pub enum MountKind {
    /// proc, devpts or mqueue. They belong to namespaces that only init is in, so it mounts them.
    Namespaced,
    Dev,
    Sysfs,
    Cgroup,
    /// `options` are the file system's own, such as `size=64m`.
    Tmpfs {
        options: Vec<String>,
        copy_up: bool,
        writable: bool,
    },
    /// A directory of the rootfs, handed to the sandbox user.
    Writable,
    /// `sudo` and its kin.
    Programs {
        may_pretend: bool,
    },
    /// One of the plan's files, or their directory.
    Generated {
        source: PathBuf,
    },
    /// A file, or a directory that the engine keeps for this container or pod, as it is.
    Plain {
        source: PathBuf,
        writable: bool,
    },
    /// A directory of agentrt's own, which holds only what workloads have written.
    KeptHome {
        source: PathBuf,
    },
    /// In these five, `hide` has the patterns of the files to leave out. One that starts with `/`
    /// is anchored at the source.
    ReadOnlyFile {
        source: PathBuf,
        hide: Vec<String>,
    },
    ReadOnly {
        source: PathBuf,
        hide: Vec<String>,
    },
    Workspace {
        source: PathBuf,
        hide: Vec<String>,
    },
    WriteThrough {
        source: PathBuf,
        hide: Vec<String>,
        /// An engine makes a volume root's, and it is then given to the sandbox user.
        is_volume: bool,
    },
    /// A named volume in a writable place: writable, in a layer that lasts as long as the container.
    Layered {
        source: PathBuf,
        hide: Vec<String>,
    },
    /// An anonymous volume: writable, in a layer that lasts as long as the container.
    Private {
        source: PathBuf,
    },
    /// What the container has at `of`, once more.
    Rebind {
        of: PathBuf,
        writable: bool,
    },
}

impl MountKind {
    pub fn is_writable(&self) -> bool {
        match self {
            Self::Tmpfs { writable, .. }
            | Self::Plain { writable, .. }
            | Self::Rebind { writable, .. } => *writable,
            Self::Writable
            | Self::KeptHome { .. }
            | Self::Workspace { .. }
            | Self::WriteThrough { .. }
            | Self::Layered { .. }
            | Self::Private { .. } => true,
            _ => false,
        }
    }
}

/// What the mounts depend on, of the rest of the spec.
pub(crate) struct Place<'a> {
    pub context: &'a Context,
    /// The rootfs, as the spec names it.
    pub root: &'a Path,
    pub account: &'a Account,
    pub stores: &'a TrustStores,
    /// As hardened.
    pub process: &'a Process,
    pub asked_user: &'a User,
    pub hostname: &'a str,
    pub read_only_asked: bool,
}

/// A mount as the hardened spec shows it, and how it is made.
struct Decided {
    mount: Mount,
    kind: MountKind,
    reason: &'static str,
}

enum Decision {
    Mount(Box<Decided>),
    /// Nobody will miss it.
    Drop(&'static str),
    Withhold(&'static str),
}

impl From<Decided> for Decision {
    fn from(decided: Decided) -> Self {
        Self::Mount(Box::new(decided))
    }
}

pub(crate) fn harden(
    mut asked: Vec<Mount>,
    place: &Place<'_>,
    profile: &Profile,
    facts: &Facts<'_>,
    changes: &mut Changes,
) -> Result<(Vec<Mount>, MountPlan), Error> {
    for mount in &mut asked {
        mount.set_destination(normal(mount.destination()));
    }
    let mut plan = MountPlan {
        inheritance: Inheritance::of(place.asked_user, facts),
        ..MountPlan::default()
    };
    // What an earlier hardening added is made anew below.
    let is_ours = |mount: &&Mount| {
        generated::is_ours(mount, place, facts)
            || programs::is_ours(mount)
            || writable::is_ours(mount, facts)
    };
    let engines: Vec<_> = asked.iter().filter(|mount| !is_ours(mount)).collect();
    let workspaces = paths::workspaces(&engines, place, profile);
    let wanted = writable::wanted(&asked, place, profile, facts);
    let mut decided: Vec<Decided> = Vec::new();
    let mut dropped = Vec::new();
    for mount in engines {
        let decision = if let Some(again) = rebind::decide(mount, &decided, place, facts)? {
            again.into()
        } else if bind::is_bind(mount) {
            let position = bind::Position::of(mount.destination(), &workspaces, &wanted);
            bind::decide(mount, position, profile, facts, &mut plan)?
        } else {
            special::decide(mount)?
        };
        match decision {
            Decision::Mount(mut new) => {
                refuse_reserved(&new)?;
                keep_restrictions(mount, &mut new.mount, profile);
                idmap::carry_over(mount, &mut new, place)?;
                // Of two mounts at one place, only the later would show.
                decided.retain(|old| old.mount.destination() != new.mount.destination());
                decided.push(*new);
            }
            Decision::Drop(reason) => dropped.push((mount, reason, false)),
            Decision::Withhold(reason) => dropped.push((mount, reason, true)),
        }
    }
    special::add_missing(&mut decided);
    writable::add(&mut decided, wanted, facts, &mut plan);
    generated::add(&mut decided, place, facts, &mut plan);
    programs::add(&mut decided, place, profile, facts, &mut plan);
    // A symlink of the image may lead a mount to beneath another, which must then come first.
    let mut depths: Vec<_> = decided.iter().map(|it| depth(it, facts)).collect();
    rebind::put_last(&decided, &mut depths);
    let order = |inner: &Path| {
        let around = decided.iter().zip(&depths).filter_map(|(outer, depth)| {
            let rest = inner.strip_prefix(outer.mount.destination()).ok()?;
            Some(depth + rest.components().count())
        });
        (around.max(), inner.to_owned())
    };
    let orders: Vec<_> = decided
        .iter()
        .map(|it| order(it.mount.destination()))
        .collect();
    let mut ordered: Vec<_> = orders.into_iter().zip(decided).collect();
    ordered.sort_by(|(one, _), (other, _)| one.cmp(other));
    let decided: Vec<_> = ordered.into_iter().map(|(_, it)| it).collect();

    let path = |mount: &Mount| format!("mounts[{}]", mount.destination().display());
    for (mount, reason, is_missed) in dropped {
        if decided
            .iter()
            .all(|it| it.mount.destination() != mount.destination())
        {
            changes.record(&path(mount), mount, (), reason);
            if is_missed {
                changes.mark(Loss::Notable);
            }
        }
    }
    for Decided {
        mount,
        kind,
        reason,
    } in &decided
    {
        let old = asked
            .iter()
            .rfind(|old| old.destination() == mount.destination());
        if old != Some(mount) {
            changes.record(&path(mount), old, mount, reason);
        }
        let destination = mount.destination().clone();
        let noexec = has(mount, "noexec");
        plan.mounts.push(PlannedMount {
            destination,
            kind: kind.clone(),
            noexec,
            nosymfollow: has(mount, "nosymfollow"),
            ids: MountIds::of(mount, place),
        });
    }
    Ok((decided.into_iter().map(|it| it.mount).collect(), plan))
}

/// How deep a mount lies, by its own path or by where the image's symlinks lead that.
fn depth(decided: &Decided, facts: &Facts<'_>) -> usize {
    let destination = decided.mount.destination();
    let resolved = Some(destination)
        .filter(|it| !paths::is_kernels(it))
        .and_then(|it| facts.probe.image_directory(it));
    let both = resolved.iter().chain([destination]);
    both.map(|it| it.components().count()).max().unwrap_or(0)
}

fn refuse_reserved(new: &Decided) -> Result<(), Error> {
    let special = matches!(
        new.kind,
        MountKind::Namespaced | MountKind::Dev | MountKind::Sysfs | MountKind::Cgroup
    );
    if !special && paths::is_reserved(new.mount.destination()) {
        let what = format!("a mount at {}", new.mount.destination().display());
        return refuse(
            what,
            "agentrt's guards rely on what is there",
            "mount it somewhere else",
        );
    }
    Ok(())
}

/// Each applies to the mounts beneath too. Another kernel follows symlinks by itself.
fn keep_restrictions(asked: &Mount, new: &mut Mount, profile: &Profile) {
    let symlinks = (profile.isolation == Isolation::Native).then_some("nosymfollow");
    for restriction in ["noexec"].into_iter().chain(symlinks) {
        if asks_for(asked, restriction) && !has(new, restriction) {
            new.options_mut()
                .get_or_insert_default()
                .push(restriction.into());
        }
    }
}

/// Whether the last word on it is a `restriction` such as `noexec`, or its recursive form.
fn asks_for(mount: &Mount, restriction: &str) -> bool {
    let subject = restriction.trim_start_matches("no");
    let last_word = mount
        .options()
        .iter()
        .flatten()
        .rfind(|it| it.ends_with(subject));
    last_word.is_some_and(|it| it.ends_with(restriction))
}

fn has(mount: &Mount, option: &str) -> bool {
    mount.options().iter().flatten().any(|it| it == option)
}

/// Whether the last word on writing is "yes".
fn asks_to_write(mount: &Mount) -> bool {
    let mut options = mount.options().iter().flatten().map(String::as_str);
    !matches!(
        options.rfind(|it| matches!(*it, "ro" | "rro" | "rw" | "rrw")),
        Some("ro" | "rro")
    )
}

fn new_mount(destination: &Path, kind: &str, source: &Path, options: &[&str]) -> Mount {
    let mut mount = Mount::default();
    mount
        .set_destination(destination.into())
        .set_typ(Some(kind.into()))
        .set_source(Some(source.into()))
        .set_options(Some(options.iter().map(ToString::to_string).collect()));
    mount
}

fn new_bind(destination: &Path, source: &Path, writable: bool) -> Mount {
    let access: &[_] = if writable { &["rw"] } else { &["ro", "rro"] };
    new_mount(
        destination,
        "bind",
        source,
        &[&["rbind", "nosuid", "nodev"], access].concat(),
    )
}
