//! What must be there before the workload runs, though the gate's process need not be.

use std::io;

use agentrt_protocol::gate::{GateConfig, Opening, Sides};

use crate::error::{During, Error};
use crate::inner;
use crate::tls::Authority;

pub struct Prepared {
    /// The first message to the gate's process.
    pub opening: Opening,
    /// The certificate of the session's authority, as PEM.
    pub authority: String,
    /// Why transparent capture is off, if it is.
    pub no_capture: Option<String>,
}

/// Furnishes the inner network, and makes the session's authority. It reads nothing of the workload's,
/// so a privileged process may call it.
pub fn prepare(config: GateConfig, sides: Sides) -> Result<Prepared, Error> {
    let furnished = inner::furnish(&sides.inner, &config.sysctls)?;
    let (certificate, key) = Authority::generate(&config.session)
        .map_err(io::Error::other)
        .during("make the session's certificate authority")?;
    Ok(Prepared {
        opening: Opening {
            config,
            sides,
            sockets: furnished.sockets,
            authority: key,
        },
        authority: certificate,
        no_capture: furnished.no_capture,
    })
}
