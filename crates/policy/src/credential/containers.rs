//! Formats that exist to hold credentials, so that a value is one by its place, whatever its name.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use memchr::memmem;

use super::text::end_of;
use super::value;

/// A shorter one is a preference.
const SHORTEST_COOKIE: usize = 12;

/// Each line of `text`, without its end, and where it starts.
fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = text.split_inclusive(|byte| b"\r\n".contains(byte));
    lines.scan(0, |next, line| {
        let start = std::mem::replace(next, *next + line.len());
        Some((start, line.trim_ascii_end()))
    })
}

pub fn find_cookies(text: &[u8], found: &mut Vec<Range<usize>>) {
    find_in_a_jar(text, found);
    find_in_a_browsers_list(text, found);
}

/// The JSON that Playwright, Puppeteer and a HAR file have.
fn find_in_a_browsers_list(text: &[u8], found: &mut Vec<Range<usize>>) {
    const NAME: &str = r#""value":"#;
    if memmem::find(text, br#""httpOnly":"#).is_none() {
        return;
    }
    for at in memmem::find_iter(text, NAME) {
        let quote = end_of(text, at + NAME.len(), |byte| byte == b' ');
        if text.get(quote) == Some(&b'"') {
            let cookie = quote + 1..end_of(text, quote + 1, |byte| !b"\"\\\n".contains(&byte));
            let is_whole = text.get(cookie.end) == Some(&b'"');
            found.extend((is_whole && cookie.len() >= SHORTEST_COOKIE).then_some(cookie));
        }
    }
}

/// Netscape's format, as curl, wget and yt-dlp write it.
fn find_in_a_jar(text: &[u8], found: &mut Vec<Range<usize>>) {
    // Each cookie's path follows a tab.
    if memmem::find(text, b"\t/").is_none() {
        return;
    }
    let is_switch =
        |field: &[u8]| field.eq_ignore_ascii_case(b"true") || field.eq_ignore_ascii_case(b"false");
    for (start, line) in lines(text) {
        let fields: Vec<_> = line.splitn(7, |&byte| byte == b'\t').collect();
        if let [_, subdomains, [b'/', ..], secure, _, _, cookie] = fields[..]
            && is_switch(subdomains)
            && is_switch(secure)
            && cookie.len() >= SHORTEST_COOKIE
        {
            found.push(start + line.len() - cookie.len()..start + line.len());
        }
    }
}

/// What a Kubernetes Secret has under `data` and `stringData`, in YAML or in JSON as kubectl prints it.
pub fn find_kubernetes_secrets(text: &[u8], found: &mut Vec<Range<usize>>) {
    if memmem::find(text, b"Secret").is_none() {
        return;
    }
    // The mappings that enclose a line, the outermost first.
    let mut open: Vec<Mapping> = Vec::new();
    for (start, line) in lines(text) {
        let content = line.trim_ascii_start();
        if content.is_empty() || content.starts_with(b"#") || content.starts_with(b"{{") {
            continue;
        }
        found.extend(data_on_one_line(line).map(|it| start + it.start..start + it.end));
        let item = content.strip_prefix(b"- ").map(<[u8]>::trim_ascii_start);
        let indent = line.len() - item.unwrap_or(content).len();
        let starts_afresh = item.is_some() || line.starts_with(b"---");
        let is_over = |it: &mut Mapping| it.indent > indent || starts_afresh && it.indent == indent;
        while let Some(mapping) = open.pop_if(is_over) {
            mapping.close(found);
        }
        let end = start + line.len();
        let entry = Entry::of(item.unwrap_or(content), end);
        match open.last_mut() {
            Some(mapping) if mapping.indent == indent => mapping.enter(text, entry),
            Some(mapping) if mapping.data_indent.is_some_and(|it| it < indent) => {
                // A value goes on over several lines.
                mapping.values.push(start + indent..end);
            }
            Some(mapping) if mapping.is_in_data => {
                mapping.data_indent = Some(indent);
                let is_a_value = |it: &Range<usize>| could_be_secret(&text[it.clone()]);
                mapping
                    .values
                    .extend(entry.map(|it| it.value).filter(is_a_value));
            }
            _ => {
                let mut mapping = Mapping {
                    indent,
                    ..Mapping::default()
                };
                mapping.enter(text, entry);
                open.push(mapping);
            }
        }
    }
    open.into_iter().for_each(|mapping| mapping.close(found));
}

/// A Secret also has settings, such as `type: git`, and an example has a placeholder in base64.
fn could_be_secret(value: &[u8]) -> bool {
    let is_a_short_word = value.len() < 6 && value.iter().all(u8::is_ascii_lowercase);
    !is_a_short_word
        && !value::is_inert(value)
        && !BASE64
            .decode(value)
            .is_ok_and(|it| value::is_placeholder(&it))
}

/// kubectl keeps a copy of the whole Secret in an annotation, as JSON on one line, whose quotes may be escaped.
fn data_on_one_line(line: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let has = |part: &&str| memmem::find(line, part.as_bytes()).is_some();
    let is_a_secret = [r#""kind":"Secret""#, r#"\"kind\":\"Secret\""#]
        .iter()
        .any(has);
    let openings = [
        r#""data":{"#,
        r#""stringData":{"#,
        r#""data\":{"#,
        r#""stringData\":{"#,
    ];
    let openings = openings.into_iter().filter(move |_| is_a_secret);
    openings.filter_map(|opening| {
        let start = memmem::find(line, opening.as_bytes())? + opening.len();
        let end = start + memmem::find(&line[start..], br#""}"#)? + 1;
        (line[start] != b'}').then_some(start..end)
    })
}

/// A line of the form `name: value`, with neither's quotes.
struct Entry<'a> {
    name: &'a [u8],
    value: Range<usize>,
}

impl<'a> Entry<'a> {
    /// `line` ends at `end` in the text.
    fn of(line: &'a [u8], end: usize) -> Option<Self> {
        let colon = memchr::memchr(b':', line)?;
        let name = &line[..colon];
        let name = name
            .strip_prefix(b"\"")
            .and_then(|it| it.strip_suffix(b"\""))
            .unwrap_or(name);
        let rest = line[colon + 1..].trim_ascii_start();
        let start = end - rest.len();
        let value = match rest {
            [quote @ (b'"' | b'\''), inner @ ..] => {
                start + 1..start + 1 + memchr::memrchr(*quote, inner).unwrap_or(inner.len())
            }
            _ => start..start + memmem::find(rest, b" #").unwrap_or(rest.len()),
        };
        Some(Self { name, value })
    }
}

#[derive(Default)]
struct Mapping {
    indent: usize,
    /// Its `kind` may come after its `data`.
    is_a_secret: bool,
    is_in_data: bool,
    data_indent: Option<usize>,
    values: Vec<Range<usize>>,
}

impl Mapping {
    fn enter(&mut self, text: &[u8], entry: Option<Entry>) {
        self.data_indent = None;
        self.is_in_data = false;
        let Some(Entry { name, value }) = entry else {
            return;
        };
        match (name, &text[value.clone()]) {
            (b"kind", b"Secret") => self.is_a_secret = true,
            // Two braces open a template's expression.
            (b"data" | b"stringData", [b'{', first, .., b'}']) if *first != b'{' => {
                self.values.push(value.start + 1..value.end - 1);
            }
            (b"data" | b"stringData", _) => self.is_in_data = true,
            _ => {}
        }
    }

    fn close(self, found: &mut Vec<Range<usize>>) {
        found.extend(self.values.into_iter().filter(|_| self.is_a_secret));
    }
}
