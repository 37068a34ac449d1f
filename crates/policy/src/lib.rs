//! Profiles and host rules: what the operator allows, read from TOML and checked once.
//!
//! It also has what those rules are judged with: the matcher for hidden paths, the classifier of
//! addresses and the detector of credentials.
//!
//! This crate reads the files of profiles, presets and agents, and does no other I/O. It enforces nothing.

/// Stores a type as its text, so that a stored value is checked again when it is read.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(from)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

pub mod address;
pub mod agent;
pub mod credential;
mod document;
mod doubts;
mod draft;
mod error;
pub mod hide;
mod host;
mod http;
mod isolation;
mod library;
mod profile;
mod proxy;
mod render;
mod request;
mod rule;
pub mod seccomp;
mod units;
mod values;

pub use document::decode;
pub use error::Error;
pub use host::{Host, Name};
pub use http::{BodyRule, HttpRule, HttpRules};
pub use ipnet::IpNet;
pub use isolation::{Gvisor, Isolation, Vm};
pub use library::{Kind, Library, Listing, PACKAGES};
pub use profile::{
    Filesystem, Hooks, Limits, Network, Override, PretendRoot, Process, Profile, Secret, Through,
    User,
};
pub use proxy::UpstreamProxy;
pub use request::{Request, expand_hosts, expand_rule, resolve};
pub use rule::Rule;
pub use units::{format_duration, format_size, parse_duration, parse_size};

/// The format of profile and preset files that this release reads and writes.
pub const FORMAT_VERSION: u64 = 1;
