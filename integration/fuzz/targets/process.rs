//! What the warden reads of a workload's processes: their memory, programs, names and their mounts.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    agentrt_backend::fuzz::execve(bytes, bytes.len() % 2 == 1);
    agentrt_backend::fuzz::program(bytes);
    agentrt_backend::fuzz::name(&bytes[..bytes.len().min(15)]);
    for mount in agentrt_linux::mountinfo::parse(bytes) {
        assert!(mount.point().as_os_str().len() < bytes.len());
        let _ = (
            mount.id(),
            mount.root(),
            mount.has("ro"),
            mount.path_option("upperdir="),
        );
    }
});
