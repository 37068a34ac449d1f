//! Gets a process into a container, and has libcontainer take it as far as the executor.
//!
//! This takes the place of libcontainer's builders. They read the spec from the bundle again, lose the
//! errors of the last steps, and cannot go without a cgroup.

use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::{Context, unless_gone};
use agentrt_protocol::launch::Report;
use agentrt_protocol::{Channel, Fd};
use libcgroups::common::CgroupConfig;
use libcontainer::container::{Container, State as HookState};
use libcontainer::notify_socket::NotifyListener;
use libcontainer::process::args::{ContainerArgs, ContainerType};
use libcontainer::process::channel::{
    InitReceiver, InitSender, MainReceiver, MainSender, init_channel, main_channel,
};
use libcontainer::process::init::container_init_process;
use libcontainer::syscall::syscall::SyscallType;
use oci_spec::runtime::Spec;

use super::executor::{Executor, Sealing};
use crate::spawn::Spawn;
use crate::{CgroupEntry, Child, Error, ProcessOptions, Result, Streams, rlimits};

pub(super) struct Launch<'a> {
    /// What libcontainer is to do.
    pub spec: Spec,
    /// `None` for an exec.
    pub first: Option<First>,
    pub state_dir: &'a Path,
    pub cgroup: CgroupEntry<'a>,
    pub options: ProcessOptions,
    pub sealing: Sealing,
    /// The warden that the process will talk to, if that may be of another release.
    pub warden: Option<&'a Channel>,
}

/// What only a container's first process needs.
pub(super) struct First {
    /// The staged root, to change into.
    pub root: PathBuf,
    /// What `createContainer` hooks are told.
    pub hook_state: HookState,
}

/// A process on its way to the seal.
pub(super) struct Launched {
    pub child: Child,
    pub channel: Channel,
    pub cgroup: Option<Cgroup>,
    hook_requests: MainReceiver,
    hook_answers: InitSender,
}

/// The new process's ends of its channels.
struct Ends {
    launcher: Channel,
    notify: NotifyListener,
    hook_requests: MainSender,
    hook_answers: InitReceiver,
}

impl Launch<'_> {
    /// `enter_namespaces` runs in the intermediate process, once that is in the cgroup.
    pub fn spawn(mut self, enter_namespaces: impl FnOnce() -> Result<()>) -> Result<Launched> {
        let (channel, mut launcher) = Channel::pair().or_cannot("make a channel")?;
        if let Some(warden) = self.warden {
            launcher.speak_like(warden);
        }
        let (their_requests, hook_requests) = main_channel().or_cannot("make a channel")?;
        let (hook_answers, their_answers) = init_channel().or_cannot("make a channel")?;
        let mut ends = Ends {
            launcher,
            notify: listener_with_a_connection_pending(self.state_dir)?,
            hook_requests: their_requests,
            hook_answers: their_answers,
        };

        let mut channel = Some(channel);
        let sub_cgroups = std::mem::take(&mut self.options.sub_cgroups);
        let limits = self.sealing.rlimits.clone();
        let prepare = || {
            // The process must notice our death, so it may not hold our ends of its channels.
            drop(channel.take());
            hook_answers.close().or_cannot("close a channel")?;
            enter_namespaces()?;
            // This comes after the cgroup namespace is made, whose root must be the container's cgroup.
            for mut processes in &sub_cgroups {
                processes.write_all(b"0").or_cannot("enter the cgroup")?;
            }
            rlimits::raise_hard_limits(&limits)
        };
        let (child, cgroup) = Spawn::new(self.cgroup, &self.options).start(prepare, || {
            let failure = self.be_init(&mut ends);
            // If the launcher has gone too, nobody is left to tell.
            let _ = ends.launcher.send(&Report::Failed(failure.to_string()));
            1
        })?;
        // Likewise, we must notice its death. libcontainer's channels do not close when they are dropped.
        ends.hook_requests
            .close()
            .and(ends.hook_answers.close())
            .or_cannot("close a channel")?;
        Ok(Launched {
            child,
            channel: channel.ok_or(Error::Died)?,
            cgroup,
            hook_requests,
            hook_answers,
        })
    }

    /// Runs in the new process, and returns only if that fails.
    fn be_init(self, ends: &mut Ends) -> Error {
        let launcher = match ends.launcher.try_clone().or_cannot("keep the channel") {
            Ok(launcher) => launcher,
            Err(error) => return error.into(),
        };
        let streams = &self.options.streams;
        let [stdin, stdout, stderr] = match streams {
            Streams::Given(fds) => fds.each_ref().map(|fd| Some(fd.as_raw_fd())),
            _ => [None; 3],
        };
        let (container_type, rootfs, container) = match self.first {
            Some(First { root, hook_state }) => (
                ContainerType::InitContainer,
                root,
                Some(Container {
                    state: hook_state,
                    ..Container::default()
                }),
            ),
            None => (
                ContainerType::TenantContainer { exec_notify_fd: -1 },
                PathBuf::new(),
                None,
            ),
        };
        let executor = Executor {
            sealing: Rc::new(self.sealing),
            launcher: Rc::new(launcher),
            greeting: self.options.greeting,
            plain_newlines: self.options.plain_newlines,
        };
        let arguments = ContainerArgs {
            container_type,
            syscall: SyscallType::Linux,
            spec: Rc::new(self.spec),
            rootfs,
            console_socket: match streams {
                Streams::Console(socket) => Some(socket.as_raw_fd()),
                _ => None,
            },
            notify_listener: ends.notify.clone(),
            preserve_fds: 0,
            container,
            user_ns_config: None,
            // Only libcontainer's own intermediate process reads this.
            cgroup_config: CgroupConfig {
                cgroup_path: PathBuf::new(),
                systemd_cgroup: false,
                container_name: String::new(),
            },
            detached: true,
            executor: Box::new(executor),
            no_pivot: false,
            stdin,
            stdout,
            stderr,
            as_sibling: false,
            pid_file: None,
        };
        let outcome =
            container_init_process(&arguments, &mut ends.hook_requests, &mut ends.hook_answers);
        // libcontainer may have closed the listener and the streams by their numbers.
        std::mem::forget((arguments, self.options.streams));
        match outcome.or_cannot("set the container's process up") {
            Err(error) => error.into(),
            Ok(()) => Error::NotRunning,
        }
    }
}

/// libcontainer waits for a connection to such a socket, which stands for `start`. Our process waits later,
/// in the executor, so this socket has its connection already and libcontainer passes straight on.
fn listener_with_a_connection_pending(state_dir: &Path) -> Result<NotifyListener> {
    let path = state_dir.join(format!("notify-{}.sock", std::process::id()));
    unless_gone(fs::remove_file(&path)).at("remove", &path)?;
    // It changes the directory and back, which fails if ours has been deleted.
    std::env::set_current_dir("/").or_cannot("leave the bundle")?;
    let listener = NotifyListener::new(&path).at("listen at", &path)?;
    Channel::connect(&path).at("connect to", &path)?;
    fs::remove_file(&path).at("remove", &path)?;
    Ok(listener)
}

impl Launched {
    /// Calls `run_hooks` when the mounts are made, and the root not yet changed.
    pub fn at_hooks(
        &mut self,
        run_hooks: impl FnOnce(i32) -> std::result::Result<(), agentrt_linux::Error>,
    ) -> Result<()> {
        // Either call fails only if the process has failed, and then its next report says why.
        if self.hook_requests.wait_for_hook_request().is_ok() {
            run_hooks(self.child.pid)?;
            // If init has died meanwhile, the next step reads its reason.
            let _ = self.hook_answers.hook_done();
        }
        Ok(())
    }

    /// Waits until only the seal is left for a first process, and returns its Landlock ruleset.
    pub fn await_ruleset(&self) -> Result<Fd> {
        match self
            .channel
            .receive()
            .or_cannot("hear the container's process")?
        {
            Some(Report::Ready { ruleset }) => Ok(ruleset),
            Some(Report::Failed(problem)) => Err(Error::Reported(problem)),
            Some(Report::Sealed { .. }) | None => Err(Error::Died),
        }
    }
}
