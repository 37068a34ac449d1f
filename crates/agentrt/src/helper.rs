//! The processes that agentrt starts for itself. They are no verbs, and skip the parser.

use std::ffi::{CStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use agentrt_protocol::Channel;
use agentrt_runtime::foreground::shell_status;
use agentrt_session::Store;
use agentrt_workspace::{Parser, can_undo, holds_changes};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use rustix::process::{Signal, WaitOptions, kill_process, wait};

/// `None` unless the command line is `agentrt warden|gate|init|expire|notice|probe -- …`.
pub fn run() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let role = arguments.next()?;
    arguments.next().filter(|separator| separator == "--")?;
    let ran = match role.to_str()? {
        "warden" => channel(c"agentrt-warden")
            .and_then(agentrt_warden::run)
            .map(|()| 0),
        "gate" => channel(c"agentrt-gate")
            .and_then(|it| agentrt_gate::run(it).map_err(io::Error::other))
            .map(|()| 0),
        "init" => init(&arguments.collect::<Vec<_>>()),
        "expire" => Store::new(arguments.next()?.as_ref())
            .expire(|dir| can_undo(dir) || holds_changes(dir, Parser::Confined))
            .map(|()| 0)
            .map_err(io::Error::other),
        "notice" => {
            let (data_dir, id) = (arguments.next()?, arguments.next()?);
            crate::verbs::changes::notice(data_dir.as_ref(), id.to_str()?).map(|()| 0)
        }
        "probe" => crate::verbs::prove::probe(&arguments.next()?).map(|()| 0),
        _ => return None,
    };
    Some(ran.map_or_else(
        |error| {
            crate::failure::report(&error.to_string(), None);
            ExitCode::FAILURE
        },
        ExitCode::from,
    ))
}

/// Takes over the standard input, so that closing the channel hangs it up.
fn channel(name: &CStr) -> io::Result<Channel> {
    rustix::thread::set_name(name)?;
    let channel = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(io::stdout())?;
    Ok(channel.into())
}

/// Pid 1 of a `sandbox`, sealed like the rest: runs `command`, passes signals on, reaps orphans.
fn init(command: &[OsString]) -> io::Result<u8> {
    // A sandbox does not outlive the command that attends it.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let (program, arguments) = command.split_first().ok_or(ErrorKind::InvalidInput)?;
    // Before the child exists: pid 1 would lose a signal that it neither blocks nor handles.
    SigSet::all().thread_block()?;
    let child = agentrt_sys::process::fork(|| {
        agentrt_sys::process::reset_signals();
        let error = Command::new(program).args(arguments).exec();
        let (cause, status) = match error.kind() {
            ErrorKind::NotFound => ("command not found; the sandbox shows the system's directories and this one, and not your home".into(), 127),
            _ => (error.to_string(), 126),
        };
        crate::failure::report(&format!("{}: {cause}", program.display()), None);
        status
    })?;
    let signals = SignalFd::new(&SigSet::all())?;
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == child {
                return Ok(shell_status(status));
            }
        }
        // What the terminal sends, it sends to the child too.
        let sent = signals.read_signal()?.filter(|it| it.ssi_code <= 0);
        if let Some(signal) = sent.and_then(|it| Signal::from_named_raw(it.ssi_signo as i32)) {
            let _ = kill_process(child, signal);
        }
    }
}
