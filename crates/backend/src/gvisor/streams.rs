//! A command's standard streams, on their way into gVisor.
//!
//! gVisor reads and writes a file from its start, whatever is there. And it makes what it is given non-blocking,
//! for all who share it. So it gets only streams that are the command's alone, and a pipe in place of any other.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use agentrt_linux::fd::{file_type, is_unnamed_pipe, proc_path};
use agentrt_linux::relay::{Copier, copy_output};
use agentrt_linux::terminal;
use agentrt_protocol::Fd;
use oci_spec::runtime::Process;
use rustix::fs::{FileType, Mode, OFlags, fcntl_getfl, fstat};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, isatty, tcgetattr, tcsetattr};
use serde::{Deserialize, Serialize};

use crate::Streams;
use crate::process::apply_console_size;

#[derive(Serialize, Deserialize)]
pub(super) struct Stream {
    file: Fd,
    way: Way,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Way {
    Direct,
    /// It is the slave of a terminal that is the command's alone, which the stub relays.
    Terminal,
    /// The attendant relays it.
    ThroughAPipe,
}

impl Stream {
    pub fn is_terminal(&self) -> bool {
        self.way == Way::Terminal
    }

    fn own(file: Fd) -> io::Result<Self> {
        let way = if isatty(&file) {
            Way::Terminal
        } else {
            Way::Direct
        };
        if way == Way::Terminal {
            // The terminal in gVisor does the echoing and the editing. This one only carries the bytes.
            let mut modes = tcgetattr(&file)?;
            modes.make_raw();
            tcsetattr(&file, OptionalActions::Now, &modes)?;
        }
        Ok(Self { file, way })
    }

    /// A pipe, or a device such as /dev/null, can be opened anew for the command alone.
    fn shared(file: BorrowedFd<'_>) -> io::Result<Self> {
        let is_device = file_type(file)? == FileType::CharacterDevice && !isatty(file);
        let access = fcntl_getfl(file)? & OFlags::ACCMODE;
        if (is_device || is_unnamed_pipe(file))
            && let Ok(anew) =
                rustix::fs::open(proc_path(file), access | OFlags::CLOEXEC, Mode::empty())
        {
            return Self::own(Fd::new(anew));
        }
        Ok(Self {
            file: Fd::duplicate(file)?,
            way: Way::ThroughAPipe,
        })
    }
}

/// In the launcher.
pub(super) fn open(streams: Streams, process: &Process) -> io::Result<[Stream; 3]> {
    let [input, output, errors] = match streams {
        Streams::Inherited => [stdin(), stdout(), stderr()].map(Stream::shared),
        Streams::Given(given) => given.map(Fd::new).map(Stream::own),
        Streams::Console(socket) => {
            let (master, slave) = terminal::open()?;
            apply_console_size(&slave, process);
            let slave = Fd::new(slave);
            // They come first, as the engine may type as soon as it has the master.
            let streams = [(); 3].map(|()| Stream::own(slave.clone()));
            send_master(&socket, &master)?;
            streams
        }
    };
    Ok([input?, output?, errors?])
}

/// The slave that some of `streams` are.
pub(super) fn terminal_among(streams: &[Stream]) -> Option<Fd> {
    streams
        .iter()
        .find(|it| it.is_terminal())
        .map(|it| it.file.clone())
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

/// The pipes that stand for other files, each with its file.
#[derive(Default)]
pub(super) struct Relays {
    input: Option<(File, io::PipeWriter)>,
    outputs: Vec<(io::PipeReader, Fd)>,
}

impl Relays {
    /// In the attendant. Also returns what gVisor is to get.
    pub fn new([input, output, errors]: [Stream; 3]) -> io::Result<(Self, [OwnedFd; 3])> {
        let identity = |stream: &Stream| fstat(&stream.file).ok().map(|it| (it.st_dev, it.st_ino));
        // One pipe keeps the order of what is written to both.
        let is_one_file = output.way == Way::ThroughAPipe && identity(&output) == identity(&errors);
        let mut relays = Self::default();
        let input = relays.for_input(input)?;
        let output = relays.for_output(output)?;
        let errors = if is_one_file {
            output.try_clone()?
        } else {
            relays.for_output(errors)?
        };
        Ok((relays, [input, output, errors]))
    }

    fn for_input(&mut self, stream: Stream) -> io::Result<OwnedFd> {
        if stream.way != Way::ThroughAPipe {
            return stream.file.take();
        }
        let (reader, writer) = io::pipe()?;
        self.input = Some((stream.file.take()?, writer));
        Ok(reader.into())
    }

    fn for_output(&mut self, stream: Stream) -> io::Result<OwnedFd> {
        if stream.way != Way::ThroughAPipe {
            return stream.file.take();
        }
        let (reader, writer) = io::pipe()?;
        self.outputs.push((reader, stream.file));
        Ok(writer.into())
    }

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
