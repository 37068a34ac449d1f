//! Replacing byte strings in a stream, wherever its pieces happen to be cut.

use std::mem;

use bytes::Bytes;
use memchr::memmem;

#[derive(Clone, Default)]
pub struct Scrubber {
    /// What to look for, and what to put in its place.
    pairs: Vec<(Bytes, Bytes)>,
    /// The end of the last piece, which may be the start of a match.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn replace(&mut self, real: impl Into<Bytes>, stand_in: impl Into<Bytes>) {
        let real = real.into();
        if !real.is_empty() && !self.pairs.iter().any(|(known, _)| *known == real) {
            self.pairs.push((real, stand_in.into()));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pairs.is_empty()
    }

    /// As much of the stream as is settled. Only what could begin a match is held back, so an event
    /// that ends in a line break passes at once.
    pub fn feed(&mut self, piece: Bytes) -> Bytes {
        let text = if self.held.is_empty() {
            piece
        } else {
            self.held.extend_from_slice(&piece);
            mem::take(&mut self.held).into()
        };
        let (clean, rest) = self.scan(text, true);
        self.held = rest.into();
        clean
    }

    /// What was held back, now that the stream has ended.
    pub fn finish(&mut self) -> Bytes {
        let held = mem::take(&mut self.held);
        self.whole(held.into())
    }

    /// A text that is complete in itself, apart from the stream.
    pub fn whole(&self, text: Bytes) -> Bytes {
        self.scan(text, false).0
    }

    /// Whether [`Self::whole`] would change `text`.
    pub fn finds(&self, text: &[u8]) -> bool {
        self.first_match(text).is_some()
    }

    /// For header names, which lose their case.
    pub fn finds_in_any_case(&self, text: &str) -> bool {
        self.pairs.iter().any(|(real, _)| {
            let mut windows = text.as_bytes().windows(real.len());
            windows.any(|window| window.eq_ignore_ascii_case(real))
        })
    }

    /// The clean text, and the end of it that must wait if `more` is to come.
    fn scan(&self, mut text: Bytes, more: bool) -> (Bytes, Bytes) {
        let mut clean = Vec::new();
        let settled = loop {
            let settled = if more {
                self.undecided(&text)
            } else {
                text.len()
            };
            match self.first_match(&text).filter(|(at, _)| *at < settled) {
                Some((at, (real, stand_in))) => {
                    clean.extend_from_slice(&text.split_to(at + real.len())[..at]);
                    clean.extend_from_slice(stand_in);
                }
                None => break text.split_to(settled),
            }
        };
        if clean.is_empty() {
            return (settled, text);
        }
        clean.extend_from_slice(&settled);
        (clean.into(), text)
    }

    /// The earliest, and of those the longest. Each search stops where it could no longer win, or a
    /// text full of one string would be searched to its end for another, over and over.
    fn first_match(&self, text: &[u8]) -> Option<(usize, &(Bytes, Bytes))> {
        let mut best: Option<(usize, &(Bytes, Bytes))> = None;
        for pair in &self.pairs {
            let end = best.map_or(text.len(), |(at, _)| text.len().min(at + pair.0.len()));
            if let Some(at) = memmem::find(&text[..end], &pair.0)
                && best.is_none_or(|(first, other)| at < first || pair.0.len() > other.0.len())
            {
                best = Some((at, pair));
            }
        }
        best
    }

    /// Where the longest end of `text` starts that is a proper beginning of some string.
    fn undecided(&self, text: &[u8]) -> usize {
        let starts = self.pairs.iter().filter_map(|(real, _)| {
            let earliest = (text.len() + 1).saturating_sub(real.len());
            let candidates = memchr::memchr_iter(real[0], &text[earliest..]);
            candidates
                .map(|at| earliest + at)
                .find(|&at| real.starts_with(&text[at..]))
        });
        starts.min().unwrap_or(text.len())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_possible_beginning_is_held_back() {
        let mut scrubber = Scrubber::default();
        scrubber.replace("sk-real", "X");
        assert_eq!(scrubber.feed("data: sk\n\n".into()), "data: sk\n\n");
        assert_eq!(scrubber.feed("a sk-r".into()), "a ");
        assert_eq!(scrubber.feed("eal, sk-".into()), "X, ");
        assert_eq!(scrubber.finish(), "sk-");
    }

    proptest! {
        #![proptest_config(crate::decide::seeded())]

        #[test]
        fn the_cuts_make_no_difference(
            reals in prop::collection::vec("[ab]{1,5}", 1..4),
            pieces in prop::collection::vec("[abc]{0,6}", 0..12),
        ) {
            let mut scrubber = Scrubber::default();
            for real in &reals {
                scrubber.replace(real.clone(), "X");
            }
            let whole = scrubber.whole(pieces.concat().into());
            let mut streamed: Vec<u8> = Vec::new();
            for piece in &pieces {
                streamed.extend(scrubber.feed(piece.clone().into()));
            }
            streamed.extend(scrubber.finish());
            prop_assert_eq!(&streamed, &whole);
            prop_assert!(!scrubber.finds(&streamed));
            if let [real] = &reals[..] {
                prop_assert_eq!(whole, pieces.concat().replace(real, "X"));
            }
        }
    }
}
