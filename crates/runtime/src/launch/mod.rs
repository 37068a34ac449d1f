//! Gets a process into a container.
//!
//! ```text
//! launcher ─fork─▶ usher: mounts or namespaces, cgroup ─fork─▶ libcontainer's init process ─▶ seal
//! ```
//!
//! The usher is there because a process enters a pid namespace only by being born in it. Its child
//! becomes the launcher's, and so the shim's when the launcher exits.

mod executor;
mod limits;
mod translate;

use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use agentrt_protocol::Channel;
use agentrt_protocol::launch::{Go, Report, Staged};
use agentrt_protocol::warden::Lookout;
use libcgroups::common::CgroupConfig;
use libcontainer::container::Container;
use libcontainer::notify_socket::NotifyListener;
use libcontainer::process::args::{ContainerArgs, ContainerType};
use libcontainer::process::channel::{
    InitReceiver, InitSender, MainReceiver, MainSender, init_channel, main_channel,
};
use libcontainer::process::init::container_init_process;
use libcontainer::syscall::syscall::SyscallType;
use oci_spec::runtime::Spec;
use rustix::fs::FileType;
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, WaitOptions, pidfd_open, waitpid};

pub(crate) use executor::{Ruleset, Sealing};
pub(crate) use limits::rlimits;
pub(crate) use translate::{for_exec, for_init, has_early_hooks, outside_ids};

use crate::error::{Context, Error, Result};

/// The standard streams of a new process.
#[derive(Default)]
pub enum Streams {
    /// Ours.
    #[default]
    Inherited,
    /// A new terminal, whose master is sent over this socket.
    Console(OwnedFd),
    Given([OwnedFd; 3]),
}

/// What the usher has made ready for its child.
pub(crate) struct Entry {
    /// What libcontainer is to do.
    pub spec: Spec,
    /// For a container's first process: its root, and what `createContainer` hooks are told.
    pub first: Option<(PathBuf, libcontainer::container::State)>,
    pub sealing: Sealing,
    pub staged: Staged,
    pub lookouts: Vec<Posted>,
}

/// A lookout, with its source and its mask.
pub(crate) type Posted = (Lookout, Vec<OwnedFd>);

pub(crate) struct Launch<'a> {
    pub state_dir: &'a Path,
    pub streams: Streams,
    /// A cgroup v2 directory to start in.
    pub cgroup: Option<BorrowedFd<'a>>,
    pub oom_score_adj: Option<i32>,
    pub new_keyring: bool,
}

/// An usher at work.
pub(crate) struct Usher {
    pub pid: Pid,
    reports: Channel,
    process: Channel,
    hook_requests: MainReceiver,
    hook_answers: InitSender,
}

/// A process on its way. Dropping it before [`Self::release`] kills it.
pub(crate) struct Launched {
    pub pid: i32,
    pub pidfd: OwnedFd,
    pub channel: Channel,
    pub staged: Staged,
    pub lookouts: Vec<Posted>,
    hook_requests: MainReceiver,
    hook_answers: InitSender,
    released: bool,
}

impl Launch<'_> {
    /// Forks the usher, which runs `prepare` and then waits for [`Usher::finish`].
    pub fn begin(self, prepare: impl FnOnce() -> Result<Entry>) -> Result<Usher> {
        refuse_directories(&self.streams)?;
        let notify = self.notify_listener()?;
        let (reports, to_launcher) = Channel::pair().or_cannot("make a channel")?;
        let (process, from_process) = Channel::pair().or_cannot("make a channel")?;
        let (mut hook_asker, hook_requests) = main_channel().or_cannot("make a channel")?;
        let (hook_answers, mut hook_hearer) = init_channel().or_cannot("make a channel")?;

        let mut ours = Some((reports, process));
        let usher = || {
            // Or our children would never notice the launcher's death.
            drop(ours.take());
            let _ = hook_answers.close();
            let report = self.usher(prepare, &to_launcher, |entry| {
                let failure = enter(
                    entry,
                    &self.streams,
                    notify,
                    &from_process,
                    &mut hook_asker,
                    &mut hook_hearer,
                );
                let _ = from_process.send(&Report::Failed(failure.to_string()));
                1
            });
            to_launcher
                .send(&report.unwrap_or_else(|error| Report::Failed(error.to_string())))
                .is_err()
                .into()
        };
        let pid = match self.cgroup {
            Some(cgroup) => agentrt_sys::process::fork_into(cgroup, usher),
            None => agentrt_sys::process::fork(usher),
        };
        let pid = pid.or_cannot("start a process in the container")?;
        let _ = (hook_asker.close(), hook_hearer.close());
        let (reports, process) =
            ours.ok_or_else(|| Error::Reported("the launcher lost its channels".into()))?;
        Ok(Usher {
            pid,
            reports,
            process,
            hook_requests,
            hook_answers,
        })
    }

    fn usher(
        &self,
        prepare: impl FnOnce() -> Result<Entry>,
        launcher: &Channel,
        child: impl FnOnce(Entry) -> i32,
    ) -> Result<Report> {
        if let Some(score) = self.oom_score_adj {
            fs::write("/proc/self/oom_score_adj", score.to_string())
                .or_cannot("set the OOM score")?;
        }
        if self.new_keyring {
            agentrt_sys::process::new_session_keyring().or_cannot("make a session keyring")?;
        }
        let mut entry = prepare()?;
        limits::raise_hard_limits(&entry.sealing.rlimits)?;
        // The workload can see the child, and must not reach its descriptors or memory.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .or_cannot("hide the process")?;
        let Some(Go) = launcher.receive().or_cannot("hear the launcher")? else {
            return Err(Error::NotRunning);
        };
        for (lookout, fds) in entry.lookouts.drain(..) {
            let sent = launcher.send_with(
                &Report::Lookout(lookout),
                &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>(),
            );
            sent.or_cannot("reach the launcher")?;
        }
        let staged = std::mem::take(&mut entry.staged);
        let pid = agentrt_sys::process::fork_sibling(|| child(entry))
            .or_cannot("start a process in the container")?;
        Ok(Report::Spawned {
            pid: pid.as_raw_nonzero().get(),
            staged,
        })
    }

    /// libcontainer waits on such a socket for `start`. We wait in the executor, for the warden,
    /// so this one has been called already.
    fn notify_listener(&self) -> Result<NotifyListener> {
        let path = self
            .state_dir
            .join(format!("notify-{}.sock", std::process::id()));
        let _ = fs::remove_file(&path);
        // It changes the directory and back, which fails if ours has been deleted.
        std::env::set_current_dir("/").or_cannot("leave the bundle")?;
        let listener = NotifyListener::new(&path).at("listen at", &path)?;
        Channel::connect(&path)
            .and_then(|_| fs::remove_file(&path))
            .at("connect to", &path)?;
        Ok(listener)
    }
}

/// Runs in the new process, and returns only if it fails.
fn enter(
    entry: Entry,
    streams: &Streams,
    notify: NotifyListener,
    launcher: &Channel,
    asker: &mut MainSender,
    hearer: &mut InitReceiver,
) -> Error {
    let launcher = match launcher
        .as_fd()
        .try_clone_to_owned()
        .or_cannot("keep the channel")
    {
        Ok(launcher) => Channel::from(launcher),
        Err(error) => return error,
    };
    let [stdin, stdout, stderr] = match streams {
        Streams::Given(fds) => fds.each_ref().map(|fd| Some(fd.as_raw_fd())),
        _ => [None; 3],
    };
    let (rootfs, state) = entry.first.unzip();
    let arguments = ContainerArgs {
        container_type: match rootfs {
            Some(_) => ContainerType::InitContainer,
            None => ContainerType::TenantContainer { exec_notify_fd: -1 },
        },
        syscall: SyscallType::Linux,
        spec: Rc::new(entry.spec),
        rootfs: rootfs.unwrap_or_default(),
        console_socket: match streams {
            Streams::Console(socket) => Some(socket.as_raw_fd()),
            _ => None,
        },
        notify_listener: notify,
        preserve_fds: 0,
        container: state.map(|state| Container {
            state,
            ..Container::default()
        }),
        user_ns_config: None,
        // Only libcontainer's own usher reads this.
        cgroup_config: CgroupConfig {
            cgroup_path: PathBuf::new(),
            systemd_cgroup: false,
            container_name: String::new(),
        },
        detached: true,
        executor: Box::new(executor::Executor(Rc::new((entry.sealing, launcher)))),
        no_pivot: false,
        stdin,
        stdout,
        stderr,
        as_sibling: false,
        pid_file: None,
    };
    let failed = container_init_process(&arguments, asker, hearer)
        .or_cannot("set the container's process up");
    // It has closed the listener by its number.
    std::mem::forget(arguments);
    failed.err().unwrap_or(Error::NotRunning)
}

/// Through a directory's descriptor, `/proc/self/fd/0/..` would lead out of the container.
fn refuse_directories(streams: &Streams) -> Result<()> {
    let ours = [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ];
    if matches!(streams, Streams::Inherited)
        && ours
            .iter()
            .any(|fd| crate::host::image::kind(fd) == Ok(FileType::Directory))
    {
        return Err(Error::Usage(
            "refused a directory as a standard stream; give a pipe, a file or a terminal".into(),
        ));
    }
    Ok(())
}

impl Usher {
    /// Lets the usher fork, which it must do from inside the container's cgroup.
    pub fn release(&self) {
        // If it has failed, `finish` hears why.
        let _ = self.reports.send(&Go);
    }

    /// Gives up. Returns the usher's own failure, if it had one.
    pub fn abandon(self) -> Option<Error> {
        let _ = self.reports.stream().shutdown(std::net::Shutdown::Write);
        self.finish()
            .err()
            .filter(|error| error.to_string() != Error::NotRunning.to_string())
    }

    pub fn finish(self) -> Result<Launched> {
        let mut lookouts = Vec::new();
        let report = loop {
            match self.reports.receive_with() {
                Ok(Some((Report::Lookout(lookout), fds))) => lookouts.push((lookout, fds)),
                last => break last.map(|message| message.map(|(report, _)| report)),
            }
        };
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
        let (pid, staged) = match report.or_cannot("hear the container's process")? {
            Some(Report::Spawned { pid, staged }) => (pid, staged),
            other => return Err(failure(other)),
        };
        // It is our child, so its pid is its own until we wait for it.
        let pidfd = Pid::from_raw(pid)
            .ok_or(rustix::io::Errno::SRCH)
            .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()));
        let Self {
            process: channel,
            hook_requests,
            hook_answers,
            ..
        } = self;
        Ok(Launched {
            pid,
            pidfd: pidfd.or_cannot("open the container's process")?,
            channel,
            staged,
            lookouts,
            hook_requests,
            hook_answers,
            released: false,
        })
    }
}

impl Launched {
    /// Runs `hooks` when the mounts are made and the root not yet changed.
    pub fn at_hooks(&mut self, hooks: impl FnOnce() -> Result<()>) -> Result<()> {
        // If the process has failed, the next report says why.
        if self.hook_requests.wait_for_hook_request().is_ok() {
            hooks()?;
            let _ = self.hook_answers.hook_done();
        }
        Ok(())
    }

    /// Waits until only the seal is left, and returns the Landlock ruleset.
    pub fn await_ruleset(&self) -> Result<OwnedFd> {
        match self
            .channel
            .receive_with()
            .or_cannot("hear the container's process")?
        {
            Some((Report::Waiting, mut fds)) if fds.len() == 1 => Ok(fds.remove(0)),
            other => Err(failure(other.map(|(report, _)| report))),
        }
    }

    /// Lets the process outlive this value.
    pub fn release(mut self) -> i32 {
        self.released = true;
        self.pid
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if !self.released {
            let _ = agentrt_sys::process::signal(self.pidfd.as_fd(), libc::SIGKILL);
            let _ = waitpid(Pid::from_raw(self.pid), WaitOptions::empty());
        }
    }
}

fn failure(report: Option<Report>) -> Error {
    Error::Reported(match report {
        Some(Report::Failed(problem)) => problem,
        _ => "the container's process died before its command ran; its memory limit may be too low"
            .into(),
    })
}
