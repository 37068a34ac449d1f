//! The gate: a container's only way out. It listens in the inner network namespace, dials from the
//! outer one, and lets through what the profile allows.
//!
//! It reads hostile bytes, so it gives up every privilege first, and can then open no file. It knows
//! nothing of what launches the container, and writes no log: it tells the warden.
//!
//! The warden calls [`prepare()`] while the container is made. The process, [`run`], may come much later.
//!
//! Each module uses only those before it: `decide` holds every decision and touches no socket, `state`
//! is what the tasks share, `http` reads requests, and `serve` takes connections.

mod decide;
mod error;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod http;
mod inner;
mod limits;
mod peeked;
mod prepare;
mod serve;
mod setup;
mod shared_file;
mod state;
mod tls;

pub use error::Error;
pub use inner::probe_capture;
pub use prepare::{Prepared, prepare};
pub use setup::run;
