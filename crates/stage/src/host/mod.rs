//! The mounts through which a workload sees the host's directories and files.
//!
//! `agentrt_workspace` works out what each shows. Every result is a detached mount, nosuid and nodev.
//! The caller is root, or uid 0 of a user namespace, in a private mount namespace.

mod read_only;
mod writable;
mod write_through;

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use agentrt_linux::mount::{self, Attributes, READ_ONLY};
use agentrt_linux::mountinfo;
use agentrt_workspace::Error as FileError;
use agentrt_workspace::fs::{Tree, path};
use agentrt_workspace::lower::{Findings, Staging, Survey};
use rustix::fs::{major, minor};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

pub use read_only::{read_only, read_only_file};
pub use writable::{copy_on_write, private_layer};
pub use write_through::write_through;

use crate::{Error, Result};

/// How long a restart waits for the last start's overlay to let go of the upper layer.
const RELEASE: Duration = Duration::from_secs(10);

/// A mount that is ready to be attached.
#[derive(Debug)]
pub struct Staged {
    pub mount: OwnedFd,
    /// Where writes pile up.
    pub upper: Option<PathBuf>,
    pub findings: Findings,
}

/// A source that is being staged.
struct Source<'a> {
    survey: Survey<'a>,
    /// The mount points beneath it, relative and sorted.
    submounts: Vec<Vec<u8>>,
}

impl<'a> Source<'a> {
    fn new(path: &Path, staging: &'a Staging<'a>) -> Result<Self> {
        let survey = Survey::new(path, staging)?;
        Ok(Self {
            submounts: mounts_beneath(&survey.source, staging.scratch)?,
            survey,
        })
    }

    /// A detached bind of the whole source, without the mounts beneath it.
    fn bind(&self) -> Result<OwnedFd> {
        let path = &self.survey.source;
        let bind = mount::bind_unless_locked(path).map_err(FileError::at("bind", path))?;
        bind.ok_or_else(|| Error::LockedMount {
            path: path.clone(),
            mount: self
                .survey
                .host_path(self.submounts.first().map_or(b"", Vec::as_slice)),
        })
    }

    /// Gives the `detached` bind of `base` the ids that the spec asks for. Returns whether it asks.
    fn map_as_asked(&self, detached: &OwnedFd, base: &[u8]) -> Result<bool> {
        let asked = self.survey.staging.appearance.idmap;
        let Some((namespace, _)) =
            asked.filter(|(_, is_recursive)| base.is_empty() || *is_recursive)
        else {
            return Ok(false);
        };
        mount::idmap(detached, namespace).map_err(FileError::at(
            "map the ids of",
            &self.survey.host_path(base),
        ))?;
        Ok(true)
    }

    /// Attaches `detached`, which shows `base`, in the scratch directory.
    fn attach(&self, detached: OwnedFd, base: &[u8]) -> Result<Attached> {
        let place = self.survey.scratch()?;
        let name = self.survey.host_path(base);
        mount::attach(&detached, Tree::open(&place)?)
            // A bind keeps its source's peers, so what is mounted on it would show at the source too.
            .and_then(|()| Ok(mount_change(&place, MountPropagationFlags::PRIVATE)?))
            .map_err(FileError::at("stage", &name))?;
        Ok(Attached {
            tree: Tree::new(detached, &name),
            place,
        })
    }

    /// A read-only bind of a new file that holds `content`.
    fn bind_of_new_file(&self, content: &[u8]) -> Result<OwnedFd> {
        let file = self.survey.scratch()?.join("file");
        let bind =
            fs::write(&file, content).and_then(|()| mount::bind(File::open(&file)?, READ_ONLY));
        Ok(bind.map_err(FileError::at("create", &file))?)
    }

    fn note_submounts(&mut self) {
        if let Some(point) = self
            .submounts
            .iter()
            .find(|it| !self.survey.is_withheld(it))
        {
            let point = path::quoted(path::bytes(&self.survey.host_path(point)));
            self.survey.notes.push(format!(
                "mounts beneath a writable directory are read-only, such as {point}"
            ));
        }
    }

    fn finish(self, mount: OwnedFd, upper: Option<PathBuf>) -> Staged {
        Staged {
            mount,
            upper,
            findings: self.survey.finish(),
        }
    }
}

/// A mount that is attached in the scratch directory for as long as this lives. Older kernels take
/// only an attached mount as a layer, or as a place to mount on.
struct Attached {
    tree: Tree,
    place: PathBuf,
}

impl Attached {
    /// A detached copy, with all that has been mounted on it.
    fn detach(self) -> Result<OwnedFd> {
        Ok(mount::bind_tree(&self.tree, Attributes::empty())
            .map_err(self.tree.failed("stage", b""))?)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // Failing that, it goes with the private namespace.
        let _ = unmount(&self.place, UnmountFlags::DETACH);
    }
}

/// An overlay of `mask` on `source`, writable if it has an upper and a work directory.
fn overlay(
    mask: &Tree,
    source: &Tree,
    upper_and_work: Option<&[Tree; 2]>,
    options: &[&str],
    staging: &Staging,
) -> Result<OwnedFd> {
    let upper_and_work = upper_and_work.map(|both| both.each_ref().map(AsFd::as_fd));
    let started = Instant::now();
    loop {
        match mount::overlay(
            "agentrt",
            &[mask.as_fd(), source.as_fd()],
            upper_and_work,
            options,
            staging.appearance.label,
        ) {
            Ok(overlay) => return Ok(overlay),
            Err(refusal) if refusal.errno == Errno::BUSY && started.elapsed() < RELEASE => {
                std::thread::sleep(RELEASE / 200)
            }
            Err(refusal) => {
                return Err(Error::Overlay {
                    path: source.root().into(),
                    refusal,
                });
            }
        }
    }
}

/// The mount points strictly beneath `source`, relative and sorted, but for those of `scratch`.
fn mounts_beneath(source: &Path, scratch: &Path) -> Result<Vec<Vec<u8>>> {
    let table = Path::new("/proc/thread-self/mountinfo");
    let table = fs::read(table).map_err(FileError::at("read", table))?;
    let scratch = fs::metadata(scratch).map_err(FileError::at("examine", scratch))?;
    let own_device = format!("{}:{}", major(scratch.dev()), minor(scratch.dev()));
    let mut points = Vec::new();
    let mut own = Vec::new();
    for mount in mountinfo::parse(&table) {
        if let Ok(rest) = mount.point().strip_prefix(source)
            && !rest.as_os_str().is_empty()
        {
            let is_own = mount.device() == own_device.as_bytes();
            (if is_own { &mut own } else { &mut points }).push(path::bytes(rest).to_vec());
        }
    }
    points.retain(|point| own.iter().all(|own| path::below(point, own).is_none()));
    points.sort();
    points.dedup();
    Ok(points)
}
