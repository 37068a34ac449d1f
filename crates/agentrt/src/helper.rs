//! The processes that agentrt starts for itself. They are no verbs, and skip the parser.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use agentrt_protocol::Channel;
use agentrt_session::Store;
use anyhow::Result;

use crate::output::{diagnostics, failure, warn};

/// The engine waits for `notice`, which holds the container's standard error.
const NOTICE_SECONDS: u32 = 2;

/// `None` unless the command line is `agentrt ROLE -- ARGUMENT...` with one of these roles.
pub fn run() -> Option<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    let role = words.next()?;
    // A kernel gives its init no `--`.
    if role == agentrt_backend::guest::ROLE && std::process::id() == 1 {
        return agentrt_backend::guest::init();
    }
    words.next().filter(|separator| separator == "--")?;
    let arguments: Vec<_> = words.collect();
    let outcome = match (role.to_str()?, &arguments[..]) {
        ("warden", [_id, format @ ..]) => warden(format.first()),
        ("gate", [_id, format @ ..]) => gate(format.first()),
        ("recorder", [_id]) => recorder(),
        ("stand-in", _title) => stand_in(),
        ("init", command) => agentrt_runtime::sandbox::init::run(command).map_err(Into::into),
        ("expire", [data_dir]) => agentrt_admin::prune::expire(data_dir.as_ref()).map(|()| 0),
        ("notice", [data_dir, id]) => notice(data_dir.as_ref(), id.to_str()?),
        ("probe", [order]) => agentrt_admin::verify::probe(order)
            .map(|()| 0)
            .map_err(Into::into),
        _ => return None,
    };
    Some(ExitCode::from(outcome.unwrap_or_else(|error| {
        failure::report(&format!("{error:#}"), None);
        1
    })))
}

fn warden(format: Option<&OsString>) -> Result<u8> {
    agentrt_warden::run(set_up(c"agentrt-warden", format)?)?;
    Ok(0)
}

fn gate(format: Option<&OsString>) -> Result<u8> {
    agentrt_gate::run(set_up(c"agentrt-gate", format)?)?;
    Ok(0)
}

fn recorder() -> Result<u8> {
    agentrt_backend::record(set_up(c"agentrt-record", None)?)?;
    Ok(0)
}

fn stand_in() -> Result<u8> {
    Ok(agentrt_backend::stand_in(set_up(
        c"agentrt-standin",
        None,
    )?)?)
}

/// Takes over the streams that `agentrt_protocol::helper` gives, and returns the channel. With a
/// `format`, diagnostics are wanted.
fn set_up(name: &CStr, format: Option<&OsString>) -> io::Result<Channel> {
    rustix::thread::set_name(name)?;
    // An engine may have left a pipe open in the runtime, and be waiting for its end.
    agentrt_sys::fd::release_all_but(&[])?;
    if let Some(format) = format {
        diagnostics::write_to(
            io::stdout().as_fd().try_clone_to_owned()?.into(),
            &format.to_string_lossy(),
        )?;
    }
    // The channel must be that socket's only descriptor, so that closing it hangs up.
    let channel = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(channel.into())
}

/// Tells a user with no terminal that the container `id` has left changes, if it has.
fn notice(data_dir: &Path, id: &str) -> Result<u8> {
    nix::unistd::alarm::set(NOTICE_SECONDS);
    let session = Store::new(data_dir).session(id)?;
    agentrt_report::changes::held(&session)?
        .into_iter()
        .for_each(warn);
    Ok(0)
}
