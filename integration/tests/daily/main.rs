//! `sandbox` and `agent` as a developer uses them: tools, git, homes, ports, logins and registries.
//!
//! Engines: bare
//! Needs: desktop

mod agent;
mod continuing;
mod git;
mod packages;
mod ports;
mod tools;
