//! How much the search for credentials may read of one mount.

use agentrt_policy::credential::Likelihood;

const MOST_FILES: usize = 5000;
const MOST_BYTES: u64 = 4 << 20;
/// A file whose name makes it likely is read even past those limits, up to these.
const MOST_LIKELY_FILES: usize = 20_000;
const MOST_LIKELY_BYTES: u64 = 32 << 20;
/// A longer file waits until the others have been read.
pub const LARGEST_LIKELY: u64 = 1 << 20;
const LARGEST: u64 = 128 << 10;

/// What has been read so far.
#[derive(Default)]
pub struct Budget {
    files: usize,
    bytes: u64,
}

impl Budget {
    /// How long such a file may be when its turn comes. `None` if there is no room for another.
    pub fn largest(&self, likelihood: Likelihood) -> Option<u64> {
        let usual = match likelihood {
            Likelihood::High => LARGEST_LIKELY,
            _ => LARGEST,
        };
        self.room(likelihood).map(|_| usual)
    }

    /// How many more bytes may be read of such files.
    pub fn room(&self, likelihood: Likelihood) -> Option<u64> {
        let (most_files, most_bytes) = match likelihood {
            Likelihood::High => (MOST_LIKELY_FILES, MOST_LIKELY_BYTES),
            _ => (MOST_FILES, MOST_BYTES),
        };
        let room = most_bytes.saturating_sub(self.bytes);
        (self.files < most_files && room > 0).then_some(room)
    }

    pub fn spend(&mut self, content: Option<&[u8]>) {
        self.files += 1;
        self.bytes += content.map_or(0, |content| content.len() as u64);
    }
}
