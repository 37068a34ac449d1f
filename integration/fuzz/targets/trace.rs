//! gVisor's trace, as the recorder reads it. No message gives more than a loss and a command.

#![no_main]

libfuzzer_sys::fuzz_target!(|messages: Vec<&[u8]>| {
    let counts = agentrt_backend::gvisor_fuzz::trace(messages.into_iter());
    assert!(counts.iter().all(|count| *count <= 2));
});
