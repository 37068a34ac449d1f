//! What black-box tests need to drive agentrt through a real engine.
//!
//! Tests run as root inside a throw-away machine (`integration/lab/machine`), several at a time.
//! This crate may not link any part of agentrt: it sees the product as a user does. Everything
//! here has a time limit, cleans up when dropped, and panics with the command and its output.

mod bundle;
mod cmd;
mod container;
mod developer;
mod driver;
mod engine;
mod log;
mod machine;
pub mod mock;
mod output;
pub mod pod;
mod profile;
mod run;
mod scratch;

pub use bundle::Bundle;
pub use cmd::{Child, Cmd};
pub use container::{Container, Finished};
pub use developer::Developer;
pub use engine::{Engine, agentrt, docker};
pub use log::Log;
pub use machine::{
    USER, checkout, eventually, has_selinux, idmaps_overlays, is_gvisor, is_vm, outside, patience,
    sh, unique,
};
pub use output::Output;
pub use profile::Profile;
pub use run::{ALPINE, BUSYBOX, DEBIAN, Run, STOCK, TOOLBOX, build_image};
pub use scratch::Scratch;
pub use serde_json::{Value, json};
