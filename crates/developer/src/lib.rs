//! What a developer's own machine gives a sandbox: the project, the tools in the home, git's identity, an
//! agent's settings and credentials, and the package registries. Start at [`Launch`].
//!
//! The user's home and variables are trusted. The project's content is not, so nothing in it decides what
//! else is shown, and none of its programs is run.

mod credentials;
mod git;
mod launch;
mod login;
pub mod packages;
mod project;
mod settings;
mod template;
mod toolchains;
mod unhonoured;
mod user;

pub use launch::{Finished, Launch, Wishes};
pub use project::Start;
