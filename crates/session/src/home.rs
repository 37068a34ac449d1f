//! Homes that are kept from one `sandbox` to the next: `homes/NAME/`, with `home.json`, `lock`, and the
//! workload's own `files`.
//!
//! One sandbox at a time has a home. Two could meet at a socket there, and lend each other their networks.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use agentrt_linux::file::Draft;
use agentrt_linux::tree;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result, if_present, refuse_newer};
use crate::lock::{Lock, Subject};
use crate::retention::age;
use crate::session::{modified, private_file};
use crate::store::{is_id, make_private_dir};
use crate::{FORMAT_VERSION, Store};

const DESCRIPTION: &str = "home.json";
const FILES: &str = "files";
const LOCK: &str = "lock";

/// What `agentrt agent` made a home for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Purpose {
    pub agent: String,
    pub project: PathBuf,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Description {
    v: u32,
    used: Timestamp,
    /// What its placeholders are derived from.
    salt: Option<String>,
    /// The latest that had it.
    session: Option<String>,
    purpose: Option<Purpose>,
}

#[derive(Debug)]
pub struct Home {
    name: String,
    dir: PathBuf,
    description: Description,
    /// Held from [`Store::take_home`] on.
    _lock: Option<Lock>,
}

impl Store {
    fn homes_dir(&self) -> PathBuf {
        self.root.join("homes")
    }

    /// The latest used comes first.
    pub fn homes(&self) -> Result<Vec<Home>> {
        let dir = self.homes_dir();
        let entries = if_present(fs::read_dir(&dir)).cannot("read", &dir)?;
        let entries = entries.into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut homes: Vec<_> = names.filter_map(|name| self.home(&name).ok()).collect();
        homes.sort_by_key(|home| Reverse(home.used()));
        Ok(homes)
    }

    pub fn home(&self, name: &str) -> Result<Home> {
        let dir = self.home_dir(name)?;
        let made = modified(&dir).ok_or_else(|| Error::NoHome(name.into()))?;
        let path = dir.join(DESCRIPTION);
        let json = if_present(fs::read(&path)).cannot("read", &path)?;
        let json = json.unwrap_or_default();
        refuse_newer(&json, &path)?;
        // A home that no sandbox has had yet has none.
        let description = serde_json::from_slice(&json).unwrap_or(Description {
            used: made,
            ..Description::default()
        });
        Ok(Home {
            name: name.into(),
            dir,
            description,
            _lock: None,
        })
    }

    /// Makes the home if need be, and keeps others from it for as long as the result lives.
    pub fn take_home(&self, name: &str) -> Result<Home> {
        let dir = self.home_dir(name)?;
        make_private_dir(&dir.join(FILES))?;
        let path = dir.join(LOCK);
        let taken = private_file().open(&path);
        let taken = taken.and_then(|file| Lock::take(file, Subject::Container, true));
        // It may have been pruned between the opening and the locking.
        let lock = taken.cannot("lock", &path)?.filter(|_| path.exists());
        Ok(Home {
            _lock: Some(lock.ok_or_else(|| Error::HomeInUse(name.into()))?),
            ..self.home(name)?
        })
    }

    /// Takes the home that was last used for `purpose`, or with `is_fresh` a new one.
    pub fn take_home_for(&self, purpose: Purpose, is_fresh: bool) -> Result<Home> {
        let mut homes = self.homes()?.into_iter();
        if let Some(home) = homes.find(|it| !is_fresh && it.purpose() == Some(&purpose)) {
            return self.take_home(&home.name);
        }
        let project = purpose
            .project
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let stem = format!("{}-{project:.40}", purpose.agent);
        let stem = stem.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c),
            "-",
        );
        make_private_dir(&self.homes_dir())?;
        let mut name = stem.clone();
        for number in 2.. {
            let dir = self.home_dir(&name)?;
            match fs::create_dir(&dir) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    name = format!("{stem}-{number}")
                }
                made => {
                    made.cannot("create", &dir)?;
                    break;
                }
            }
        }
        let mut home = self.take_home(&name)?;
        home.description.purpose = Some(purpose);
        home.save()?;
        Ok(home)
    }

    /// Fails if it is in use.
    pub fn remove_home(&self, name: &str) -> Result<()> {
        self.home(name)?;
        let home = self.take_home(name)?;
        // The lock goes last, so that no sandbox starts in half a home.
        let removed = tree::remove(&home.files()).and_then(|()| tree::remove(&home.dir));
        removed.cannot("remove", &home.dir)
    }

    fn home_dir(&self, name: &str) -> Result<PathBuf> {
        match is_id(name) {
            true => Ok(self.homes_dir().join(name)),
            false => Err(Error::BadHome(name.into())),
        }
    }
}

impl Home {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the workload sees. Nothing below it is this crate's.
    pub fn files(&self) -> PathBuf {
        self.dir.join(FILES)
    }

    /// When a sandbox last started in it.
    pub fn used(&self) -> Timestamp {
        self.description.used
    }

    pub fn idle_for(&self) -> Duration {
        age(self.used())
    }

    /// The id of the sandbox that last had it.
    pub fn session(&self) -> Option<&str> {
        self.description.session.as_deref()
    }

    pub fn purpose(&self) -> Option<&Purpose> {
        self.description.purpose.as_ref()
    }

    pub fn project(&self) -> Option<&Path> {
        self.purpose().map(|it| it.project.as_path())
    }

    pub fn is_in_use(&self) -> bool {
        File::open(self.dir.join(LOCK))
            .is_ok_and(|file| Lock::is_exclusive(&file, Subject::Container))
    }

    /// The salt that it has had from the start. A new home takes `fresh`.
    pub fn salt(&mut self, fresh: String) -> String {
        self.description.salt.get_or_insert(fresh).clone()
    }

    /// Records that `session` has started in it.
    pub fn note(&mut self, session: &str) -> Result<()> {
        self.description.session = Some(session.into());
        self.save()
    }

    fn save(&mut self) -> Result<()> {
        self.description.v = FORMAT_VERSION;
        self.description.used = Timestamp::now();
        let path = self.dir.join(DESCRIPTION);
        let write = || {
            let draft = Draft::new(&path, 0o600)?;
            draft
                .file()
                .write_all(&serde_json::to_vec(&self.description)?)?;
            draft.commit_durably()
        };
        write().cannot("write", &path)
    }
}
