//! What a `sandbox` holds besides the host's system directories.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use agentrt_policy::{Host, Profile, Rule};
use agentrt_protocol::gate::{Loopback, Published};
use agentrt_protocol::inside::PROXY;
use agentrt_workspace::Worktree;

/// Paths are absolute. Unless two are given, one is the same inside as on the host.
pub struct Layout {
    /// A stored session's id starts that session again, with its held changes.
    pub id: String,
    pub name: Option<String>,
    pub profile: Profile,
    pub command: Vec<String>,
    pub variables: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    pub home: PathBuf,
    pub kept_home: Option<KeptHome>,
    pub workspace: Option<Workspace>,
    /// Each is read-only, and is searched as installed programs are.
    pub toolchains: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    /// Small directories within those, of which the workload gets a copy that it can write.
    pub copied: Vec<PathBuf>,
    pub written_through: Vec<PathBuf>,
    pub published: Vec<Published>,
}

/// It has variables, and so secrets.
impl std::fmt::Debug for Layout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Layout").finish_non_exhaustive()
    }
}

pub struct KeptHome {
    pub name: String,
    /// Canonical.
    pub files: PathBuf,
    /// It takes the place of the session's, so that placeholders stay the same.
    pub salt: String,
}

#[derive(Clone)]
pub struct Workspace {
    pub source: PathBuf,
    pub destination: PathBuf,
    pub worktree: Option<Worktree>,
}

impl Layout {
    /// A rule for a port of the host's loopback address also leads there from the workload's own.
    pub(crate) fn loopback(&self) -> Loopback {
        let port_of = |rule: &Rule| match rule.host() {
            Host::Address(address)
                if *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST =>
            {
                Some(SocketAddr::new(*address, rule.port()?))
            }
            _ => None,
        };
        let of_the_host = self.profile.network.allow.iter().filter_map(port_of);
        Loopback {
            published: self.published.clone(),
            of_the_host: of_the_host.filter(|it| it.port() != PROXY.port()).collect(),
        }
    }
}
