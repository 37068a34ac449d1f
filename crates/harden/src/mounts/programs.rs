//! agentrt's own programs in the container, and the files by which shells and loaders find them.

use std::path::Path;

use agentrt_inside::{DIRECTORY, LIBRARY};
use agentrt_policy::Profile;
use oci_spec::runtime::Mount;

use super::{Decided, MountKind, MountPlan, Place, generated, new_mount};
use crate::facts::{Engine, Facts};
use crate::trust::values;

const PRELOAD: &str = "/etc/ld.so.preload";
const LOGIN_SCRIPT: &str = "/etc/profile.d/00-agentrt.sh";

pub(super) fn is_ours(mount: &Mount) -> bool {
    *mount == tmpfs()
}

fn tmpfs() -> Mount {
    new_mount(
        DIRECTORY.as_ref(),
        "tmpfs",
        "agentrt".as_ref(),
        &["ro", "nosuid", "nodev"],
    )
}

pub(super) fn add(
    decided: &mut Vec<Decided>,
    place: &Place<'_>,
    profile: &Profile,
    facts: &Facts<'_>,
    plan: &mut MountPlan,
) {
    if facts.engine == (Engine::Kubernetes { pause: true }) {
        return;
    }
    let may_pretend = profile.process.pretend_root.is_some();
    decided.push(Decided {
        mount: tmpfs(),
        kind: MountKind::Programs { may_pretend },
        reason: "it holds agentrt's sudo",
    });

    // These are covered, and not written: in an image that is committed, they would name what is not there.
    if may_pretend {
        let others = facts.probe.image_file(PRELOAD.as_ref()).unwrap_or_default();
        let text = format!("{others}\n{DIRECTORY}/{LIBRARY}\n");
        let reason = "each program loads the library that answers for a pretended root";
        generated::cover(PRELOAD, text, reason, decided, facts, plan);
    }
    if facts
        .probe
        .image_file_path("/etc/profile".as_ref())
        .is_some()
    {
        let text = login_script(place, decided);
        let reason = "a login shell keeps on its PATH what can be installed";
        generated::cover(LOGIN_SCRIPT, text, reason, decided, facts, plan);
    }
}

/// Debian's and Alpine's /etc/profile set `PATH` anew.
fn login_script(place: &Place<'_>, decided: &[Decided]) -> String {
    let users_own = Path::new(&place.account.home).join(".local/bin");
    let is_writable = |directory: &&str| {
        let around = decided.iter().filter(|it| it.kind.is_writable());
        let mut around = around.map(|it| it.mount.destination());
        Path::new(directory) != users_own
            && around.any(|it| it != Path::new("/") && Path::new(directory).starts_with(it))
    };
    let listed = values(place.process, "PATH").flat_map(|path| path.rsplit(':'));
    let quoted: String = listed
        .filter(is_writable)
        .map(|directory| format!("'{}' ", directory.replace('\'', r"'\''")))
        .collect();
    format!(
        r#"# Written by agentrt, so that what you install is found in a login shell too.
for agentrt_directory in {quoted}{DIRECTORY} "$HOME/.local/bin"; do
  case ":$PATH:" in
    *":$agentrt_directory:"*) ;;
    *) PATH=$agentrt_directory:$PATH ;;
  esac
done
unset agentrt_directory
"#
    )
}
