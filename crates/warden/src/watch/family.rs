//! Which command each process is running, among those of one origin.

use std::collections::HashMap;

use super::kin::Kin;

/// A fork that has not run a program of its own is traced through this many ancestors.
const GENERATIONS: usize = 64;

#[derive(Default)]
pub(super) struct Family {
    /// By pid: the process's birth, and its command's id.
    commands: HashMap<i32, (u64, u64)>,
    first: Option<u64>,
    /// At this size, the dead are forgotten.
    sweep_at: usize,
}

impl Family {
    /// Notes that `process` runs the command `id` from now on. Returns the command that it came from.
    pub fn begin(&mut self, process: Option<Kin>, id: u64) -> Option<u64> {
        let parent = self.command_of(process);
        if self.commands.len() >= self.sweep_at {
            self.commands
                .retain(|pid, known| Kin::of_process(*pid).is_some_and(|it| it.birth == known.0));
            self.sweep_at = 2 * self.commands.len() + 1024;
        }
        self.commands
            .extend(process.map(|it| (it.process, (it.birth, id))));
        self.first.get_or_insert(id);
        parent
    }

    /// An orphan has lost its ancestors, and is counted to the first command.
    pub fn command_of(&self, process: Option<Kin>) -> Option<u64> {
        process.and_then(|it| self.trace(it)).or(self.first)
    }

    fn trace(&self, mut kin: Kin) -> Option<u64> {
        // An origin's first command has nothing to look for.
        self.first?;
        for _ in 0..GENERATIONS {
            match self.commands.get(&kin.process) {
                Some((birth, id)) if *birth == kin.birth => return Some(*id),
                _ => kin = Kin::of_process(kin.parent)?,
            }
        }
        None
    }
}
