//! Why something did not go through, in words for the log and for the workload.

use std::net::IpAddr;

use agentrt_policy::Rule;
use agentrt_protocol::{Reason, Verdict};
use hyper::StatusCode;

use super::Destination;

/// The text is the `reason` of a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[must_use]
pub enum Refusal {
    #[error("{}", Reason::NotAllowed)]
    NotAllowed,
    #[error("on the deny list")]
    Denied,
    /// No rule can name it, so there is nothing to ask of the operator.
    #[error("0 is not a port")]
    PortZero,
    #[error("nothing in the container listens there")]
    NoServer,
    #[error("resolves to {kind} address")]
    Address { address: IpAddr, kind: &'static str },
    #[error("the host's own addresses are unknown")]
    HostUnknown,
    #[error("{0}")]
    WrongName(String),
    #[error("{}", Reason::NoHttpRule)]
    NoRule,
    /// A rule matches the request but for its body.
    #[error("{0}")]
    Body(&'static str),
    #[error("carries a credential that is not the session's, in {0}")]
    ForeignCredential(String),
    /// It could mean one thing to the gate and another to the server.
    #[error("{0}")]
    Ambiguous(&'static str),
    /// The client or the server wants proof that the gate cannot give in the other's place.
    #[error("{0}")]
    Distrusted(String),
    #[error("too many {0} at once")]
    Busy(&'static str),
    /// The gate does not take the server's certificate.
    #[error("{0}")]
    Unverified(String),
    /// Policy allowed it, but the server could not be reached or understood.
    #[error("{0}")]
    Upstream(String),
}

impl Refusal {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Upstream(_) => Verdict::Allow,
            _ => Verdict::Deny,
        }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::NotAllowed => Reason::NotAllowed,
            Self::NoRule => Reason::NoHttpRule,
            other => Reason::Other(other.to_string()),
        }
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Upstream(_) | Self::Unverified(_) => StatusCode::BAD_GATEWAY,
            Self::Busy(_) | Self::HostUnknown => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        }
    }

    /// One line of printable ASCII, fit for a reason phrase: no client shows a CONNECT's body.
    pub fn explain(&self, destination: Option<&Destination>, session: &str) -> String {
        let place = destination.map_or(String::new(), |it| format!(" {it}:"));
        let cure = match (self, destination) {
            (Self::NotAllowed, Some(Destination { host, port })) => {
                let rule = Rule::for_target(host, *port);
                format!("; the operator can run: agentrt allow {session} {rule}")
            }
            (Self::Denied, _) => "; the operator has ruled it out".into(),
            (Self::Address { address, .. }, _) => {
                format!("; the operator can list {address} in the profile's network.private")
            }
            (Self::NoRule, _) => "; the operator can add one to the profile's network.http".into(),
            (Self::ForeignCredential(_), _) => "; send the placeholder from the environment".into(),
            (Self::Busy(_), _) => "; close some and try again".into(),
            _ => String::new(),
        };
        format!("agentrt:{place} {self}{cure}").replace(|c| !matches!(c, ' '..='~'), "?")
    }
}
