//! The processes that agentrt starts for itself. They are no verbs, and skip the parser.

use std::ffi::CStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use agentrt_protocol::Channel;
use agentrt_runtime::{sandbox, volumes};
use agentrt_session::Store;
use agentrt_workspace::{Parser, can_undo, holds_changes};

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
        "init" => sandbox::init::run(&arguments.collect::<Vec<_>>()),
        "expire" => expire(arguments.next()?.as_ref())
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

fn expire(data_dir: &Path) -> anyhow::Result<()> {
    let store = Store::new(data_dir);
    store.expire(|session| {
        let dir = session.workspace_dir();
        volumes::are_in_use(session.dir())
            || can_undo(&dir)
            || holds_changes(&dir, Parser::Confined)
    })?;
    let mut stopped = store.list()?.into_iter().filter(|it| !it.is_running());
    Ok(stopped.try_for_each(|session| volumes::sweep(session.dir()))?)
}
