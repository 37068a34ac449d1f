//! Hides the files with hidden names that the host makes while the container runs.
//!
//! Each mount of a host directory has a mask, a layer just above it. A whiteout that is added there
//! covers the name, unless the workload has looked the new file up first.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use agentrt_linux::fd::{proc_path, wait};
use agentrt_policy::hide::{Hide, Ruling, holds_dependencies};
use agentrt_protocol::Event;
use agentrt_protocol::event::HIDDEN_BY_NAME;
use agentrt_protocol::warden::MaskedDirectory;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Stat, Uid, chmodat, chownat, fstat,
    mkdirat, mknodat, openat2, statat,
};

use crate::Warden;

/// So many directories of one mount are watched.
const MOST_DIRS: usize = 4000;
/// Where the kernel gives no watch, a directory is listed this often.
const POLLING: Duration = Duration::from_millis(500);
/// The file systems' clock lags ours by a tick.
const CLOCK_LAG: Duration = Duration::from_millis(20);

/// One mount.
struct Mount {
    masked: MaskedDirectory,
    hide: Hide,
    /// How many of its directories are watched.
    dirs: usize,
}

/// A directory: its mount's number, and its path there.
type Place = (usize, PathBuf);

struct Watcher<'a> {
    warden: &'a Warden,
    mounts: Vec<Mount>,
    inotify: Option<&'a OwnedFd>,
    /// By watch descriptor. One host directory can be in several mounts.
    watched: HashMap<i32, Vec<Place>>,
    polled: Vec<Place>,
}

impl Mount {
    fn new(masked: MaskedDirectory) -> Self {
        Self {
            hide: Hide::new(&masked.hide),
            masked,
            dirs: 0,
        }
    }

    /// Whether `status` is of something that the search at the start may not have seen.
    fn is_new(&self, status: &Stat) -> bool {
        let changed = Duration::new(status.st_ctime as u64, status.st_ctime_nsec as u32);
        UNIX_EPOCH + changed + CLOCK_LAG >= self.masked.since
    }
}

/// Until init exits.
pub(crate) fn keep_hiding(warden: &Warden, masked: Vec<MaskedDirectory>) -> io::Result<()> {
    let create = || Ok(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
    let inotify = agentrt_linux::quota::on_its_own_account(create)
        .or_else(|_| create())
        .ok();
    let mut watcher = Watcher {
        warden,
        mounts: masked.into_iter().map(Mount::new).collect(),
        inotify: inotify.as_ref(),
        watched: HashMap::new(),
        polled: Vec::new(),
    };
    for mount in 0..watcher.mounts.len() {
        watcher.watch_tree((mount, PathBuf::new()));
    }
    loop {
        let fds = [warden.processes.init()]
            .into_iter()
            .chain(inotify.iter().map(AsFd::as_fd));
        let mut fds: Vec<_> = fds
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        wait(
            &mut fds,
            (!watcher.polled.is_empty()).then(|| Instant::now() + POLLING),
        )?;
        if !fds[0].revents().is_empty() {
            return Ok(());
        }
        watcher.read_events();
        for place in watcher.polled.clone() {
            watcher.review(&place);
        }
    }
}

impl Watcher<'_> {
    /// Watches a directory of the mask, and all that the mask has beneath it.
    fn watch_tree(&mut self, top: Place) {
        let mut pending = std::collections::VecDeque::from([top]);
        while let Some(place) = pending.pop_front() {
            let mount = &mut self.mounts[place.0];
            let (Some(source), Some(mask)) = (
                open(&mount.masked.directory, &place.1),
                open(&mount.masked.mask, &place.1),
            ) else {
                continue;
            };
            mount.dirs += 1;
            let below = entries(&mask)
                .filter(|(name, kind)| *kind == FileType::Directory && name != Path::new(".git"));
            pending.extend(below.map(|(name, _)| (place.0, place.1.join(name))));
            let events = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR;
            match self
                .inotify
                .map(|it| inotify::add_watch(it, proc_path(&source), events))
            {
                Some(Ok(watch)) => self.watched.entry(watch).or_default().push(place.clone()),
                _ => self.polled.push(place.clone()),
            }
            self.review(&place);
        }
    }

    fn read_events(&mut self) {
        let Some(inotify) = self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                let all: Vec<_> = self.watched.values().flatten().cloned().collect();
                all.iter().for_each(|place| self.review(place));
            }
            let Some(name) = event.file_name() else {
                continue;
            };
            for place in self.watched.get(&event.wd()).cloned().unwrap_or_default() {
                self.judge(&place, OsStr::from_bytes(name.to_bytes()).as_ref(), true);
            }
        }
    }

    /// Judges what may have come into a directory without an event.
    fn review(&mut self, place: &Place) {
        let mount = &self.mounts[place.0];
        let changed = |dir: &OwnedFd| fstat(dir).is_ok_and(|status| mount.is_new(&status));
        if let Some(dir) = open(&mount.masked.directory, &place.1).filter(changed) {
            entries(&dir).for_each(|(name, _)| self.judge(place, &name, false));
        }
    }

    /// Whatever vanishes meanwhile needs no hiding, and a name that the mask has is covered already.
    fn judge(&mut self, (number, dir): &Place, name: &Path, is_known_new: bool) {
        let mount = &self.mounts[*number];
        let at = dir.join(name);
        let whole = mount.masked.source.join(&at);
        let ruling = mount
            .hide
            .rule(name.as_os_str().as_bytes(), || whole.clone(), false);
        let Ok(status) = statat(&mount.masked.directory, &at, AtFlags::SYMLINK_NOFOLLOW) else {
            return;
        };
        let is_dir = FileType::from_raw_mode(status.st_mode) == FileType::Directory;
        let is_hidden = matches!(ruling, Ruling::Hidden(_))
            && mount.hide.rule_from_the_top(&whole) != Ruling::Spared;
        let is_searched = is_dir
            && ruling == Ruling::Unmatched
            && !holds_dependencies(&whole)
            && name != Path::new(".git");
        if !(is_hidden || is_searched && mount.dirs < MOST_DIRS) {
            return;
        }
        let Some(mask) =
            open(&mount.masked.mask, dir).filter(|_| is_known_new || mount.is_new(&status))
        else {
            return;
        };
        if !is_hidden {
            if copy_dir(&mask, name, &status).is_ok() {
                self.watch_tree((*number, at));
            }
        } else if mknodat(&mask, name, FileType::CharacterDevice, Mode::empty(), 0).is_ok() {
            let event = Event::withheld_file(
                &mount.masked.destination.join(&at),
                "hidden",
                HIDDEN_BY_NAME,
            );
            self.warden.record_rewrites(vec![event]);
        }
    }
}

/// A merged directory shows the mode and the owner of its topmost layer.
fn copy_dir(mask: &OwnedFd, name: &Path, original: &Stat) -> rustix::io::Result<()> {
    let parent = fstat(mask)?;
    mkdirat(mask, name, Mode::from_raw_mode(original.st_mode))?;
    let uid = Uid::from_raw(parent.st_uid);
    let gid = Gid::from_raw(parent.st_gid);
    chownat(mask, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
    chmodat(
        mask,
        name,
        Mode::from_raw_mode(original.st_mode),
        AtFlags::empty(),
    )
}

fn open(top: impl AsFd, dir: &Path) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(top, Path::new(".").join(dir), flags, Mode::empty(), resolve).ok()
}

/// A directory that has vanished has none.
fn entries(dir: &OwnedFd) -> impl Iterator<Item = (PathBuf, FileType)> + use<> {
    let listed = agentrt_linux::tree::list(dir)
        .unwrap_or_default()
        .into_iter();
    listed.map(|(name, kind)| (OsStr::from_bytes(name.to_bytes()).into(), kind))
}
