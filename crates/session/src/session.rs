//! One session's directory.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use agentrt_linux::file::Draft;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::FORMAT_VERSION;
use crate::error::{Context, Error, Result, if_present, refuse_newer};
use crate::lock::{Lock, Subject};

pub(crate) const META: &str = "meta.json";
pub(crate) const LOG: &str = "log.jsonl";
pub(crate) const HEAD: &str = "head.json";
const LOCK: &str = "lock";

/// What a session is, as of its latest start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub id: String,
    pub name: Option<String>,
    pub engine: String,
    pub argv: Vec<String>,
    pub profile: String,
    /// The warden's socket.
    pub control: PathBuf,
    /// The session that made the network that this one shares, and records its traffic.
    pub network: Option<String>,
    /// The kept home that it had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Stored {
    v: u32,
    started: Timestamp,
    #[serde(flatten)]
    meta: Meta,
}

/// One container, across its restarts.
#[derive(Clone, Debug)]
pub struct Session {
    dir: PathBuf,
    stored: Stored,
}

/// Opens a file for its owner alone, and makes it if need be.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

/// Enough of the id to type: twelve digits of an engine's long one, and all of any other.
pub fn short_id(id: &str) -> &str {
    match id.len() >= 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => &id[..12],
        false => id,
    }
}

impl Session {
    pub(crate) fn start(dir: PathBuf, meta: Meta) -> Result<Self> {
        let path = dir.join(META);
        if let Ok(earlier) = fs::read(&path) {
            refuse_newer(&earlier, &path)?;
        }
        let stored = Stored {
            v: FORMAT_VERSION,
            started: Timestamp::now(),
            meta,
        };
        let write = || {
            let draft = Draft::new(&path, 0o600)?;
            draft.file().write_all(&serde_json::to_vec(&stored)?)?;
            // Listings go by this time, and the kernel's own stamp is too coarse to order starts.
            draft
                .file()
                .set_modified(stored.started.try_into().map_err(std::io::Error::other)?)?;
            draft.commit()
        };
        write().cannot("write", &path).inspect_err(|_| {
            // A new session's directory is then empty, and would be listed with nothing to say.
            // An earlier start's is not, and stays.
            let _ = fs::remove_dir(&dir);
        })?;
        Ok(Self { dir, stored })
    }

    pub(crate) fn load(dir: PathBuf, id: &str) -> Result<Self> {
        let path = dir.join(META);
        let json = if_present(fs::read(&path))
            .cannot("read", &path)?
            .unwrap_or_default();
        refuse_newer(&json, &path)?;
        // A power cut can leave the file empty. The log and the changes must stay within reach.
        let mut stored = serde_json::from_slice(&json).unwrap_or_else(|_| Stored {
            v: FORMAT_VERSION,
            started: modified(&dir).unwrap_or_default(),
            meta: Meta::default(),
        });
        stored.meta.id = id.into();
        Ok(Self { dir, stored })
    }

    pub fn meta(&self) -> &Meta {
        &self.stored.meta
    }

    pub fn short_id(&self) -> &str {
        short_id(&self.meta().id)
    }

    /// When it last started.
    pub fn started(&self) -> Timestamp {
        self.stored.started
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn log_path(&self) -> PathBuf {
        self.dir.join(LOG)
    }

    /// Where the workspace's changes are kept. Nothing below it is this crate's.
    pub fn workspace_dir(&self) -> PathBuf {
        self.dir.join("workspace")
    }

    /// Marks the container as running. Fails while [`Session::exclusive`] is held.
    pub fn hold(&self) -> Result<Lock> {
        self.lock(Subject::Container, false)
    }

    /// Keeps the container from starting. Fails while it runs.
    pub fn exclusive(&self) -> Result<Lock> {
        self.lock(Subject::Container, true)
    }

    pub fn is_running(&self) -> bool {
        self.is_held(Subject::Container)
    }

    pub(crate) fn is_held(&self, subject: Subject) -> bool {
        File::open(self.dir.join(LOCK)).is_ok_and(|file| Lock::is_shared(&file, subject))
    }

    pub(crate) fn lock(&self, subject: Subject, exclusive: bool) -> Result<Lock> {
        let path = self.dir.join(LOCK);
        let taken = private_file()
            .open(&path)
            .and_then(|file| Lock::take(file, subject, exclusive));
        let id = || self.short_id().into();
        match taken.cannot("lock", &path)? {
            // It may have been pruned between the opening and the locking.
            Some(lock) if path.exists() => Ok(lock),
            None if exclusive => Err(Error::Running(id())),
            _ => Err(Error::Busy(id())),
        }
    }

    /// The session that records this one's traffic, unless that is itself or is gone.
    pub fn network_owner(&self) -> Option<Session> {
        let meta = self.meta();
        let owner = meta.network.as_deref().filter(|owner| *owner != meta.id)?;
        crate::Store::new(self.dir.parent()?.parent()?)
            .session(owner)
            .ok()
    }
}

pub(crate) fn modified(path: &Path) -> Option<Timestamp> {
    fs::metadata(path).ok()?.modified().ok()?.try_into().ok()
}
