//! A workspace's git index decides which secrets are spared, and the workload can write it.

#![no_main]

use agentrt_workspace::GitIndex;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(index) = GitIndex::parse(bytes) {
        assert!(!index.tracks(b"\0"), "no path holds a NUL");
        assert!(index.tracks(b"a") || !index.tracks(b"a/b"));
    }
});
