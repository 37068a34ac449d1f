//! `harden` on a made-up host: its rules one by one, the specs that real engines wrote, and
//! properties over generated specs.

mod engines;
mod fields;
mod host;
mod properties;
mod rules;
mod seccomp;
