//! The runtime's own command line, on bare bundles. Most tests in `isolation`, `lifecycle` and
//! `differences` keep a fault of libcontainer's from showing through.
//!
//! Engines: bare
//! Long engines: bare@v2

mod differences;
mod isolation;
mod lifecycle;
mod odd_input;
mod verbs;

use agentrt_integration::Output;

/// Asserts a failure in words, as opposed to a crash.
#[track_caller]
fn clear_error(output: &Output) -> &Output {
    output.fails().never_says("panicked");
    let words = output.stdout.len() + output.stderr.len();
    assert!(
        !(128..255).contains(&output.status) && words > 15,
        "expected an error message\n{output}"
    );
    output
}
