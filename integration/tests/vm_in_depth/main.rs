//! What is particular to the isolation `vm`. The promises are in their own topic, on the engines that end in `+vm`.
//!
//! Long: each container boots an emulated machine.
//! Engines: docker-28
//! Needs: vm toolbox

mod choosing;
mod failures;
mod life;
mod sandbox;
mod work;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use agentrt_integration::{Container, Profile, Run, Scratch, sh};

fn in_a_vm(run: Run) -> Run {
    run.flags(["--annotation=agentrt/isolation=vm"])
}

fn busybox() -> Run {
    in_a_vm(Run::busybox())
}

/// A profile with these `[vm]` settings, whose QEMU is a shell script.
fn with_qemu(dir: &Scratch, settings: &str, script: &str) -> Profile {
    let path = dir.write("qemu", format!("#!/bin/bash\n{script}\n"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    Profile::new(format!(
        "isolation = 'vm'\n[vm]\nqemu = {path:?}\n{settings}"
    ))
}

/// The pid of the container's process on the host whose name starts with `name`.
fn on_the_host(container: &Container, name: &str) -> String {
    let holder = container.inspect(".State.Pid");
    sh(&format!("pgrep --ns {holder} --nslist pid ^{name}")).ok()
}
