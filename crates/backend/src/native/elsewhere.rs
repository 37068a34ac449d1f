//! A container that is described on one kernel and launched on another, as in a virtual machine.
//!
//! A description is plain data. It holds no secret, and no path of the host.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use agentrt_harden::{HardenedProcess, IdMap};
use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::{Context, proc};
use agentrt_protocol::Fd;
use agentrt_seal::filter::{self, ExecNotice};
use agentrt_seal::syscall::Arch;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use libcontainer::container::State as HookState;
use oci_spec::runtime::{Linux, LinuxNamespace, LinuxNamespaceType as Type, Process, Root, Spec};
use serde::{Deserialize, Serialize};

use super::create::make_user_namespace;
use super::executor::{Ruleset, Sealing};
use super::launch::{First, Launch};
use super::messages::{Admission, Entered, Handover};
use super::{exec, recorder, translate};
use crate::{Blueprint, CgroupEntry, Error, ProcessOptions, Result, Streams, rlimits};

/// The container's own command, or an exec's.
#[derive(Serialize, Deserialize)]
pub(crate) struct Command {
    /// What libcontainer is to do.
    spec: Spec,
    groups: Option<Vec<u32>>,
    /// As hardened.
    process: Process,
    /// Renames the sandbox user, for an exec as another.
    id_map: Option<IdMap>,
    pretends: bool,
    greeting: String,
}

/// What all of a container's commands are sealed with.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Container {
    filter: Vec<(u16, u8, u8, u32)>,
    errnos: BTreeMap<u32, i32>,
    /// The spec's `readonlyPaths`.
    read_only: Vec<String>,
    allows_ptrace: bool,
}

/// A new process's streams.
#[derive(Serialize, Deserialize)]
pub(crate) enum Wiring {
    Given([Fd; 3]),
    Terminal {
        /// The terminal's master is sent over it.
        socket: Fd,
        /// Takes the terminal's place as the standard input.
        input: Option<Fd>,
    },
}

/// The kernel on which they are launched.
pub(crate) struct Kernel<'a> {
    pub container: Container,
    pub cgroup: &'a Cgroup,
    /// A private directory.
    pub state_dir: &'a Path,
}

pub(crate) fn describe(blueprint: &Blueprint<'_>) -> Result<(Container, Command)> {
    let hardened = blueprint.hardened;
    let asked = hardened.linux();
    let seccomp = asked.seccomp().clone().unwrap_or_default();
    let filter = filter::compile(&seccomp, Arch::NATIVE, ExecNotice::OnExecveat)?;
    let container = Container {
        filter: (&filter.program).into(),
        errnos: filter.errnos,
        read_only: asked.readonly_paths().clone().unwrap_or_default(),
        allows_ptrace: blueprint.profile.process.ptrace,
    };

    // The pid namespace is made for libcontainer, and the network is the whole kernel's.
    let namespaces = [Type::Mount, Type::Ipc, Type::Uts, Type::Cgroup].map(|kind| {
        let mut namespace = LinuxNamespace::default();
        namespace.set_typ(kind);
        namespace
    });
    let mut linux = Linux::default();
    linux
        .set_namespaces(Some(namespaces.into()))
        .set_resources(None)
        .set_masked_paths(asked.masked_paths().clone())
        .set_readonly_paths(None)
        .set_sysctl(asked.sysctl().clone())
        .set_personality(asked.personality().clone())
        .set_rootfs_propagation(Some("private".into()));
    let mut root = Root::default();
    root.set_readonly(Some(!hardened.mounts().is_image_writable()));
    let process = hardened.process().process();
    let context = hardened.context().without_id_map();
    let mut spec = Spec::default();
    spec.set_linux(Some(linux))
        .set_root(Some(root))
        .set_hostname(Some(context.hostname.clone()))
        .set_domainname(hardened.spec().domainname().clone())
        .set_process(Some(translate::process(process, &context)))
        .set_mounts(Some(translate::unstaged_mounts(
            hardened,
            &context,
            blueprint.network.has_sysfs,
        )));
    let command = Command {
        spec,
        groups: None,
        process: process.clone(),
        id_map: None,
        pretends: hardened.process().pretends(),
        greeting: blueprint.options.greeting.clone(),
    };
    Ok((container, command))
}

pub(crate) fn describe_exec(
    hardened: &HardenedProcess,
    context: &agentrt_harden::Context,
    greeting: String,
) -> Command {
    let context = context.without_id_map();
    let renamed = context.renamed_to(hardened.process().user());
    let context = renamed.unwrap_or(context);
    let (spec, groups) = translate::for_exec(hardened, &context);
    Command {
        spec,
        groups,
        process: hardened.process().clone(),
        id_map: context.id_map,
        pretends: hardened.pretends(),
        greeting,
    }
}

impl Kernel<'_> {
    /// Returns the pid of the first process, which is the caller's child, and what its monitor needs. `writable` are the
    /// mounts in `root` that it may write to. The caller must have one thread.
    pub fn launch_first(
        &self,
        command: Command,
        wiring: Wiring,
        root: PathBuf,
        writable: Vec<OwnedFd>,
    ) -> Result<(i32, Fd, Handover)> {
        let fanotify = recorder::new_group().ok_or(Error::Usage(
            "the guest's kernel cannot record commands; use one with CONFIG_FANOTIFY_ACCESS_PERMISSIONS",
        ))?;
        let network = proc::namespace(1, "net").or_cannot("keep the network")?;
        let network = Fd::new(network);
        let ruleset = Ruleset::New {
            writable,
            read_only: self.container.read_only.clone(),
            allows_ptrace: self.container.allows_ptrace,
        };
        let mut launch = self.launch(command, wiring, network.clone(), ruleset)?;
        launch.first = Some(First {
            root,
            hook_state: HookState::default(),
        });
        let launched = launch
            .spawn(|| Ok(unshare(UnshareFlags::NEWPID).or_cannot("make a pid namespace")?))?;
        let ruleset = launched.await_ruleset()?;
        let pidfd = launched.child.pidfd.clone();
        let handover = Handover {
            channel: Fd::new(launched.channel),
            admission: Admission {
                init: pidfd.clone(),
                inner_network: network,
                ruleset,
                user_namespace: None,
            },
            errnos: self.container.errnos.clone(),
            fanotify: Some(Fd::duplicate(fanotify).or_cannot("keep the fanotify group")?),
        };
        Ok((launched.child.release(), pidfd, handover))
    }

    /// The process is the caller's child. The caller must have one thread.
    pub fn launch_exec(
        &self,
        mut command: Command,
        wiring: Wiring,
        admission: Admission,
    ) -> Result<Entered> {
        let groups = command.groups.take();
        let ruleset = Ruleset::Kept(admission.ruleset);
        let launch = self.launch(command, wiring, admission.inner_network, ruleset)?;
        let launched = launch.spawn(|| exec::enter(&admission.init, false, groups))?;
        Ok(Entered {
            pidfd: launched.child.pidfd.clone(),
            pid: launched.child.release(),
            channel: Fd::new(launched.channel),
        })
    }

    fn launch(
        &self,
        mut command: Command,
        wiring: Wiring,
        network: Fd,
        ruleset: Ruleset,
    ) -> Result<Launch<'_>> {
        let keep = |stream: Fd| stream.take().or_cannot("keep a stream");
        let (streams, input) = match wiring {
            Wiring::Given(given) => {
                let [input, output, errors] = given.map(keep);
                (Streams::Given([input?, output?, errors?]), None)
            }
            Wiring::Terminal { socket, input } => {
                command.process.set_terminal(Some(true));
                (Streams::Console(keep(socket)?), input)
            }
        };
        let user_namespace = command.id_map.as_ref().map(make_user_namespace);
        Ok(Launch {
            spec: command.spec,
            first: None,
            state_dir: self.state_dir,
            cgroup: CgroupEntry::Existing(self.cgroup),
            options: ProcessOptions {
                streams,
                // The engine's score is about the host's memory. The launcher's own must not be inherited.
                oom_score_adj: Some(0),
                greeting: command.greeting,
                ..ProcessOptions::default()
            },
            sealing: Sealing {
                rlimits: rlimits::of(&command.process, None),
                process: command.process,
                inner_network: network,
                user_namespace: user_namespace.transpose()?,
                ruleset,
                filter: self.container.filter.as_slice().into(),
                pretends: command.pretends,
                input,
            },
            warden: None,
        })
    }
}
