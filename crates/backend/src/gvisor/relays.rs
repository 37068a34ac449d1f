//! gVisor reads and writes a file from its start, whatever is there. And it makes what it is given non-blocking,
//! for all who share it. So it gets only streams that are the command's alone, and a pipe in place of any other.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use agentrt_linux::relay::{Copier, copy_output};
use agentrt_protocol::Fd;

use crate::stand_in::streams::{Stream, Way};

/// The pipes that stand for other files, each with its file.
#[derive(Default)]
pub(super) struct Relays {
    input: Option<(File, io::PipeWriter)>,
    outputs: Vec<(io::PipeReader, Fd)>,
}

impl Relays {
    /// In the attendant. Also returns what gVisor is to get.
    pub fn new([input, output, errors]: [Stream; 3]) -> io::Result<(Self, [OwnedFd; 3])> {
        // One pipe keeps the order of what is written to both.
        let is_one_file = output.way == Way::Shared && output.is_same_file(&errors);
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
        if stream.way != Way::Shared {
            return stream.file.take();
        }
        let (reader, writer) = io::pipe()?;
        self.input = Some((stream.file.take()?, writer));
        Ok(reader.into())
    }

    fn for_output(&mut self, stream: Stream) -> io::Result<OwnedFd> {
        if stream.way != Way::Shared {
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
