//! `create`'s side of the warden's set-up.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use agentrt_backend::{Child, Handover};
use agentrt_harden::{Engine, MountKind};
use agentrt_linux::Context;
use agentrt_linux::cgroup::Cgroup;
use agentrt_protocol::gate::{GateConfig, Sides};
use agentrt_protocol::helper::{Helper, NOBODY};
use agentrt_protocol::warden::{Adoption, Disk, FromWarden, NetworkSetup, PidNamespace, Setup};
use agentrt_protocol::{Event, Fd, channel, inside};
use agentrt_stage::Report;
use oci_spec::runtime::LinuxNamespaceType;
use serde::Serialize;
use tracing::debug;

use super::plan::Plan;
use crate::error::{Error, Result};
use crate::host::namespaces;
use crate::prepare::{Prepared, Settings};
use crate::{files, guide, trust};

/// A warden that has no container yet. It exits if this is dropped before it has one.
pub(super) struct Warden(Helper);

impl Warden {
    pub fn spawn(id: &str) -> Result<Self> {
        let helper = Helper::warden(id).or_cannot("start the warden")?;
        debug!(pid = helper.process.id(), "started the warden");
        Ok(Self(helper))
    }

    /// Gives it all that it needs to open the log and the gate.
    pub fn set_up(&self, plan: &Plan<'_>, settings: &Settings) -> Result<()> {
        let prepared = &plan.prepared;
        let session_lock = plan.session.hold()?;
        let socket = plan.dir.socket();
        let control = channel::listen(&socket).at("listen at", &socket)?;
        let stderr = match announces_changes(prepared) {
            true => Some(Fd::duplicate(io::stderr()).or_cannot("keep the standard error")?),
            false => None,
        };
        self.send(&Setup {
            id: plan.dir.id.clone(),
            data_dir: settings.data_dir.clone(),
            registry: settings.root.clone(),
            control: Fd::new(control),
            session_lock: Fd::duplicate(session_lock).or_cannot("keep the session's lock")?,
            policy_file: files::directory(&plan.dir.own_dir()).join(inside::POLICY),
            policy: plan.policy(),
            guide: guide::of(prepared),
            limits: prepared.profile.limits.clone(),
            hooks: prepared.profile.hooks.clone(),
            has_deadline: !prepared.caller.is_pause,
            stderr,
            network: network_setup(plan)?,
        });
        Ok(())
    }

    /// Gives it the container. `notes` are the backend's, for the start record.
    pub fn hand_over(
        &self,
        plan: &Plan<'_>,
        init: &Child,
        cgroup: Option<Cgroup>,
        notes: Vec<String>,
        staged: Report,
        backend: Handover,
    ) {
        let mut events = vec![start_record(plan, notes, staged.notes)];
        events.extend(
            plan.prepared
                .hardened
                .process()
                .changes()
                .iter()
                .map(Event::from),
        );
        events.extend(staged.events);
        events.extend(plan.prepared.closed_ports());
        self.send(&Adoption {
            pid: init.pid,
            pidfd: init.pidfd.clone(),
            cgroup,
            pid_namespace: pid_namespace(plan),
            events,
            disk: disk(plan, staged.uppers),
            masked: staged.masked,
            // Podman lets a commit come between a container's exit and its `delete`.
            restore_at_exit: plan
                .engine_layer
                .clone()
                .filter(|_| plan.prepared.caller.engine == Engine::Podman),
            backend,
        });
    }

    /// Returns once the inner network is set up, and the gate has the secrets. The value is the gate's
    /// certificate authority, unless the gate is another container's.
    pub fn await_authority(&self) -> Result<Option<String>> {
        match self.answer()? {
            FromWarden::Prepared { authority } => Ok(authority),
            _ => Err(out_of_turn()),
        }
    }

    /// Returns once the warden keeps the container.
    pub fn await_adoption(self) -> Result<()> {
        match self.answer()? {
            FromWarden::Adopted => Ok(()),
            _ => Err(out_of_turn()),
        }
    }

    fn answer(&self) -> Result<FromWarden> {
        match self.0.channel.receive() {
            Ok(Some(FromWarden::Failed(problem))) => Err(Error::Reported(problem)),
            Ok(Some(answer)) => Ok(answer),
            Ok(None) | Err(_) => Err(Error::Reported(
                self.0
                    .transcript
                    .explain("the warden died while it was being set up"),
            )),
        }
    }

    /// A failure shows in the next answer, with the warden's own reason if it gave one.
    fn send(&self, message: &impl Serialize) {
        if let Err(error) = self.0.channel.send(message) {
            debug!(%error, "cannot reach the warden");
            // It must not go on waiting for that message. If it has gone, there is nothing to shut down.
            let _ = self.0.channel.stream().shutdown(std::net::Shutdown::Write);
        }
    }
}

fn out_of_turn() -> Error {
    Error::Reported("the warden spoke out of turn".into())
}

/// Whether the container's standard error gets a last line about held changes. On a terminal it
/// starts with such a line instead, and `sandbox` ends with its own.
fn announces_changes(prepared: &Prepared) -> bool {
    let hardened = &prepared.hardened;
    hardened.workspaces().next().is_some()
        && hardened.process().process().terminal() != Some(true)
        && matches!(
            prepared.caller.engine,
            Engine::Docker | Engine::Containerd | Engine::Podman
        )
}

fn pid_namespace(plan: &Plan<'_>) -> PidNamespace {
    let mut asked = namespaces::listed(&plan.bundle.spec);
    if !plan.prepared.has_own_kernel {
        PidNamespace::Shared
    } else if asked.any(|(kind, _)| kind == LinuxNamespaceType::Pid) {
        PidNamespace::Refused
    } else {
        PidNamespace::InPlaceOfTheHosts
    }
}

fn network_setup(plan: &Plan<'_>) -> Result<NetworkSetup> {
    if let Some(joined) = &plan.network.joined {
        return Ok(NetworkSetup::Joined {
            lease: joined.lease.clone(),
        });
    }
    let Prepared {
        profile,
        hardened,
        rootless,
        ..
    } = &plan.prepared;
    let mut sysctls = Vec::from_iter(hardened.linux().sysctl().clone().unwrap_or_default());
    sysctls.retain(|(name, _)| name.starts_with("net"));
    let config = GateConfig {
        session: plan.session.short_id().into(),
        hostname: hardened.context().hostname.clone(),
        network: profile.network.clone(),
        secrets: profile.secrets.clone(),
        loopback: plan.prepared.caller.layout.as_ref().map(|it| it.loopback()),
        sysctls,
        user: (!rootless).then_some(NOBODY),
    };
    // Where the engine gives no such file, the host's serves, as the image's is hostile. An engine may
    // write its own later, but it does so in place, since a container has it mounted by then.
    let open = |engines: &Option<PathBuf>, hosts: &str| {
        File::open(engines.as_deref().unwrap_or(Path::new(hosts)))
            .ok()
            .map(Fd::new)
    };
    let sides = Sides {
        inner: plan.network.inner.clone(),
        outer: plan.network.outer.clone(),
        resolv_conf: open(&hardened.mounts().resolv_conf, "/etc/resolv.conf"),
        hosts: open(&hardened.mounts().hosts, "/etc/hosts"),
        roots: Fd::new(trust::reserve_bundle(&plan.dir.own_dir())?),
    };
    Ok(NetworkSetup::Own {
        config: Box::new(config),
        sides,
        loans: hardened.process().loans().into(),
    })
}

fn disk(plan: &Plan<'_>, uppers: Vec<PathBuf>) -> Disk {
    let mut writable = Vec::new();
    // A rootfs that is not the engine's takes its writes in one of the upper layers.
    if plan.engine_layer.is_some() {
        let mounts = plan.prepared.hardened.mounts().mounts.iter();
        writable.extend(
            mounts
                .filter(|it| it.kind == MountKind::Writable)
                .map(|it| it.destination.clone()),
        );
    }
    Disk {
        uppers,
        rootfs: (!writable.is_empty()).then(|| plan.prepared.rootfs.clone()),
        writable,
        is_restart: plan.is_restart,
    }
}

fn start_record(plan: &Plan<'_>, backend_notes: Vec<String>, stage_notes: Vec<String>) -> Event {
    let Prepared {
        profile,
        hardened,
        caller,
        rootless,
        ..
    } = &plan.prepared;
    let mut notes = Vec::new();
    if *rootless {
        notes.push(
            "rootless: renaming a directory that was in the workspace at the start gives EXDEV"
                .into(),
        );
    }
    notes.extend(backend_notes);
    notes.extend(profile.doubts());
    notes.extend(stage_notes);

    let network = match &plan.network.joined {
        Some(joined) => &joined.shared.network,
        None => &profile.network,
    };
    let meta = plan.session.meta();
    let user = hardened.context().user;
    Event::Start {
        argv: meta.argv.clone(),
        profile: meta.profile.clone(),
        engine: meta.engine.clone(),
        user: format!("{}:{}", user.uid, user.gid),
        timeout: (!caller.is_pause).then_some(profile.limits.timeout.as_secs()),
        allow: network.allow.iter().map(ToString::to_string).collect(),
        isolation: profile.isolation,
        walls: plan.prepared.backend().walls(),
        notes,
    }
}
