//! The directories of the rootfs that the sandbox user may write to.

use std::path::{Path, PathBuf};

use agentrt_policy::Profile;
use oci_spec::runtime::Mount;

use super::paths::{expand, is_kernels, is_system_directory, normal};
use super::{Decided, MountKind, MountPlan, Place, new_bind};
use crate::facts::{Engine, Facts};
use crate::trust::values;

/// So many directories of one variable count.
const MOST_IN_A_LIST: usize = 64;
/// Where the official images have Python, and where Debian's installs what is not Debian's.
const LOCAL: &str = "/usr/local";

/// A directory that is to be writable, unless a mount covers it.
pub(super) struct Wanted {
    /// As the profile or a variable has it.
    pub named: PathBuf,
    /// With the image's symlinks followed.
    pub real: PathBuf,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// The workload edits what is there.
    Work,
    /// It mostly adds to what is there.
    Installing,
}

/// One directory that an entry of `filesystem.writable` stands for.
struct Candidate {
    path: PathBuf,
    purpose: Purpose,
    /// Whether it may be one of the system's. Only the operator can open such a directory, and only by name.
    may_be_the_systems: bool,
}

impl Candidate {
    fn new(path: PathBuf, purpose: Purpose) -> Self {
        Self {
            path,
            purpose,
            may_be_the_systems: false,
        }
    }

    fn by_name(path: impl Into<PathBuf>, purpose: Purpose) -> Self {
        Self {
            may_be_the_systems: true,
            ..Self::new(path.into(), purpose)
        }
    }
}

pub(super) fn is_ours(mount: &Mount, facts: &Facts<'_>) -> bool {
    *mount == self_bind(mount.destination(), facts)
}

fn self_bind(directory: &Path, facts: &Facts<'_>) -> Mount {
    let source = facts
        .rootfs
        .join(directory.strip_prefix("/").unwrap_or(directory));
    new_bind(directory, &source, true)
}

/// `asked` are the spec's mounts.
pub(super) fn wanted(
    asked: &[Mount],
    place: &Place<'_>,
    profile: &Profile,
    facts: &Facts<'_>,
) -> Vec<Wanted> {
    if facts.engine == (Engine::Kubernetes { pause: true }) {
        return Vec::new();
    }
    let mut candidates = Vec::new();
    for entry in &profile.filesystem.writable {
        let is_cwd = entry.split('/').next() == Some("$CWD");
        candidates.extend(
            candidates_for(entry, place, facts)
                .into_iter()
                .map(|it| (it, is_cwd)),
        );
    }
    // A `sandbox` has the host's system directories, which no pretence could make writable.
    if profile.process.pretend_root.is_some() && facts.engine != Engine::Sandbox {
        candidates.push((Candidate::by_name("/", Purpose::Installing), false));
    }

    let mut wanted: Vec<Wanted> = Vec::new();
    for (candidate, is_cwd) in candidates {
        let Some(real) = facts.probe.image_directory(&candidate.path) else {
            continue;
        };
        let is_by_name =
            candidate.may_be_the_systems && real == candidate.path && !is_kernels(&real);
        // `--read-only` keeps the image's own files so. The places for scratch work stay.
        let holds_the_images_files =
            is_cwd || candidate.purpose == Purpose::Installing || real == Path::new("/");
        let is_forbidden = place.read_only_asked
            && holds_the_images_files
            && !asked.contains(&self_bind(&real, facts));
        if (is_by_name || !is_system_directory(&real)) && !is_forbidden {
            wanted.push(Wanted {
                named: candidate.path,
                real,
                purpose: candidate.purpose,
            });
        }
    }
    wanted
}

fn candidates_for(entry: &str, place: &Place<'_>, facts: &Facts<'_>) -> Vec<Candidate> {
    let (base, rest) = entry.split_once('/').unwrap_or((entry, ""));
    let installing = |base: &Path| Candidate::new(normal(&base.join(rest)), Purpose::Installing);
    match base.strip_prefix('$') {
        Some("CWD") => vec![Candidate::new(expand(entry, place), Purpose::Work)],
        Some("HOME") => {
            let others = place.account.other_homes.iter();
            let mut homes = vec![Candidate::new(expand(entry, place), Purpose::Work)];
            homes.extend(others.map(|(_, home)| installing(home.as_ref())));
            homes
        }
        Some("PATH") => prefixes_on_the_path(place, facts),
        Some(name) => {
            let is_settings = |directory: &Path| {
                let real = facts.probe.image_directory(directory);
                real.is_none_or(|real| real.starts_with("/etc"))
            };
            let named = directories_in(name, place).map(installing);
            named.filter(|it| !is_settings(&it.path)).collect()
        }
        None => match entry.strip_suffix('?') {
            Some(path) if facts.probe.image_owner(path.as_ref()).is_none() => Vec::new(),
            path => vec![Candidate::by_name(
                expand(path.unwrap_or(entry), place),
                Purpose::Work,
            )],
        },
    }
}

/// The variable may hold a list, as `GOPATH` does.
fn directories_in<'a>(variable: &'a str, place: &Place<'a>) -> impl Iterator<Item = &'a Path> {
    let listed = values(place.process, variable).flat_map(|value| value.split(':'));
    listed
        .map(Path::new)
        .filter(|it| it.is_absolute())
        .take(MOST_IN_A_LIST)
}

fn prefixes_on_the_path(place: &Place<'_>, facts: &Facts<'_>) -> Vec<Candidate> {
    let image_has = |path: PathBuf| facts.probe.image_owner(&path).is_some();
    let mut prefixes = Vec::new();
    for directory in directories_in("PATH", place).filter(|it| !is_kernels(it)) {
        let prefix = normal(&directory.join(".."));
        let is_a_prefix = || {
            ["pyvenv.cfg", "conda-meta"]
                .iter()
                .any(|mark| image_has(prefix.join(mark)))
        };
        if !is_system_directory(&prefix) && is_a_prefix() {
            prefixes.push(Candidate::new(prefix, Purpose::Installing));
        }
    }
    // pip turns to the home where it cannot write Python's prefix, but `uv pip install --system` cannot.
    let has_uv = || directories_in("PATH", place).any(|it| image_has(it.join("uv")));
    if prefixes.is_empty() && has_uv() {
        prefixes.push(Candidate::by_name(LOCAL, Purpose::Installing));
    }
    prefixes
}

pub(super) fn add(
    decided: &mut Vec<Decided>,
    wanted: Vec<Wanted>,
    facts: &Facts<'_>,
    plan: &mut MountPlan,
) {
    let mut mounted = Vec::new();
    for destination in decided.iter().map(|it| it.mount.destination()) {
        mounted.extend(facts.probe.image_directory(destination));
        mounted.push(destination.clone());
    }
    let is_for_work = |real: &Path| {
        wanted
            .iter()
            .any(|it| it.real == real && it.purpose == Purpose::Work)
    };
    for Wanted {
        named,
        real,
        purpose,
    } in &wanted
    {
        let is_covered = mounted
            .iter()
            .any(|it| real.starts_with(it) || named.starts_with(it));
        let mount = self_bind(real, facts);
        // The workload can make such a directory itself, when it needs it.
        let is_in_another = || {
            wanted
                .iter()
                .any(|it| it.real != *real && real.starts_with(&it.real))
        };
        let is_needless = *purpose == Purpose::Installing
            && is_in_another()
            && facts.probe.image_owner(real).is_none();
        if is_covered || is_needless || decided.iter().any(|it| it.mount == mount) {
            continue;
        }
        if !is_for_work(real) {
            plan.for_installing.push(real.clone());
        }
        decided.push(Decided {
            mount,
            kind: MountKind::Writable,
            reason: "filesystem.writable or process.pretend_root makes it writable",
        });
    }
}
