//! Images with the variables, users, volumes, owners and entry points of the popular ones.
//!
//! Engines: docker-28
//! Needs: toolbox stock

mod advice;
mod github;
mod network;
mod packages;
mod swe_bench;
mod users;
mod volumes;

use agentrt_integration::{Run, build_image};

/// A container of the image that `lines` of a Dockerfile make of `base`.
#[track_caller]
fn derived(base: &str, lines: &str) -> Run {
    Run::image(&build_image(&format!("FROM {base}\n{lines}")))
}

/// `script` prints `expected` under runc, and under agentrt.
#[track_caller]
fn works_as_under_runc(run: &Run, script: &str, expected: &str) {
    assert_eq!(run.control().sh(script).ok(), expected);
    assert_eq!(run.sh(script).ok(), expected);
}
