//! Servers that stand in for the internet, in the network namespace `outside`.

pub mod dns;
mod site;

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};

pub use site::{Request, Site, authority_pem};

/// A private address in `outside` that no other mock has.
pub fn private_address() -> Ipv4Addr {
    static NEXT: AtomicU32 = AtomicU32::new(Ipv4Addr::new(10, 200, 1, 1).to_bits());
    NEXT.fetch_add(1, Ordering::Relaxed).into()
}
