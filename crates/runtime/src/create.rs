//! `create`. The warden and the gate set themselves up while the usher stages the mounts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use agentrt_harden::{MountKind, NamespaceOwner};
use agentrt_protocol::gate::GateConfig;
use agentrt_protocol::launch::Report;
use agentrt_protocol::warden::{Adoption, Cgroup, Disk, FromWarden, Setup};
use agentrt_protocol::{Channel, Event, channel, inside};
use agentrt_seal::filter::{self, Program};
use agentrt_seal::syscall::Arch;
use agentrt_session::{Meta, Session, Store, text};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use libcontainer::container::ContainerStatus;
use oci_spec::runtime::{Hook, Hooks, LinuxNamespaceType, Spec};
use rustix::fs::Mode;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::bundle::Bundle;
use crate::cgroup::{self, Placement};
use crate::container::Container;
use crate::error::{Context, Error, Result};
use crate::host::caller::Caller;
use crate::launch::{self, Entry, Launch, Launched, Ruleset, Sealing, Streams};
use crate::network::Network;
use crate::prepare::{Prepared, Settings, Subject, prepare};
use crate::state::{Claim, State, StateDir, write_whole};
use crate::{files, hooks, stage};

/// The gate's user: nobody.
const GATE_USER: (u32, u32) = (65534, 65534);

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
    create_for(Caller::of(bundle), id, bundle, options, settings)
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

struct Creation<'a> {
    dir: &'a StateDir,
    bundle: &'a Bundle,
    prepared: Prepared,
    session: Session,
    placement: Option<Placement>,
    network: Network,
    warden: Channel,
}

impl<'a> Creation<'a> {
    /// Up to where the warden has all that it needs to open the gate.
    fn begin(
        caller: Caller,
        dir: &'a StateDir,
        bundle: &'a Bundle,
        settings: &Settings,
    ) -> Result<Self> {
        let store = Store::new(&settings.data_dir);
        // A placeholder that the workload has saved must still work after a restart.
        let kept_salt = store
            .session(&dir.id)
            .ok()
            .and_then(|it| fs::read_to_string(it.dir().join("salt")).ok());
        let salt = kept_salt.map_or_else(crate::random_hex::<16>, Ok)?;
        let subject = Subject {
            id: &dir.id,
            own_dir: dir.own_dir(),
            salt: salt.clone(),
            lenient: false,
        };
        let prepared = prepare(bundle, caller, subject, settings)?;
        let (profile, process) = (&prepared.profile, prepared.hardened.process());
        let placement = Placement::choose(
            &bundle.spec,
            &dir.id,
            settings.systemd_cgroup,
            prepared.rootless,
        )?;
        let (_, warden) =
            agentrt_warden::spawn_helper("warden", &dir.id).or_cannot("start the warden")?;
        let network = Network::set_up(&prepared)?;

        let session = store.begin(Meta {
            id: dir.id.clone(),
            name: prepared.caller.name.clone(),
            engine: prepared.caller.engine.to_string(),
            argv: crate::sandbox::own_command(
                process.process().args().as_deref().unwrap_or_default(),
            )
            .into(),
            profile: profile.name.clone(),
            control: dir.socket(),
            network: network
                .joined
                .as_ref()
                .map(|joined| joined.pair.session.clone()),
        })?;
        let running = session.hold()?;
        let claim = Claim::new(placement.clone(), session.dir().join("scratch"));
        dir.write_claim(&claim)?;
        let control = channel::listen(&dir.socket()).at("listen at", dir.socket())?;
        let sysctls = bundle
            .spec
            .linux()
            .iter()
            .flat_map(|linux| linux.sysctl())
            .flatten();
        let gate = network.joined.is_none().then(|| GateConfig {
            session: session.short_id().into(),
            network: profile.network.clone(),
            secrets: profile.secrets.clone(),
            sysctls: sysctls
                .filter(|it| it.0.starts_with("net"))
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            user: (!prepared.rootless).then_some(GATE_USER),
        });
        let setup = Setup {
            id: dir.id.clone(),
            data_dir: settings.data_dir.clone(),
            registry: settings.root.clone(),
            policy_file: files::directory(&dir.own_dir()).join(inside::POLICY),
            limits: profile.limits.clone(),
            hooks: profile.hooks.clone(),
            has_deadline: !prepared.caller.is_pause,
            loans: gate.as_ref().map_or(Vec::new(), |_| process.loans().into()),
            gate,
        };
        let lease = network.joined.as_ref().map(|joined| joined.lease.as_fd());
        let fds: Vec<_> = [control.as_fd(), running.as_fd(), network.inner.as_fd()]
            .into_iter()
            .chain(lease)
            .collect();
        warden
            .send_with(&setup, &fds)
            .or_cannot("reach the warden")?;

        // The state of an earlier start may have gone with a reboot, and left its layers.
        if claim.scratch.exists() {
            agentrt_workspace::remove_tree(&claim.scratch).at("remove", &claim.scratch)?;
        }
        if !profile.secrets.is_empty() {
            write_whole(&session.dir().join("salt"), salt.as_bytes())?;
        }
        Ok(Self {
            dir,
            bundle,
            prepared,
            session,
            placement,
            network,
            warden,
        })
    }

    fn finish(self, options: Options) -> Result<State> {
        let (hardened, profile) = (&self.prepared.hardened, &self.prepared.profile);
        let (spec, process, context) = (
            hardened.spec(),
            hardened.process().process(),
            hardened.context(),
        );
        let linux = spec.linux().clone().unwrap_or_default();
        let filter = filter::compile(&linux.seccomp().clone().unwrap_or_default(), Arch::NATIVE)?;
        let resources = linux.resources().clone().unwrap_or_default();
        let limit =
            |limit: Option<i64>| limit.and_then(|it| it.try_into().ok()).unwrap_or(u64::MAX);
        let fallback = (
            limit(resources.memory().and_then(|it| it.limit())),
            limit(resources.pids().map(|it| it.limit())),
        );
        let rlimit_fallback = self.placement.is_none().then_some(fallback);
        let make_namespace = |map: &agentrt_harden::IdMap| {
            agentrt_sys::namespace::user_namespace(&map.uids.to_string(), &map.gids.to_string())
        };
        let user_namespace = context
            .id_map
            .as_ref()
            .map(make_namespace)
            .transpose()
            .or_cannot("make the user namespace")?;
        let policy = self
            .network
            .joined
            .as_ref()
            .map(|joined| joined.pair.policy.clone());
        let policy = policy.unwrap_or_else(|| profile.network.describe(self.session.short_id()));
        files::write(&self.dir.own_dir(), &self.prepared, &policy)?;
        let is_the_engines = stage::is_the_engines(
            &self.prepared.rootfs,
            &self.bundle.dir,
            self.prepared.caller.engine,
        );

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
        let usher = launch.begin(|| {
            self.enter(
                v1,
                is_the_engines,
                &filter.program,
                user_namespace.as_ref(),
                rlimit_fallback,
            )
        })?;
        if v1.is_some() || self.placement.is_none() {
            usher.release();
        }
        let manager = self
            .placement
            .as_ref()
            .map(Placement::manager)
            .transpose()?;
        let cgroup = match (v1, self.placement.as_ref().zip(manager.as_ref())) {
            (None, Some((placement, manager))) => match placement.admit_v2(manager, usher.pid) {
                Ok(cgroup) => Some(cgroup).inspect(|_| usher.release()),
                // An usher that has failed cannot be moved, and its reason is the one that counts.
                Err(error) => return Err(usher.abandon().unwrap_or(error)),
            },
            (v1, _) => v1.cloned(),
        };
        let mut init = usher.finish()?;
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
        let ruleset = init.expect(|report| matches!(report, Report::Waiting))?;
        self.hand_over(
            &init,
            &ruleset,
            user_namespace.as_ref(),
            cgroup.clone(),
            filter.errnos,
            is_the_engines,
        )?;
        // Only now: the device rules would have stopped init from making its devices.
        manager
            .map(|manager| cgroup::limit(&manager, &resources))
            .transpose()?;

        let state = State {
            agentrt: State::VERSION,
            id: self.dir.id.clone(),
            pid: init.pid,
            start_time: agentrt_warden::proc::stat(init.pid)
                .or_cannot("examine the container's process")?
                .start_time,
            bundle: self.bundle.dir.clone(),
            rootfs: self.prepared.rootfs.clone(),
            created: jiff::Timestamp::now().to_string(),
            annotations: self.annotations(),
            cgroup,
            poststart: listed(spec, Hooks::poststart),
            poststop: listed(spec, Hooks::poststop),
            gate: self
                .network
                .joined
                .as_ref()
                .map_or_else(|| self.dir.socket(), |joined| joined.socket.clone()),
            limits: profile.limits.clone(),
            process: process.clone(),
            context: context.clone(),
            filter: (&filter.program).into(),
            has_time_namespace: has(spec, LinuxNamespaceType::Time),
            rlimit_fallback,
        };
        self.await_warden(&state)?;
        self.dir.write_state(&state)?;
        options
            .pid_file
            .map(|path| write_whole(&path, init.pid.to_string().as_bytes()))
            .transpose()?;
        init.release();
        Ok(state)
    }

    /// Runs in the usher.
    fn enter(
        &self,
        v1: Option<&Cgroup>,
        rootfs_is_the_engines: bool,
        filter: &Program,
        user_namespace: Option<&OwnedFd>,
        rlimit_fallback: Option<(u64, u64)>,
    ) -> Result<Entry> {
        let Prepared {
            hardened, profile, ..
        } = &self.prepared;
        let (process, context) = (hardened.process().process(), hardened.context());
        let owner = context
            .outside_uid(context.user.uid)
            .zip(context.outside_gid(context.user.gid));
        let stage = self.dir.path.join("stage");
        fs::create_dir(&stage).at("create", &stage)?;
        let has_sysfs = self.network.sysfs.is_some();
        let tree = stage::build(&stage::Site {
            mounts: &hardened.mounts().mounts,
            rootfs: &self.prepared.rootfs,
            rootfs_is_the_engines,
            stage: &stage,
            scratch: &self.session.dir().join("scratch"),
            workspace_dir: &self.session.workspace_dir(),
            rootless: self.prepared.rootless,
            owner: owner.ok_or(Error::NotRunning)?,
            cwd: process.cwd(),
            sysfs: self.network.sysfs.as_ref().map(AsFd::as_fd),
            cgroup_v1: v1.filter(|_| has_sysfs),
        })?;
        v1.map(cgroup::join_v1).transpose()?;
        self.enter_pid_and_time()?;

        let mut greeting = String::new();
        if process.terminal() == Some(true)
            && self.prepared.caller.engine != agentrt_harden::Engine::Sandbox
        {
            let id = self.session.short_id();
            let held = hardened.workspaces().next().map(|it| {
                format!(
                    "changes in {} are held: see `agentrt diff {id}`, then `agentrt apply {id}`",
                    it.display()
                )
            });
            greeting = held.map_or(greeting, |line| {
                format!("agentrt: {}\n", text::plain(&line))
            });
        }
        let keep = |fd: &OwnedFd| fd.try_clone().or_cannot("keep a namespace");
        Ok(Entry {
            spec: launch::for_init(
                &self.prepared,
                &self.network,
                has_sysfs && cgroup::is_unified(),
            ),
            first: Some((tree.root, self.hook_state(None))),
            sealing: Sealing {
                process: process.clone(),
                inner_network: keep(&self.network.inner)?,
                user_namespace: user_namespace.map(keep).transpose()?,
                ruleset: Ruleset::New {
                    writable: tree.writable,
                    ptrace: profile.process.ptrace,
                },
                filter: filter.clone(),
                rlimits: launch::rlimits(process, rlimit_fallback),
                greeting,
            },
            staged: tree.report,
        })
    }

    /// The two namespaces that only a child enters.
    fn enter_pid_and_time(&self) -> Result<()> {
        let spec = self.prepared.hardened.spec();
        if has(spec, LinuxNamespaceType::Time) {
            let offsets = spec
                .linux()
                .iter()
                .flat_map(|linux| linux.time_offsets())
                .flatten();
            let line = |(clock, it): (_, &oci_spec::runtime::LinuxTimeOffset)| {
                format!(
                    "{clock} {} {}\n",
                    it.secs().unwrap_or(0),
                    it.nanosecs().unwrap_or(0)
                )
            };
            let made = unshare(UnshareFlags::NEWTIME).and_then(|()| {
                fs::write(
                    "/proc/self/timens_offsets",
                    offsets.map(line).collect::<String>(),
                )
            });
            made.or_cannot("make a time namespace")?;
        }
        let mut named = self.prepared.namespaces.iter();
        match named
            .find(|it| it.kind == LinuxNamespaceType::Pid && it.owner == NamespaceOwner::Agentrt)
        {
            Some(joined) => {
                move_into_link_name_space(joined.file.as_fd(), Some(LinkNameSpaceType::ProcessID))
                    .at("join", &joined.path)
            }
            None => unshare(UnshareFlags::NEWPID).or_cannot("make a pid namespace"),
        }
    }

    /// Gives init into the warden's care.
    fn hand_over(
        &self,
        init: &Launched,
        ruleset: &[OwnedFd],
        user_namespace: Option<&OwnedFd>,
        cgroup: Option<Cgroup>,
        errnos: BTreeMap<u32, i32>,
        rootfs_is_the_engines: bool,
    ) -> Result<()> {
        let (hardened, plan) = (&self.prepared.hardened, self.prepared.hardened.mounts());
        // Where the engine gives none, the host's resolver is the network's. The image's is hostile.
        let open = |engines: &Option<PathBuf>, hosts: &str| {
            File::open(engines.as_deref().unwrap_or(Path::new(hosts))).ok()
        };
        let (resolv_conf, hosts) = (
            open(&plan.resolv_conf, "/etc/resolv.conf"),
            open(&plan.hosts, "/etc/hosts"),
        );
        let writable = plan
            .mounts
            .iter()
            .filter(|it| rootfs_is_the_engines && it.kind == MountKind::Writable);
        let writable: Vec<_> = writable.map(|it| it.destination.clone()).collect();
        let rewrites = hardened
            .process()
            .changes()
            .iter()
            .map(Event::from)
            .chain(init.staged.events.iter().cloned());
        let adoption = Adoption {
            pid: init.pid,
            events: [self.start_record(init, cgroup.is_some())]
                .into_iter()
                .chain(rewrites)
                .collect(),
            cgroup,
            errnos,
            disk: Disk {
                uppers: init.staged.uppers.clone(),
                rootfs: (!writable.is_empty()).then(|| self.prepared.rootfs.clone()),
                writable,
            },
            outer: self.network.has_outer(&self.prepared),
            user_namespace: user_namespace.is_some(),
            resolv_conf: resolv_conf.is_some(),
            hosts: hosts.is_some(),
        };
        let mut fds: Vec<BorrowedFd<'_>> = vec![init.pidfd.as_fd(), init.channel.as_fd()];
        fds.extend(ruleset.iter().chain(user_namespace).map(AsFd::as_fd));
        fds.extend(resolv_conf.iter().chain(&hosts).map(AsFd::as_fd));
        // If the warden has failed, its answer says why.
        let _ = self.warden.send_with(&adoption, &fds);
        Ok(())
    }

    fn start_record(&self, init: &Launched, has_cgroup: bool) -> Event {
        let (
            Prepared {
                profile, caller, ..
            },
            meta,
        ) = (&self.prepared, self.session.meta());
        let user = self.prepared.hardened.context().user;
        let mut notes = init.staged.notes.clone();
        if self.prepared.rootless {
            notes.push(
                "rootless: renaming a directory that was in the workspace at the start gives EXDEV"
                    .into(),
            );
        }
        if !has_cgroup {
            notes.push("no cgroup is delegated, so the memory and pids limits are rlimits, and memory is per process".into());
        }
        let network = self
            .network
            .joined
            .as_ref()
            .map_or(&profile.network, |joined| &joined.pair.network);
        Event::Start {
            argv: meta.argv.clone(),
            profile: meta.profile.clone(),
            engine: meta.engine.clone(),
            user: format!("{}:{}", user.uid, user.gid),
            timeout: (!caller.is_pause).then_some(profile.limits.timeout.as_secs()),
            allow: network.allow.iter().map(ToString::to_string).collect(),
            notes,
        }
    }

    fn await_warden(&self, state: &State) -> Result<()> {
        let mut authority = None;
        loop {
            match self.warden.receive().or_cannot("hear the warden")? {
                Some(FromWarden::Opened { authority: made }) => authority = made,
                Some(FromWarden::Adopted) => break,
                Some(FromWarden::Failed(problem)) => return Err(Error::Reported(problem)),
                None => {
                    return Err(Error::Reported(
                        "the warden died while it was being set up".into(),
                    ));
                }
            }
        }
        if let Some(joined) = &self.network.joined {
            authority.clone_from(&joined.pair.authority);
            crate::exec::lend(&state.gate, self.prepared.hardened.process().loans())?;
        }
        authority.map_or(Ok(()), |it| {
            files::write_trust(&self.dir.own_dir(), &self.prepared, &self.bundle.spec, &it)
        })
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
