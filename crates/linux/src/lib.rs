//! Linux's mechanisms, each in one place: /proc, cgroups, mounts, id maps, trees and files.
//!
//! Nothing here knows about containers or decides any policy.

pub mod cgroup;
pub mod child;
pub mod cpus;
mod error;
pub mod fd;
pub mod file;
pub mod idmap;
pub mod mount;
pub mod mountinfo;
pub mod netlink;
pub mod proc;
pub mod processes;
pub mod quota;
pub mod relay;
mod root;
pub mod routes;
pub mod selinux;
pub mod terminal;
pub mod thread;
pub mod tree;

pub use error::{Context, Error, neutral, unless_gone};
pub use root::Root;
