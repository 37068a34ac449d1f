//! A command's standard streams in the guest: pipes or a terminal, between it and its flows.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use agentrt_linux::child::memory_file;
use agentrt_linux::fd::is_readable;
use agentrt_linux::terminal;
use agentrt_protocol::{Channel, Fd};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::native::elsewhere::Wiring;
use crate::vm::link::{self, Link, Receiver, Sender};
use crate::vm::messages::{Flows, Parcel};

/// The most that a pipe holds. A server that the command has left may write more for ever.
const LARGEST_PIPE: usize = 1 << 20;

/// A command's flows, before it exists.
pub(super) struct Streams {
    /// What comes from the host's terminal, or else from its standard input.
    input: Option<Receiver>,
    /// The command's end of the channel that is its standard input, if one is.
    channel: Option<Fd>,
    output: Sender,
    errors: Option<Sender>,
    terminal: Option<(u16, u16)>,
}

/// The same, with our ends of what the command has been given.
pub(super) enum Wired {
    Pipes(Vec<(Sender, Fd)>),
    Terminal {
        /// The master arrives here.
        socket: UnixStream,
        size: (u16, u16),
        input: Option<Receiver>,
        output: Sender,
    },
}

/// The same, once they run.
pub(super) struct Running {
    master: Option<Fd>,
    /// It is disconnected once the command has exited, and what it wrote has reached the host's streams.
    drained: mpsc::Receiver<()>,
}

/// Takes the [`Parcel`]s for a command whose input is a channel.
pub(super) struct Letterbox(mpsc::Sender<(Vec<u8>, Vec<Content>)>);

/// That of an enclosure.
struct Content {
    is_file: bool,
    receiver: Receiver,
}

impl Streams {
    /// It never waits, so the link's listener can call it.
    pub fn open(link: &Arc<Link>, flows: &Flows) -> io::Result<(Self, Option<Letterbox>)> {
        let mut letterbox = None;
        let mut channel = None;
        if flows.is_input_a_channel {
            let (ours, theirs) = Channel::pair()?;
            link.sender(flows.input)?.feed_from(ours.try_clone()?)?;
            letterbox = Some(Letterbox::of(ours)?);
            channel = Some(Fd::new(theirs));
        }
        let input = match flows.terminal {
            Some(_) => Some(flows.output),
            None => channel.is_none().then_some(flows.input),
        };
        let streams = Self {
            input: input.map(|id| link.receiver(id)).transpose()?,
            channel,
            output: link.sender(flows.output)?,
            errors: flows.errors.map(|id| link.sender(id)).transpose()?,
            terminal: flows.terminal,
        };
        Ok((streams, letterbox))
    }

    pub fn wire(self) -> io::Result<(Wiring, Wired)> {
        if let Some(size) = self.terminal {
            let (ours, theirs) = UnixStream::pair()?;
            let wiring = Wiring::Terminal {
                socket: Fd::new(theirs),
                input: self.channel,
            };
            let wired = Wired::Terminal {
                socket: ours,
                size,
                input: self.input,
                output: self.output,
            };
            return Ok((wiring, wired));
        }
        let input = match self.input {
            Some(receiver) => pipe_from(receiver)?,
            None => self.channel.ok_or(io::ErrorKind::InvalidInput)?,
        };
        let mut pipes = Vec::new();
        let mut pipe_to = |sender| {
            let (reader, writer) = io::pipe()?;
            pipes.push((sender, Fd::new(reader)));
            io::Result::Ok(Fd::new(writer))
        };
        let output = pipe_to(self.output)?;
        let errors = self.errors.map_or_else(|| Ok(output.clone()), pipe_to)?;
        Ok((Wiring::Given([input, output, errors]), Wired::Pipes(pipes)))
    }
}

fn pipe_from(receiver: Receiver) -> io::Result<Fd> {
    let (reader, writer) = io::pipe()?;
    receiver.lead_to(writer)?;
    Ok(Fd::new(reader))
}

impl Wired {
    /// `process` is a pidfd of the command.
    pub fn run(self, process: &Fd) -> io::Result<Running> {
        let (outputs, master) = match self {
            Self::Pipes(pipes) => (pipes, None),
            Self::Terminal {
                socket,
                size,
                input,
                output,
            } => {
                let master = Fd::new(terminal::receive_master(socket)?);
                resize(&master, size);
                if let Some(input) = input {
                    input.lead_to(master.clone())?;
                }
                (vec![(output, master.clone())], Some(master))
            }
        };
        let (draining, drained) = mpsc::channel();
        for (sender, source) in outputs {
            let process = process.clone();
            let draining = draining.clone();
            link::spawn(move || {
                let has_more = pour_until_exit(&sender, &source, &process).is_some();
                sender.flush();
                drop(draining);
                if has_more {
                    sender.pour_from(source);
                }
            })?;
        }
        Ok(Running { master, drained })
    }
}

/// Returns once `process` has exited, and all that it wrote has been sent. `None` if the stream has ended before that.
fn pour_until_exit(sender: &Sender, source: &Fd, process: &Fd) -> Option<()> {
    let mut since_exit = 0;
    while since_exit < LARGEST_PIPE {
        sender.await_any(&[source.as_fd(), process.as_fd()])?;
        let has_exited = is_readable(process);
        if !is_readable(source) {
            break;
        }
        let count = sender.pour_some(source.as_fd())?;
        since_exit += if has_exited { count } else { 0 };
    }
    Some(())
}

impl Running {
    pub fn resize(&self, size: (u16, u16)) {
        if let Some(master) = &self.master {
            resize(master, size);
        }
    }

    pub fn await_drained(&self) {
        // Nothing is ever sent.
        let _ = self.drained.recv();
    }
}

fn resize(master: &Fd, (rows, columns): (u16, u16)) {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // Only a terminal that has been hung up refuses.
    let _ = tcsetwinsize(master, size);
}

impl Letterbox {
    /// Dropping it closes `channel` for writing, after the last parcel.
    fn of(channel: Channel) -> io::Result<Self> {
        let (letterbox, parcels) = mpsc::channel::<(Vec<u8>, Vec<Content>)>();
        link::spawn(move || {
            // Either fails only if the command has closed its end, and so wants no more.
            let _ = parcels.into_iter().try_for_each(|(body, enclosures)| {
                let files = enclosures.into_iter().map(unpack);
                channel.send_unread(&body, &files.collect::<io::Result<Vec<_>>>()?)
            });
            let _ = channel.stream().shutdown(std::net::Shutdown::Write);
        })?;
        Ok(Self(letterbox))
    }

    /// It never waits, so the link's listener can call it.
    pub fn post(&self, link: &Arc<Link>, parcel: Parcel) -> io::Result<()> {
        let mut enclosures = Vec::new();
        for enclosure in parcel.enclosures {
            enclosures.push(Content {
                is_file: enclosure.is_file,
                receiver: link.receiver(enclosure.flow)?,
            });
        }
        // The command may have closed its end.
        let _ = self.0.send((parcel.body, enclosures));
        Ok(())
    }
}

/// A descriptor that gives what the flow brings. The sandbox user must be able to open it again as /dev/stdin.
fn unpack(Content { is_file, receiver }: Content) -> io::Result<Fd> {
    let file = if is_file {
        let file: OwnedFd = memory_file(b"")?.into();
        receiver.pour_into(&file);
        rustix::fs::seek(&file, rustix::fs::SeekFrom::Start(0))?;
        Fd::new(file)
    } else {
        pipe_from(receiver)?
    };
    rustix::fs::fchmod(&file, rustix::fs::Mode::from_raw_mode(0o444))?;
    Ok(file)
}
