//! A profile file of a test's own.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::machine;

/// As many as `slots` in `lab/common.sh`.
const SLOTS: usize = 16;
static TAKEN: Mutex<[bool; SLOTS]> = Mutex::new([false; SLOTS]);

/// A profile in the default configuration directory. Every engine has a runtime of the same name
/// that is tied to it. There are few such names, so keep no more than three at once in a test.
#[derive(Clone)]
pub struct Profile(Arc<Slot>);

struct Slot(usize);

impl Profile {
    pub fn new(toml: impl AsRef<[u8]>) -> Self {
        machine::engine_name();
        let mut taken = TAKEN.lock().unwrap();
        let free = taken.iter().position(|taken| !taken);
        let slot = free.inspect(|&slot| taken[slot] = true);
        drop(taken);
        let profile = Self(Arc::new(Slot(slot.expect("every profile slot is taken"))));
        fs::write(profile.path(), toml).unwrap();
        profile
    }

    /// The default profile, with these rules in `network.allow`.
    pub fn allowing(rules: &[&str]) -> Self {
        Self::new(format!("[network]\nallow = {rules:?}\n"))
    }

    pub fn name(&self) -> String {
        format!("lab-{}", self.0.0)
    }

    pub fn path(&self) -> PathBuf {
        format!("/etc/agentrt/profiles/{}.toml", self.name()).into()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        TAKEN.lock().unwrap()[self.0] = false;
    }
}
