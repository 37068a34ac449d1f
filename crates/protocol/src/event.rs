//! What the audit log records. Field names are part of the stored format: add, never rename.

use std::net::IpAddr;
use std::path::Path;

use agentrt_policy::Isolation;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Limit, Reason};

/// The `reason` of a file that was hidden for its name.
pub const HIDDEN_BY_NAME: &str =
    "it matches filesystem.hide, or is agentrt's own; a \"!PATTERN\" there takes a pattern back";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Deny,
}

/// One thing that happened. Any text in it may be the workload's, and so hostile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Event {
    /// The first record of each start of the container.
    Start {
        argv: Vec<String>,
        profile: String,
        engine: String,
        user: String,
        /// Seconds from start to deadline. A pod's pause container has none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        timeout: Option<u64>,
        allow: Vec<String>,
        #[serde(default)]
        isolation: Isolation,
        /// The walls that this isolation gives, as `verify` names them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        walls: Vec<String>,
        /// What this host does differently, such as a fallback in use.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notes: Vec<String>,
    },
    /// A change to the engine's spec or to an exec's process file, or a file that was hidden.
    Rewrite {
        /// `deny` where a variable, a file or a mount was kept from the workload.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        verdict: Option<Verdict>,
        path: String,
        from: Value,
        to: Value,
        reason: String,
    },
    Dns {
        verdict: Verdict,
        host: String,
        /// The record type asked for, such as `A`.
        record: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
    },
    Connect {
        verdict: Verdict,
        host: String,
        port: u16,
        /// The address that was dialled, or refused.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        address: Option<IpAddr>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
    },
    /// A connection from outside to a port in `network.ports`.
    Ingress { port: u16, peer: IpAddr },
    /// A request to an inspected host.
    Http {
        verdict: Verdict,
        method: String,
        host: String,
        port: u16,
        /// With the query's names but not its values.
        path: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        bytes_sent: u64,
        bytes_received: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
    },
    /// A placeholder that was seen going where its secret is not bound.
    Secret {
        verdict: Verdict,
        env: String,
        host: String,
        reason: String,
    },
    /// `agentrt allow` or `agentrt revoke`.
    Policy { verdict: Verdict, rule: String },
    Exec {
        argv: Vec<String>,
        /// The file that was named to `execve`.
        path: String,
        cwd: String,
        /// As the container numbers it.
        pid: u32,
        /// Numbers this record among the commands of one start, from 1.
        id: u64,
        /// The `id` of the command that started this one, or that it replaced.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<u64>,
        /// 0 under the container's own command, else the number of the engine's exec.
        origin: u32,
    },
    Syscall {
        verdict: Verdict,
        name: String,
        pid: u32,
        /// The `id` of the command that made the call.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        command: Option<u64>,
    },
    Limit {
        reason: Limit,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        detail: Option<String>,
    },
    /// The last record of each start.
    Exit {
        /// As a shell gives it, where the kernel tells it to a process that is not the parent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<i32>,
        /// The limit that ended the container, if one did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Limit>,
    },
    /// Records of the kind `of` that were left out to keep the log within its bounds.
    Dropped {
        of: String,
        records: u64,
        reason: String,
    },
}

impl Event {
    /// Every `kind`.
    pub const KINDS: [&str; 13] = [
        "start", "rewrite", "dns", "connect", "ingress", "http", "secret", "policy", "exec",
        "syscall", "limit", "exit", "dropped",
    ];

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Start { .. } => "start",
            Self::Rewrite { .. } => "rewrite",
            Self::Dns { .. } => "dns",
            Self::Connect { .. } => "connect",
            Self::Ingress { .. } => "ingress",
            Self::Http { .. } => "http",
            Self::Secret { .. } => "secret",
            Self::Policy { .. } => "policy",
            Self::Exec { .. } => "exec",
            Self::Syscall { .. } => "syscall",
            Self::Limit { .. } => "limit",
            Self::Exit { .. } => "exit",
            Self::Dropped { .. } => "dropped",
        }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        match self {
            Self::Dns { verdict, .. }
            | Self::Connect { verdict, .. }
            | Self::Http { verdict, .. }
            | Self::Secret { verdict, .. }
            | Self::Policy { verdict, .. }
            | Self::Syscall { verdict, .. } => Some(*verdict),
            Self::Rewrite { verdict, .. } => *verdict,
            _ => None,
        }
    }

    pub fn limit(reason: Limit, detail: impl ToString) -> Self {
        Self::Limit {
            reason,
            detail: Some(detail.to_string()),
        }
    }

    /// The record of a file that was kept from the workload. `to` says what it got.
    pub fn withheld_file(path: &Path, to: &str, reason: &str) -> Self {
        Self::Rewrite {
            verdict: Some(Verdict::Deny),
            path: format!("files[{}]", path.display()),
            from: "visible".into(),
            to: to.into(),
            reason: reason.into(),
        }
    }

    /// The variable's name or the path that this says was kept from the workload, and why.
    pub fn withheld(&self) -> Option<(&str, &str)> {
        let Self::Rewrite {
            verdict: Some(Verdict::Deny),
            path,
            reason,
            ..
        } = self
        else {
            return None;
        };
        let subject = path
            .split_once('[')
            .and_then(|(_, rest)| rest.strip_suffix(']'));
        Some((subject.unwrap_or(path), reason))
    }

    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Dns { host, .. }
            | Self::Connect { host, .. }
            | Self::Http { host, .. }
            | Self::Secret { host, .. } => Some(host),
            _ => None,
        }
    }
}
