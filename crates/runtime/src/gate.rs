//! What the runtime gives to a gate that is serving. `socket` is the control socket of its warden.

use std::fs::File;
use std::path::Path;

use agentrt_linux::Context;
use agentrt_protocol::Fd;
use agentrt_protocol::control::{self, Request};
use agentrt_protocol::gate::Loan;

use crate::error::Result;

/// Gives it the real values of a process's secrets.
pub(crate) fn lend(socket: &Path, loans: &[Loan]) -> Result<()> {
    if !loans.is_empty() {
        control::tell(socket, &Request::Lend(loans.into()))?;
    }
    Ok(())
}

/// Has it accept the servers that the roots in the PEM file `bundle` vouch for.
pub(crate) fn trust(socket: &Path, bundle: &Path) -> Result<()> {
    let bundle = File::open(bundle).at("open", bundle)?;
    Ok(control::tell(socket, &Request::Trust(Fd::new(bundle)))?)
}
