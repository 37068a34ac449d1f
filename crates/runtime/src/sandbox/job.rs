//! Stands in for the command as a job of the user's shell: its streams, its signals and its stops.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::Instant;

use agentrt_backend::{Streams, Wall};
use agentrt_linux::child::shell_status;
use agentrt_linux::relay::{copy_output, write_patiently};
use agentrt_linux::{Context, fd, proc, terminal};
use agentrt_policy::Isolation;
use agentrt_protocol::{Channel, Fd};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::Mode;
use rustix::process::{Pid, PidfdFlags, WaitOptions, pidfd_open, waitpid};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

use super::file_copy::FileCopy;
use super::furnishing::{self, Furnishing};
use super::input::{self, GLANCE, is_in_foreground};
use super::messages::{FromInit, ToInit};
use crate::error::{Error, Result};
use crate::foreground::{Outputs, Terminal, take_signals};

/// What a terminal or a shell sends to a whole job.
const FOR_THE_GROUP: [i32; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGCONT,
    libc::SIGWINCH,
];

/// Work for a thread of its own, until the descriptor that it gets turns readable at the command's end.
pub type Companion = Box<dyn FnOnce(OwnedFd) + Send>;

pub struct Job {
    init: Channel,
    wiring: Wiring,
}

/// Who makes the command's terminal or input pipe. No descriptor can come out of a kernel of the sandbox's own.
enum Wiring {
    /// Init makes either, so that it is the sandbox user's, and sends us the far end.
    ByInit(Outputs),
    /// We make the pipe.
    OurPipe(Outputs),
    /// We have made a terminal, whose master this is. The backend relays it to one of its own.
    OurTerminal(OwnedFd),
}

/// How the command ended.
pub struct Ended {
    /// As a shell gives it.
    pub status: u8,
    /// Why some of its output is lost.
    pub write_error: Option<io::Error>,
    was_interrupted: bool,
}

impl Ended {
    /// A shell leaves a loop on Ctrl-C only if the command died of that signal. So do we, if it did.
    pub fn die_likewise(&self) {
        if self.was_interrupted {
            // If the signal is ignored, the exit status has to do.
            let _ = raise_unblocked(Signal::SIGINT);
        }
    }
}

impl Job {
    /// Also returns the streams of init.
    pub fn new(isolation: Isolation) -> Result<(Self, Streams)> {
        let has_own_kernel = agentrt_backend::chosen(isolation).gives(Wall::OwnKernel);
        let make = || {
            let (init, theirs) = Channel::pair()?;
            let (wiring, [output, errors]) = if has_own_kernel && has_terminal() {
                let (master, slave) = terminal::open()?;
                // Without a size of ours the command gets none, and still runs.
                let _ = tcgetwinsize(stdin()).and_then(|size| tcsetwinsize(&master, size));
                (Wiring::OurTerminal(master), [slave.try_clone()?, slave])
            } else {
                let (outputs, ends) = Outputs::new()?;
                match has_own_kernel {
                    true => (Wiring::OurPipe(outputs), ends),
                    false => (Wiring::ByInit(outputs), ends),
                }
            };
            let streams = Streams::Given([theirs.into(), output, errors]);
            io::Result::Ok((Self { init, wiring }, streams))
        };
        Ok(make().or_cannot("make the command's streams")?)
    }

    /// Has init, our child `pid`, furnish the home and run the command, and waits for the end.
    pub fn attend(
        self,
        pid: i32,
        furnishings: &[Furnishing],
        companions: Vec<Companion>,
    ) -> Result<Ended> {
        let pid = Pid::from_raw(pid).ok_or(Error::NotRunning)?;
        let list = furnishing::pack(furnishings).or_cannot("list the home's files")?;
        // If init has been killed already, its status says so.
        let _ = self.init.send(&ToInit::Furnish(Fd::new(list)));
        Ok(self
            .relay(pid, companions)
            .or_cannot("attend the command")?)
    }

    fn relay(self, pid: Pid, companions: Vec<Companion>) -> io::Result<Ended> {
        // Before any thread starts, so that they all block them.
        let signals = take_signals(&[Signal::SIGCHLD, Signal::SIGPIPE])?;
        let process = pidfd_open(pid, PidfdFlags::empty())?;
        let has_terminal = has_terminal();
        let file = FileCopy::of_stdin()?;
        // If init has been killed already, its status says so.
        let input = match &file {
            Some(file) => {
                _ = self
                    .init
                    .send(&ToInit::PrepareWithFile(file.for_the_command()));
                None
            }
            None => self.prepare(has_terminal).ok(),
        };
        let mut terminal = None;
        let mut copiers = Vec::new();
        if let Some(master) = input.as_ref().filter(|_| has_terminal) {
            if let Wiring::ByInit(outputs) = &self.wiring {
                pass_on_greeting(outputs)?;
                if is_in_foreground() {
                    tcsetattr(master, OptionalActions::Now, &tcgetattr(stdin())?)?;
                }
            }
            terminal = Some(Terminal::new(master.try_clone()?));
            copiers.push(copy_output(
                master.try_clone()?,
                stdout(),
                process.try_clone()?,
            ));
        }
        if let Wiring::ByInit(outputs) | Wiring::OurPipe(outputs) = self.wiring {
            copiers.extend(outputs.copy(&process)?);
        }
        let feeder = input
            .zip(process.try_clone().ok())
            .and_then(|(to, init)| input::feed(to, init));
        let mut threads = Vec::new();
        for work in companions {
            let ended = process.try_clone()?;
            threads.push(thread::spawn(|| work(ended)));
        }
        // Again, the status tells of an init that has been killed.
        let _ = self.init.send(&ToInit::Run {
            ignored: ignored_signals(),
        });

        let was_interrupted = follow(
            &self.init,
            &process,
            &signals,
            terminal.as_mut(),
            file.as_ref(),
        )?;
        let status = waitpid(Some(pid), WaitOptions::empty())?;
        // Input that the command did not take is no fault.
        let _ = feeder.map(|feeder| feeder.join());
        // They have nothing to report, but the caller may want to fork, which takes a single thread.
        threads.into_iter().for_each(|thread| _ = thread.join());
        if let Some(file) = file {
            file.advance_stdin()?;
        }
        let failures = copiers
            .into_iter()
            .filter_map(|copier| copier.join().ok()?.err());
        let failures: Vec<_> = failures.collect();
        let status = status.map_or(1, |(_, status)| shell_status(status.as_raw()));
        Ok(Ended {
            status,
            // A reader that has had enough is no fault, and the command got its own `SIGPIPE`.
            write_error: failures
                .into_iter()
                .find(|it| it.kind() != io::ErrorKind::BrokenPipe),
            was_interrupted: was_interrupted && i32::from(status) == 128 + libc::SIGINT,
        })
    }

    /// Returns where the command's input goes.
    fn prepare(&self, terminal: bool) -> io::Result<OwnedFd> {
        match &self.wiring {
            Wiring::ByInit(_) => {
                self.init.send(&ToInit::Prepare { terminal })?;
                match self.init.receive()? {
                    Some(FromInit::Input(input)) => input.take(),
                    _ => Err(io::ErrorKind::UnexpectedEof.into()),
                }
            }
            Wiring::OurPipe(_) => {
                let (reader, writer) = io::pipe()?;
                // The sandbox user must be able to open /dev/stdin. A pipe has no name by which another could.
                rustix::fs::fchmod(&reader, Mode::from_raw_mode(0o444))?;
                self.init.send(&ToInit::PrepareWithFile(Fd::new(reader)))?;
                Ok(writer.into())
            }
            Wiring::OurTerminal(master) => {
                self.init.send(&ToInit::PrepareWithOwnTerminal)?;
                master.try_clone()
            }
        }
    }
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal()
}

/// Its lines would not start at the margin once our terminal is raw.
fn pass_on_greeting(outputs: &Outputs) -> io::Result<()> {
    let from = outputs.errors();
    let mut buffer = [0; 4096];
    while fd::is_readable(from) {
        match rustix::io::read(from, &mut buffer)? {
            0 => break,
            count => write_patiently(stderr(), &buffer[..count])?,
        }
    }
    Ok(())
}

/// Passes signals in and stops out, until init exits. Returns whether the command died of `SIGINT`.
fn follow(
    init: &Channel,
    process: &OwnedFd,
    signals: &SignalFd,
    mut terminal: Option<&mut Terminal>,
    file: Option<&FileCopy>,
) -> io::Result<bool> {
    // Init may be on its way out, and then needs no signal.
    let send = |number| {
        _ = init.send(&ToInit::Signal {
            number,
            to_group: FOR_THE_GROUP.contains(&number),
        })
    };
    let mut was_interrupted = false;
    let mut was_asked_to_stop = false;
    loop {
        if let Some(terminal) = terminal.as_mut().filter(|_| is_in_foreground()) {
            terminal.make_raw();
        }
        let in_background = terminal.as_ref().is_some_and(|it| !it.is_raw());
        let next_glance = in_background.then(|| Instant::now() + GLANCE);
        let mut fds = [init.as_fd(), signals.as_fd(), process.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        fd::wait(&mut fds, next_glance)?;
        let [has_spoken, is_signalled, has_exited] = fds.map(|fd| !fd.revents().is_empty());
        if is_signalled && let Some(signal) = signals.read_signal()? {
            match (signal.ssi_signo as i32, &terminal) {
                (libc::SIGWINCH, Some(terminal)) => terminal.resize(),
                (number, _) => {
                    was_asked_to_stop |=
                        matches!(number, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU);
                    send(number);
                }
            }
        } else if has_spoken {
            match init.receive() {
                // Where no person can continue us, a command that stops itself must not hold us past its deadline.
                Ok(Some(FromInit::Stopped))
                    if std::mem::take(&mut was_asked_to_stop) || terminal.is_some() =>
                {
                    terminal.iter_mut().for_each(|it| it.restore());
                    raise_unblocked(Signal::SIGTSTP)?;
                    send(libc::SIGCONT);
                }
                Ok(Some(FromInit::Interrupted)) => was_interrupted = true,
                Ok(Some(FromInit::Position(position))) => {
                    file.map_or(Ok(()), |it| it.move_to(position))?
                }
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => return Ok(was_interrupted),
            }
        } else if has_exited {
            return Ok(was_interrupted);
        }
    }
}

/// Returns once we run again, if we ever do.
fn raise_unblocked(signal: Signal) -> io::Result<()> {
    let only = SigSet::from(signal);
    raise(signal)?;
    only.thread_unblock()?;
    Ok(only.thread_block()?)
}

/// As `nohup` left them. Rust has ignored `SIGPIPE` for us by itself.
fn ignored_signals() -> Vec<i32> {
    let mask = proc::own_status().map_or(0, |status| status.sigign);
    let is_ignored = |number: &i32| mask >> (number - 1) & 1 == 1;
    (1..32)
        .filter(|number| *number != libc::SIGPIPE)
        .filter(is_ignored)
        .collect()
}
