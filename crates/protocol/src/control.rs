//! What is said on a warden's control socket. Each connection carries one request.

use std::io;
use std::path::Path;
use std::time::Duration;

use agentrt_policy::{Network, Rule, Secret};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::gate::Loan;
use crate::{Channel, Event, Fd};

/// Any request can be answered by `Refused`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by `Done`.
    Allow(Rule),
    /// Answered by `Done`.
    Revoke(Rule),
    /// Answered by `Done`, then by `Seen` and `Held` until the container ends.
    Watch,
    /// Answered by `Done`.
    Lend(Vec<Loan>),
    /// A PEM file of the roots that a container's clients accept. Answered by `Done`.
    Trust(Fd),
    /// Run the container's command. Answered by `Done`, once it runs.
    Start,
    /// Brings the rewrites of an exec's process. Answered by `Admitted`, which begins a conversation
    /// of the backend's own, and by `Done` once the command runs.
    Exec(Vec<Event>),
    /// Share the network. Answered by `Joined`, then by `Policy` at each change. The gate serves
    /// for as long as this connection, the lease, is open.
    Join,
    /// End the container. Answered by `Done`, once its log is complete.
    Stop,
}

/// `Admission` is what a backend needs to put a process into its container.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply<Admission = ()> {
    Done,
    Refused(Refusal),
    /// A network event, and how many times it happened.
    Seen(Event, u64),
    /// A denied attempt that waits for the operator. A lookup has no port.
    Held {
        host: String,
        port: Option<u16>,
    },
    Admitted(Admission),
    Joined(Box<SharedNetwork>),
    /// What the policy file now says of the network.
    Policy(String),
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// To an engine, these words make a failed `kill` harmless.
    #[error("container not running")]
    NotRunning,
    #[error("the container has been started already")]
    AlreadyStarted,
    #[error("this container shares another's network, so name that one")]
    NetworkIsAnothers,
    /// The text names cause and cure.
    #[error("{0}")]
    Other(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

/// What a container that joins a network must know of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedNetwork {
    /// The inner network namespace.
    pub inner: Fd,
    /// The session that made it.
    pub session: String,
    /// The policy as that session's profile had it.
    pub network: Network,
    pub secrets: Vec<Secret>,
    /// The gate's certificate authority, as PEM.
    pub authority: Option<String>,
    /// What the policy file says of the network, live changes included.
    pub policy: String,
}

/// Why a request was not granted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(Refusal),
    /// Nothing listens at the socket, or it hung up without an answer.
    #[error("the container's warden is gone: {}", Refusal::NotRunning)]
    Gone,
    #[error("cannot talk to the container's warden: {0}")]
    Failed(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound};
        match error.kind() {
            NotFound | ConnectionRefused | ConnectionReset | BrokenPipe => Self::Gone,
            _ => Self::Failed(error),
        }
    }
}

/// Makes one request of the warden at `socket`. Returns its first reply, and the channel for the rest.
/// No reply is waited for longer than `patience`.
pub fn ask<Admission: DeserializeOwned>(
    socket: &Path,
    request: &Request,
    patience: Option<Duration>,
) -> Result<(Reply<Admission>, Channel), Error> {
    let attempt = |in_version1| {
        let mut warden = Channel::connect(socket)?;
        warden.speaks_version1 = in_version1;
        warden.stream().set_read_timeout(patience)?;
        warden.send(request)?;
        Ok((next_reply(&warden)?, warden))
    };
    match attempt(false) {
        // A warden of version 1 hangs up on what it cannot read, and does nothing about it.
        Err(Error::Gone) => attempt(true),
        answered => answered,
    }
}

/// As [`ask`], for a request that is answered by `Done`.
pub fn tell(socket: &Path, request: &Request) -> Result<(), Error> {
    ask::<()>(socket, request, None).map(drop)
}

pub fn next_reply<Admission: DeserializeOwned>(
    warden: &Channel,
) -> Result<Reply<Admission>, Error> {
    match warden.receive()? {
        Some(Reply::Refused(refusal)) => Err(Error::Refused(refusal)),
        Some(reply) => Ok(reply),
        None => Err(Error::Gone),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_warden_of_version_1_is_asked_again_in_its_own_words() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket");
        let listener = crate::channel::listen(&socket).unwrap();
        let warden = std::thread::spawn(move || {
            for mut client in listener.incoming().map(Result::unwrap) {
                let mut frame = [0; 256];
                let length = client.read(&mut frame).unwrap();
                if frame[..length] == *b"\x07\0\0\0\"Start\"" {
                    return client.write_all(b"\x10\0\0\0{\"Refused\":\"no\"}").unwrap();
                }
            }
        });
        assert_eq!(
            tell(&socket, &Request::Start).unwrap_err().to_string(),
            "no"
        );
        warden.join().unwrap();
        assert!(matches!(tell(&socket, &Request::Start), Err(Error::Gone)));
    }
}
