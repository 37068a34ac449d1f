//! What the policy file tells the workload about writing and installing.

use std::path::Path;

use agentrt_harden::{Engine, MountKind, PlannedMount};
use agentrt_policy::PretendRoot;
use agentrt_session::text::{plain, shorten};

use crate::prepare::Prepared;

pub(crate) fn of(prepared: &Prepared) -> String {
    let plan = prepared.hardened.mounts();
    let mut text = String::from(
        "\nYou can write here. Anywhere else, a write fails with \"Read-only file system\":\n",
    );
    for planned in &plan.mounts {
        if let Some(fate) = fate_of_writes(planned) {
            let place = planned.destination.to_string_lossy();
            text += &format!("  {}: {fate}\n", shorten(&plain(&place), 200));
        }
    }
    let has_system = plan.is_image_writable() && prepared.caller.engine != Engine::Sandbox;
    text += match prepared.profile.process.pretend_root {
        Some(_) if !has_system => {
            "\nInstall with pip, npm, cargo, go, gem or conda, if their hosts are allowed. System packages cannot be \
             installed, even with sudo, as the system's directories are read-only.\n"
        }
        Some(PretendRoot::Always) => {
            "\nInstall system packages as root would, with `apt-get install` or `apk add`, if their hosts are allowed. \
             Root is pretended, so mounts, devices and nested containers do not work.\n"
        }
        Some(PretendRoot::Sudo) => {
            "\nInstall system packages with sudo, as in `sudo apt-get install` or `sudo apk add`, if their hosts are \
             allowed. It needs no password. Root is pretended, so mounts, devices and nested containers do not work.\n"
        }
        None => {
            "\nInstall with pip, npm, cargo, go, gem or conda, if their hosts are allowed. What they install is on PATH. \
             System packages cannot be installed: unpack one in ~/.local, as with `dpkg -x` or `tar`, or ask the \
             operator for the profile `coding`, which has sudo.\n"
        }
    };
    let isolation = prepared.profile.isolation;
    text + &format!(
        "\nThe isolation is {isolation}. {}\n",
        prepared.backend().summary()
    )
}

fn fate_of_writes(planned: &PlannedMount) -> Option<&'static str> {
    Some(match &planned.kind {
        kind if !kind.is_writable() => return None,
        MountKind::Workspace { .. } => {
            "the workspace, whose changes the operator reviews and takes"
        }
        MountKind::KeptHome { .. } => "it is kept for later runs",
        MountKind::WriteThrough { .. } => "written to the host",
        _ if planned.destination == Path::new("/") => {
            "the whole image, but for what is mounted from the host; it goes with the container"
        }
        _ => "it goes with the container",
    })
}
