//! `agentrt sandbox` against bubblewrap, which makes the namespaces and mounts and nothing else.

use agentrt_integration::{Cmd, Developer, sh};

use crate::{Row, milliseconds};

/// All namespaces, and the directories that a sandbox has.
const BUBBLEWRAP: &str = "--unshare-all --die-with-parent --ro-bind /usr /usr --ro-bind /etc /etc --ro-bind /opt /opt \
    --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp";

pub fn start() {
    // A sandbox searches /opt, where no developer has the lab's trees.
    sh("mount -t tmpfs -o mode=755 tmpfs /opt").ok();
    let works = ["`sandbox -- true`", "`sandbox -- true`, as root"];
    for (developer, work) in Developer::both().iter().zip(works) {
        let bubblewrap = Cmd::new("bwrap")
            .args(BUBBLEWRAP.split_whitespace())
            .arg("--bind")
            .args([&developer.cwd, &developer.cwd]);
        let sides = [
            developer.agentrt(&["sandbox"]),
            developer.command(bubblewrap),
        ];
        let row = Row {
            work,
            peer: "bubblewrap",
            unit: "ms",
            rounds: 101,
        };
        row.compare(sides.each_ref(), |command| {
            milliseconds(|| command.clone().args(["--", "true"]).ok_promptly())
        });
    }
    sh("umount /opt").ok();
}
