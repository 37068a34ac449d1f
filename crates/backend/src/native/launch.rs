//! Gets a process into a container.
//!
//! ```text
//! launcher ─fork─▶ intermediate: cgroup, namespaces ─fork─▶ libcontainer's init process ─▶ executor ─▶ seal
//! ```
//!
//! The intermediate process is there because a process enters a pid namespace only by being born in it.
//! Its child becomes the launcher's, and so the engine's when the launcher exits.
//!
//! This takes the place of libcontainer's builders. They read the spec from the bundle again, lose the
//! errors of the last steps, and cannot go without a cgroup.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::{Context, unless_gone};
use agentrt_protocol::launch::{Go, Report};
use agentrt_protocol::{Channel, Fd};
use agentrt_sys::process::{fork, fork_into, fork_sibling, new_session_keyring};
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
use rustix::process::{DumpableBehavior, Pid, WaitOptions, set_dumpable_behavior, waitpid};
use tracing::debug;

use super::executor::{Executor, Sealing};
use super::rlimits;
use crate::{CgroupEntry, Child, Error, ProcessOptions, Result, Streams};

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

/// What the intermediate process reports: its child's pid, or why there is none.
type Forked = std::result::Result<i32, String>;

impl Launch<'_> {
    /// `enter_namespaces` runs in the intermediate process, once that is in the cgroup.
    pub fn spawn(self, enter_namespaces: impl FnOnce() -> Result<()>) -> Result<Launched> {
        let cgroup_entry = self.cgroup;
        let (to_intermediate, intermediates_end) = Channel::pair().or_cannot("make a channel")?;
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

        let mut our_ends = Some((to_intermediate, channel));
        let intermediate = || {
            // Our children must notice our death, so they may not hold our ends of their channels.
            drop(our_ends.take());
            let closed = hook_answers
                .close()
                .or_cannot("close a channel")
                .map_err(Error::from);
            let outcome = closed.and_then(|()| {
                self.be_intermediate(&intermediates_end, &mut ends, enter_namespaces)
            });
            let forked: Forked = outcome.map_err(|error| error.to_string());
            i32::from(intermediates_end.send(&forked).is_err())
        };
        let intermediate = match cgroup_entry {
            CgroupEntry::Existing(Cgroup::V2(directory)) => fork_into(
                File::open(directory).at("open", directory)?.as_fd(),
                intermediate,
            ),
            _ => fork(intermediate),
        };
        let intermediate = intermediate.or_cannot("start a process in the container")?;
        // Likewise, we must notice theirs. libcontainer's channels do not close when they are dropped.
        ends.hook_requests
            .close()
            .and(ends.hook_answers.close())
            .or_cannot("close a channel")?;
        drop((ends, intermediates_end));
        let (to_intermediate, channel) = our_ends.ok_or(Error::Died)?;

        let outcome = follow_intermediate(intermediate, to_intermediate, cgroup_entry);
        // It has reported, or exits as its channel has closed. Its status says nothing more.
        let _ = waitpid(Some(intermediate), WaitOptions::empty());
        let (pid, cgroup) = outcome?;
        debug!(pid, "started a process in the container");
        let child = Child::new(pid).or_cannot("open the container's process")?;
        Ok(Launched {
            child,
            channel,
            cgroup,
            hook_requests,
            hook_answers,
        })
    }

    /// Runs in the intermediate process. Returns the pid of its child.
    fn be_intermediate(
        self,
        launcher: &Channel,
        ends: &mut Ends,
        enter_namespaces: impl FnOnce() -> Result<()>,
    ) -> Result<i32> {
        match self.cgroup {
            CgroupEntry::Existing(cgroup @ Cgroup::V1(_)) => cgroup.join_v1()?,
            CgroupEntry::Around(_) => {
                let Some(Go) = launcher.receive().or_cannot("hear the launcher")? else {
                    return Err(Error::NotRunning);
                };
            }
            CgroupEntry::Existing(Cgroup::V2(_)) | CgroupEntry::NoCgroup => {}
        }
        // This comes before the namespaces, as the container's /proc does not show this process.
        if let Some(score) = self.options.oom_score_adj {
            fs::write("/proc/self/oom_score_adj", score.to_string())
                .or_cannot("set the OOM score")?;
        }
        if self.options.new_keyring {
            new_session_keyring().or_cannot("make a session keyring")?;
        }
        enter_namespaces()?;
        rlimits::raise_hard_limits(&self.sealing.rlimits)?;
        // The workload can see the child, and must not reach its descriptors or memory.
        set_dumpable_behavior(DumpableBehavior::NotDumpable).or_cannot("hide the process")?;

        let child = fork_sibling(|| {
            let failure = self.be_init(ends);
            // If the launcher has gone too, nobody is left to tell.
            let _ = ends.launcher.send(&Report::Failed(failure.to_string()));
            1
        });
        Ok(child
            .or_cannot("start a process in the container")?
            .as_raw_nonzero()
            .get())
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

/// Returns the pid of the intermediate process's child, and the cgroup that it is in.
fn follow_intermediate(
    pid: Pid,
    channel: Channel,
    entry: CgroupEntry<'_>,
) -> Result<(i32, Option<Cgroup>)> {
    let cgroup = match entry {
        CgroupEntry::NoCgroup => None,
        CgroupEntry::Existing(cgroup) => Some(cgroup.clone()),
        CgroupEntry::Around(make_around) => {
            let cgroup = make_around(pid.as_raw_nonzero().get())?;
            channel.send(&Go).map_err(|_| Error::Died)?;
            Some(cgroup)
        }
    };
    match channel
        .receive::<Forked>()
        .or_cannot("hear the container's process")?
    {
        Some(Ok(child)) => Ok((child, cgroup)),
        Some(Err(problem)) => Err(Error::Reported(problem)),
        None => Err(Error::Died),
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
