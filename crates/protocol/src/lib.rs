//! The messages between runtime, warden and gate, and the framing that carries them.
//!
//! Types only: nothing here decides or acts.

pub mod channel;
pub mod control;
pub mod event;
pub mod gate;
pub mod inside;
pub mod launch;
pub mod warden;

pub use channel::Channel;
pub use event::{Event, Verdict};
