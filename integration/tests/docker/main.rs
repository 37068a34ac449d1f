//! agentrt as a Docker user meets it.
//!
//! Engines: docker-20 docker-28

mod helpers;
mod images;
mod limits;
mod mounts;
mod parity;
mod refusals;
mod rewrites;
mod seccomp;
mod shared_network;
