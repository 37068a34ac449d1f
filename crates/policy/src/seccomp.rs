//! The lists of system calls in `profiles/seccomp`. The head of `workload.toml` explains their format.

pub const EPERM: u32 = 1;
pub const ENOSYS: u32 = 38;

pub const WORKLOAD: &[Entry] = include!(concat!(env!("OUT_DIR"), "/workload.rs"));
pub const GATE: &[Entry] = include!(concat!(env!("OUT_DIR"), "/gate.rs"));
pub const RECORDER: &[Entry] = include!(concat!(env!("OUT_DIR"), "/recorder.rs"));

pub struct Entry {
    pub names: &'static [&'static str],
    /// The entry counts only if all of these hold.
    pub when: &'static [Condition],
    /// `None` allows the calls.
    pub errno: Option<u32>,
    /// Whether it counts only under `process.ptrace`.
    pub ptrace: bool,
}

/// It holds if the argument `arg`, masked by `mask` if there is one, equals `is`.
pub struct Condition {
    pub arg: usize,
    pub mask: Option<u64>,
    pub is: u64,
}
