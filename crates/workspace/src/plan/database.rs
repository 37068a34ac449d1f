//! A SQLite database is up to four files, and a mix of two sides' files loses rows without a word.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::Planner;
use super::fate::{Fate, Link, Tie};
use crate::error::Result;
use crate::fs::{Tree, path};

const SUFFIXES: [&[u8]; 3] = [b"-wal", b"-shm", b"-journal"];
const TOGETHER: &str = "a database and its -wal, -shm and -journal files go together";
const CHANGED: &str = "the host changed this database meanwhile";
const IN_USE: &str = "a program on the host has this database open";

/// The database that `at` would be the log of.
pub fn main_file(at: &[u8]) -> Option<&[u8]> {
    let main = SUFFIXES.iter().find_map(|suffix| at.strip_suffix(*suffix));
    main.filter(|main| !path::name(main).is_empty())
}

pub fn members(main: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let logs = SUFFIXES.iter().map(move |suffix| [main, suffix].concat());
    [main.to_vec()].into_iter().chain(logs)
}

/// The databases that have a log on the host, in the directories of `paths`.
pub fn with_logs<'a>(
    host: &Tree,
    paths: impl Iterator<Item = &'a [u8]>,
) -> Result<BTreeSet<Vec<u8>>> {
    let mut databases = BTreeSet::new();
    for dir in paths.map(path::parent).collect::<BTreeSet<_>>() {
        for (name, _) in host.names(dir)? {
            databases.extend(main_file(&name).map(|main| path::join(dir, main)));
        }
    }
    Ok(databases)
}

/// SQLite holds a lock on a database in WAL mode for as long as it has it open.
pub fn is_in_use(host: &Tree, main: &[u8]) -> bool {
    let whole_file = Flock::from(FlockType::WriteLock);
    let holder = |file| fcntl_getlk(file, &whole_file).ok()?;
    host.file(main).ok().and_then(holder).is_some()
}

impl Planner<'_> {
    pub(super) fn tie_databases(&mut self) -> Result<()> {
        let changes = self.changes;
        let view = self.changes.view;
        let replaced = changes.list.iter().filter(|it| it.host_file().is_some());
        let mut databases = with_logs(view.host()?, replaced.map(|it| it.path.as_slice()))?;
        let logs = changes.list.iter().filter_map(|it| main_file(&it.path));
        databases.extend(logs.map(Vec::from));
        databases.retain(|main| changes.has_file(main));

        let mut families = BTreeMap::new();
        for main in databases {
            let changed = members(&main).filter_map(|at| changes.position(&at));
            families.insert(main.clone(), changed.collect::<Vec<_>>());
        }
        for (main, family) in families
            .into_iter()
            .filter(|(_, family)| !family.is_empty())
        {
            let mut conflict = is_in_use(view.host()?, &main).then_some(IN_USE);
            for at in members(&main) {
                if !view.is_untouched(view.baseline.stamp(&at), view.host_stamp(&at)?) {
                    conflict = Some(CHANGED);
                }
            }
            for &member in &family {
                if let Some(reason) = conflict
                    && !matches!(self.items[member].fate, Fate::Held(..))
                {
                    self.items[member].fate = Fate::Conflict(reason);
                }
                self.tie(member, family[0], Tie::Together(TOGETHER), Link::Mutual);
            }
            self.databases.push(family);
        }
        Ok(())
    }
}
