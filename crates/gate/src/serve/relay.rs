//! Relaying raw bytes with `splice`, so that they never enter this process.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::task::coop::consume_budget;

use super::{Connection, Peeked};

const PIPE_BYTES: usize = 512 << 10;
const SPARE_PIPES: usize = 2;
const FLAGS: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

/// Empty pipes. A connection holds one only while bytes are in it, so a silent one costs little.
#[derive(Default)]
pub struct Pipes(RefCell<Vec<Pipe>>);

impl Pipes {
    fn take(&self) -> io::Result<Pipe> {
        if let Some(pipe) = self.0.borrow_mut().pop() {
            return Ok(pipe);
        }
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        // Past the user's quota the pipe stays small, which is only slower.
        let _ = fcntl_setpipe_size(&writer, PIPE_BYTES);
        Ok(Pipe { reader, writer })
    }

    fn give_back(&self, pipe: Pipe) {
        let mut spare = self.0.borrow_mut();
        if spare.len() < SPARE_PIPES {
            spare.push(pipe);
        }
    }
}

/// Relays until both sides have finished. One side's end of input is passed on as a half-close, and
/// its failure as a reset. There is no limit on silence.
pub async fn both_ways(connection: &Connection, mut client: Peeked, mut server: Peeked) {
    let pipes = &connection.gate.pipes;
    let (from_client, to_client) = client.stream.split();
    let (from_server, to_server) = server.stream.split();
    let unwatched = Cell::default();
    let relayed = tokio::try_join!(
        one_way(
            pipes,
            &client.early,
            from_client,
            to_server,
            &connection.is_delivering
        ),
        one_way(pipes, &server.early, from_server, to_client, &unwatched),
    );
    if relayed.is_err() {
        let _ = server.stream.set_zero_linger();
        connection.reset();
    }
}

/// Fails only if `source` does. When `sink` fails, what it has already said must still be delivered,
/// so it is left to the other direction to find that out.
async fn one_way(
    pipes: &Pipes,
    early: &[u8],
    source: ReadHalf<'_>,
    mut sink: WriteHalf<'_>,
    is_delivering: &Cell<bool>,
) -> io::Result<()> {
    if sink.write_all(early).await.is_err() {
        return Ok(());
    }
    let source = source.as_ref();
    loop {
        let fill = || {
            let pipe = pipes.take()?;
            match splice(source, None, &pipe.writer, None, PIPE_BYTES, FLAGS) {
                Ok(0) => {
                    pipes.give_back(pipe);
                    Ok(None)
                }
                Ok(count) => Ok(Some((pipe, count))),
                // The pipe is empty, so it is the socket that is not ready.
                Err(Errno::AGAIN) => {
                    pipes.give_back(pipe);
                    Err(io::ErrorKind::WouldBlock.into())
                }
                Err(errno) => Err(errno.into()),
            }
        };
        let Some((pipe, mut left)) = source.async_io(Interest::READABLE, fill).await? else {
            let _ = sink.shutdown().await;
            return Ok(());
        };
        is_delivering.set(true);
        while left > 0 {
            let drain = || {
                Ok(splice(
                    &pipe.reader,
                    None,
                    sink.as_ref(),
                    None,
                    left,
                    FLAGS,
                )?)
            };
            match sink.as_ref().async_io(Interest::WRITABLE, drain).await {
                Ok(0) | Err(_) => return Ok(()),
                Ok(count) => left -= count,
            }
        }
        is_delivering.set(false);
        pipes.give_back(pipe);
        consume_budget().await;
    }
}
