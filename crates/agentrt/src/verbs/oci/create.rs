//! `create` and `run`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use agentrt_protocol::Channel;
use agentrt_runtime::bundle::Bundle;
use agentrt_runtime::foreground::Relay;
use agentrt_runtime::{Options, Streams};
use anyhow::{Context, ensure};
use oci_spec::runtime::Process;

use crate::cli::Globals;

pub fn create(arguments: liboci_cli::Create, globals: &Globals) -> anyhow::Result<()> {
    refuse_flags(arguments.no_pivot, arguments.preserve_fds)?;
    let bundle = Bundle::read(&arguments.bundle)?;
    let streams = detached(arguments.console_socket.as_deref())?;
    let options = options(streams, arguments.pid_file, arguments.no_new_keyring)?;
    agentrt_runtime::create(
        &arguments.container_id,
        &bundle,
        options,
        &globals.settings(),
    )?;
    Ok(())
}

pub fn run(arguments: liboci_cli::Run, globals: &Globals) -> anyhow::Result<ExitCode> {
    refuse_flags(arguments.no_pivot, arguments.preserve_fds)?;
    let mut bundle = Bundle::read(&arguments.bundle)?;
    let settings = globals.settings();
    let id = &arguments.container_id;
    let (relay, streams) = streams(
        arguments.detach,
        arguments.console_socket.as_deref(),
        bundle.spec.process_mut().as_mut(),
    )?;
    let options = options(streams, arguments.pid_file, arguments.no_new_keyring)?;
    let container = agentrt_runtime::create(id, &bundle, options, &settings)?;
    let ended = container.start().and_then(|()| match relay {
        Some(relay) => relay.attend(container.pid()),
        None => Ok(0),
    });
    if ended.is_err() || !arguments.detach && !arguments.keep {
        agentrt_runtime::delete(&settings.root, id, true)?;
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
    pid_file: Option<PathBuf>,
    keep_keyring: bool,
) -> anyhow::Result<Options> {
    Ok(Options {
        streams,
        pid_file: pid_file.map(std::path::absolute).transpose()?,
        keep_keyring,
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
    let Some(path) = console_socket else {
        return Ok(Streams::Inherited);
    };
    let socket = std::path::absolute(path).and_then(|path| Channel::connect(&path));
    Ok(Streams::Console(
        socket
            .with_context(|| format!("cannot connect to {}", path.display()))?
            .into(),
    ))
}
