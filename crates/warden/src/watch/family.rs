//! Which command each process is running, among those of one origin.

use std::collections::HashMap;

use crate::proc;

/// A fork that has not run a program of its own is traced through this many ancestors.
const GENERATIONS: usize = 64;

#[derive(Default)]
pub(super) struct Family {
    /// By pid: the process's start time, and its command's id.
    commands: HashMap<i32, (u64, u64)>,
    first: Option<u64>,
    /// At this size, the dead are forgotten.
    sweep_at: usize,
}

impl Family {
    /// Notes that `process` runs the command `id` from now on. Returns the command that it came from.
    pub fn begin(&mut self, process: i32, id: u64) -> Option<u64> {
        let stat = proc::stat(process).ok();
        let parent = self.trace(process, stat).or(self.first);
        if self.commands.len() >= self.sweep_at {
            self.commands
                .retain(|pid, known| proc::stat(*pid).is_ok_and(|it| it.start_time == known.0));
            self.sweep_at = 2 * self.commands.len() + 1024;
        }
        self.commands
            .extend(stat.map(|stat| (process, (stat.start_time, id))));
        self.first.get_or_insert(id);
        parent
    }

    /// An orphan has lost its ancestors, and is counted to the first command.
    pub fn command_of(&self, process: i32) -> Option<u64> {
        self.trace(process, proc::stat(process).ok()).or(self.first)
    }

    fn trace(&self, mut process: i32, mut stat: Option<proc::Stat>) -> Option<u64> {
        for _ in 0..GENERATIONS {
            match self.commands.get(&process) {
                Some((start_time, id)) if *start_time == stat?.start_time => return Some(*id),
                _ => process = stat?.parent,
            }
            stat = proc::stat(process).ok();
        }
        None
    }
}
