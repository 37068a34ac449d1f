//! The reasons in the audit log that a program acts on. Their words are part of the stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Defines an enum that is stored as these words. Any other text, such as a later release may write,
/// is kept in `Other`.
macro_rules! stored_as_words {
    ($(#[$about:meta])* $name:ident { $($(#[$detail:meta])* $variant:ident = $words:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum $name {
            $($(#[$detail])* $variant,)*
            Other(String),
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $words,)*
                    Self::Other(text) => text,
                }
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                match text {
                    $($words => Self::$variant,)*
                    other => Self::Other(other.into()),
                }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                text.as_str().into()
            }
        }

        impl From<$name> for String {
            fn from(reason: $name) -> Self {
                reason.as_str().into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

stored_as_words! {
    /// Why a lookup, a connection or a request did not go through.
    Reason {
        /// A rule in `network.allow` would let it through.
        NotAllowed = "not on the allowlist",
        /// A rule in `network.http` would let it through.
        NoHttpRule = "no rule allows this request",
    }
}

stored_as_words! {
    /// A limit that was reached.
    Limit {
        Timeout = "timeout",
        ExecTimeout = "exec-timeout",
        Memory = "memory",
        Pids = "pids",
        Disk = "disk",
        /// The log could not be written.
        Log = "log",
        /// One of agentrt's own processes or threads failed.
        Helper = "helper",
        Connections = "connections",
        Ingress = "ingress",
        Requests = "requests",
        HeaderSize = "header-size",
        SlowClient = "slow-client",
        DnsRate = "dns-rate",
    }
}

impl Limit {
    /// Whether it is the gate that keeps this limit, and so may report it.
    pub fn is_the_gates(&self) -> bool {
        matches!(
            self,
            Self::Connections
                | Self::Ingress
                | Self::Requests
                | Self::HeaderSize
                | Self::SlowClient
                | Self::DnsRate
        )
    }
}
