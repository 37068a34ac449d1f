//! The crate against the real kernel. These tests need root: each makes a mount namespace of its
//! own, and works on a tmpfs in it.

mod apply;
mod bench;
mod commits;
mod credentials;
mod durability;
mod export;
mod gits_copies;
mod held_back;
mod hostile;
mod hostile_git;
mod ignored;
mod merges;
mod mounts;
mod random;
mod random_git;
mod refs;
mod restarts;
mod stored;
mod together;
mod undo;
