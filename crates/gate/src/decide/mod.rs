//! Every decision of the gate. Nothing here opens a socket, reads a clock or waits.

mod allowlist;
pub mod body;
pub mod names;
pub mod opening;
pub mod own;
pub mod path;
mod refusal;
pub mod request;
pub mod scrub;
pub mod secrets;

pub use allowlist::{Admitted, AllowedTarget, Allowlist, Destination, Route};
pub use refusal::Refusal;

/// Property tests start from one seed, so that a failure comes back on every run.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x6761_7465),
        failure_persistence: None,
        ..Default::default()
    }
}
