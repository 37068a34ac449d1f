//! Rewrites an OCI spec, or an exec's process, into one that keeps agentrt's promises.
//!
//! What the workload can live without is rewritten, and the change recorded. A door that was
//! handed over on purpose is refused. This crate does no I/O: what it must know of the host and
//! the image it asks of [`Facts`].

mod change;
mod error;
mod facts;
mod hooks;
mod kernel;
mod mounts;
mod namespaces;
mod own_kernel;
mod process;
mod resources;
mod seccomp;
mod trust;
mod unsupported;

use std::path::PathBuf;

use agentrt_policy::Profile;
use agentrt_protocol::gate::Loan;
use oci_spec::runtime::{Linux, LinuxResources, Process, Root, Spec};

pub use change::{Change, Loss};
pub use error::Error;
pub use facts::{Engine, Facts, NamespaceOwner, Probe, Source, SourceKind};
pub use mounts::{
    Inheritance, MountIds, MountKind, MountPlan, PlannedMount, SYSTEM_DIRECTORIES,
    is_system_directory,
};
pub use namespaces::Outer;
pub use process::{Context, IdMap, Mapping, placeholder};
pub use resources::{has_swap_limit, keep_limits};
pub use seccomp::own_filter;
pub use trust::{SYSTEM_ROOTS, TrustStores, named_roots};
pub use unsupported::refuse_unified;

use change::Changes;

/// A spec that has been through [`harden`]. Nothing else can be launched.
#[derive(Debug)]
pub struct HardenedSpec {
    spec: Spec,
    process: HardenedProcess,
    mounts: MountPlan,
    outer: Outer,
    context: Context,
}

/// A process that has been through [`harden`] or [`harden_exec`].
#[derive(Debug)]
pub struct HardenedProcess {
    process: Process,
    changes: Vec<Change>,
    loans: Vec<Loan>,
}

pub fn harden(mut spec: Spec, profile: &Profile, facts: &Facts<'_>) -> Result<HardenedSpec, Error> {
    let missing = |key| {
        Error::Bundle(format!(
            "it has no `{key}` section; `agentrt spec` writes one"
        ))
    };
    let mut process = spec.process().clone().ok_or_else(|| missing("process"))?;
    let mut linux = spec.linux().clone().ok_or_else(|| missing("linux"))?;
    let mut root = spec.root().clone().ok_or_else(|| missing("root"))?;
    let mut changes = Changes::default();

    process::check(&process)?;
    let asked_user = process.user().clone();
    process::leave_the_session(&mut process, facts, &mut changes);
    let account = process::Account::of(&process, profile, facts);
    namespaces::keep_shared_names(&mut spec, &linux, facts, &mut changes);
    let hostname = spec.hostname().as_deref().filter(|name| !name.is_empty());
    let stores = TrustStores::of(&process, account.home.as_ref(), facts.probe);
    let mut context = Context::new(
        &account,
        hostname.unwrap_or(&facts.hostname),
        &linux,
        &stores,
        profile,
        facts,
    )?;
    let loans = process::harden(&mut process, &context, &facts.secret_files, &mut changes)?;
    process::require_secrets(&process, profile, facts.engine)?;

    let outer = namespaces::force_private(&mut linux, profile, facts, &mut changes)?;
    namespaces::join_user_if_alike(&mut linux, &context, facts, &mut changes);
    kernel::harden(&mut linux, profile.isolation, &mut changes)?;
    unsupported::drop_from_spec(&mut spec, &mut linux, &process, &mut changes);
    unsupported::drop_from_resources(&mut linux, facts, &mut changes)?;
    resources::force_limits(&mut linux, profile, &mut changes);
    seccomp::force_filter(&mut linux, profile, &mut changes)?;
    hooks::drop_intruding(&mut spec, &mut changes);
    own_kernel::harden(
        &mut spec,
        &mut linux,
        profile.isolation,
        facts,
        &mut changes,
    )?;

    context.keep_for_execs(&linux);

    let place = mounts::Place {
        context: &context,
        root: root.path(),
        account: &account,
        stores: &stores,
        process: &process,
        asked_user: &asked_user,
        hostname: &context.hostname,
        read_only_asked: root.readonly() == Some(true),
    };
    let asked = spec.mounts().clone().unwrap_or_default();
    let (mount_list, mounts) = mounts::harden(asked, &place, profile, facts, &mut changes)?;
    force_read_only_root(&mut root, &mut changes);

    spec.set_process(Some(process.clone()))
        .set_linux(Some(linux))
        .set_root(Some(root))
        .set_mounts(Some(mount_list));
    let process = HardenedProcess {
        process,
        changes: changes.into(),
        loans,
    };
    Ok(HardenedSpec {
        spec,
        process,
        mounts,
        outer,
        context,
    })
}

/// Engines build an exec's process from the *original* spec: root, capabilities and all.
pub fn harden_exec(mut process: Process, context: &Context) -> Result<HardenedProcess, Error> {
    let mut changes = Changes::default();
    process::check(&process)?;
    let loans = process::harden(&mut process, context, &Default::default(), &mut changes)?;
    Ok(HardenedProcess {
        process,
        changes: changes.into(),
        loans,
    })
}

fn force_read_only_root(root: &mut Root, changes: &mut Changes) {
    let reason = "the image is read-only, but for the profile's writable directories";
    root.set_readonly(changes.set("root.readonly", &root.readonly(), Some(true), reason));
}

impl HardenedSpec {
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn linux(&self) -> &Linux {
        self.spec
            .linux()
            .as_ref()
            .expect("`harden` refuses a spec without this section")
    }

    pub fn resources(&self) -> LinuxResources {
        self.linux().resources().clone().unwrap_or_default()
    }

    /// SELinux's, for the files that agentrt makes or mounts for the container.
    pub fn mount_label(&self) -> Option<&str> {
        self.linux().mount_label().as_deref()
    }

    /// The first process, with the changes to the whole spec.
    pub fn process(&self) -> &HardenedProcess {
        &self.process
    }

    pub fn mounts(&self) -> &MountPlan {
        &self.mounts
    }

    pub fn outer(&self) -> &Outer {
        &self.outer
    }

    /// What [`harden_exec`] needs later.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Where the workspaces are mounted.
    pub fn workspaces(&self) -> impl Iterator<Item = &PathBuf> {
        let held = |mount: &&PlannedMount| matches!(mount.kind, MountKind::Workspace { .. });
        self.mounts
            .mounts
            .iter()
            .filter(held)
            .map(|mount| &mount.destination)
    }
}

impl HardenedProcess {
    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Whether it has pretended ids from the start.
    pub fn pretends(&self) -> bool {
        process::pretended_uid(&self.process).is_some()
    }

    /// The secrets that were taken out of the environment, for the gate.
    pub fn loans(&self) -> &[Loan] {
        &self.loans
    }
}
