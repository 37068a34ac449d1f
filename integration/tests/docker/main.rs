//! agentrt as a Docker user meets it.
//!
//! Engines: docker-20 docker-28
//! Long engines: docker-28@v2

mod helpers;
mod images;
mod limits;
mod mounts;
mod parity;
mod refusals;
mod rewrites;
mod seccomp;
mod shared_network;
