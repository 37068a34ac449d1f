//! `create` and `run`.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use agentrt_protocol::Channel;
use agentrt_runtime::bundle::Bundle;
use agentrt_runtime::foreground::Relay;
use agentrt_runtime::{Options, Streams, build_step};
use anyhow::{Context, ensure};
use oci_spec::runtime::Process;

use super::pidfd::WithPidfd;
use crate::cli::Globals;

pub fn create(arguments: WithPidfd<liboci_cli::Create>, globals: &Globals) -> anyhow::Result<()> {
    let (arguments, pidfd_socket) = arguments.connect()?;
    refuse_flags(arguments.no_pivot, arguments.preserve_fds)?;
    let bundle = Bundle::read(&arguments.bundle)?;
    let settings = globals.settings();
    let id = &arguments.container_id;
    if build_step::is_one(&bundle, &settings.root) {
        return Err(super::runc::hand_over("create", globals));
    }
    let streams = detached(arguments.console_socket.as_deref())?;
    let options = options(streams, None, arguments.pid_file, arguments.no_new_keyring)?;
    let container = agentrt_runtime::create(id, &bundle, options, &settings)?;
    let sent = pidfd_socket.send("standard", container.pid());
    if sent.is_err() {
        super::delete(id, true, globals)?;
    }
    sent
}

pub fn run(arguments: WithPidfd<liboci_cli::Run>, globals: &Globals) -> anyhow::Result<ExitCode> {
    let (arguments, pidfd_socket) = arguments.connect()?;
    refuse_flags(arguments.no_pivot, arguments.preserve_fds)?;
    let mut bundle = Bundle::read(&arguments.bundle)?;
    let settings = globals.settings();
    let id = &arguments.container_id;
    let (relay, streams) = streams(
        arguments.detach,
        arguments.console_socket.as_deref(),
        bundle.spec.process_mut().as_mut(),
    )?;
    let options = options(
        streams,
        relay.as_ref(),
        arguments.pid_file,
        arguments.no_new_keyring,
    )?;
    let created = agentrt_runtime::create(id, &bundle, options, &settings);
    let container = created.inspect_err(|_| relay.iter().for_each(Relay::show_errors))?;
    let ended = pidfd_socket
        .send("standard", container.pid())
        .and_then(|()| {
            container.start()?;
            Ok(relay.map_or(Ok(0), |relay| relay.attend(container.pid()))?)
        });
    if ended.is_err() || !arguments.detach && !arguments.keep {
        super::delete(id, true, globals)?;
    }
    Ok(ended?.into())
}

pub(super) fn refuse_flags(no_pivot: bool, preserve_fds: i32) -> anyhow::Result<()> {
    ensure!(
        !no_pivot,
        "refused --no-pivot: the host's mounts would stay beneath the container's; leave it out"
    );
    ensure!(
        preserve_fds == 0,
        "refused --preserve-fds: an open descriptor passes every guard; use a mount or the standard streams"
    );
    Ok(())
}

pub(super) fn options(
    streams: Streams,
    relay: Option<&Relay>,
    pid_file: Option<PathBuf>,
    keep_keyring: bool,
) -> anyhow::Result<Options> {
    Ok(Options {
        streams,
        pid_file: pid_file.map(std::path::absolute).transpose()?,
        keep_keyring,
        plain_newlines: relay.is_some_and(Relay::wants_plain_newlines),
        sub_cgroup: None,
    })
}

/// In the foreground there is a relay too.
pub(super) fn streams(
    detach: bool,
    console_socket: Option<&Path>,
    process: Option<&mut Process>,
) -> anyhow::Result<(Option<Relay>, Streams)> {
    if detach {
        return Ok((None, detached(console_socket)?));
    }
    ensure!(console_socket.is_none(), "--console-socket needs --detach");
    let terminal = process.as_ref().and_then(|process| process.terminal());
    let (relay, streams) = Relay::new(terminal == Some(true))?;
    if let Some(process) = process {
        relay.fit(process);
    }
    Ok((Some(relay), streams))
}

fn detached(console_socket: Option<&Path>) -> anyhow::Result<Streams> {
    Ok(match console_socket {
        Some(path) => Streams::Console(connect(path)?),
        None => Streams::Inherited,
    })
}

/// To a socket of the engine's.
pub(super) fn connect(path: &Path) -> anyhow::Result<OwnedFd> {
    let socket = std::path::absolute(path).and_then(|path| Channel::connect(&path));
    Ok(socket
        .with_context(|| format!("cannot connect to {}", path.display()))?
        .into())
}
