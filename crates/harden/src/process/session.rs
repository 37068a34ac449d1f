//! `agentrt sandbox` passes on its caller's variables, some of which belong to the login session.

use oci_spec::runtime::Process;

use super::environment::{Environment, WITHHELD};
use crate::change::{Changes, Loss};
use crate::facts::{Engine, Facts};

/// Variables that lead to places which are not inside.
const HOSTS_OWN: &[&str] = &[
    "DBUS_SESSION_BUS_ADDRESS",
    "DBUS_SYSTEM_BUS_ADDRESS",
    "DISPLAY",
    "GIT_ASKPASS",
    "GIT_CONFIG_GLOBAL",
    "MAIL",
    "MAILPATH",
    "OLDPWD",
    "SSH_AGENT_PID",
    "SSH_ASKPASS",
    "SSH_AUTH_SOCK",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    "SUDO_ASKPASS",
    "SUDO_COMMAND",
    "SUDO_GID",
    "SUDO_HOME",
    "SUDO_UID",
    "SUDO_USER",
    "TMPDIR",
    "TMUX",
    "TMUX_PANE",
    "WAYLAND_DISPLAY",
    "WAYLAND_SOCKET",
    "XAUTHORITY",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
];

pub(crate) fn leave_the_session(process: &mut Process, facts: &Facts<'_>, changes: &mut Changes) {
    if facts.engine != Engine::Sandbox {
        return;
    }
    let mut env = Environment::of(process);
    for name in HOSTS_OWN {
        if env.get(name).is_some() {
            env.remove(
                name,
                "it belongs to your login session, of which nothing is inside",
                changes,
            );
            changes.mark(Loss::Routine);
        }
    }
    process.set_env(Some(env.into()));
    for name in facts.unspelt_variables {
        changes.record_variable(
            name,
            WITHHELD,
            (),
            "it is not UTF-8, as an OCI spec must be",
        );
        changes.mark(Loss::Notable);
    }
}
