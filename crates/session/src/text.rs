//! Makes the workload's text safe to show: it stays text on a terminal and in JSON.

use std::borrow::Cow;
use std::fmt::Display;
use std::path::Path;

/// Characters that act and are not seen: controls, direction marks, and those of no width.
fn is_unseen(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180b}'..='\u{180f}'
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{3164}' | '\u{feff}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e0fff}')
}

fn escape(
    text: &str,
    needs: impl Fn(char) -> bool,
    write: impl Fn(&mut String, char),
) -> Cow<'_, str> {
    if !text.contains(&needs) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        if needs(c) {
            write(&mut escaped, c);
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// One line for a terminal. What could act is spelt out, as `\n` or `\u{1b}`.
pub fn plain(text: &str) -> Cow<'_, str> {
    escape(text, is_unseen, |out, c| out.extend(c.escape_default()))
}

/// [`plain`], for a path.
pub fn shown(path: &Path) -> String {
    plain(&path.to_string_lossy()).into_owned()
}

/// One line of compact JSON, meaning the same, that is safe on a terminal too.
pub fn json(line: &str) -> Cow<'_, str> {
    escape(line, is_unseen, |out, c| {
        for unit in c.encode_utf16(&mut [0; 2]) {
            *out += &format!("\\u{unit:04x}");
        }
    })
}

/// [`plain`], for arguments: quoted as for a shell, so that one cannot pass for two.
pub fn command(argv: &[String]) -> String {
    let bare = |c: char| c.is_alphanumeric() || "_-+=:,./@%".contains(c);
    let word = |word: &String| match !word.is_empty() && word.chars().all(bare) {
        true => plain(word).into_owned(),
        false => format!("'{}'", plain(word).replace('\'', r"'\''")),
    };
    argv.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// At most `limit` characters, the last of them `…` if any were cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    let mut starts = text.char_indices().skip(limit.saturating_sub(1));
    match (starts.next(), starts.next()) {
        (Some((end, _)), Some(_)) => format!("{}\u{2026}", &text[..end]).into(),
        _ => text.into(),
    }
}

/// `1 file` or `2 files`.
pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1.into() { "" } else { "s" })
}
