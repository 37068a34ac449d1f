//! A command's standard streams, on their way to another kernel.

use std::io;
use std::os::fd::BorrowedFd;

use agentrt_linux::fd::{file_type, is_unnamed_pipe, proc_path};
use agentrt_linux::terminal;
use agentrt_protocol::Fd;
use oci_spec::runtime::Process;
use rustix::fs::{FileType, Mode, OFlags, fcntl_getfl, fstat};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, isatty, tcgetattr, tcgetwinsize, tcsetattr};
use serde::{Deserialize, Serialize};

use crate::Streams;
use crate::process::apply_console_size;

#[derive(Serialize, Deserialize)]
pub(crate) struct Stream {
    pub file: Fd,
    pub way: Way,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Way {
    /// It is open for the command alone.
    Own,
    /// It is the slave of a terminal that is the command's alone, and only carries the bytes of the other kernel's.
    Terminal,
    /// Others share its position and its flags.
    Shared,
}

impl Stream {
    pub fn is_terminal(&self) -> bool {
        self.way == Way::Terminal
    }

    /// Whether both lead to one file or pipe, so that the order of what is written to them matters.
    pub fn is_same_file(&self, other: &Self) -> bool {
        let identity = |stream: &Self| fstat(&stream.file).ok().map(|it| (it.st_dev, it.st_ino));
        identity(self) == identity(other)
    }

    fn own(file: Fd) -> io::Result<Self> {
        let way = if isatty(&file) {
            Way::Terminal
        } else {
            Way::Own
        };
        if way == Way::Terminal {
            // The other kernel's terminal does the echoing and the editing.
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
            way: Way::Shared,
        })
    }
}

/// In the launcher.
pub(crate) fn open(streams: Streams, process: &Process) -> io::Result<[Stream; 3]> {
    let [input, output, errors] = match streams {
        Streams::Inherited => [stdin(), stdout(), stderr()].map(Stream::shared),
        Streams::Given(given) => given.map(Fd::new).map(Stream::own),
        Streams::Console(socket) => {
            let (master, slave) = terminal::open()?;
            apply_console_size(&slave, process);
            let slave = Fd::new(slave);
            // They come first, as the engine may type as soon as it has the master.
            let streams = [(); 3].map(|()| Stream::own(slave.clone()));
            terminal::send_master(&socket, &master)?;
            streams
        }
    };
    Ok([input?, output?, errors?])
}

/// The slave that some of `streams` are.
pub(crate) fn terminal_among(streams: &[Stream]) -> Option<Fd> {
    streams
        .iter()
        .find(|it| it.is_terminal())
        .map(|it| it.file.clone())
}

/// The rows and columns of that terminal, or zeros.
pub(crate) fn size_among(streams: &[Stream]) -> (u16, u16) {
    let size = terminal_among(streams).and_then(|it| tcgetwinsize(it).ok());
    size.map_or((0, 0), |it| (it.ws_row, it.ws_col))
}
