//! Finding the credentials in a text. Each search takes time in proportion to the text's length.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use memchr::memmem;

use super::clients::find_client_passwords;
use super::containers::{find_cookies, find_kubernetes_secrets};
use super::rules::{RULES, Words};
use super::settings::find_settings;
use super::{name, value};

/// No name, URL or value is followed for longer than this.
pub const LONGEST: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    /// Names and values, in any notation.
    Settings,
    /// The same in a shell's language, where a command may follow a value on its line.
    Script,
    /// A program that holds settings. A value without quotes is an expression there.
    Code,
    Other,
}

impl Syntax {
    /// As [`Self::of`], for a file whose first line may name its language.
    pub fn of_file(file_name: &[u8], content: &[u8]) -> Self {
        let first_line = content
            .strip_prefix(b"#!")
            .and_then(|it| it.split(|&byte| byte == b'\n').next());
        let is_a_shell = |line: &[u8]| {
            line.split(u8::is_ascii_whitespace)
                .any(|word| word.ends_with(b"sh"))
        };
        match (Self::of(file_name), first_line) {
            (Self::Settings, Some(line)) if is_a_shell(line) => Self::Script,
            (Self::Settings, Some(_)) => Self::Code,
            (syntax, _) => syntax,
        }
    }

    pub fn of(file_name: &[u8]) -> Self {
        let files = &RULES.files;
        let mut parts = file_name.split(|&byte| byte == b'.');
        let has_no_extension = parts
            .next()
            .is_none_or(|stem| stem.is_empty() || stem == file_name);
        let has_one_of = |list: &Words| parts.clone().any(|part| list.has_in_any_case(part));
        if files.package_lists.has_in_any_case(file_name) {
            Self::Other
        } else if has_one_of(&files.script_extensions) {
            Self::Script
        } else if has_no_extension || has_one_of(&files.settings_extensions) {
            Self::Settings
        } else if name::words_as_spelt(file_name).any(|it| files.settings_words.has_in_any_case(it))
        {
            Self::Code
        } else {
            Self::Other
        }
    }
}

/// What to cut out of `text`: in order, and with no overlap.
pub fn find(text: &[u8], syntax: Syntax) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    find_tokens(text, &mut found);
    find_in_urls(text, &mut found);
    find_private_keys(text, &mut found);
    find_client_passwords(text, &mut found);
    find_cookies(text, &mut found);
    if syntax != Syntax::Other {
        find_kubernetes_secrets(text, &mut found);
        find_settings(text, syntax, &mut found);
    }
    found.sort_by_key(|range| range.start);
    found.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    found
}

/// Where the run of bytes that are `wanted` ends, which starts at `from`.
pub fn end_of(text: &[u8], from: usize, wanted: impl Fn(u8) -> bool) -> usize {
    let rest = text[from..].iter().take(LONGEST);
    from + rest.take_while(|&&byte| wanted(byte)).count()
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(&byte)
}

pub fn is_of_a_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}

/// Tokens of a known form, and whatever follows `Bearer` or `Basic`.
fn find_tokens(text: &[u8], found: &mut Vec<Range<usize>>) {
    let mut at = 0;
    while at < text.len() {
        match token_at(text, at) {
            Some(end) => {
                found.push(at..end);
                found.extend(secret_key_after(text, at..end));
                at = end;
            }
            // Within base64, such as a picture's, any few letters turn up.
            None if text[at].is_ascii_alphanumeric() => {
                let end = end_of(text, at, |byte| byte.is_ascii_alphanumeric());
                let is_base64_so_far = end - at >= 12 && value::is_random(&text[at..end]);
                at = match is_base64_so_far {
                    true => end_of(text, end, is_base64),
                    false => end,
                };
            }
            None => at += 1,
        }
    }
}

/// Amazon's secret keys have no prefix, but in a CSV file or a pair they follow the key's ID.
fn secret_key_after(text: &[u8], id: Range<usize>) -> Option<Range<usize>> {
    let start = end_of(text, id.end, |byte| b",:; \t\r\n\"'".contains(&byte));
    let end = end_of(text, start, is_base64);
    (text[id.start] == b'A' && end - start == 40).then_some(start..end)
}

/// The end of the token that starts at `at`.
fn token_at(text: &[u8], at: usize) -> Option<usize> {
    let rest = &text[at..];
    // Most words are too short to be one, and only `Basic` and `Bearer` may have a blank after them.
    let is_long = || {
        rest.get(..12)
            .is_some_and(|start| start.iter().all(|&it| is_of_a_token(it)))
    };
    if !(rest[0].eq_ignore_ascii_case(&b'b') || rest[0].is_ascii_alphabetic() && is_long()) {
        return None;
    }
    let body = |prefix: &str| {
        let start = at + prefix.len();
        let end = end_of(text, start, is_of_a_token);
        (&text[start..end], end)
    };
    for (&least, prefixes) in &RULES.text.prefixes {
        if let Some((body, end)) = prefixes.start_of(rest).map(body) {
            let is_aws = rest[0] == b'A' && least < 16;
            let is_well_formed = !is_aws
                || body
                    .iter()
                    .all(|it| !b"_-".contains(it) && !it.is_ascii_lowercase());
            return (body.len() >= least && is_well_formed && !value::is_placeholder(body))
                .then_some(end);
        }
    }
    if let Some(prefix) = RULES.text.weak_prefixes.start_of(rest) {
        let (body, end) = body(prefix);
        // Any JSON in base64 starts like a JSON Web Token, but only that has three parts.
        let is_whole = prefix != "eyJ" || body.split(|&byte| byte == b'.').count() >= 3;
        let has_mixed_case = prefix == "hf_" && body.len() >= 30 && !body.contains(&b'_');
        return (is_whole && body.len() >= 17 && (value::is_random(body) || has_mixed_case))
            .then_some(end);
    }
    if rest.starts_with(b"LS0tLS1CRUdJTi") {
        let end = end_of(text, at, is_base64);
        let start = BASE64.decode(text.get(at..at + 56)?).ok()?;
        let end = end + text[end..].iter().take_while(|&&it| is_base64(it)).count();
        return memmem::find(&start, b"PRIVATE KEY").map(|_| end);
    }
    let scheme = ["bearer ", "basic "].into_iter().find(|scheme| {
        let start = rest.get(..scheme.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
    })?;
    let start = at + scheme.len();
    let end = end_of(text, start, |byte| is_of_a_token(byte) || is_base64(byte));
    let credential = &text[start..end];
    match basic_pair(credential) {
        Some(pair) => !pair.contains(super::PLACEHOLDER_PREFIX),
        None => value::is_random(credential) && !value::is_inert(credential),
    }
    .then_some(end)
}

fn basic_pair(encoded: &[u8]) -> Option<String> {
    let pair = String::from_utf8(BASE64.decode(encoded).ok()?).ok()?;
    (pair.contains(':') && !pair.contains(char::is_control)).then_some(pair)
}

/// Each `user:password` in base64, as it stands and decoded.
pub fn basic_pairs(text: &[u8]) -> impl Iterator<Item = (String, String)> {
    let words = text.split(|&byte| !is_base64(byte));
    let words = words.filter(|word| (12..LONGEST).contains(&word.len()));
    // In `_auth=…` the name runs into the value.
    let words = words.map(|word| {
        let unpadded = word.len() - word.iter().rev().take_while(|&&it| it == b'=').count();
        let name = word[..unpadded].iter().rposition(|&byte| byte == b'=');
        &word[name.map_or(0, |at| at + 1)..]
    });
    words.filter_map(|word| Some((String::from_utf8_lossy(word).into(), basic_pair(word)?)))
}

fn is_of_a_url(byte: u8) -> bool {
    byte.is_ascii_graphic() && !b"\"'`<>\\".contains(&byte)
}

/// Logins, webhooks' paths, and the parameters that sign a URL.
fn find_in_urls(text: &[u8], found: &mut Vec<Range<usize>>) {
    let mut starts = memmem::find_iter(text, "://").map(|at| at + 3).peekable();
    while let Some(start) = starts.next() {
        let next = starts.peek().map_or(text.len(), |next| next - 3);
        let end = end_of(&text[..next], start, is_of_a_url);
        let url = &text[start..end];
        if let Some(length) = login_length(url) {
            found.push(start..start + length);
        }
        for webhook in RULES.text.webhooks.iter() {
            if let Some(at) = memmem::find(url, webhook.as_bytes())
                && let rest = &url[at + webhook.len()..]
                && rest.len() >= 12
                && !value::is_inert(rest)
            {
                found.push(end - rest.len()..end);
            }
        }
        if let Some(query) = url.iter().position(|byte| b"?;".contains(byte)) {
            let mut in_query = Vec::new();
            find_settings(&url[query..], Syntax::Settings, &mut in_query);
            let offset = start + query;
            found.extend(in_query.iter().map(|it| offset + it.start..offset + it.end));
        }
    }
    // Go's database drivers have no scheme.
    for at in memmem::find_iter(text, "@tcp(") {
        let before = text[..at].iter().rev().take(LONGEST);
        let start = at
            - before
                .take_while(|&&it| is_of_a_url(it) && it != b'=')
                .count();
        found.extend(login_length(&text[start..at + 2]).map(|length| start..start + length));
    }
}

/// How long the `user:password@` is that starts `url`, which has lost its scheme. People do not
/// escape a `/` or an `@` in a password, so the first of those need not end it.
fn login_length(url: &[u8]) -> Option<usize> {
    let first = url.iter().position(|&byte| byte == b'@')?;
    let host_end = end_of(url, first, |byte| !b"/?,;".contains(&byte));
    let last = url[..host_end].iter().rposition(|&byte| byte == b'@')?;
    let login = &url[..last];
    let is_secret = match login.iter().position(|&byte| byte == b':') {
        None => !login.contains(&b'/') && value::is_random(login) && !value::is_inert(login),
        Some(colon) => {
            let user = &login[..colon];
            let password = &login[colon + 1..];
            // As in `host:8080/path@version`.
            let digits = end_of(password, 0, |byte| byte.is_ascii_digit());
            let is_port = digits > 0 && matches!(password.get(digits), Some(b'/' | b';' | b'?'));
            let is_a_path = password.first() == Some(&b'/');
            let has_placeholder = memmem::find(login, super::PLACEHOLDER_PREFIX.as_bytes());
            !user.iter().any(|byte| b"/[".contains(byte))
                && !is_port
                && !RULES.text.example_logins.has(login)
                && has_placeholder.is_none()
                && (is_a_path || !value::is_inert(password) || value::is_random(user))
        }
    };
    is_secret.then_some(last + 1)
}

/// A header alone, as in a program that parses keys, is none.
fn find_private_keys(text: &[u8], found: &mut Vec<Range<usize>>) {
    let mut marks = memmem::find_iter(text, "-----BEGIN ").peekable();
    while let Some(start) = marks.next() {
        let block = &text[start..marks.peek().copied().unwrap_or(text.len())];
        let label_end = end_of(block, 11, |byte| byte.is_ascii_uppercase() || byte == b' ');
        if memmem::find(&block[..label_end], b"PRIVATE KEY").is_none() {
            continue;
        }
        let footer = memmem::find(block, b"-----END ");
        let mut words = block[..footer.unwrap_or(block.len())].split(|&byte| !is_base64(byte));
        let is_bare = text[..start].trim_ascii().is_empty();
        let has_body = match footer {
            Some(_) => is_bare || words.any(|word| word.len() >= 24),
            None => is_bare || words.take(24).any(|word| word.len() >= 40),
        };
        let end = footer.map_or(block.len(), |footer| {
            end_of(block, footer, |it| {
                it.is_ascii_uppercase() || b" -".contains(&it)
            })
        });
        if has_body {
            found.push(start..start + end);
        }
    }
}
