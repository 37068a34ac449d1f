//! `spec`.

use std::fs::File;
use std::io::Write;

use anyhow::Context;
use serde_json::json;

/// `--rootless` makes no difference: agentrt maps the caller by itself.
pub fn run(arguments: liboci_cli::Spec) -> anyhow::Result<()> {
    let mounts = [
        ("/proc", "proc"),
        ("/dev", "tmpfs"),
        ("/dev/pts", "devpts"),
        ("/dev/mqueue", "mqueue"),
        ("/sys", "sysfs"),
        ("/sys/fs/cgroup", "cgroup"),
    ];
    let spec = json!({
        "ociVersion": "1.2.1",
        "root": {"path": "rootfs"},
        "hostname": "agentrt",
        "process": {
            "terminal": true,
            "user": {"uid": 0, "gid": 0},
            "args": ["sh"],
            "env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "TERM=xterm"],
            "cwd": "/",
        },
        "mounts": mounts.map(|(destination, kind)| json!({"destination": destination, "type": kind, "source": kind})),
        "linux": {"namespaces": (["pid", "network", "ipc", "uts", "mount", "cgroup"].map(|kind| json!({"type": kind})))},
    });
    let path = arguments.bundle.unwrap_or_default().join("config.json");
    let written = File::create_new(&path).and_then(|mut file| writeln!(file, "{spec:#}"));
    written.with_context(|| format!("cannot create {}", path.display()))
}
