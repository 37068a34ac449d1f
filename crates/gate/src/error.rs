//! Why the gate could not start, or had to stop.

use std::io;
use std::path::PathBuf;

use agentrt_protocol::inside::PROXY;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("network.ca_file: cannot use {}: {problem}; name a PEM file of certificates", .path.display())]
    CaFile { path: PathBuf, problem: String },
    #[error("network.ports: port {} is the gate's own; choose another", PROXY.port())]
    ReservedPort,
    #[error("network.ports or -p: cannot listen on port {port}: {}; choose another", plain(.cause))]
    Ingress { port: u16, cause: io::Error },
    #[error("cannot set the sysctl {name} for the workload: {}; leave it out", plain(.cause))]
    Sysctl { name: String, cause: io::Error },
    #[error("the gate cannot be confined: {0}")]
    Confinement(#[from] agentrt_seal::Error),
    #[error("the gate cannot {act}: {}; `agentrt doctor` checks this host", plain(.cause))]
    Host { act: &'static str, cause: io::Error },
    #[error("the gate expected {0} from the warden")]
    Conversation(&'static str),
}

/// Names the step that an error of the host interrupted.
pub(crate) trait During<T> {
    fn during(self, act: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, act: &'static str) -> Result<T, Error> {
        self.map_err(|cause| Error::Host {
            act,
            cause: cause.into(),
        })
    }
}

/// The error in words that an engine will not take for the workload's exit status 126 or 127.
pub(crate) fn plain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOENT) => "it is missing (ENOENT)".into(),
        Some(libc::EACCES) => "access was refused (EACCES)".into(),
        _ => error.to_string(),
    }
}
