//! The last steps before execve.

pub mod capabilities;
