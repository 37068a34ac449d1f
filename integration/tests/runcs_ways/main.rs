//! What runc's own tests expect of a runtime, on bare bundles, with a recent runc as the control.
//!
//! Engines: containerd-2
//! Long engines: containerd-2@v2

mod cgroups;
mod mounts;
mod namespaces;
mod processes;

use agentrt_integration::{Bundle, json};

/// A bundle for runc and one for agentrt, whose command is `script` and whose user is one that both keep.
fn both(script: &str) -> [Bundle; 2] {
    [Bundle::new(script).control(), Bundle::new(script)].map(|mut bundle| {
        bundle.config["process"]["user"] = json!({"uid": 1000, "gid": 1000});
        bundle
    })
}

const WAIT: &str = "exec sleep 3600";
