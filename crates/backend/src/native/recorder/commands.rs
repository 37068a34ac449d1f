//! Which command each process is running, among those of one origin.

use std::collections::HashMap;

use super::identity::Identity;

/// A fork that has not run a program of its own is traced through this many ancestors.
const GENERATIONS: usize = 64;

#[derive(Default)]
pub(super) struct Commands {
    /// By pid: the process's birth, and its command's id.
    running: HashMap<i32, (u64, u64)>,
    first: Option<u64>,
    /// At this size, the dead are forgotten.
    sweep_at: usize,
}

impl Commands {
    /// Notes that `process` runs the command `id` from now on. Returns the command that it came from.
    pub fn begin(&mut self, process: Option<Identity>, id: u64) -> Option<u64> {
        let parent = self.command_of(process);
        if self.running.len() >= self.sweep_at {
            self.running.retain(|pid, known| {
                Identity::of_process(*pid).is_some_and(|it| it.birth == known.0)
            });
            self.sweep_at = 2 * self.running.len() + 1024;
        }
        self.running
            .extend(process.map(|it| (it.pid, (it.birth, id))));
        self.first.get_or_insert(id);
        parent
    }

    /// An orphan has lost its ancestors, and is counted to the first command.
    pub fn command_of(&self, process: Option<Identity>) -> Option<u64> {
        process.and_then(|it| self.trace(it)).or(self.first)
    }

    fn trace(&self, mut process: Identity) -> Option<u64> {
        // An origin's first command has nothing to look for.
        self.first?;
        for _ in 0..GENERATIONS {
            match self.running.get(&process.pid) {
                Some((birth, id)) if *birth == process.birth => return Some(*id),
                _ => process = Identity::of_process(process.parent)?,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_comes_from_what_its_process_or_an_ancestor_ran() {
        let own = Identity::of_process(std::process::id() as i32).unwrap();
        let parent = Identity::of_process(own.parent);
        let stranger = Identity {
            pid: own.pid,
            parent: 0,
            birth: own.birth + 1,
        };
        let mut commands = Commands::default();
        assert_eq!(commands.begin(None, 1), None);
        assert_eq!(commands.begin(parent, 2), Some(1));
        assert_eq!(commands.begin(Some(own), 3), Some(2));
        assert_eq!(commands.begin(Some(own), 4), Some(3));
        assert_eq!(commands.command_of(Some(stranger)), Some(1));
    }
}
