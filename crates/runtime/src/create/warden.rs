//! `create`'s side of the warden's set-up.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use agentrt_harden::{Engine, MountKind};
use agentrt_protocol::gate::GateConfig;
use agentrt_protocol::warden::{Adoption, Attachment, Cgroup, Disk, FromWarden, Setup};
use agentrt_protocol::{Event, channel, inside};

use agentrt_seal::filter::Watch;

use super::{Creation, Guards};
use crate::error::{Context, Error, Result};
use crate::launch::Launched;
use crate::prepare::{Prepared, Settings};
use crate::{files, trust};

/// The gate's user: nobody.
const GATE_USER: (u32, u32) = (65534, 65534);

impl Creation<'_> {
    pub(super) fn set_up_warden(&self, settings: &Settings) -> Result<()> {
        let Prepared {
            profile,
            hardened,
            caller,
            rootless,
            ..
        } = &self.prepared;
        let running = self.session.hold()?;
        let control = channel::listen(&self.dir.socket()).at("listen at", self.dir.socket())?;
        let sysctls = hardened
            .spec()
            .linux()
            .iter()
            .flat_map(|linux| linux.sysctl())
            .flatten();
        let gate = self.network.joined.is_none().then(|| GateConfig {
            session: self.session.short_id().into(),
            hostname: hardened.context().hostname.clone(),
            network: profile.network.clone(),
            secrets: profile.secrets.clone(),
            sysctls: sysctls
                .filter(|it| it.0.starts_with("net"))
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            user: (!rootless).then_some(GATE_USER),
        });
        // Where the engine gives none, the host's resolver is the network's. The image's is hostile.
        // Engines may write theirs later, but in place, as a container has them mounted by then.
        let open = |engines: &Option<PathBuf>, hosts: &str| {
            File::open(engines.as_deref().unwrap_or(Path::new(hosts))).ok()
        };
        let (resolv_conf, hosts) = (
            open(&hardened.mounts().resolv_conf, "/etc/resolv.conf"),
            open(&hardened.mounts().hosts, "/etc/hosts"),
        );
        let attachment = Attachment {
            outer: self.network.outer.is_some(),
            resolv_conf: resolv_conf.is_some(),
            hosts: hosts.is_some(),
        };
        // On a terminal the container starts with such a line, and `sandbox` ends with its own.
        let tells_of_changes = hardened.workspaces().next().is_some()
            && hardened.process().process().terminal() != Some(true)
            && matches!(
                caller.engine,
                Engine::Docker | Engine::Containerd | Engine::Podman
            );
        let setup = Setup {
            id: self.dir.id.clone(),
            data_dir: settings.data_dir.clone(),
            registry: settings.root.clone(),
            policy_file: files::directory(&self.dir.own_dir()).join(inside::POLICY),
            policy: self.policy(),
            limits: profile.limits.clone(),
            hooks: profile.hooks.clone(),
            has_deadline: !caller.is_pause,
            tells_of_changes,
            loans: gate
                .as_ref()
                .map_or(Vec::new(), |_| hardened.process().loans().into()),
            gate,
        };
        let mut fds = vec![control.as_fd(), running.as_fd(), self.network.inner.as_fd()];
        fds.extend(
            self.network
                .joined
                .as_ref()
                .map(|joined| joined.lease.as_fd()),
        );
        fds.extend(tells_of_changes.then(rustix::stdio::stderr));
        let mut attached = Vec::from_iter(self.network.outer.as_ref().map(AsFd::as_fd));
        attached.extend(resolv_conf.iter().chain(&hosts).map(AsFd::as_fd));
        self.warden
            .send_with(&setup, &fds)
            .and_then(|()| self.warden.send_with(&attachment, &attached))
            .or_cannot("reach the warden")
    }

    /// Waits until only the seal is left for `init`, and gives it into the warden's care.
    pub(super) fn hand_over(
        &self,
        init: &Launched,
        guards: &Guards,
        cgroup: Option<Cgroup>,
    ) -> Result<()> {
        let (hardened, plan) = (&self.prepared.hardened, self.prepared.hardened.mounts());
        let writable = plan
            .mounts
            .iter()
            .filter(|it| guards.rootfs_is_the_engines && it.kind == MountKind::Writable);
        let writable: Vec<_> = writable.map(|it| it.destination.clone()).collect();
        let rewrites = hardened
            .process()
            .changes()
            .iter()
            .map(Event::from)
            .chain(init.staged.events.iter().cloned());
        let adoption = Adoption {
            pid: init.pid,
            events: [self.start_record(init, guards)]
                .into_iter()
                .chain(rewrites)
                .collect(),
            cgroup,
            errnos: guards.filter.errnos.clone(),
            disk: Disk {
                uppers: init.staged.uppers.clone(),
                rootfs: (!writable.is_empty()).then(|| self.prepared.rootfs.clone()),
                writable,
                is_restart: self.is_restart,
            },
            exec_group: self.exec_group.is_some(),
            user_namespace: guards.user_namespace.is_some(),
            lookouts: init.lookouts.len(),
        };
        let ruleset = init.await_ruleset()?;
        let mut fds = vec![init.pidfd.as_fd(), init.channel.as_fd(), ruleset.as_fd()];
        fds.extend(self.exec_group.as_ref().map(AsFd::as_fd));
        fds.extend(guards.user_namespace.as_ref().map(AsFd::as_fd));
        // If the warden has failed, its answer says why.
        let _ = self.warden.send_with(&adoption, &fds);
        for (lookout, fds) in &init.lookouts {
            let _ = self
                .warden
                .send_with(lookout, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>());
        }
        Ok(())
    }

    fn start_record(&self, init: &Launched, guards: &Guards) -> Event {
        let (
            Prepared {
                profile,
                caller,
                rootless,
                ..
            },
            meta,
        ) = (&self.prepared, self.session.meta());
        let fallbacks = [
            (
                *rootless,
                "rootless: renaming a directory that was in the workspace at the start gives EXDEV",
            ),
            (
                guards.rlimit_fallback.is_some(),
                "no cgroup is delegated, so the memory and pids limits are rlimits, and memory is per process",
            ),
            (
                self.exec_group.is_none(),
                match Watch::WITHOUT_FANOTIFY {
                    Watch::Startup => {
                        "without fanotify, a command is recorded as it starts up, and a script by its interpreter"
                    }
                    _ => {
                        "without fanotify, commands are recorded through seccomp, where a signal can fail an execve with EINTR"
                    }
                },
            ),
        ];
        let fallbacks = fallbacks
            .into_iter()
            .filter(|it| it.0)
            .map(|it| it.1.into());
        let user = self.prepared.hardened.context().user;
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
            notes: fallbacks
                .chain(profile.doubts())
                .chain(init.staged.notes.iter().cloned())
                .collect(),
        }
    }

    /// Returns once the gate serves and has the secrets, and the container trusts its authority.
    pub(super) fn await_warden(&self, init: i32) -> Result<()> {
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
            crate::exec::lend(&joined.socket, self.prepared.hardened.process().loans())?;
        }
        let site = trust::Site {
            own_dir: &self.dir.own_dir(),
            pid: init,
            gate: &self.gate(),
        };
        let named = self
            .bundle
            .spec
            .process()
            .as_ref()
            .map(agentrt_harden::named_roots);
        site.furnish(
            &authority.unwrap_or_default(),
            self.prepared.files.as_ref(),
            &self.prepared.hardened.mounts().stores,
            &named.unwrap_or_default(),
        )
    }
}
