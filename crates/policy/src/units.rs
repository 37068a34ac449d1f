//! Durations (`1h30m`) and sizes (`4GiB`), read and written.

use std::time::Duration;

use jiff::fmt::friendly::{Spacing, SpanPrinter};
use jiff::{SignedDuration, Span, SpanRelativeTo};

use crate::error::{Error, quoted};

const DAY: u64 = 86_400;
const SIZE_UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1000),
    ("B", 1),
];

/// Reads `90s` or `1h30m`: more than zero, and at most a year.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    let shown = quoted(text);
    let read = || {
        let span: Span = text.trim().to_ascii_lowercase().parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
    };
    let allowed = SignedDuration::from_millis(1)..=SignedDuration::from_hours(365 * 24);
    match read().filter(|_| !is_ambiguous(text)) {
        Some(duration) if allowed.contains(&duration) => {
            Ok(Duration::from_millis(duration.as_millis() as u64))
        }
        Some(_) => Err(Error::new(format!(
            "{shown} is out of range: a time limit is more than zero and at most 365d"
        ))),
        None => Err(Error::new(format!(
            "{shown} is not a duration: write it like \"90s\", \"1h30m\" or \"7d\" \
             (a time limit cannot be turned off)"
        ))),
    }
}

/// Reads `4GiB` or `500MB`. As for Docker and Kubernetes, `4g` and `4Gi` are binary too.
pub fn parse_size(text: &str) -> Result<u64, Error> {
    let size = text.trim();
    let reader = match size.ends_with(['b', 'B']) {
        true => parse_size::Config::new().with_decimal(),
        false => parse_size::Config::new().with_binary(),
    };
    let has_unit = size.ends_with(char::is_alphabetic);
    match reader.parse_size(size) {
        // Cgroups and the OCI spec hold sizes as signed numbers.
        Ok(bytes @ 1..) if has_unit && !is_ambiguous(size) && i64::try_from(bytes).is_ok() => {
            Ok(bytes)
        }
        _ => Err(Error::new(format!(
            "{} is not a size: write one above zero, like \"512MiB\" or \"4GiB\"",
            quoted(text)
        ))),
    }
}

/// Whether people would read it in two ways. A comma, or a point before three digits, may separate
/// thousands or a fraction, and `1:30` may be hours or minutes.
fn is_ambiguous(text: &str) -> bool {
    let has_three_places =
        |fraction: &str| fraction.bytes().take_while(u8::is_ascii_digit).count() >= 3;
    text.contains([',', ':']) || text.split('.').skip(1).any(has_three_places)
}

/// The form that [`parse_duration`] reads, to the millisecond.
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    // jiff would give no days for a duration, as not every day of a calendar has 24 hours.
    let days = match seconds / DAY {
        0 => String::new(),
        days => format!("{days}d"),
    };
    let rest =
        Duration::from_secs(seconds % DAY) + Duration::from_millis(duration.subsec_millis().into());
    if rest.is_zero() && !days.is_empty() {
        return days;
    }
    days + &SpanPrinter::new()
        .spacing(Spacing::None)
        .unsigned_duration_to_string(&rest)
}

/// The exact size in the largest unit that divides it, as [`parse_size()`] reads it. The libraries that
/// write sizes round them, and a profile that is shown must load as the same profile.
pub fn format_size(bytes: u64) -> String {
    let divides = |(_, scale): &(&str, u64)| bytes >= *scale && bytes.is_multiple_of(*scale);
    let (unit, scale) = SIZE_UNITS.into_iter().find(divides).unwrap_or(("B", 1));
    format!("{}{unit}", bytes / scale)
}
