//! From the messages of the trace to commands, each with the one that started it. This does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::Observation;
use super::wire::{self, Call, EXECS, Execve, FORKS, Point};
use crate::stand_in::messages::Invocation;

/// gVisor has far fewer pids, so only a trace that lies gets this far.
const MOST_KNOWN: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Trace {
    /// By pid. An entry stays until its pid is used again.
    processes: BTreeMap<u32, Running>,
    /// The threads whose `execve` has been reported, and has not returned yet.
    reported: BTreeSet<u32>,
    commands: u64,
    /// gVisor's count of the messages that it could not send, as last seen.
    dropped: u32,
    /// How many of those have not been met again as an `execve` that returned unreported.
    unexplained: u64,
    refused_forks: u64,
}

#[derive(Clone, Copy, Default)]
struct Running {
    origin: u32,
    command: Option<u64>,
}

impl Trace {
    pub fn begin(&mut self, pid: u32, origin: u32) {
        self.remember(
            pid,
            Running {
                origin,
                command: None,
            },
        );
    }

    pub fn read(&mut self, message: &[u8]) -> Vec<Observation> {
        let Some((point, dropped)) = wire::decode(message) else {
            return vec![Observation::Lost(1)];
        };
        // Two threads' messages can overtake each other, so the count can seem to fall.
        let mut lost = u64::from(dropped.saturating_sub(self.dropped));
        self.dropped = self.dropped.max(dropped);
        self.unexplained += lost;

        let mut command = None;
        match point {
            Point::Fork(fork) => {
                // The stub's own fork has no known parent, and the warden names its child.
                if let Some(parents) = self.processes.get(&fork.parent.process) {
                    self.remember(fork.process, *parents);
                }
            }
            Point::Execve(execve) => command = Some(Observation::Command(self.command(execve))),
            Point::Call(call) => lost += u64::from(self.shows_a_loss(&call)),
        }
        let loss = (lost > 0).then_some(Observation::Lost(lost));
        loss.into_iter().chain(command).collect()
    }

    pub fn has_refused_forks(&self) -> bool {
        self.refused_forks > 0
    }

    pub fn sum_up(&mut self) -> Observation {
        Observation::RefusedForks(std::mem::take(&mut self.refused_forks))
    }

    fn command(
        &mut self,
        Execve {
            context,
            path,
            argv,
        }: Execve,
    ) -> Invocation {
        if self.reported.len() < MOST_KNOWN {
            self.reported.insert(context.thread);
        }
        self.commands += 1;
        let before = self
            .processes
            .get(&context.process)
            .copied()
            .unwrap_or_default();
        self.remember(
            context.process,
            Running {
                command: Some(self.commands),
                ..before
            },
        );
        Invocation {
            argv,
            path,
            cwd: context.cwd,
            pid: context.process,
            id: self.commands,
            parent: before.command,
            origin: before.origin,
        }
    }

    /// gVisor drops a message with text that is not UTF-8, and does not count it. So each `execve` that succeeds
    /// is checked against those that were reported.
    fn shows_a_loss(&mut self, call: &Call) -> bool {
        let Some(exit) = &call.exit else {
            return false;
        };
        if FORKS.contains(&call.number) && exit.errno == libc::EAGAIN {
            self.refused_forks += 1;
        }
        if !EXECS.contains(&call.number)
            || self.reported.remove(&call.context.thread)
            || exit.errno != 0
        {
            return false;
        }
        let was_counted = self.unexplained > 0;
        self.unexplained -= u64::from(was_counted);
        !was_counted
    }

    fn remember(&mut self, pid: u32, running: Running) {
        if self.processes.len() >= MOST_KNOWN {
            self.processes.pop_last();
        }
        self.processes.insert(pid, running);
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::super::wire::{Context, Exit, Fork};
    use super::*;

    fn framed(kind: u8, dropped: u8, body: impl Message) -> Vec<u8> {
        [vec![8, 0, kind, 0, dropped, 0, 0, 0], body.encode_to_vec()].concat()
    }

    fn context(pid: u32) -> Context {
        Context {
            thread: pid,
            process: pid,
            cwd: "/".into(),
        }
    }

    fn execve(pid: u32) -> Vec<u8> {
        framed(
            3,
            0,
            Execve {
                context: context(pid),
                path: "/bin/true".into(),
                argv: vec!["true".into()],
            },
        )
    }

    fn returned(pid: u32, errno: i32, dropped: u8) -> Vec<u8> {
        framed(
            6,
            dropped,
            Call {
                context: context(pid),
                exit: Some(Exit { errno }),
                number: libc::SYS_execve,
            },
        )
    }

    #[test]
    fn a_command_has_the_origin_and_the_command_of_the_process_that_forked_it() {
        let mut trace = Trace::default();
        trace.begin(1, 0);
        trace.begin(7, 3);
        let mut lineage = |messages: &[Vec<u8>]| match &messages
            .iter()
            .flat_map(|it| trace.read(it))
            .collect::<Vec<_>>()[..]
        {
            [Observation::Command(command)] => (command.id, command.parent, command.origin),
            other => panic!("{other:?}"),
        };
        let fork = |parent, process| {
            framed(
                2,
                0,
                Fork {
                    parent: context(parent),
                    process,
                },
            )
        };
        assert_eq!(lineage(&[execve(1)]), (1, None, 0));
        assert_eq!(lineage(&[fork(6, 7), execve(7)]), (2, None, 3));
        assert_eq!(
            lineage(&[fork(7, 8), fork(8, 9), execve(9)]),
            (3, Some(2), 3)
        );
        assert_eq!(lineage(&[fork(1, 9), execve(9)]), (4, Some(1), 0));
    }

    #[test]
    fn each_lost_command_is_counted_once() {
        let mut trace = Trace::default();
        trace.read(&execve(1));
        assert_eq!(trace.read(&returned(1, 0, 0)), []);
        assert_eq!(trace.read(&returned(1, libc::ENOENT, 0)), []);
        assert_eq!(trace.read(&returned(1, 0, 0)), [Observation::Lost(1)]);
        assert_eq!(trace.read(&returned(1, 0, 1)), [Observation::Lost(1)]);
        for nonsense in [
            &b""[..],
            &[8, 0, 3, 0, 0, 0, 0, 0, 0xff],
            &[99, 0, 3, 0, 0, 0, 0, 0],
        ] {
            assert_eq!(trace.read(nonsense), [Observation::Lost(1)]);
        }
    }

    #[test]
    fn a_commands_variables_are_not_kept() {
        let variable = [&[4 << 3 | 2, 9][..], b"KEY=value"].concat();
        let seen = Trace::default().read(&[execve(1), variable].concat());
        assert!(matches!(seen[..], [Observation::Command(_)]));
        assert!(!format!("{seen:?}").contains("value"));
    }
}
