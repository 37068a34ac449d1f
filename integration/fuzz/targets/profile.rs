//! A profile file is refused in one line, or resolves to something that can be stored and read back.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use agentrt_policy::{Library, Profile};
use tempfile::TempDir;

static CONFIG: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let profiles = CONFIG.path().join("profiles");
    fs::create_dir_all(&profiles).unwrap();
    fs::write(profiles.join("fuzz.toml"), bytes).unwrap();
    match Library::new(CONFIG.path()).profile("fuzz") {
        Err(error) => assert!(!error.to_string().contains('\n'), "{error}"),
        Ok(profile) => {
            let user = profile.process.user;
            assert!(
                ![user.uid, user.gid]
                    .iter()
                    .any(|id| [0, u32::MAX].contains(id))
            );
            let stored = serde_json::to_vec(&profile).unwrap();
            assert_eq!(serde_json::from_slice::<Profile>(&stored).unwrap(), profile);
        }
    }
});
