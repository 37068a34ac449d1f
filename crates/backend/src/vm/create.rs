//! A container's first process, and with it the machine itself.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agentrt_harden::{MountKind, PlannedMount};
use agentrt_linux::Context;
use agentrt_protocol::{Channel, Fd, channel};
use agentrt_seal::filter::{self, ExecNotice};
use agentrt_seal::syscall::Arch;
use oci_spec::runtime::{LinuxDeviceCgroup, LinuxDeviceType, LinuxResources};
use rustix::fs::{major, minor};
use tracing::debug;

use super::initramfs::BootFiles;
use super::messages::{First, Handover, Setup, Task};
use super::parts::{KVM, Parts};
use super::size::Size;
use super::{EXEC_SOCKET, Limits, State};
use crate::native::elsewhere;
use crate::spawn::Spawn;
use crate::stand_in::jail::Site;
use crate::stand_in::{self, StandIn, streams};
use crate::{Blueprint, Created, Result, rlimits};

/// For the threads of QEMU, virtiofsd and the hub. The guest keeps the container's own limit.
const HOSTS_PIDS: i64 = 8192;
const EMULATED: &str = "the machine is emulated, and QEMU's makers do not count an emulated one as a security boundary";

pub(super) fn create(blueprint: Blueprint<'_>) -> Result<Created> {
    let hardened = blueprint.hardened;
    let (memory, pids) = rlimits::memory_and_pids(hardened);
    let parts = Parts::find(&blueprint.profile.vm)?;
    let is_emulated = parts.is_emulated;
    let mut resources = hardened.resources();
    let processors = std::thread::available_parallelism().map_or(1, |it| it.get() as u64);
    let size = Size::within(
        rlimits::at_most_the_hosts(memory),
        resources.cpu().as_ref(),
        processors,
        is_emulated,
    );
    let boot_files = BootFiles::in_cache(&blueprint.data_dir.join("vm"), &parts)?;
    debug!(?size, kernel = ?parts.kernel, "chose the machine");

    // Describe the container for the guest. The engine's own filter is for that, and could starve QEMU.
    let (container, command) = elsewhere::describe(&blueprint)?;
    let filter = filter::compile(
        &agentrt_harden::own_filter(),
        Arch::NATIVE,
        ExecNotice::Never,
    )?;
    let staged = &blueprint.root.mounts;
    let mut writable = places(staged, |it| it.kind.is_writable());
    writable.extend(hardened.mounts().is_image_writable().then(|| "/".into()));
    let setup = Setup {
        container,
        mounts: Vec::new(),
        in_memory: places(staged, is_only_memory),
        writable,
        has_sysfs: staged.iter().any(|it| it.kind == MountKind::Sysfs),
        pids,
        most_files: 0,
    };

    // Start the holder. It builds the jail, in which the attendant boots the machine.
    let spawn = Spawn::new(blueprint.cgroup, &blueprint.options);
    let execs = blueprint.state_dir.join(EXEC_SOCKET);
    let (observations, hubs_end) = Channel::pair().or_cannot("make a channel")?;
    let ingress = blueprint.profile.network.ports.iter().copied();
    let first = First {
        site: Site::of(&blueprint)?,
        parts,
        boot_files,
        size,
        id_map: hardened.context().id_map.clone(),
        writable: blueprint.root.writable.into_iter().map(Fd::new).collect(),
        filter: (&filter.program).into(),
        signals: stand_in::listen_for_signals(blueprint.state_dir)?,
        execs: Fd::new(channel::listen(&execs).at("listen at", &execs)?),
        observations: Fd::new(hubs_end),
        ingress: ingress.filter(|_| blueprint.owns_gate).collect(),
        streams: streams::open(blueprint.options.streams, hardened.process().process())
            .or_cannot("open the command's streams")?,
        setup,
        command,
    };
    let task = stand_in::Task::Vm(Task::First(first.into()));
    let staged = &blueprint.root.mount_namespace;
    let (holder, cgroup) = StandIn::holder(spawn, blueprint.title, staged, task)?;
    let jail = holder.await_jail()?;
    debug!("built the jail; waiting for the guest");
    (blueprint.run_hooks)(holder.child.pid)?;
    let (init, first) = holder.await_command()?;

    let hosts_pids = resources.pids_mut().get_or_insert_default();
    hosts_pids.set_limit(HOSTS_PIDS);
    if !is_emulated {
        allow_kvm(&mut resources)?;
    }
    let handover = Handover {
        first,
        jail,
        observations: Fd::new(observations),
    };
    let vm = Limits { memory, pids };
    Ok(Created {
        init,
        cgroup,
        resources,
        notes: Vec::from_iter(is_emulated.then(|| EMULATED.into())),
        state: crate::State::Vm(State { vm }),
        handover: crate::Handover::Vm(handover),
    })
}

fn places(mounts: &[PlannedMount], is_wanted: impl Fn(&PlannedMount) -> bool) -> Vec<PathBuf> {
    let wanted = mounts.iter().filter(|mount| is_wanted(mount));
    wanted.map(|mount| mount.destination.clone()).collect()
}

/// On the host, what the workload writes there would count against the container on top of the guest's memory.
fn is_only_memory(mount: &PlannedMount) -> bool {
    match mount.kind {
        MountKind::Dev | MountKind::Tmpfs { writable: true, .. } => true,
        MountKind::Plain { writable: true, .. } => mount.destination == Path::new("/dev/shm"),
        _ => false,
    }
}

fn allow_kvm(resources: &mut LinuxResources) -> Result<()> {
    let number = std::fs::metadata(KVM).at("examine", KVM)?.rdev();
    let mut rule = LinuxDeviceCgroup::default();
    rule.set_allow(true)
        .set_typ(Some(LinuxDeviceType::C))
        .set_major(Some(major(number).into()))
        .set_minor(Some(minor(number).into()))
        .set_access(Some("rw".into()));
    resources.devices_mut().get_or_insert_default().push(rule);
    Ok(())
}
