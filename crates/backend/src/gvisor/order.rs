//! The stub's order, for the container's first command or for an exec.

use std::os::unix::ffi::OsStrExt;

use agentrt_harden::HardenedProcess;
use agentrt_inside::stub::Order;
use agentrt_linux::Context;
use agentrt_linux::child::sealed_file;
use agentrt_protocol::Fd;
use agentrt_seal::filter::Program;
use rustix::process::Resource;

use super::Sealing;
use super::messages::Command;
use crate::stand_in::streams::{self, Stream};
use crate::{ProcessOptions, Result, rlimits};

impl Sealing {
    pub fn command(
        &self,
        hardened: &HardenedProcess,
        options: ProcessOptions,
        groups: Vec<u32>,
        has_syslog: bool,
    ) -> Result<Command> {
        let process = hardened.process();
        let streams =
            streams::open(options.streams, process).or_cannot("open the command's streams")?;
        let arguments = process.args().as_deref().unwrap_or_default();
        let variables = process.env().as_deref().unwrap_or_default();
        let name = arguments.first().cloned().unwrap_or_default();
        let candidates = agentrt_seal::command::candidates(&name, variables);
        let mut filters = vec![Program::from(self.filter.as_slice()).to_bytes()];
        filters.extend(hardened.pretends().then(agentrt_inside::filter_bytes));
        let order = Order {
            user: (process.user().uid(), process.user().gid()),
            has_syslog,
            on_terminal: streams.each_ref().map(Stream::is_terminal),
            size: streams::size_among(&streams),
            umask: process.user().umask().unwrap_or(0o022),
            cwd: process.cwd().as_os_str().as_bytes(),
            candidates: candidates
                .iter()
                .map(|it| it.as_os_str().as_bytes())
                .collect(),
            filters: filters.iter().map(Vec::as_slice).collect(),
            limits: self.limits(hardened),
            greeting: &options.greeting,
            arguments,
            variables,
        };
        Ok(Command {
            order: Fd::new(sealed_file(&order.to_bytes()).or_cannot("write the stub's order")?),
            name,
            streams,
            groups,
        })
    }

    fn limits(&self, hardened: &HardenedProcess) -> Vec<[u64; 3]> {
        let mut limits = Vec::new();
        for (resource, limit) in rlimits::of(hardened.process(), None) {
            let mut values = [limit.current, limit.maximum].map(|it| it.unwrap_or(u64::MAX));
            let resource = match resource {
                // See `c/ids.h` in the crate `inside`.
                Resource::Locks if hardened.pretends() => Resource::Data,
                // gVisor enforces none of these, and lets no process set them.
                Resource::Locks
                | Resource::Sigpending
                | Resource::Msgqueue
                | Resource::Nice
                | Resource::Rtprio
                | Resource::Rttime => continue,
                Resource::Nproc => {
                    values = values.map(|value| value.min(self.pids));
                    resource
                }
                other => other,
            };
            limits.push([resource as u64, values[0], values[1]]);
        }
        limits
    }
}
