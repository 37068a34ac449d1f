//! A command's standard streams, on their way into gVisor.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use agentrt_linux::fd::file_type;
use agentrt_linux::relay::{Copier, copy_output};
use agentrt_linux::terminal;
use agentrt_protocol::Fd;
use oci_spec::runtime::Process;
use rustix::fs::{FileType, fstat};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, isatty, tcgetattr, tcsetattr};

use crate::Streams;
use crate::process::apply_console_size;

/// What the launcher has made of [`Streams`].
pub(super) struct Opened {
    pub streams: [Fd; 3],
    /// Which of them are a terminal that is the command's alone.
    pub on_terminal: [bool; 3],
}

impl Opened {
    pub fn new(streams: Streams, process: &Process) -> io::Result<Self> {
        let (streams, on_terminal) = match streams {
            // If these are a terminal, it is the caller's.
            Streams::Inherited => {
                let ours = [
                    Fd::duplicate(stdin())?,
                    Fd::duplicate(stdout())?,
                    Fd::duplicate(stderr())?,
                ];
                (ours, [false; 3])
            }
            Streams::Given(given) => {
                let on_terminal = given.each_ref().map(isatty);
                (given.map(Fd::new), on_terminal)
            }
            Streams::Console(socket) => {
                let (master, slave) = terminal::open()?;
                make_raw(&slave)?;
                apply_console_size(&slave, process);
                send_master(&socket, &master)?;
                let slave = Fd::new(slave);
                ([(); 3].map(|()| slave.clone()), [true; 3])
            }
        };
        let opened = Self {
            streams,
            on_terminal,
        };
        opened.terminal().map(make_raw).transpose()?;
        Ok(opened)
    }

    pub fn terminal(&self) -> Option<&Fd> {
        self.streams
            .iter()
            .zip(self.on_terminal)
            .find_map(|(stream, is_on)| is_on.then_some(stream))
    }
}

/// The terminal in gVisor does the echoing and the editing. This one only carries the bytes.
fn make_raw(slave: impl AsFd) -> io::Result<()> {
    let mut modes = tcgetattr(&slave)?;
    modes.make_raw();
    Ok(tcsetattr(slave, OptionalActions::Now, &modes)?)
}

/// As runc does: the descriptor, with a name.
fn send_master(socket: &OwnedFd, master: &OwnedFd) -> io::Result<()> {
    let masters = [master.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&masters));
    sendmsg(
        socket,
        &[IoSlice::new(b"/dev/ptmx")],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

/// The pipes that stand for files, each with its file.
#[derive(Default)]
pub(super) struct Relays {
    input: Option<(File, io::PipeWriter)>,
    outputs: Vec<(io::PipeReader, Fd)>,
}

/// Puts a pipe in place of each stream that gVisor would mistreat. It reads and writes a file from its start,
/// whatever is there, and would leave the caller's terminal non-blocking.
pub(super) fn relay_files(
    streams: [Fd; 3],
    has_own_terminal: bool,
) -> io::Result<([OwnedFd; 3], Relays)> {
    let needs_pipe = |stream: &Fd| match file_type(stream) {
        Ok(FileType::Fifo | FileType::Socket) => false,
        Ok(FileType::CharacterDevice) => isatty(stream) && !has_own_terminal,
        _ => true,
    };
    let identity = |stream: &Fd| fstat(stream).ok().map(|it| (it.st_dev, it.st_ino));
    let [input, output, errors] = streams;
    // One pipe keeps the order of what is written to both.
    let is_one_file = needs_pipe(&output) && identity(&output) == identity(&errors);
    let mut relays = Relays::default();

    let input = if needs_pipe(&input) {
        let (reader, writer) = io::pipe()?;
        relays.input = Some((input.take()?, writer));
        reader.into()
    } else {
        input.take()?
    };
    let mut relay_output = |stream: Fd| -> io::Result<OwnedFd> {
        if !needs_pipe(&stream) {
            return stream.take();
        }
        let (reader, writer) = io::pipe()?;
        relays.outputs.push((reader, stream));
        Ok(writer.into())
    };
    let output = relay_output(output)?;
    let errors = if is_one_file {
        output.try_clone()?
    } else {
        relay_output(errors)?
    };
    Ok(([input, output, errors], relays))
}

impl Relays {
    /// The threads that are returned end soon after the process behind the pidfd `runsc`.
    pub fn start(self, runsc: &OwnedFd) -> io::Result<Vec<Copier>> {
        if let Some((mut file, mut pipe)) = self.input {
            std::thread::Builder::new().spawn(move || io::copy(&mut file, &mut pipe))?;
        }
        let copy = |(pipe, file): (io::PipeReader, Fd)| {
            Ok(copy_output(pipe.into(), file, runsc.try_clone()?))
        };
        self.outputs.into_iter().map(copy).collect()
    }
}
