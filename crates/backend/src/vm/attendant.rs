//! The process that attends one command from the host. It talks with the guest, so it is in the jail before it does
//! anything else. That of the container's own command also runs the machine.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use agentrt_linux::child::shell_status;
use agentrt_linux::{Context, fd};
use agentrt_protocol::{Channel, Fd};
use nix::sys::signal::SigSet;
use rustix::process::{Resource, getrlimit};

use super::hub::Hub;
use super::jail::{self, Jail};
use super::link;
use super::machine::{Machine, harmless};
use super::messages::{Attachment, First, FromCommand, Task, ToCommand};
use super::parts::WITHOUT_KVM;
use crate::native::elsewhere::Command;
use crate::stand_in::attendant::{Post, Remote};
use crate::stand_in::messages::{FromAttendant, Signal};
use crate::stand_in::{holder, streams};
use crate::{Error, Result};

/// How long a guest may take to boot. /dev/kvm can open and then run nothing.
const PATIENCE: Duration = Duration::from_secs(30);
const EMULATED_PATIENCE: Duration = Duration::from_secs(300);

impl Task {
    /// Returns the command's status.
    pub(crate) fn carry_out(self, launcher: &Channel) -> Result<u8> {
        match self {
            Self::First(first) => hold(*first, launcher),
            Self::Exec {
                jail,
                command,
                control,
                terminal,
            } => attend_exec(jail, command, control, terminal, launcher),
        }
    }
}

fn hold(mut first: First, launcher: &Channel) -> Result<u8> {
    let jail = Jail::build(&mut first)?;
    first.setup.mounts = jail::staged_mounts().or_cannot("list the staged mounts")?;
    let site = first.site.clone();
    let vhost = jail::vhost_sockets().or_cannot("make virtiofsd's socket")?;
    holder::hold(&site, jail.clone(), launcher, || {
        attend_first(jail, first, vhost, launcher)
    })
}

fn attend_first(
    jail: Jail,
    mut first: First,
    vhost: (UnixListener, std::os::unix::net::UnixStream),
    launcher: &Channel,
) -> Result<u8> {
    let terminal = streams::terminal_among(&first.streams);
    let post = Post::take(terminal, Some(first.signals)).or_cannot("attend the command")?;
    first.setup.most_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    jail.enter()?;

    // Start the machine, and have the guest make the container.
    let (machine, port) =
        Machine::start(&first.parts, &first.size, vhost).or_cannot("start the virtual machine")?;
    let hub = Hub::new(port, first.ingress);
    let begin = || {
        let watch = Watch::keep(machine, hub.clone(), first.observations.take()?)?;
        let (guest, control) = Channel::pair()?;
        guest.send(&ToCommand::Create(first.setup.into(), first.command.into()))?;
        io::Result::Ok((watch, Guest(guest), Fd::new(control)))
    };
    let (watch, mut guest, control) = begin().or_cannot("reach the virtual machine")?;
    let streams = first.streams;
    // If the machine has failed already, the next step tells how.
    let _ = hub.attach(Attachment { control, streams });

    let is_emulated = first.parts.is_emulated;
    let patience = if is_emulated {
        EMULATED_PATIENCE
    } else {
        PATIENCE
    };
    if !fd::wait_readable(&guest.0, Some(Instant::now() + patience)) {
        watch.stop(format!(
            "the guest has not booted in {} seconds",
            patience.as_secs()
        ));
    }
    let Ok(number) = guest.await_command() else {
        let cure = if is_emulated {
            "`agentrt doctor` tries it"
        } else {
            WITHOUT_KVM
        };
        return Err(Error::Reported(format!("{}; {cure}", watch.verdict())));
    };
    let number = number.map_err(Error::Reported)?;

    // Attend the command. Once it runs, a failure is for the log.
    let follow = || {
        hub.keep_informed()?;
        hub.take_execs(first.execs.take()?)?;
        launcher.send(&<FromAttendant>::Ready(number))?;
        post.follow(&mut guest, launcher)
    };
    follow().or_else(|error| {
        if error.kind() != io::ErrorKind::UnexpectedEof {
            watch.stop(format!("the guest cannot be attended: {error}"));
        }
        let why = format!("the virtual machine failed: {}", watch.verdict());
        // If the warden has gone, the container is being killed anyway.
        let _ = launcher.send(&<FromAttendant>::Failed(why));
        Ok(shell_status(libc::SIGKILL))
    })
}

fn attend_exec(
    jail: Jail,
    command: Box<Command>,
    control: Fd,
    terminal: Option<Fd>,
    launcher: &Channel,
) -> Result<u8> {
    let post = Post::take(terminal, None).or_cannot("attend the command")?;
    SigSet::all().thread_block().or_cannot("block signals")?;
    jail.enter()?;
    let guest = Guest(control.take().or_cannot("keep a channel")?);
    let sent = guest.0.send(&ToCommand::Exec(command));
    let answer = sent.and_then(|()| guest.await_command());
    let number = answer
        .map_err(|_| Error::NotRunning)?
        .map_err(Error::Reported)?;
    launcher
        .send(&<FromAttendant>::Ready(number))
        .or_cannot("reach the launcher")?;
    // An exec that loses the guest has gone with the container.
    Ok(post
        .follow(&mut { guest }, launcher)
        .unwrap_or(shell_status(libc::SIGKILL)))
}

/// Stops the whole machine when any part of it fails. That closes the link, and so every command's channel.
struct Watch {
    alarm: Arc<Alarm>,
    verdict: std::thread::JoinHandle<String>,
}

struct Alarm {
    /// Unless that is only that a program has exited, or the link has closed.
    cause: OnceLock<String>,
    bell: io::PipeWriter,
}

impl Alarm {
    fn raise(&self, cause: Option<String>) {
        if let Some(cause) = cause {
            // The first is the one to tell.
            self.cause.get_or_init(|| cause);
        }
        // Nobody listens once the machine has been stopped.
        let _ = (&self.bell).write_all(b"!");
    }
}

impl Watch {
    fn keep(machine: Machine, hub: Arc<Hub>, warden: Channel) -> io::Result<Self> {
        let (ringing, bell) = io::pipe()?;
        let cause = OnceLock::new();
        let alarm = Arc::new(Alarm { cause, bell });
        let listeners_alarm = alarm.clone();
        let listeners_hub = hub.clone();
        link::spawn(move || {
            let error = listeners_hub.listen(&warden);
            let has_hung_up = matches!(
                error.kind(),
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
            );
            listeners_alarm
                .raise((!has_hung_up).then(|| format!("the link has broken, as {error}")));
        })?;
        let watchers_alarm = alarm.clone();
        let verdict = std::thread::Builder::new().spawn(move || {
            let waited = machine.await_trouble(ringing);
            let cause = watchers_alarm.cause.get().cloned();
            let verdict = machine.stop(cause.or(waited.err().map(|it| it.to_string())));
            hub.link.close();
            verdict
        })?;
        Ok(Self { alarm, verdict })
    }

    fn stop(&self, cause: String) {
        self.alarm.raise(Some(cause));
    }

    /// Stops the machine, if it still runs, and says what has happened to it.
    fn verdict(self) -> String {
        self.alarm.raise(None);
        self.verdict.join().unwrap_or_default()
    }
}

/// A command's channel into the guest.
struct Guest(Channel);

impl Guest {
    fn next(&self) -> io::Result<FromCommand> {
        match self.0.receive() {
            Ok(Some(message)) => Ok(message),
            Ok(None) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(_) => Err(nonsense()),
        }
    }

    /// The `origin` of the command's records, or why it cannot run.
    fn await_command(&self) -> io::Result<std::result::Result<u32, String>> {
        match self.next()? {
            FromCommand::Ready(number) => Ok(Ok(number)),
            FromCommand::Failed(problem) => Ok(Err(harmless(&problem))),
            _ => Err(nonsense()),
        }
    }

    fn tell(&self, message: &ToCommand) {
        // A channel that has closed turns readable, which ends the attending.
        let _ = self.0.send(message);
    }
}

fn nonsense() -> io::Error {
    link::violation("its answer makes no sense")
}

impl Remote for Guest {
    fn end(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn status(&mut self) -> io::Result<u8> {
        match self.next()? {
            FromCommand::Exited(status) => Ok(status),
            _ => Err(nonsense()),
        }
    }

    fn go(&mut self) -> io::Result<std::result::Result<(), String>> {
        self.tell(&ToCommand::Go);
        match self.next()? {
            FromCommand::Running => Ok(Ok(())),
            FromCommand::Failed(problem) => Ok(Err(harmless(&problem))),
            _ => Err(nonsense()),
        }
    }

    fn signal(&self, signal: Signal) {
        self.tell(&ToCommand::Signal(signal));
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.tell(&ToCommand::Resize { rows, columns });
    }

    fn kill(&mut self) -> io::Result<u8> {
        self.tell(&ToCommand::Kill);
        self.status()
    }
}
