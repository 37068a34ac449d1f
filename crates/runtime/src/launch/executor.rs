//! What libcontainer calls in place of `execve`. By then the process is in the container's root, as
//! the container's user, with three capabilities left.

use std::collections::HashMap;
use std::convert::Infallible;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use agentrt_protocol::Channel;
use agentrt_protocol::launch::{Go, Report};
use agentrt_seal::Seal;
use agentrt_seal::command::Command;
use agentrt_seal::filter::Program;
use agentrt_sys::mount::restrict;
use libcontainer::workload::{ExecutorError, ExecutorSetEnvsError, ExecutorValidationError};
use oci_spec::runtime::{Process, Spec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::process::{DumpableBehavior, Resource, Rlimit, getuid};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::error::{Context, Error, Result};
use crate::stage::kernel::{self, READ_ONLY};

const PIPEFS_MAGIC: rustix::fs::FsWord = 0x5049_5045;

pub(crate) struct Sealing {
    /// As hardened, with the ids as the container numbers them.
    pub process: Process,
    pub inner_network: OwnedFd,
    pub user_namespace: Option<OwnedFd>,
    pub ruleset: Ruleset,
    pub filter: Program,
    pub rlimits: Vec<(Resource, Rlimit)>,
    /// Printed on the terminal before the command runs.
    pub greeting: String,
}

pub(crate) enum Ruleset {
    /// The first process makes it, when the mounts are final.
    New {
        writable: Vec<OwnedFd>,
        /// The spec's `readonlyPaths`.
        read_only: Vec<String>,
        ptrace: bool,
    },
    Kept(OwnedFd),
}

#[derive(Clone)]
pub(super) struct Executor(pub Rc<(Sealing, Channel)>);

impl libcontainer::workload::Executor for Executor {
    fn validate(&self, _: &Spec) -> std::result::Result<(), ExecutorValidationError> {
        Ok(())
    }

    /// The variables go to `execve`, and never into this process, where they could steer it.
    fn setup_envs(
        &self,
        _: HashMap<String, String>,
    ) -> std::result::Result<(), ExecutorSetEnvsError> {
        Ok(())
    }

    /// libcontainer would lose an error from here, so it goes to the launcher.
    fn exec(&self, _: &Spec) -> std::result::Result<(), ExecutorError> {
        let (sealing, launcher) = &*self.0;
        let Err(error) = sealing.run(launcher);
        let _ = launcher.send(&Report::Failed(error.to_string()));
        agentrt_sys::process::exit(1)
    }
}

impl Sealing {
    fn run(&self, launcher: &Channel) -> Result<Infallible> {
        // The change of user has reset this.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .or_cannot("hide the process")?;
        self.take_streams();
        let [args, env] =
            [self.process.args(), self.process.env()].map(|it| it.as_deref().unwrap_or_default());
        let command = Command::find(args, env)?;
        let new;
        let (ruleset, to_send) = match &self.ruleset {
            Ruleset::Kept(ruleset) => (ruleset.as_fd(), None),
            Ruleset::New {
                writable,
                read_only,
                ptrace,
            } => {
                finish_mounts(read_only)?;
                // The seal closes it by its number.
                new = ManuallyDrop::new(agentrt_seal::landlock::ruleset(writable, *ptrace)?);
                (new.as_fd(), Some(new.as_fd()))
            }
        };
        let user_namespace = self.user_namespace.as_ref().map(AsFd::as_fd);

        // Among the others are the launcher's locks and its end of our channel.
        let keep = [launcher.as_fd(), self.inner_network.as_fd(), ruleset]
            .into_iter()
            .chain(user_namespace);
        agentrt_sys::fd::close_all_but(&keep.collect::<Vec<_>>()).or_cannot("close descriptors")?;
        launcher
            .send_with(&Report::Waiting, to_send.as_slice())
            .or_cannot("reach the launcher")?;
        let Some(Go) = launcher.receive().or_cannot("hear the warden")? else {
            return Err(Error::NotRunning);
        };
        if !self.greeting.is_empty() {
            let _ = rustix::io::write(stderr(), self.greeting.as_bytes());
        }
        let seal = Seal {
            inner_network: self.inner_network.as_fd(),
            user_namespace,
            ruleset,
            filter: &self.filter,
            rlimits: &self.rlimits,
            launcher,
        };
        Ok(seal.close(&command)?)
    }

    /// Without this the user could not open `/dev/stdout`. Only pipes and our own terminal are
    /// taken: any other stream is a file of the host. A stream that cannot be taken still works.
    fn take_streams(&self) {
        let has_terminal = self.process.terminal() == Some(true);
        for stream in [stdin(), stdout(), stderr()] {
            if has_terminal || rustix::fs::fstatfs(stream).is_ok_and(|it| it.f_type == PIPEFS_MAGIC)
            {
                let _ = rustix::fs::fchown(stream, Some(getuid()), None);
            }
        }
        if let Some(size) = self.process.console_size().filter(|_| has_terminal) {
            let [ws_row, ws_col] =
                [size.height(), size.width()].map(|it| it.try_into().unwrap_or(u16::MAX));
            let _ = tcsetwinsize(
                stdin(),
                Winsize {
                    ws_row,
                    ws_col,
                    ws_xpixel: 0,
                    ws_ypixel: 0,
                },
            );
        }
    }
}

/// libcontainer's own `readonlyPaths` are not recursive, and forbid running programs.
fn finish_mounts(read_only: &[String]) -> Result<()> {
    let open = |path: &str| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    for path in read_only {
        let place = match open(path) {
            Err(Errno::NOENT | Errno::ACCESS) => continue,
            place => place.at("open", path)?,
        };
        kernel::bind_tree(&place, READ_ONLY)
            .and_then(|tree| kernel::attach(tree, &place))
            .at("make read-only", path)?;
    }
    // Devices work on a read-only mount, and libcontainer has now made the last of them.
    let dev = open("/dev").at("open", "/dev")?;
    restrict(dev.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY, false).at("make read-only", "/dev")
}
