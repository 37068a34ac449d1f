//! The line-by-line difference of two texts.
//!
//! The hunks and their headers are similar's. Its own writer is not used, as it takes a lone carriage
//! return for the end of a line, which git does not, and as each line goes to the sink with its kind.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::{Line, Sink, emit};
use crate::error::Result;

const CONTEXT: usize = 3;
/// After this the difference is still right, but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Hunks<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    steps: Vec<DiffOp>,
}

impl<'a> Hunks<'a> {
    pub fn new(old: &'a [u8], new: &'a [u8]) -> Self {
        let [old, new]: [Vec<_>; 2] =
            [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect());
        let deadline = Some(Instant::now() + PATIENCE);
        let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
        Self { old, new, steps }
    }

    /// The lines added, and those removed.
    pub fn counts(&self) -> (usize, usize) {
        let same = self
            .steps
            .iter()
            .filter(|step| step.tag() == DiffTag::Equal);
        let same: usize = same.map(|step| step.old_range().len()).sum();
        (self.new.len() - same, self.old.len() - same)
    }

    pub fn write(self, sink: Sink) -> Result<()> {
        for steps in group_diff_ops(self.steps, CONTEXT) {
            emit(sink, Line::Hunk, UnifiedHunkHeader::new(&steps).to_string())?;
            for step in steps {
                if step.tag() == DiffTag::Equal {
                    write_lines(&self.old, step.old_range(), (Line::Context, b" "), sink)?;
                } else {
                    write_lines(&self.old, step.old_range(), (Line::Removed, b"-"), sink)?;
                    write_lines(&self.new, step.new_range(), (Line::Added, b"+"), sink)?;
                }
            }
        }
        Ok(())
    }
}

fn write_lines(
    lines: &[&[u8]],
    range: Range<usize>,
    (kind, sign): (Line, &[u8; 1]),
    sink: Sink,
) -> Result<()> {
    for line in lines.get(range).unwrap_or_default() {
        let ended = line.strip_suffix(b"\n");
        emit(sink, kind, [sign, ended.unwrap_or(line)].concat())?;
        if ended.is_none() {
            emit(sink, Line::Context, "\\ No newline at end of file")?;
        }
    }
    Ok(())
}
