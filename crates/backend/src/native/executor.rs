//! What libcontainer calls in place of `execve`. By then the process is in the container's root, as
//! the container's user, with three capabilities left.

use std::collections::HashMap;
use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use agentrt_linux::fd::{is_unnamed_pipe, open_path};
use agentrt_linux::mount::{self, Attributes, READ_ONLY};
use agentrt_linux::{Context, selinux};
use agentrt_protocol::launch::{Go, Report};
use agentrt_protocol::{Channel, Fd};
use agentrt_seal::Seal;
use agentrt_seal::command::Command;
use agentrt_seal::filter::Program;
use libcontainer::workload::{ExecutorError, ExecutorSetEnvsError, ExecutorValidationError};
use oci_spec::runtime::{Process, Spec};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Resource, Rlimit, getuid, set_dumpable_behavior};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcsetattr};
use tracing::debug;

use crate::process::apply_console_size;
use crate::{Error, Result};

/// What a process is to be sealed with, and then to run.
pub(super) struct Sealing {
    /// As hardened, with the ids as the container numbers them.
    pub process: Process,
    pub inner_network: Fd,
    pub user_namespace: Option<Fd>,
    pub ruleset: Ruleset,
    pub filter: Program,
    pub pretends: bool,
    pub rlimits: Vec<(Resource, Rlimit)>,
    /// Takes the terminal's place as the standard input.
    pub input: Option<Fd>,
}

/// Landlock's.
pub(super) enum Ruleset {
    /// The first process makes it, when the mounts are final.
    New {
        writable: Vec<OwnedFd>,
        /// The spec's `readonlyPaths`.
        read_only: Vec<String>,
        allows_ptrace: bool,
    },
    /// An exec gets the first process's.
    Kept(Fd),
}

#[derive(Clone)]
pub(super) struct Executor {
    pub sealing: Rc<Sealing>,
    /// Its other end is the launcher's at first, and then the warden's.
    pub launcher: Rc<Channel>,
    pub greeting: String,
    pub plain_newlines: bool,
}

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
        let Err(error) = self.wait_and_seal();
        // If the launcher has gone too, nobody is left to tell.
        let _ = self.launcher.send(&Report::Failed(error.to_string()));
        agentrt_sys::process::exit(1)
    }
}

impl Executor {
    fn wait_and_seal(&self) -> Result<Infallible> {
        let sealing = &*self.sealing;
        let process = &sealing.process;
        // The kernel has reset this at the change of user.
        set_dumpable_behavior(DumpableBehavior::NotDumpable).or_cannot("hide the process")?;
        check_cwd()?;
        take_streams(process);
        if self.plain_newlines {
            let mut modes = tcgetattr(stdin()).or_cannot("read the terminal's modes")?;
            modes.output_modes.remove(OutputModes::ONLCR);
            tcsetattr(stdin(), OptionalActions::Now, &modes)
                .or_cannot("set the terminal's modes")?;
        }
        if let Some(input) = &sealing.input {
            rustix::stdio::dup2_stdin(input).or_cannot("take the standard input")?;
        }
        let command = Command::find(
            process.args().as_deref().unwrap_or_default(),
            process.env().as_deref().unwrap_or_default(),
        )?;
        let ruleset = match &sealing.ruleset {
            Ruleset::Kept(ruleset) => ruleset.clone(),
            Ruleset::New {
                writable,
                read_only,
                allows_ptrace,
            } => {
                finish_mounts(read_only)?;
                Fd::new(agentrt_seal::landlock::ruleset(writable, *allows_ptrace)?)
            }
        };
        if let Some(label) = process.selinux_label() {
            selinux::label_next_program(label)
                .or_cannot(format_args!("take the SELinux label {label}"))?;
        }
        let seal = Seal {
            inner_network: sealing.inner_network.as_fd(),
            user_namespace: sealing.user_namespace.as_ref().map(AsFd::as_fd),
            ruleset: ruleset.as_fd(),
            filter: &sealing.filter,
            pretends: sealing.pretends,
            rlimits: &sealing.rlimits,
            launcher: &self.launcher,
        };
        debug!("found the command; only the seal is left");

        // Among the other descriptors are the launcher's locks, which must not wait with us.
        let mut keep = vec![seal.launcher.as_fd(), seal.inner_network, seal.ruleset];
        keep.extend(seal.user_namespace);
        agentrt_sys::fd::release_all_but(&keep).or_cannot("close descriptors")?;
        if matches!(sealing.ruleset, Ruleset::New { .. }) {
            self.launcher
                .send(&Report::Ready {
                    ruleset: ruleset.clone(),
                })
                .or_cannot("reach the launcher")?;
        }
        let Some(Go) = self.launcher.receive().or_cannot("hear the warden")? else {
            return Err(Error::NotRunning);
        };
        if !self.greeting.is_empty() {
            // The log has it all, so a stream that takes nothing is no reason to stop.
            let _ = rustix::io::write(stderr(), self.greeting.as_bytes());
        }
        Ok(seal.close(&command)?)
    }
}

/// A working directory of `/proc/self/fd/N` leads to whatever we still have open, such as the image without
/// its mounts. libcontainer asks the C library, which takes any mount of the root's own directory for the root.
fn check_cwd() -> Result<()> {
    let cwd = rustix::process::getcwd(Vec::new()).or_cannot("find the working directory")?;
    match cwd.as_bytes().starts_with(b"/") {
        true => Ok(()),
        false => Err(Error::Reported(
            "process.cwd leads out of the container's root; give a plain path".into(),
        )),
    }
}

/// Makes the streams the user's, who could not open `/dev/stdout` otherwise. Only pipes and our own
/// terminal are taken, as any other stream is a file of the host.
fn take_streams(process: &Process) {
    let has_terminal = process.terminal() == Some(true);
    for stream in [stdin(), stdout(), stderr()] {
        if has_terminal || is_unnamed_pipe(stream) {
            // A stream that cannot be taken still works.
            let _ = rustix::fs::fchown(stream, Some(getuid()), None);
        }
    }
    if has_terminal {
        apply_console_size(stdin(), process);
    }
}

/// Applies the spec's `readonlyPaths`. libcontainer's way is not recursive, and forbids running programs.
fn finish_mounts(read_only: &[String]) -> Result<()> {
    for path in read_only {
        let place = match open_path(path) {
            Err(Errno::NOENT | Errno::ACCESS) => continue,
            place => place.at("open", path)?,
        };
        let tree = mount::bind_tree(&place, READ_ONLY).at("make read-only", path)?;
        mount::attach(tree, &place).at("make read-only", path)?;
    }
    // Devices work on a read-only mount, and libcontainer has now made the last of them.
    let dev = open_path("/dev").at("open", "/dev")?;
    Ok(
        mount::restrict(dev.as_fd(), Attributes::MOUNT_ATTR_RDONLY, false)
            .at("make read-only", "/dev")?,
    )
}
