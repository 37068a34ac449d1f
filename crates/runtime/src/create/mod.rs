//! `create`. The warden and the gate set themselves up while the usher stages the mounts.

mod groundwork;
mod usher;
mod warden;

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use agentrt_harden::{Engine, IdMap};
use agentrt_protocol::Channel;
use agentrt_protocol::warden::Cgroup;
use agentrt_seal::filter::{self, Filter, Watch};
use agentrt_seal::syscall::Arch;
use agentrt_session::{Meta, Session, Store};
use agentrt_sys::fanotify::ExecGroup;
use agentrt_sys::namespace::user_namespace;
use libcgroups::common::AnyCgroupManager;
use libcontainer::container::ContainerStatus;
use oci_spec::runtime::{Hook, Hooks, LinuxNamespaceType, LinuxResources, Spec};
use rustix::fs::Mode;

use crate::bundle::Bundle;
use crate::cgroup::Placement;
use crate::container::Container;
use crate::error::{Context, Error, Result};
use crate::host::caller::Caller;
use crate::launch::{self, Launch, Launched, Streams, Usher};
use crate::network::{self, Network};
use crate::prepare::{Prepared, Settings, Subject, prepare};
use crate::state::{Claim, State, StateDir, write_whole};
use crate::{files, flags, hooks, stage};
use groundwork::Groundwork;

#[derive(Default)]
pub struct Options {
    pub streams: Streams,
    pub pid_file: Option<PathBuf>,
    pub keep_keyring: bool,
}

/// Makes the container, whose first process then waits for [`Container::start`] as our child.
pub fn create(
    id: &str,
    bundle: &Bundle,
    options: Options,
    settings: &Settings,
) -> Result<Container> {
    let caller = Caller::of(bundle);
    let recalled = (caller.engine == Engine::Podman).then(|| flags::recall(&bundle.dir, settings));
    create_for(
        caller,
        id,
        bundle,
        options,
        recalled.transpose()?.as_ref().unwrap_or(settings),
    )
}

pub(crate) fn create_for(
    caller: Caller,
    id: &str,
    bundle: &Bundle,
    options: Options,
    settings: &Settings,
) -> Result<Container> {
    if !rustix::process::geteuid().is_root() {
        return Err(Error::Usage(
            "only root runs a bundle; as an ordinary user, use `agentrt sandbox` or Podman".into(),
        ));
    }
    agentrt_seal::landlock::require()?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let dir = StateDir::at(&settings.root, id)?;
    let lock = dir.make()?;
    let created = Creation::begin(caller, &dir, bundle, settings)
        .and_then(|creation| creation.finish(options));
    drop(lock);
    match created {
        Ok(state) => Ok(Container::new(dir, state)),
        Err(error) => {
            let _ = crate::delete(&settings.root, id, true);
            Err(error)
        }
    }
}

/// A container that is being made.
struct Creation<'a> {
    dir: &'a StateDir,
    bundle: &'a Bundle,
    prepared: Prepared,
    session: Session,
    placement: Option<Placement>,
    network: Network,
    warden: Channel,
    exec_group: Option<ExecGroup>,
    is_restart: bool,
}

/// What init is given, besides its mounts.
struct Guards {
    filter: Filter,
    user_namespace: Option<OwnedFd>,
    /// The memory and pids limits, where no cgroup keeps them.
    rlimit_fallback: Option<(u64, u64)>,
    rootfs_is_the_engines: bool,
}

impl<'a> Creation<'a> {
    /// Up to where the warden has all that it needs to open the gate.
    fn begin(
        caller: Caller,
        dir: &'a StateDir,
        bundle: &'a Bundle,
        settings: &Settings,
    ) -> Result<Self> {
        let groundwork = Groundwork::begin(&bundle.spec)?;
        let store = Store::new(&settings.data_dir);
        // A placeholder that the workload has saved must still work after a restart.
        let earlier = store.session(&dir.id).ok();
        let is_restart = earlier.is_some();
        let kept_salt = earlier.and_then(|it| fs::read_to_string(it.dir().join("salt")).ok());
        let salt = kept_salt.map_or_else(crate::random_hex::<16>, Ok)?;
        let subject = Subject {
            id: &dir.id,
            own_dir: dir.own_dir(),
            salt: salt.clone(),
            lenient: false,
        };
        let prepared = prepare(bundle, caller, subject, settings)?;
        let placement = Placement::choose(
            &bundle.spec,
            &dir.id,
            settings.systemd_cgroup,
            prepared.rootless,
        )?;
        let joined = network::join(&prepared)?;
        let argv = prepared.hardened.process().process().args().as_deref();
        let session = store.begin(Meta {
            id: dir.id.clone(),
            name: prepared.caller.name.clone(),
            engine: prepared.caller.engine.to_string(),
            argv: crate::sandbox::own_command(argv.unwrap_or_default()).into(),
            profile: prepared.profile.name.clone(),
            control: dir.socket(),
            network: joined
                .as_ref()
                .map(|(joined, _)| joined.pair.session.clone()),
        })?;
        // It exits if we give up. Any sooner, it would take the second processor from the groundwork.
        let (_, warden) =
            agentrt_warden::spawn_helper("warden", &dir.id).or_cannot("start the warden")?;
        let (namespaces, exec_group) = groundwork.finish()?;
        let network = Network::set_up(&prepared, joined, namespaces)?;
        let creation = Self {
            dir,
            bundle,
            prepared,
            session,
            placement,
            network,
            warden,
            exec_group,
            is_restart,
        };
        let scratch = creation.scratch();
        dir.write_claim(&Claim::new(creation.placement.clone(), scratch.clone()))?;
        creation.set_up_warden(settings)?;

        // The state of an earlier start may have gone with a reboot, and left its layers.
        if scratch.exists() {
            agentrt_workspace::remove_tree(&scratch).at("remove", &scratch)?;
        }
        if !creation.prepared.profile.secrets.is_empty() {
            write_whole(&creation.session.dir().join("salt"), salt.as_bytes())?;
        }
        Ok(creation)
    }

    fn finish(self, options: Options) -> Result<State> {
        let hardened = &self.prepared.hardened;
        let (spec, process) = (hardened.spec(), hardened.process().process());
        let guards = self.guards()?;
        files::write(&self.dir.own_dir(), &self.prepared, &self.policy())?;

        let v1 = self
            .placement
            .as_ref()
            .map(Placement::make_v1)
            .transpose()?
            .flatten();
        let launch = Launch {
            state_dir: &self.dir.path,
            streams: crate::exec::checked_streams(options.streams, process)?,
            cgroup: None,
            oom_score_adj: process.oom_score_adj(),
            new_keyring: !options.keep_keyring,
        };
        let usher = launch.begin(|| self.enter(&guards, v1))?;
        let (mut init, cgroup, manager) = self.admit(usher, v1)?;
        if launch::has_early_hooks(spec) {
            let state = self.hook_state(Some(init.pid));
            init.at_hooks(|| {
                hooks::run("prestart", &listed(spec, Hooks::prestart), &state)?;
                hooks::run(
                    "createRuntime",
                    &listed(spec, Hooks::create_runtime),
                    &state,
                )
            })?;
        }

        self.hand_over(&init, &guards, cgroup.clone())?;
        // While the warden adopts it. Nothing can start it before its state is written.
        if let Some(group) = &self.exec_group {
            agentrt_warden::cover_mounts(group, init.pid)
                .or_cannot("record the container's commands")?;
        }
        // Only now: the device rules would have stopped init from making its devices.
        if let Some((placement, cgroup)) = self.placement.as_ref().zip(cgroup.as_ref()) {
            placement.limit(cgroup, manager, &self.resources())?;
        }

        let stat =
            agentrt_warden::proc::stat(init.pid).or_cannot("examine the container's process")?;
        let state = State {
            agentrt: State::VERSION,
            id: self.dir.id.clone(),
            pid: init.pid,
            start_time: stat.start_time,
            bundle: self.bundle.dir.clone(),
            rootfs: self.prepared.rootfs.clone(),
            created: jiff::Timestamp::now().to_string(),
            annotations: self.annotations(),
            cgroup,
            poststart: listed(spec, Hooks::poststart),
            poststop: listed(spec, Hooks::poststop),
            gate: self.gate(),
            limits: self.prepared.profile.limits.clone(),
            swap_is_ours: !agentrt_harden::has_swap_limit(&self.bundle.spec),
            process: process.clone(),
            context: hardened.context().clone(),
            filter: (&guards.filter.program).into(),
            has_time_namespace: has(spec, LinuxNamespaceType::Time),
            rlimit_fallback: guards.rlimit_fallback,
        };
        self.await_warden(init.pid)?;
        self.dir.write_state(&state)?;
        options
            .pid_file
            .map(|path| write_whole(&path, init.pid.to_string().as_bytes()))
            .transpose()?;
        init.release();
        Ok(state)
    }

    fn guards(&self) -> Result<Guards> {
        let Prepared {
            hardened,
            rootfs,
            caller,
            ..
        } = &self.prepared;
        let watch = if self.exec_group.is_some() {
            Watch::Execveat
        } else {
            Watch::WITHOUT_FANOTIFY
        };
        let section = hardened
            .spec()
            .linux()
            .as_ref()
            .and_then(|linux| linux.seccomp().as_ref());
        let make = |map: &IdMap| user_namespace(&map.uids.to_string(), &map.gids.to_string());
        let user_namespace = hardened.context().id_map.as_ref().map(make).transpose();
        let resources = self.resources();
        let limits = [
            resources.memory().and_then(|it| it.limit()),
            resources.pids().map(|it| it.limit()),
        ];
        let [memory, pids] = limits.map(|limit| limit.unwrap_or(i64::MAX).unsigned_abs());
        Ok(Guards {
            filter: filter::compile(section.unwrap_or(&Default::default()), Arch::NATIVE, watch)?,
            user_namespace: user_namespace.or_cannot("make the user namespace")?,
            rlimit_fallback: self.placement.is_none().then_some((memory, pids)),
            rootfs_is_the_engines: stage::is_the_engines(rootfs, &self.bundle.dir, caller.engine),
        })
    }

    /// Sees that the usher is in the cgroup before it forks. One of v1 it joins by itself, with no
    /// manager.
    fn admit(
        &self,
        usher: Usher,
        v1: Option<&Cgroup>,
    ) -> Result<(Launched, Option<Cgroup>, Option<AnyCgroupManager>)> {
        let admit = |placement: &Placement| {
            let manager = placement.manager()?;
            Ok((placement.admit_v2(&manager, usher.pid)?, manager))
        };
        let v2 = self.placement.as_ref().filter(|_| v1.is_none());
        match v2.map(admit).transpose() {
            Ok(admitted) => {
                usher.release();
                let (v2, manager) = admitted.unzip();
                Ok((usher.finish()?, v2.or(v1.cloned()), manager))
            }
            // An usher that has failed cannot be moved, and its reason is the one that counts.
            Err(error) => Err(usher.abandon().unwrap_or(error)),
        }
    }

    /// What the policy file says of the network.
    fn policy(&self) -> String {
        match &self.network.joined {
            Some(joined) => joined.pair.policy.clone(),
            None => self
                .prepared
                .profile
                .network
                .describe(self.session.short_id()),
        }
    }

    /// The control socket of the warden that has the gate.
    fn gate(&self) -> PathBuf {
        let joined = self.network.joined.as_ref();
        joined.map_or_else(|| self.dir.socket(), |joined| joined.socket.clone())
    }

    fn scratch(&self) -> PathBuf {
        self.session.dir().join("scratch")
    }

    fn resources(&self) -> LinuxResources {
        let linux = self.prepared.hardened.spec().linux().as_ref();
        linux
            .and_then(|linux| linux.resources().clone())
            .unwrap_or_default()
    }

    fn annotations(&self) -> BTreeMap<String, String> {
        self.bundle
            .spec
            .annotations()
            .clone()
            .unwrap_or_default()
            .into_iter()
            .collect()
    }

    fn hook_state(&self, pid: Option<i32>) -> libcontainer::container::State {
        hooks::state(
            &self.dir.id,
            ContainerStatus::Creating,
            pid,
            &self.bundle.dir,
            &self.annotations(),
        )
    }
}

fn listed(spec: &Spec, stage: fn(&Hooks) -> &Option<Vec<Hook>>) -> Vec<Hook> {
    spec.hooks()
        .iter()
        .flat_map(stage)
        .flatten()
        .cloned()
        .collect()
}

fn has(spec: &Spec, kind: LinuxNamespaceType) -> bool {
    spec.linux()
        .iter()
        .flat_map(|linux| linux.namespaces())
        .flatten()
        .any(|it| it.typ() == kind)
}
