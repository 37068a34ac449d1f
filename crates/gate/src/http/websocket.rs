//! A connection after its upgrade. Bytes pass unread, unless the server holds a secret: then its
//! WebSocket messages are scrubbed, which needs their frames' lengths and nothing more.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, split};

use super::exchange::Tally;
use crate::decide::scrub::Scrubber;
use crate::limits;

const PIECE_BYTES: usize = 16 << 10;
/// In a frame's first byte: the last of its message; an extension's bits; not part of a message.
const FINAL: u8 = 0x80;
const EXTENDED: u8 = 0x70;
const CONTROL: u8 = 0x08;
/// The longest payload of a control frame, and the longest whose length fits the second byte.
const SHORT: usize = 125;

pub struct Upgrade {
    pub server: OnUpgrade,
    pub scrubber: Scrubber,
    pub tally: Rc<Tally>,
}

impl Upgrade {
    pub async fn relay(self, client: Upgraded) {
        let Ok(server) = self.server.await else {
            return;
        };
        let (from_client, to_client) = split(TokioIo::new(client));
        let (from_server, to_server) = split(TokioIo::new(server));
        let Tally { sent, received, .. } = &*self.tally;
        let down = async {
            if self.scrubber.is_idle() {
                copy(from_server, to_client, received).await
            } else {
                scrub_frames(
                    BufReader::new(from_server),
                    to_client,
                    self.scrubber,
                    received,
                )
                .await
            }
        };
        // However it ends, both connections are closed now.
        let _ = tokio::try_join!(copy(from_client, to_server, sent), down);
    }
}

async fn copy(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    count: &Cell<u64>,
) -> io::Result<()> {
    let mut piece = Vec::with_capacity(PIECE_BYTES);
    while source.read_buf(&mut piece).await? > 0 {
        count.update(|count| count + piece.len() as u64);
        sink.write_all(&piece).await?;
        sink.flush().await?;
        piece.clear();
    }
    sink.shutdown().await
}

/// Each frame comes out as one, or as several fragments if it is long.
pub async fn scrub_frames(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    mut scrubber: Scrubber,
    count: &Cell<u64>,
) -> io::Result<()> {
    while let Ok(mut first) = source.read_u8().await {
        let mut left = match source.read_u8().await? {
            short @ 0..=125 => short.into(),
            126 if first & CONTROL == 0 => source.read_u16().await?.into(),
            127 if first & CONTROL == 0 => source.read_u64().await?,
            // A server may not mask its frames.
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        if first & EXTENDED != 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        loop {
            let mut piece = vec![0; left.min(limits::BUFFER_BYTES as u64) as usize];
            source.read_exact(&mut piece).await?;
            left -= piece.len() as u64;
            count.update(|count| count + piece.len() as u64);
            let frame = if first & CONTROL != 0 {
                let clean = scrubber.whole(piece.into());
                frame(first, &clean[..clean.len().min(SHORT)])
            } else if left == 0 && first & FINAL != 0 {
                frame(
                    first,
                    &[scrubber.feed(piece.into()), scrubber.finish()].concat(),
                )
            } else {
                frame(first & !FINAL, &scrubber.feed(piece.into()))
            };
            sink.write_all(&frame).await?;
            sink.flush().await?;
            if left == 0 {
                break;
            }
            // The rest are continuations, whose opcode is zero.
            first &= FINAL;
        }
    }
    sink.shutdown().await
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u64).to_be_bytes();
    match payload.len() {
        0..=SHORT => [&[first], &length[7..], payload].concat(),
        126..=0xffff => [&[first, 126], &length[6..], payload].concat(),
        _ => [&[first, 127], &length[..], payload].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: u8 = 1;
    const PING: u8 = FINAL | CONTROL | 1;

    async fn scrubbed(frames: &[(u8, &[u8])]) -> io::Result<Vec<u8>> {
        let mut scrubber = Scrubber::default();
        scrubber.replace("secret", "X");
        let mut clean = Vec::new();
        scrub_frames(&wire(frames)[..], &mut clean, scrubber, &Cell::default()).await?;
        Ok(clean)
    }

    fn wire(frames: &[(u8, &[u8])]) -> Vec<u8> {
        frames
            .iter()
            .flat_map(|(first, payload)| frame(*first, payload))
            .collect()
    }

    #[tokio::test]
    async fn a_secret_is_found_across_fragments_and_a_message_is_never_held() {
        let sent: [(u8, &[u8]); 3] = [(TEXT, b"a sec"), (PING, b"secret"), (FINAL, b"ret s")];
        let clean: [(u8, &[u8]); 3] = [(TEXT, b"a "), (PING, b"X"), (FINAL, b"X s")];
        assert_eq!(scrubbed(&sent).await.unwrap(), wire(&clean));
    }

    #[tokio::test]
    async fn a_long_frame_becomes_fragments() {
        let padding = vec![b'.'; limits::BUFFER_BYTES - 3];
        let long = [&padding[..], b"secret"].concat();
        let clean = scrubbed(&[(FINAL | TEXT, &long)]).await.unwrap();
        assert!(clean == wire(&[(TEXT, &padding), (FINAL, b"X")]));
    }

    #[tokio::test]
    async fn a_compressed_frame_ends_the_connection() {
        assert!(scrubbed(&[(FINAL | 0x40 | TEXT, b"opaque")]).await.is_err());
    }
}
