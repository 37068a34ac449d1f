//! The line-by-line difference of two texts.

use std::ops::Range;
use std::time::{Duration, Instant};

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
        // Lines added so far, less those removed: the new side's numbers follow from the old's.
        let mut shift = 0;
        for steps in group_diff_ops(self.steps, CONTEXT) {
            let old_lines: usize = steps.iter().map(|step| step.old_range().len()).sum();
            let new_lines: usize = steps.iter().map(|step| step.new_range().len()).sum();
            let mut used = steps.iter().map(DiffOp::old_range);
            let old_start = used
                .find(|range| !range.is_empty())
                .map_or(0, |range| range.start);
            let new_start = old_start.saturating_add_signed(shift);
            shift += new_lines as isize - old_lines as isize;
            let (old, new) = (span(old_start, old_lines), span(new_start, new_lines));
            emit(sink, Line::Hunk, format!("@@ -{old} +{new} @@"))?;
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

fn span(start: usize, length: usize) -> String {
    match length {
        0 => format!("{start},0"),
        1 => format!("{}", start + 1),
        _ => format!("{},{length}", start + 1),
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
