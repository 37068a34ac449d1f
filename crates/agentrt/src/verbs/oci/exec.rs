//! `exec`.

use std::process::ExitCode;

use agentrt_runtime::{Container, bundle};
use liboci_cli::Exec;
use oci_spec::runtime::Process;

use super::create;
use super::pidfd::WithPidfd;

pub fn run(container: &Container, arguments: WithPidfd<Exec>) -> anyhow::Result<ExitCode> {
    let (arguments, pidfd_socket) = arguments.connect()?;
    create::refuse_flags(false, arguments.preserve_fds)?;
    let mut process = match &arguments.process {
        Some(path) => bundle::read_process(path)?,
        None => from_flags(container.process(), &arguments),
    };
    if arguments.tty {
        process.set_terminal(Some(true));
    }
    let (relay, streams) = create::streams(
        arguments.detach,
        arguments.console_socket.as_deref(),
        Some(&mut process),
    )?;
    let mut options = create::options(streams, relay.as_ref(), arguments.pid_file, false)?;
    options.sub_cgroup = arguments.cgroup;
    let pid = container.exec(process, options, arguments.ignore_paused)?;
    pidfd_socket.send("setns", pid)?;
    match relay {
        Some(relay) => Ok(relay.attend(pid)?.into()),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// `--cap` and `--no-new-privs` make no difference: hardening decides both.
fn from_flags(first: &Process, arguments: &Exec) -> Process {
    let mut process = first.clone();
    process
        .set_args(Some(arguments.command.clone()))
        .set_terminal(None)
        .set_console_size(None);
    process.set_selinux_label(arguments.process_label.clone());
    process.set_apparmor_profile(arguments.apparmor.clone());
    if let Some(cwd) = &arguments.cwd {
        process.set_cwd(cwd.clone());
    }
    let variables = arguments
        .env
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    process.env_mut().get_or_insert_default().extend(variables);
    let user = process.user_mut();
    if let Some((uid, gid)) = arguments.user {
        user.set_gid(gid.unwrap_or(user.gid()))
            .set_uid(uid)
            .set_additional_gids(None);
    }
    user.additional_gids_mut()
        .get_or_insert_default()
        .extend(&arguments.additional_gids);
    process
}
