//! The messages between runtime, warden and gate, the framing that carries them, and how one of those
//! processes starts another.
//!
//! Nothing here decides anything.

pub mod channel;
pub mod control;
mod descriptor;
pub mod event;
pub mod gate;
pub mod helper;
pub mod inside;
pub mod launch;
mod reason;
mod version1;
pub mod warden;

pub use channel::Channel;
pub use descriptor::Fd;
pub use event::{Event, Verdict};
pub use reason::{Limit, Reason};
