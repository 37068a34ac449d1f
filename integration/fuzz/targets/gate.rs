//! The gate's readers and decisions, on what a workload or a server sends.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| agentrt_gate::fuzz::any(bytes));
