//! The crate against the real kernel. These tests need root: each makes a mount namespace of its
//! own, and works on a tmpfs in it.

mod apply;
mod bench;
mod export;
mod held_back;
mod hostile;
mod mounts;
mod random;
