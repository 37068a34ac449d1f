//! Servers that stand in for the internet, in the network namespace `outside`.

mod archive;
mod authority;
mod clients;
pub mod dns;
mod git;
pub mod model;
mod proxy;
pub mod reply;
mod site;
mod tcp;
mod websocket;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};

pub use archive::Archive;
pub use authority::{authority_pem, trust_on_the_machine};
pub use clients::{FETCHERS, trusting_toolbox};
pub use git::Repositories;
pub use proxy::Proxy;
pub use site::{Request, Site};
pub use tcp::Tcp;

/// A private address in `outside` that no other mock has.
pub fn private_address() -> Ipv4Addr {
    static NEXT: AtomicU32 = AtomicU32::new(Ipv4Addr::new(10, 200, 1, 1).to_bits());
    NEXT.fetch_add(1, Ordering::Relaxed).into()
}

/// Likewise, from a range for documentation, which agentrt takes for public.
pub fn public_address() -> Ipv4Addr {
    Ipv4Addr::new(203, 0, 113, next_public().try_into().unwrap())
}

pub fn public_ipv6_address() -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, next_public())
}

fn next_public() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(100);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A name under `.test` that no other mock has.
pub fn name() -> String {
    format!("{}.test", crate::unique("site"))
}
