//! Relaying bytes unread. Raw ones go by `splice`, so that they never enter this process.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::task::coop::consume_budget;

use crate::peeked::Peeked;
use crate::state::Connection;

const PIPE_BYTES: usize = 512 << 10;
const SPARE_PIPES: usize = 2;
const FLAGS: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

thread_local! {
    /// Empty pipes. A connection holds one only while bytes are in it, so a silent one costs little.
    static SPARE: RefCell<Vec<Pipe>> = RefCell::default();
}

impl Pipe {
    fn take() -> io::Result<Self> {
        if let Some(pipe) = SPARE.with_borrow_mut(Vec::pop) {
            return Ok(pipe);
        }
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        // Past the user's quota the pipe stays small, which is only slower.
        let _ = fcntl_setpipe_size(&writer, PIPE_BYTES);
        Ok(Self { reader, writer })
    }

    /// It must be empty.
    fn give_back(self) {
        SPARE.with_borrow_mut(|spare| {
            if spare.len() < SPARE_PIPES {
                spare.push(self);
            }
        });
    }
}

/// As [`both_ways`], between two streams of TLS that the gate has opened. A side that ends without
/// TLS's farewell ends the other without one too.
pub async fn decrypted(client: impl AsyncRead + AsyncWrite, server: impl AsyncRead + AsyncWrite) {
    async fn pass_on(
        mut source: impl AsyncRead + Unpin,
        mut sink: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let copied = tokio::io::copy(&mut source, &mut sink).await;
        sink.flush().await?;
        copied?;
        sink.shutdown().await
    }
    let (from_client, to_client) = tokio::io::split(client);
    let (from_server, to_server) = tokio::io::split(server);
    // Both streams close here, however it ended, and that is all that either side can be told.
    let _ = tokio::try_join!(
        pass_on(from_client, to_server),
        pass_on(from_server, to_client)
    );
}

/// Relays until both sides have finished. One side's end of input is passed on as a half-close, and
/// its failure as a reset. There is no limit on silence.
pub async fn both_ways(connection: &Connection, mut client: Peeked, mut server: Peeked) {
    let (from_client, to_client) = client.stream.split();
    let (from_server, to_server) = server.stream.split();
    let unwatched = Cell::default();
    let relayed = tokio::try_join!(
        one_way(
            &client.early,
            from_client,
            to_server,
            &connection.is_delivering
        ),
        one_way(&server.early, from_server, to_client, &unwatched),
    );
    if relayed.is_err() {
        // If this fails, the server sees a close in place of a reset.
        let _ = server.stream.set_zero_linger();
        connection.reset();
    }
}

/// Fails only if `source` does. When `sink` fails, what it has already said must still be delivered,
/// so it is left to the other direction to find that out.
async fn one_way(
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
            let pipe = Pipe::take()?;
            match splice(source, None, &pipe.writer, None, PIPE_BYTES, FLAGS) {
                Ok(0) => {
                    pipe.give_back();
                    Ok(None)
                }
                Ok(count) => Ok(Some((pipe, count))),
                // The pipe is empty, so it is the socket that is not ready.
                Err(Errno::AGAIN) => {
                    pipe.give_back();
                    Err(io::ErrorKind::WouldBlock.into())
                }
                Err(errno) => Err(errno.into()),
            }
        };
        let Some((pipe, mut left)) = source.async_io(Interest::READABLE, fill).await? else {
            // This fails only if the other side has gone, and so needs no telling.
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
        pipe.give_back();
        consume_budget().await;
    }
}
