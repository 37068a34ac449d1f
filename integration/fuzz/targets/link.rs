//! What a virtual machine's guest sends. Nothing of it that is shown can steer a terminal.

#![no_main]

use agentrt_backend::vm_fuzz::{answers, link};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for shown in [link(bytes).unwrap(), answers(bytes).unwrap()] {
        assert!(!shown.contains(char::is_control));
    }
});
