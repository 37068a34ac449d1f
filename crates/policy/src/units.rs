//! Durations (`1h30m`) and sizes (`4GiB`), read and written.

use std::time::Duration;

use crate::error::{Error, quoted};

const DAY: u64 = 86_400_000;
/// In milliseconds, largest first.
const TIME_UNITS: [(&str, u64); 5] = [
    ("d", DAY),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];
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
    match milliseconds(text.trim()) {
        Some(total) if (1..=365 * DAY).contains(&total) => Ok(Duration::from_millis(total)),
        Some(_) => Err(Error::new(format!(
            "{shown} is out of range: a time limit is more than zero and at most 365d"
        ))),
        None => Err(Error::new(format!(
            "{shown} is not a duration: write it like \"90s\", \"1h30m\" or \"7d\" \
             (a time limit cannot be turned off)"
        ))),
    }
}

fn milliseconds(mut rest: &str) -> Option<u64> {
    // Each unit is looked for among those after the last one, so `30m1h` and `1h1h` fail.
    let mut units = TIME_UNITS.iter();
    let mut total = 0_u64;
    loop {
        let (number, unit, after) = split_quantity(rest);
        let (_, scale) = units.find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
        total = total.saturating_add(scaled(number, *scale)?);
        rest = after;
        if rest.is_empty() {
            return Some(total);
        }
    }
}

/// Reads `4GiB` or `500MB`. As for Docker and Kubernetes, `4g` and `4Gi` are binary too.
pub fn parse_size(text: &str) -> Result<u64, Error> {
    let (number, unit, rest) = split_quantity(text.trim());
    let bytes = SIZE_UNITS
        .iter()
        .find(|(name, _)| {
            name.get(..unit.len())
                .is_some_and(|n| n.eq_ignore_ascii_case(unit))
        })
        .filter(|_| !unit.is_empty() && rest.is_empty())
        .and_then(|(_, scale)| scaled(number, *scale))
        // Cgroups and the OCI spec hold sizes as signed numbers.
        .filter(|&bytes| bytes > 0 && i64::try_from(bytes).is_ok());
    bytes.ok_or_else(|| {
        let shown = quoted(text);
        Error::new(format!(
            "{shown} is not a size: write one above zero, like \"512MiB\" or \"4GiB\""
        ))
    })
}

/// A number, its unit, and whatever follows.
fn split_quantity(text: &str) -> (&str, &str, &str) {
    let after_number = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - after_number.len()];
    let unit = after_number.trim_start();
    let rest = unit.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    (number, &unit[..unit.len() - rest.len()], rest.trim_start())
}

fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    // Three places could be a thousands separator.
    let places = u32::try_from(fraction.len())
        .ok()
        .filter(|&places| places < 3)?;
    let part = fraction.parse::<u64>().ok()? * scale / 10_u64.pow(places);
    Some(
        whole
            .parse::<u64>()
            .ok()?
            .saturating_mul(scale)
            .saturating_add(part),
    )
}

/// The form that [`parse_duration`] reads, to the millisecond.
pub fn format_duration(duration: Duration) -> String {
    let mut left = duration.as_millis();
    let mut text = String::new();
    for (unit, scale) in TIME_UNITS {
        let scale = u128::from(scale);
        if left >= scale {
            text += &format!("{}{unit}", left / scale);
            left %= scale;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

/// The exact size in the largest unit that divides it, as [`parse_size`] reads it.
pub fn format_size(bytes: u64) -> String {
    let divides = |(_, scale): &(&str, u64)| bytes >= *scale && bytes.is_multiple_of(*scale);
    let (unit, scale) = SIZE_UNITS.into_iter().find(divides).unwrap_or(("B", 1));
    format!("{}{unit}", bytes / scale)
}
