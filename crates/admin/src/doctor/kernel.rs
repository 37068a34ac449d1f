//! What the kernel offers. Each feature is tried, as a version number says little.

use std::fs;
use std::io;
use std::path::Path;

use agentrt_linux::selinux;
use agentrt_runtime::host::trial;
use agentrt_runtime::sandbox::enter_user_namespace;
use agentrt_sys::seccomp::Instruction;
use rustix::process::geteuid;

use super::{Finding, in_child, nearest_existing};

const APPARMOR_RULE: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// `scratch` is a directory on the file system that will hold the data, unless none could be made.
pub(super) fn findings(data_dir: &Path, scratch: Option<&Path>) -> anyhow::Result<Vec<Finding>> {
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let mut findings = vec![
        Finding::ok("kernel", format!("Linux {release}")),
        landlock(),
    ];
    findings.push(match scratch.and_then(|it| rustix::fs::statvfs(it).ok()) {
        Some(space) => space_in(data_dir, space.f_bavail * space.f_frsize),
        None => Finding::fail(
            "data directory",
            format!("cannot write to {}", nearest_existing(data_dir).display()),
            "pass --data-dir, or mend its owner",
        ),
    });
    findings.extend(in_child(|| privileged(scratch))?);
    findings.extend(in_child(|| vec![seccomp()])?);
    findings.extend(selinux::is_enabled().then(own_label));
    Ok(findings)
}

/// Fedora's policy, which is called `targeted`, leaves engines unconfined. Debian's needs agentrt's module.
fn own_label() -> Finding {
    let label = selinux::label_of(&std::env::current_exe().unwrap_or_default()).unwrap_or_default();
    if label.contains(":agentrt_exec_t:") || Path::new("/etc/selinux/targeted").exists() {
        return Finding::ok("SELinux", format!("it is on, and this program is {label}"));
    }
    Finding::note(
        "SELinux",
        "it is on, and an engine that the policy confines cannot run this program",
        "install the module agentrt.cil, as the manual's page on SELinux says",
    )
}

fn landlock() -> Finding {
    match agentrt_seal::landlock::require() {
        Ok(abi) => Finding::ok("Landlock", format!("ABI {abi}")),
        Err(_) => Finding::fail(
            "Landlock",
            "ABI 2 or later is missing",
            "use Linux 5.19 or later, with landlock in the lsm= list of its command line",
        ),
    }
}

fn seccomp() -> Finding {
    const RETURN: u16 = 6;
    const ALLOW: u32 = 0x7fff_0000;
    let allow_all = [Instruction {
        code: RETURN,
        if_true: 0,
        if_false: 0,
        operand: ALLOW,
    }];
    let restricted = rustix::thread::set_no_new_privs(true).map_err(io::Error::from);
    match restricted.and_then(|()| agentrt_sys::seccomp::install(&allow_all)) {
        Ok(_) => Finding::ok("seccomp", "filters with a listener work"),
        Err(error) => Finding::fail(
            "seccomp",
            format!("a filter with a listener fails: {error}"),
            "use Linux 5.19 or later, and run agentrt outside other sandboxes",
        ),
    }
}

fn space_in(data_dir: &Path, free: u64) -> Finding {
    let detail = format!("{}, with {} MiB free", data_dir.display(), free >> 20);
    match free >> 30 {
        0 => Finding::note(
            "data directory",
            detail,
            "make room, as a full disk stops containers; `agentrt prune` removes old sessions",
        ),
        _ => Finding::ok("data directory", detail),
    }
}

/// What needs root, or a user namespace.
fn privileged(scratch: Option<&Path>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !geteuid().is_root() {
        if let Err(error) = enter_user_namespace() {
            let cure = match fs::read_to_string(APPARMOR_RULE).is_ok_and(|it| it.trim() == "1") {
                true => {
                    "AppArmor forbids them: install agentrt's package, which ships a profile that allows them"
                }
                false => {
                    "set the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone above 0, or run as root"
                }
            };
            return vec![Finding::fail("user namespaces", error, cure)];
        }
        let detail = "they work; without root, renaming a workspace's own directory gives EXDEV";
        findings.push(Finding::note(
            "user namespaces",
            detail,
            "none is needed for mv, which copies; run as root for the rest",
        ));
    }
    findings.push(match trial::cgroups() {
        Ok(Some(version)) => Finding::ok("cgroups", format!("v{version}, with memory and pids")),
        Ok(None) => Finding::note(
            "cgroups",
            "none is delegated, so `sandbox` limits memory and pids by rlimits",
            "run as root, or under Podman with cgroup v2 and systemd",
        ),
        Err(error) => Finding::fail(
            "cgroups",
            error,
            "boot with the memory and pids controllers on, as with cgroup_enable=memory",
        ),
    });
    findings.push(match agentrt_gate::probe_capture() {
        Ok(()) => Finding::ok(
            "capture",
            "clients that ignore the proxy variables reach allowed hosts",
        ),
        Err(why) => Finding::note(
            "capture",
            format!("only clients that use the proxy variables reach allowed hosts: {why}"),
            "load the modules nf_tables and nft_tproxy",
        ),
    });
    findings.push(
        match agentrt_backend::chosen(agentrt_policy::Isolation::Native).recording_shortfall() {
            None => Finding::ok("command record", "through fanotify"),
            Some(shortfall) => Finding::note(
                "command record",
                shortfall,
                "run as root, on a kernel with CONFIG_FANOTIFY_ACCESS_PERMISSIONS",
            ),
        },
    );
    findings.extend(scratch.map(|scratch| match trial::overlay(scratch) {
        Ok(true) => Finding::ok("overlayfs", "works, with idmapped mounts"),
        Ok(false) if !agentrt_runtime::host::is_system_root() => Finding::ok("overlayfs", "works"),
        Ok(false) => Finding::note(
            "overlayfs",
            "it cannot be idmapped, so an image's writable directories are chowned",
            "none is needed, unless they are large; a newer kernel spares the chown",
        ),
        Err(error) => Finding::fail(
            "overlayfs",
            error,
            "load the module overlay, and put --data-dir on a local file system that is no overlay",
        ),
    }));
    findings
}
