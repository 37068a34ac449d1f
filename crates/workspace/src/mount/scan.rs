//! The one walk over a source, which is the only cost of a start that grows with it.

use rustix::fs::{AtFlags, statat};
use rustix::io::Errno;

use crate::error::Result;
use crate::fs::{Kind, Stamp, Tree, list, path};
use crate::hide::{Patterns, Verdict};

/// How much to learn of each entry.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// No `stat`. Only sockets, FIFOs and devices are listed.
    Names,
    Inodes,
}

pub struct Entry {
    pub path: Vec<u8>,
    pub stamp: Stamp,
    pub owner: (u32, u32),
    pub device: u64,
}

#[derive(Default)]
pub struct Scan {
    /// What stays visible. A directory comes before what it holds.
    pub entries: Vec<Entry>,
    pub hidden: Vec<Vec<u8>>,
}

/// Walks `tree`, which is at `base` within the source. Results are relative to `tree`.
pub fn scan(tree: &Tree, base: &[u8], patterns: &mut Patterns, detail: Detail) -> Result<Scan> {
    let mut scan = Scan::default();
    let mut pending = vec![(Vec::new(), Verdict::Show, None)];
    while let Some((dir_path, dir_verdict, dir_entry)) = pending.pop() {
        let (dir, names) = match tree.dir(&dir_path).and_then(|dir| Ok((list(&dir)?, dir))) {
            Ok((names, dir)) => (dir, names),
            Err(errno) if dir_path.is_empty() => return Err(tree.failed("list", b"")(errno)),
            Err(Errno::NOENT) => continue,
            // What cannot be searched may hold anything, and may yet open to a guessed name.
            Err(Errno::ACCESS | Errno::PERM | Errno::NOTDIR | Errno::LOOP) => {
                scan.hidden.push(dir_path);
                continue;
            }
            Err(errno) => return Err(tree.failed("list", &dir_path)(errno)),
        };
        scan.entries.extend(dir_entry);
        for (name, kind) in names {
            let at = path::join(&dir_path, name.as_bytes());
            let is_dir = kind == Kind::Directory;
            let verdict = match base {
                b"" => patterns.judge(&at, is_dir, &dir_verdict)?,
                _ => patterns.judge(&path::join(base, &at), is_dir, &dir_verdict)?,
            };
            if verdict == Verdict::Hide || is_dir && at.len() > path::DEEPEST {
                scan.hidden.push(at);
                continue;
            }
            let found = match detail {
                Detail::Inodes => match statat(&dir, &name, AtFlags::SYMLINK_NOFOLLOW) {
                    Ok(stat) => Some(((&stat).into(), (stat.st_uid, stat.st_gid), stat.st_dev)),
                    Err(Errno::NOENT) => continue,
                    Err(Errno::ACCESS) => {
                        scan.hidden.push(at);
                        continue;
                    }
                    Err(errno) => return Err(tree.failed("examine", &at)(errno)),
                },
                Detail::Names => matches!(kind, Kind::Fifo | Kind::Other).then_some((
                    Stamp::bare(kind),
                    (0, 0),
                    0,
                )),
            };
            let entry = |path| {
                found.map(|(stamp, owner, device)| Entry {
                    path,
                    stamp,
                    owner,
                    device,
                })
            };
            if is_dir {
                pending.push((at.clone(), verdict, entry(at)));
            } else {
                scan.entries.extend(entry(at));
            }
        }
    }
    Ok(scan)
}
