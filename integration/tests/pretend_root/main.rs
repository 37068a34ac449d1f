//! Programs take themselves for root, and to the kernel they are not.
//!
//! Engines: docker-28
//! Needs: stock debian archive

mod calls;
mod packages;
mod walls;

use agentrt_integration::{Profile, Run};

fn under(profile: &str, run: &Run) -> Run {
    run.clone()
        .profile(&Profile::new(format!("extends = '{profile}'")))
}

/// `script` prints the same under `benchmark` as for the real root under runc, and that holds `expected`.
#[track_caller]
fn works_as_for_root(run: &Run, script: &str, expected: &str) {
    let control = run.control().sh(script).ok();
    assert!(control.contains(expected), "{control}");
    assert_eq!(under("benchmark", run).sh(script).ok(), control);
}
