//! All that is settled about a container before it has a root or a process, and the steps that follow from it.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use agentrt_harden::Engine;
use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::{Context, file, tree};
use agentrt_policy::Isolation;
use agentrt_policy::credential::Detector;
use agentrt_protocol::warden::EngineLayer;
use agentrt_session::{Meta, Session, Store};
use agentrt_stage::{Layer, Report, Site, StagedRoot};
use oci_spec::runtime::{ContainerState, Hooks};
use tracing::debug;

use super::layer;
use super::warden::Warden;
use crate::bundle::Bundle;
use crate::cgroup::Placement;
use crate::error::Result;
use crate::host::caller::Caller;
use crate::network::{self, Network, PendingPair};
use crate::prepare::{Prepared, Settings, Subject, prepare};
use crate::state::{Claim, StateDir};
use crate::{files, gate, guide, hooks, trust};

/// In a session's directory: what its secrets' placeholders are derived from.
const SALT: &str = "salt";

pub(super) struct Plan<'a> {
    pub dir: &'a StateDir,
    pub bundle: &'a Bundle,
    pub annotations: BTreeMap<String, String>,
    pub prepared: Prepared,
    pub session: Session,
    /// `None` for a rootless runtime that was delegated no cgroup.
    pub placement: Option<Placement>,
    pub network: Network,
    /// Whether the session had an earlier start.
    pub is_restart: bool,
    /// The rootfs, if it goes with the container, and so may be written.
    pub engine_layer: Option<EngineLayer>,
}

impl<'a> Plan<'a> {
    /// Also starts the warden's process, which waits to be set up.
    pub fn prepare(
        caller: Caller,
        dir: &'a StateDir,
        bundle: &'a Bundle,
        settings: &Settings,
    ) -> Result<(Self, Warden)> {
        let pending_pair = PendingPair::begin(&bundle.spec)?;

        // A placeholder that the workload has saved must still work after a restart.
        let store = Store::new(&settings.data_dir);
        let earlier = store.session(&dir.id).ok();
        let kept_salt = caller.kept_home().map(|home| home.salt.clone());
        let earlier_salt = || fs::read_to_string(earlier.as_ref()?.dir().join(SALT)).ok();
        let salt = match kept_salt.or_else(earlier_salt) {
            Some(salt) => salt,
            None => crate::random_hex::<16>()?,
        };
        let subject = Subject {
            id: &dir.id,
            own_dir: dir.own_dir(),
            salt: salt.clone(),
            lenient: false,
        };
        let prepared = prepare(bundle, caller, subject, settings)?;
        prepared.backend().check_host(&prepared.profile)?;
        let placement = Placement::choose(
            &bundle.spec,
            &dir.id,
            settings.systemd_cgroup,
            prepared.rootless,
        )?;
        let joined = network::join(&prepared)?;
        debug!(
            cgroup = ?placement.as_ref().map(|it| &it.path),
            joins_a_network = joined.is_some(),
            "chose the cgroup and the network"
        );

        // Nothing has been refused, so the container gets a session.
        let session = store.begin(Meta {
            id: dir.id.clone(),
            name: prepared.caller.name.clone(),
            engine: prepared.caller.engine.to_string(),
            argv: prepared.command().into(),
            profile: prepared.profile.name.clone(),
            control: dir.socket(),
            network: joined.as_ref().map(|it| it.shared.session.clone()),
            home: prepared.caller.kept_home().map(|home| home.name.clone()),
        })?;
        if !prepared.profile.secrets.is_empty() {
            let path = session.dir().join(SALT);
            file::replace(&path, salt.as_bytes(), 0o600).at("write", &path)?;
        }
        // Start the warden only now: on two cores it would compete with the thread that makes the namespaces.
        let warden = Warden::spawn(&dir.id)?;
        let plan = Self {
            dir,
            bundle,
            annotations: bundle.annotations(),
            network: Network::set_up(&prepared, joined, pending_pair)?,
            is_restart: earlier.is_some(),
            engine_layer: layer::of(bundle, &prepared),
            prepared,
            session,
            placement,
        };
        // From here on things are made outside the state directory, so `delete` must be able to find them.
        let claim = Claim::new(
            plan.placement.clone(),
            plan.scratch(),
            plan.engine_layer.clone(),
        );
        dir.write_claim(&claim)?;
        Ok((plan, warden))
    }

    /// Writes the files that the container gets from us.
    pub fn write_files(&self) -> Result<()> {
        let policy = self.policy() + &guide::of(&self.prepared);
        Ok(files::write(
            &self.dir.own_dir(),
            &self.prepared.hardened,
            &policy,
        )?)
    }

    /// A cgroup of version 1 is made before the root, which shows its directories.
    pub fn make_cgroup_v1(&self) -> Result<Option<&Cgroup>> {
        let cgroup = self.placement.as_ref().and_then(Placement::v1);
        if let Some(cgroup) = cgroup {
            cgroup.make_v1()?;
        }
        Ok(cgroup)
    }

    pub fn stage(&self, cgroup_v1: Option<&Cgroup>) -> Result<(StagedRoot, Layer, Report)> {
        let hardened = &self.prepared.hardened;
        let process = hardened.process().process();
        // The state of an earlier start may have gone with a reboot, and left its layers.
        let scratch = self.scratch();
        if scratch.exists() {
            tree::remove(&scratch).at("remove", &scratch)?;
        }
        let stage = self.dir.path.join("stage");
        fs::create_dir(&stage).at("create", &stage)?;

        let loans = hardened.process().loans().iter();
        let detector =
            Detector::new(loans.map(|loan| (loan.value.as_str(), loan.placeholder.as_str())));
        let sysfs = self.network.sysfs.as_ref().map(AsFd::as_fd);
        let layout = self.prepared.caller.layout.as_ref();
        let workspace = layout.and_then(|it| it.workspace.as_ref());
        Ok(agentrt_stage::stage(&Site {
            plan: hardened.mounts(),
            rootfs: &self.prepared.rootfs,
            engine_layer: self.engine_layer.as_ref(),
            stage: &stage,
            scratch: &scratch,
            session_dir: self.session.dir(),
            container_dir: self
                .prepared
                .caller
                .own_dir
                .as_ref()
                .unwrap_or(&self.bundle.dir),
            workspace_dir: &self.session.workspace_dir(),
            detector: &detector,
            is_sandbox: self.prepared.caller.engine == Engine::Sandbox,
            toolchains: self.prepared.caller.toolchains(),
            worktree: workspace
                .and_then(|it| Some((it.destination.as_path(), it.worktree.as_ref()?))),
            own_program: self.prepared.caller.wrapper.first().map(Path::new),
            rootless: self.prepared.rootless,
            inherits_any_group: self.prepared.profile.isolation != Isolation::Gvisor,
            label: hardened.mount_label(),
            owner: layer::sandbox_user(&self.prepared),
            root: layer::images_root(self.bundle, &self.prepared),
            user: (process.user().uid(), process.user().gid()),
            cwd: process.cwd(),
            sysfs,
            cgroup_v1: cgroup_v1.filter(|_| sysfs.is_some()),
        })?)
    }

    /// Runs the hooks with which an engine sets up the namespaces of the process `pid`.
    pub fn run_early_hooks(&self, pid: i32) -> std::result::Result<(), agentrt_linux::Error> {
        let spec = self.prepared.hardened.spec();
        let subject = hooks::Subject {
            id: &self.dir.id,
            status: ContainerState::Creating,
            pid: Some(pid),
            bundle: &self.bundle.dir,
            annotations: &self.annotations,
        };
        hooks::run("prestart", &hooks::listed(spec, Hooks::prestart), &subject)?;
        hooks::run(
            "createRuntime",
            &hooks::listed(spec, Hooks::create_runtime),
            &subject,
        )
    }

    /// Has the clients in the container `pid` trust the gate, and gives a joined gate their roots and the secrets.
    /// `authority` is that of the container's own gate, if it has one.
    pub fn share_trust_and_secrets(&self, pid: i32, authority: Option<String>) -> Result<()> {
        let hardened = &self.prepared.hardened;
        let stores = &hardened.mounts().stores;
        let site = trust::Site {
            own_dir: self.dir.own_dir(),
            pid,
            gate: self.gate_socket(),
        };
        let process = self.bundle.spec.process().as_ref();
        let named = process.map(agentrt_harden::named_roots).unwrap_or_default();
        let roots = site.gather(self.prepared.files.as_ref(), stores, &named)?;
        let Some(joined) = &self.network.joined else {
            // A gate of its own has had both from the warden.
            return site.furnish(&authority.unwrap_or_default(), roots, stores);
        };
        gate::lend(&joined.socket, hardened.process().loans())?;
        let authority = joined.shared.authority.as_deref().unwrap_or_default();
        site.furnish(authority, roots, stores)?;
        site.tell_the_gate();
        Ok(())
    }

    /// Call it when the plan's files are complete, the bundles of roots among them.
    pub fn store_files(&self, layer: Layer) -> Result<()> {
        for path in &self.prepared.hardened.mounts().files_for_the_layer {
            let ours = self
                .dir
                .own_dir()
                .join(path.strip_prefix("/").unwrap_or(path));
            let stored = fs::read(ours).and_then(|content| layer.store(path, &content));
            stored.at("write the image's", path)?;
        }
        Ok(())
    }

    /// What the policy file says of the network.
    pub fn policy(&self) -> String {
        match &self.network.joined {
            Some(joined) => joined.shared.policy.clone(),
            None => self
                .prepared
                .profile
                .network
                .describe(self.session.short_id()),
        }
    }

    /// The control socket of the warden that has the gate.
    pub fn gate_socket(&self) -> PathBuf {
        match &self.network.joined {
            Some(joined) => joined.socket.clone(),
            None => self.dir.socket(),
        }
    }

    /// For the layers that are thrown away with the container.
    fn scratch(&self) -> PathBuf {
        self.session.dir().join("scratch")
    }
}
