//! Bodies on their way through: counted, watched and scrubbed, one piece at a time.

use std::io::{self, Write};
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use agentrt_policy::credential::PLACEHOLDER_PREFIX;
use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap};
use hyper::http::response::Parts;

use super::exchange::Tally;
use super::headers;
use crate::decide::Refusal;
use crate::decide::scrub::Scrubber;
use crate::decide::secrets::Stray;

const PLACEHOLDER_BYTES: usize = PLACEHOLDER_PREFIX.len() + 32;

type Polled<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

/// A request's body. It is never changed.
pub struct Upload {
    inner: Either<Incoming, Full<Bytes>>,
    tally: Rc<Tally>,
    /// The last bytes, in which a placeholder may have begun. `None` if there is none to look for.
    tail: Option<Vec<u8>>,
}

impl Upload {
    /// `inner` is still to come, or has been read whole.
    pub fn new(inner: Either<Incoming, Full<Bytes>>, tally: Rc<Tally>) -> Self {
        let tail = (!tally.gate.vault.borrow().is_empty()).then(Vec::new);
        Self { inner, tally, tail }
    }

    fn watch(&mut self, piece: &[u8]) {
        let Some(tail) = &mut self.tail else { return };
        let Tally {
            gate, destination, ..
        } = &*self.tally;
        tail.extend_from_slice(piece);
        for env in gate.vault.borrow().named_in(tail) {
            let stray = Stray {
                env: env.into(),
                place: "a body",
            };
            gate.record_stray(&destination.host.to_string(), stray);
        }
        tail.drain(..tail.len().saturating_sub(PLACEHOLDER_BYTES - 1));
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<Self::Error> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(cx)?);
        // Trailers are dropped: they could carry the headers that the head was checked for.
        let piece = frame.and_then(|frame| frame.into_data().ok());
        Poll::Ready(piece.map(|piece| {
            self.tally.sent.update(|sent| sent + piece.len() as u64);
            self.watch(&piece);
            Ok(Frame::data(piece))
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// A response's body.
pub struct Download {
    inner: Incoming,
    tally: Rc<Tally>,
    cleaning: Option<Box<Cleaning>>,
}

struct Cleaning {
    scrubber: Scrubber,
    decoder: Option<Box<dyn Decoder>>,
    /// Read from the server, and not yet cleaned.
    waiting: Bytes,
    /// Set once the server's body has ended, with its trailers until they are passed on.
    ended: Option<Option<HeaderMap>>,
}

impl Download {
    /// Where there is something to scrub, the length is no longer known. The server was asked not
    /// to compress; if it has all the same, that is undone, or the response is refused.
    pub fn new(
        head: &mut Parts,
        inner: Incoming,
        scrubber: Scrubber,
        tally: Rc<Tally>,
    ) -> Result<Self, Refusal> {
        if scrubber.is_idle() || inner.is_end_stream() {
            return Ok(Self {
                inner,
                tally,
                cleaning: None,
            });
        }
        let cleaning = Some(Box::new(Cleaning::new(head, scrubber)?));
        Ok(Self {
            inner,
            tally,
            cleaning,
        })
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<io::Error> {
        let Self {
            inner,
            tally,
            cleaning,
        } = self.get_mut();
        let mut next = || {
            let frame = ready!(Pin::new(&mut *inner).poll_frame(cx)).transpose();
            let frame = frame.map_err(io::Error::other)?;
            let size = frame
                .as_ref()
                .and_then(Frame::data_ref)
                .map_or(0, Bytes::len);
            tally.received.update(|received| received + size as u64);
            Poll::Ready(io::Result::Ok(frame))
        };
        let Some(cleaning) = cleaning else {
            return next().map(Result::transpose);
        };
        loop {
            let clean = if !cleaning.waiting.is_empty() {
                cleaning.step()?
            } else if let Some(trailers) = &mut cleaning.ended {
                return Poll::Ready(trailers.take().map(|it| Ok(Frame::trailers(it))));
            } else {
                match ready!(next())?.map(Frame::into_data) {
                    Some(Ok(piece)) => {
                        cleaning.waiting = piece;
                        continue;
                    }
                    Some(Err(other)) => cleaning.end(other.into_trailers().ok())?,
                    None => cleaning.end(None)?,
                }
            };
            if !clean.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(clean))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.cleaning.is_none() && self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        match self.cleaning {
            Some(_) => SizeHint::default(),
            None => self.inner.size_hint(),
        }
    }
}

/// What a client would get of a body that arrives in these `pieces`, up to its first fault.
#[cfg(feature = "fuzz")]
pub(super) fn clean<'a>(
    head: &mut Parts,
    scrubber: Scrubber,
    mut pieces: impl Iterator<Item = &'a [u8]>,
) -> Vec<u8> {
    let mut clean = Vec::new();
    if let Ok(mut cleaning) = Cleaning::new(head, scrubber) {
        let fed = pieces.try_for_each(|piece| {
            cleaning.waiting = Bytes::copy_from_slice(piece);
            while !cleaning.waiting.is_empty() {
                clean.extend(cleaning.step()?);
            }
            Ok(())
        });
        clean.extend(fed.and_then(|()| cleaning.end(None)).unwrap_or_default());
    }
    clean
}

impl Cleaning {
    fn new(head: &mut Parts, scrubber: Scrubber) -> Result<Self, Refusal> {
        let codings = headers::items(&head.headers, CONTENT_ENCODING);
        let decoder: Option<Box<dyn Decoder>> = match codings.join(",").as_str() {
            "" | "identity" => None,
            "gzip" | "x-gzip" => Some(Box::new(MultiGzDecoder::new(Vec::new()))),
            "deflate" => Some(Box::new(ZlibDecoder::new(Vec::new()))),
            _ => {
                let why = "the response is compressed in a way that could hide a secret";
                return Err(Refusal::Upstream(why.into()));
            }
        };
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
        Ok(Self {
            scrubber,
            decoder,
            waiting: Bytes::new(),
            ended: None,
        })
    }

    /// Cleans some of what is waiting. A decoder takes only as much as fills its own buffer once,
    /// so a small piece that expands enormously is never held whole.
    fn step(&mut self) -> io::Result<Bytes> {
        let plain = match &mut self.decoder {
            None => mem::take(&mut self.waiting),
            Some(decoder) => {
                match decoder.write(&self.waiting)? {
                    0 => return Err(io::Error::other("bytes follow the compressed body")),
                    taken => self.waiting.advance(taken),
                }
                decoder.flush()?;
                decoder.take_output()
            }
        };
        Ok(self.scrubber.feed(plain))
    }

    fn end(&mut self, mut trailers: Option<HeaderMap>) -> io::Result<Bytes> {
        if let Some(trailers) = &mut trailers {
            headers::scrub(trailers, &self.scrubber);
        }
        self.ended = Some(trailers);
        let mut rest = Bytes::new();
        if let Some(decoder) = &mut self.decoder {
            decoder.check_complete()?;
            rest = self.scrubber.feed(decoder.take_output());
        }
        Ok([rest, self.scrubber.finish()].concat().into())
    }
}

trait Decoder: Write {
    fn take_output(&mut self) -> Bytes;
    fn check_complete(&mut self) -> io::Result<()>;
}

impl Decoder for MultiGzDecoder<Vec<u8>> {
    fn take_output(&mut self) -> Bytes {
        mem::take(self.get_mut()).into()
    }

    fn check_complete(&mut self) -> io::Result<()> {
        self.try_finish()
    }
}

impl Decoder for ZlibDecoder<Vec<u8>> {
    fn take_output(&mut self) -> Bytes {
        mem::take(self.get_mut()).into()
    }

    fn check_complete(&mut self) -> io::Result<()> {
        self.try_finish()
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_compression_bomb_passes_in_small_clean_pieces() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder
            .write_all(&[vec![0; 4 << 20], b"secret".into()].concat())
            .unwrap();
        let mut cleaning = Cleaning {
            scrubber: Scrubber::default(),
            decoder: Some(Box::new(MultiGzDecoder::new(Vec::new()))),
            waiting: encoder.finish().unwrap().into(),
            ended: None,
        };
        cleaning.scrubber.replace("secret", "X");
        let mut pieces = Vec::new();
        while !cleaning.waiting.is_empty() {
            pieces.push(cleaning.step().unwrap());
        }
        pieces.push(cleaning.end(None).unwrap());
        assert!(
            pieces
                .iter()
                .all(|piece| piece.len() <= crate::limits::BUFFER_BYTES)
        );
        assert!(pieces.concat() == [vec![0; 4 << 20], b"X".into()].concat());
    }
}
