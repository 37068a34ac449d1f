//! A container's directory under `--root`, which agentrt may share with runc.
//!
//! | File | Written | Holds |
//! |---|---|---|
//! | `claim` | before anything is made elsewhere | what `delete` must remove or undo |
//! | `state.json` | when `create` has succeeded | all that later calls need, as they get no flags |
//! | `started` | by `start` | nothing |
//!
//! Each is written once, and appears whole. Whether the container runs is asked of the kernel.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use agentrt_harden::Context as ProcessContext;
use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::{Context, file};
use agentrt_policy::Limits;
use agentrt_protocol::warden::EngineLayer;
use oci_spec::runtime::{Hook, Process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cgroup::Placement;
use crate::error::{Error, Result};

const VERSION: u32 = 1;
pub(crate) const CLAIM: &str = "claim";
const STATE: &str = "state.json";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// The format's version.
    pub agentrt: u32,
    pub cgroup: Option<Placement>,
    /// The layers that are thrown away with the container.
    pub scratch: PathBuf,
    #[serde(default)]
    pub layer: Option<EngineLayer>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct State {
    /// The format's version.
    pub agentrt: u32,
    pub id: String,
    pub pid: i32,
    /// Tells init from a later process with its pid.
    pub start_time: u64,
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    pub created: String,
    pub annotations: BTreeMap<String, String>,
    pub cgroup: Option<Cgroup>,
    pub poststart: Vec<Hook>,
    pub poststop: Vec<Hook>,
    /// The control socket of the warden whose gate serves this container.
    pub gate: PathBuf,
    pub limits: Limits,
    /// Whether the limit on swap is ours, and so follows the one on memory.
    #[serde(default)]
    pub swap_is_ours: bool,
    /// Whether `update` refuses a limit on memory below what is in use.
    #[serde(default)]
    pub checks_before_update: bool,
    /// The hardened first process, from which an exec without a process file starts.
    pub process: Process,
    pub context: ProcessContext,
}

impl Claim {
    pub fn new(cgroup: Option<Placement>, scratch: PathBuf, layer: Option<EngineLayer>) -> Self {
        Self {
            agentrt: VERSION,
            cgroup,
            scratch,
            layer,
        }
    }
}

impl State {
    pub const VERSION: u32 = VERSION;
}

#[derive(Clone, Debug)]
pub(crate) struct StateDir {
    pub id: String,
    pub path: PathBuf,
}

impl StateDir {
    pub fn at(root: &Path, id: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_+-.".contains(c);
        if id.is_empty() || id.len() > 200 || id.starts_with('.') || !id.chars().all(allowed) {
            let rule = "use up to 200 letters, digits and _+-. with no dot first";
            return Err(Error::Usage(format!(
                "{id:?} is not a valid container id; {rule}"
            )));
        }
        Ok(Self {
            id: id.into(),
            path: root.join(id),
        })
    }

    /// Makes the directory, and returns the lock that marks it as being created.
    pub fn make(&self) -> Result<File> {
        let root = self.path.parent().unwrap_or(&self.path);
        let mut builder = DirBuilder::new();
        builder
            .mode(0o700)
            .recursive(true)
            .create(root)
            .at("create", root)?;
        match builder.recursive(false).create(&self.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Error::Usage(format!(
                "container {} exists already; delete it, or pick another id",
                self.id
            ))),
            made => Ok(made.and_then(|()| self.lock()).at("create", &self.path)?),
        }
    }

    /// Waits for another call on this container that is under way. One that hangs is an error.
    pub fn lock(&self) -> io::Result<File> {
        let directory = File::open(&self.path)?;
        let patience = Instant::now() + Duration::from_secs(10);
        loop {
            match directory.try_lock() {
                Ok(()) => return Ok(directory),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(_) if Instant::now() < patience => std::thread::sleep(Duration::from_millis(2)),
                Err(_) => {
                    let why = "another call has held it for 10 s; try again, or end that process";
                    return Err(io::Error::new(ErrorKind::TimedOut, why));
                }
            }
        }
    }

    /// Whether this is a container of agentrt's, however damaged or unfinished.
    pub fn is_ours(&self) -> bool {
        if self.path.join(CLAIM).exists() || self.socket().exists() {
            return true;
        }
        // A `create` that was killed before its claim left nothing, or a draft of that.
        let is_draft = |entry: io::Result<fs::DirEntry>| {
            entry.is_ok_and(|it| {
                it.file_name()
                    .to_string_lossy()
                    .trim_start_matches('.')
                    .starts_with(CLAIM)
            })
        };
        fs::read_dir(&self.path).is_ok_and(|mut entries| entries.all(is_draft))
    }

    pub fn socket(&self) -> PathBuf {
        self.path.join("warden.sock")
    }

    /// For the files that the container sees.
    pub fn own_dir(&self) -> PathBuf {
        self.path.join("files")
    }

    pub fn started(&self) -> PathBuf {
        self.path.join("started")
    }

    pub fn write_claim(&self, claim: &Claim) -> Result<()> {
        self.write(CLAIM, claim)
    }

    pub fn write_state(&self, state: &State, backend: &agentrt_backend::State) -> Result<()> {
        #[derive(Serialize)]
        struct Both<'a> {
            #[serde(flatten)]
            state: &'a State,
            #[serde(flatten)]
            backend: &'a agentrt_backend::State,
        }
        self.write(STATE, &Both { state, backend })
    }

    pub fn claim(&self) -> Result<Claim> {
        self.read(CLAIM)
    }

    pub fn state(&self) -> Result<State> {
        let state: State = self.read(STATE)?;
        if state.id != self.id || state.pid < 2 {
            return Err(self.damaged(STATE, "it names another container or process".into()));
        }
        Ok(state)
    }

    /// The backend's part of the state. It is the larger, and `start`, `state` and `delete` need none of it.
    pub fn backend(&self) -> Result<agentrt_backend::State> {
        self.parse(STATE, agentrt_backend::State::from_json)
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.path.join(name);
        let json = serde_json::to_vec(value).at("write", &path)?;
        Ok(file::replace(&path, &json, 0o600).at("write", &path)?)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.parse(name, |json| serde_json::from_slice(json))
    }

    fn parse<T>(&self, name: &str, parse: fn(&[u8]) -> serde_json::Result<T>) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            agentrt: u32,
        }
        if !self.is_ours() {
            return Err(Error::Missing(self.id.clone()));
        }
        let json = match fs::read(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(self.damaged(name, "`create` has not finished".into()));
            }
            read => read.at("read", self.path.join(name))?,
        };
        let problem = match serde_json::from_slice(&json) {
            Ok(Versioned { agentrt: VERSION }) => {
                return parse(&json).map_err(|error| self.damaged(name, error.to_string()));
            }
            Ok(Versioned { agentrt }) => {
                format!("it has format {agentrt}, and this release of agentrt reads {VERSION}")
            }
            Err(error) => error.to_string(),
        };
        Err(self.damaged(name, problem))
    }

    fn damaged(&self, name: &str, problem: String) -> Error {
        Error::State {
            path: self.path.join(name),
            problem,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_cannot_name_another_directory() {
        for id in ["", "..", ".agentrt-ns-1", "a/b", "a\0", &"a".repeat(201)] {
            assert!(StateDir::at("/run".as_ref(), id).is_err(), "{id:?}");
        }
        assert_eq!(
            StateDir::at("/run".as_ref(), "a.b_c+1-2").unwrap().path,
            Path::new("/run/a.b_c+1-2")
        );
    }

    #[test]
    fn another_runtimes_directory_is_not_ours() {
        let root = tempfile::tempdir().unwrap();
        let dir = StateDir::at(root.path(), "c").unwrap();
        drop(dir.make().unwrap());
        assert!(dir.make().is_err());
        fs::write(dir.path.join(".claim.12-0"), "").unwrap();
        assert!(dir.is_ours());
        fs::write(dir.path.join(STATE), "{}").unwrap();
        assert!(matches!(dir.state(), Err(Error::Missing(_))));
    }

    #[test]
    fn a_later_format_is_refused_by_its_number() {
        let root = tempfile::tempdir().unwrap();
        let dir = StateDir::at(root.path(), "c").unwrap();
        drop(dir.make().unwrap());
        dir.write_claim(&Claim::new(None, "/scratch".into(), None))
            .unwrap();
        assert_eq!(dir.claim().unwrap().scratch, Path::new("/scratch"));
        fs::write(dir.path.join(CLAIM), r#"{"agentrt": 2}"#).unwrap();
        assert!(
            dir.claim()
                .unwrap_err()
                .to_string()
                .contains("it has format 2")
        );
    }
}
