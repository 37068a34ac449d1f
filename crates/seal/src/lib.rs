//! The last steps before `execve`, the same for a container's first process and for each exec.
//!
//! Until [`Seal::close`] the process holds `CAP_SYS_ADMIN`, so nothing here may run or load
//! anything from the image.

pub mod capabilities;
pub mod command;
pub mod confine;
pub mod filter;
pub mod landlock;
pub mod syscall;

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use agentrt_protocol::launch::Report;
use agentrt_protocol::{Channel, Fd};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::command::Command;
use crate::filter::Program;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {step}: {source}")]
    Step {
        step: &'static str,
        source: io::Error,
    },
    #[error(
        "this kernel has {0}, and agentrt needs Landlock ABI 2: use Linux 5.19 or later, with \
         landlock in the lsm= list of its command line"
    )]
    NoLandlock(String),
    #[error("the seccomp filter cannot be compiled: {0}; use a shorter seccomp profile")]
    Filter(String),
    /// In runc's words, which engines turn into the statuses 126 and 127.
    #[error("exec: {name:?}: {problem}")]
    Command { name: String, problem: String },
}

fn step<T, E: Into<io::Error>>(step: &'static str, result: Result<T, E>) -> Result<T, Error> {
    result.map_err(|error| Error::Step {
        step,
        source: error.into(),
    })
}

/// Everything that a process is sealed with.
pub struct Seal<'a> {
    pub inner_network: BorrowedFd<'a>,
    /// Where the sandbox user is not the same number outside as inside.
    pub user_namespace: Option<BorrowedFd<'a>>,
    pub ruleset: BorrowedFd<'a>,
    pub filter: &'a Program,
    /// Whether the command has pretended ids, which are among its limits.
    pub pretends: bool,
    pub rlimits: &'a [(Resource, Rlimit)],
    /// To the launcher, which passes the seccomp listener on to the warden.
    pub launcher: &'a Channel,
}

impl Seal<'_> {
    /// Seals the calling process, which has one thread, and replaces it with `command`.
    pub fn close(self, command: &Command) -> Result<Infallible, Error> {
        let network =
            move_into_link_name_space(self.inner_network, Some(LinkNameSpaceType::Network));
        step("enter the inner network namespace", network)?;
        // Entering a user namespace grants every capability in it, so this comes before the drop.
        if let Some(namespace) = self.user_namespace {
            let entered = move_into_link_name_space(namespace, Some(LinkNameSpaceType::User));
            step("enter the user namespace", entered)?;
        }
        step("empty the bounding set", capabilities::empty_bounding_set())?;
        // Also sets no_new_privs, without which the next two would be refused.
        step("drop capabilities", capabilities::empty_held_sets())?;
        step(
            "enforce the Landlock ruleset",
            agentrt_sys::landlock::restrict_self(self.ruleset),
        )?;
        // A command can be a link to /proc/self/fd/N, so no descriptor of the host may be left.
        step(
            "close descriptors",
            agentrt_sys::fd::release_all_but(&[self.launcher.as_fd()]),
        )?;
        agentrt_sys::process::reset_signals();
        let listener = step(
            "install the seccomp filter",
            agentrt_sys::seccomp::install(&self.filter.0),
        )?;
        // Sending it closes our copy. If we kept one and the warden died, a call would wait for its
        // answer for ever.
        let sent = self.launcher.send(&Report::Sealed {
            listener: Fd::new(listener),
        });
        step("hand over the seccomp listener", sent)?;
        if self.pretends {
            let stacked = agentrt_sys::seccomp::stack(&agentrt_inside::filter());
            step("install the filter for pretending root", stacked)?;
        }
        // Last, as a tight limit would starve the steps above.
        for (resource, limit) in self.rlimits {
            step("set a resource limit", setrlimit(*resource, *limit))?;
        }
        Err(command.execute())
    }
}
