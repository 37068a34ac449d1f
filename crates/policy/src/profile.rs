//! A resolved profile: parents merged, presets expanded, every value checked.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::draft::{Draft, Grant};
use crate::error::{Error, quoted, suggest};
use crate::http::HttpRules;
use crate::isolation::{Gvisor, Isolation, Vm};
use crate::library::Library;
use crate::proxy::UpstreamProxy;
use crate::rule::Rule;
use crate::values;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub overrides: Vec<Override>,
    pub isolation: Isolation,
    pub gvisor: Gvisor,
    pub vm: Vm,
    pub limits: Limits,
    pub process: Process,
    pub filesystem: Filesystem,
    pub network: Network,
    pub secrets: Vec<Secret>,
    pub hooks: Hooks,
    #[serde(skip)]
    pub presets: Presets,
}

/// The presets that a profile's allowlist was made of. Two profiles that allow the same are equal without them.
#[derive(Clone, Debug, Default)]
pub struct Presets(pub(crate) Vec<String>);

impl Presets {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|it| it == name)
    }
}

impl PartialEq for Presets {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What a container's annotations may widen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Override {
    Profile,
    Allow,
    Ports,
    Timeout,
    Isolation,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub timeout: Duration,
    pub exec_timeout: Option<Duration>,
    pub memory: u64,
    pub pids: u64,
    pub disk: u64,
    /// Bytes of audit log.
    pub log: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// Replaces root.
    pub user: User,
    pub ptrace: bool,
    pub pretend_root: Option<PretendRoot>,
    /// Variables that look like credentials, yet stay.
    pub keep_env: Vec<String>,
}

/// Which processes take themselves for root. To the kernel none is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PretendRoot {
    /// Those under `sudo`.
    Sudo,
    /// Also those that the engine starts as root.
    Always,
}

/// Something of the host's that the workload really writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Through {
    Path(PathBuf),
    /// An engine's volume, by its name.
    Volume(String),
}

/// Neither id is 0 or `u32::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filesystem {
    /// Paths in the container: absolute, or starting with `$CWD` or a variable. One that ends in `?` counts
    /// only if the image has it.
    pub writable: Vec<String>,
    /// Where a writable mount becomes copy-on-write: absolute, or starting with `$HOME` or `$CWD`. One that
    /// ends in `/*` stands for the mounts beneath it.
    pub workspace: Vec<String>,
    pub write_through: Vec<Through>,
    /// Globs, matched against a path's last components. One that starts with `!` takes paths back.
    pub hide: Vec<String>,
    pub service_account_token: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    /// Hosts whose TLS the gate leaves closed, unless they have HTTP rules or a secret.
    #[serde(default)]
    pub end_to_end: Vec<Rule>,
    pub private: Vec<IpNet>,
    pub ports: Vec<u16>,
    /// Whether the addresses that stand for allowed names must look public.
    #[serde(default)]
    pub public_addresses: bool,
    pub upstream_proxy: Option<UpstreamProxy>,
    pub ca_file: Option<PathBuf>,
    pub http: Vec<HttpRules>,
}

/// Binds a variable to the hosts that may get its value. A profile has one binding a variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub env: String,
    pub hosts: Vec<Rule>,
    /// A header that carries it besides `Authorization`, in lower case.
    pub header: Option<String>,
    pub from_file: Option<PathBuf>,
    /// The binding is idle, not an error, when no value was passed.
    pub optional: bool,
}

/// Each hook is an argument list that starts with an absolute path. An empty one is no hook.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hooks {
    pub on_deny: Vec<String>,
    pub on_exit: Vec<String>,
    pub timeout: Duration,
}

impl Profile {
    /// A built-in profile, whatever the operator's files say.
    pub fn builtin(name: &str) -> Result<Self, Error> {
        Library::builtin().profile(name)
    }

    /// This profile, with a rule or a preset allowed too.
    pub fn allowing(self, library: Library, rule: &str) -> Result<Self, Error> {
        Ok(self.with(library.grant(rule)?))
    }

    pub(crate) fn with(self, grant: Grant) -> Self {
        let draft = Draft {
            profile: self,
            allow: vec![grant],
        };
        draft.finish()
    }
}

impl Override {
    const ALL: [Self; 5] = [
        Self::Profile,
        Self::Allow,
        Self::Ports,
        Self::Timeout,
        Self::Isolation,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Profile => "profile",
            Self::Allow => "allow",
            Self::Ports => "ports",
            Self::Timeout => "timeout",
            Self::Isolation => "isolation",
        }
    }
}

impl FromStr for Override {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::among(text, &[])
    }
}

impl Override {
    /// The error also offers the `others`, which the caller would have taken.
    pub(crate) fn among(text: &str, others: &[&str]) -> Result<Self, Error> {
        let named = |known: &Self| known.as_str().eq_ignore_ascii_case(text);
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let cure = suggest(text, &[&Self::ALL.map(Self::as_str), others].concat());
            Error::new(format!(
                "{} is not a setting of agentrt's; {cure}",
                quoted(text)
            ))
        })
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for User {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // To the kernel, u32::MAX means "leave the id as it is", which would be root.
        let id = |id: &str| {
            id.trim()
                .parse()
                .ok()
                .filter(|id| (1..u32::MAX).contains(id))
        };
        let (uid, gid) = text.split_once(':').unwrap_or((text, text));
        match (id(uid), id(gid)) {
            (Some(uid), Some(gid)) => Ok(Self { uid, gid }),
            _ => Err(Error::new(format!(
                "{} is not a sandbox user: write \"UID:GID\" with numbers from 1 to 4294967294",
                quoted(text)
            ))),
        }
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}

impl FromStr for PretendRoot {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_ascii_lowercase().as_str() {
            "sudo" => Ok(Self::Sudo),
            "always" => Ok(Self::Always),
            _ => Err(Error::new(format!(
                "{} is not a way to pretend: write false, \"sudo\" or \"always\"",
                quoted(text)
            ))),
        }
    }
}

impl fmt::Display for PretendRoot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sudo => "sudo",
            Self::Always => "always",
        })
    }
}

impl FromStr for Through {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.strip_prefix("volume:") {
            Some(name) => values::volume_name(name.trim()).map(Self::Volume),
            None => values::host_path(text).map(Self::Path),
        }
    }
}

impl fmt::Display for Through {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Volume(name) => write!(f, "volume:{name}"),
        }
    }
}

serde_as_text!(Override);
serde_as_text!(PretendRoot);
serde_as_text!(Through);
serde_as_text!(User);
