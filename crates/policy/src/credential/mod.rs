//! The one credential detector, for variables and for files. Its rules are the data in
//! `profiles/credentials/rules.toml`.

mod clients;
mod containers;
mod name;
mod rules;
mod settings;
mod text;
mod value;

use std::ops::Range;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use memchr::memmem;

use rules::RULES;
use text::Syntax;

/// Every placeholder is this, followed by 32 lower-case hexadecimal digits.
pub const PLACEHOLDER_PREFIX: &str = "agentrt-placeholder-";

/// Whether the variable `name` must be kept from a workload.
pub fn is_credential(name: &str, value: &str) -> bool {
    let value = value.trim().as_bytes();
    name::judge(name.as_bytes()).condemns(value) || !text::find(value, Syntax::Settings).is_empty()
}

/// `setting` with its credentials cut out.
pub fn without_credentials(setting: &str) -> String {
    let found = text::find(setting.as_bytes(), Syntax::Settings);
    String::from_utf8_lossy(&cut(setting.as_bytes(), &found)).into()
}

/// Whether `secret` can be searched for. A short one, or a word, turns up in other text by chance.
pub fn is_distinctive(secret: &str) -> bool {
    let is_a_word = secret.len() < 16 && secret.bytes().all(|byte| byte.is_ascii_alphabetic());
    secret.len() >= 8 && !is_a_word && !value::is_inert(secret.as_bytes())
}

/// The files into which tools write a login, each by its last components.
pub fn login_files() -> impl Iterator<Item = &'static str> {
    RULES.files.logins.iter()
}

pub fn is_a_login_file(path: &Path) -> bool {
    let whole = path.as_os_str().as_encoded_bytes();
    login_files().any(|end| whole.ends_with(end.as_bytes()) && path.ends_with(end))
}

/// How likely a file is to hold a credential, going by its name. The likeliest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likelihood {
    High,
    Settings,
    Low,
}

impl Likelihood {
    pub fn of(file_name: &[u8]) -> Self {
        let is_likely = || {
            let lower = String::from_utf8_lossy(file_name).to_ascii_lowercase();
            RULES.files.likely.iter().any(|part| lower.contains(part))
        };
        let extension = file_name.rsplit(|&byte| byte == b'.').next();
        let is_a_store = extension.is_some_and(|it| RULES.files.likely_extensions.has(it));
        match Syntax::of(file_name) {
            _ if is_a_store => Self::High,
            Syntax::Other => Self::Low,
            _ if is_likely() => Self::High,
            _ => Self::Settings,
        }
    }
}

/// What a workload may see of a file.
#[derive(Debug, PartialEq)]
#[must_use]
pub enum Screened {
    Whole,
    Redacted(Vec<u8>),
    Nothing,
}

/// Judges files. It also knows the values of the session's secrets.
#[derive(Clone, Default)]
pub struct Detector {
    /// Each value, with its placeholder.
    bound: Vec<(String, String)>,
}

impl std::fmt::Debug for Detector {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Detector").finish_non_exhaustive()
    }
}

impl Detector {
    /// `bound` gives each secret's value and its placeholder.
    pub fn new<'a>(bound: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let distinctive = bound.into_iter().filter(|(value, _)| is_distinctive(value));
        let owned = distinctive.map(|(value, placeholder)| (value.into(), placeholder.into()));
        Self {
            bound: owned.collect(),
        }
    }

    /// A bound secret becomes its placeholder, so that it still works through the gate. Any other
    /// credential is cut out, since a server refuses a wrong one where it would serve a stranger.
    /// What `public` holds is no secret: that is the version in git's history, if there is one.
    pub fn screen(&self, file_name: &[u8], content: &[u8], public: &[u8]) -> Screened {
        if !public.is_empty() && content == public {
            return Screened::Whole;
        }
        let mut key_files = RULES.files.key_files.iter();
        if key_files.any(|start| content.starts_with(start.as_bytes())) {
            return Screened::Nothing;
        }
        if memchr::memchr(0, content).is_some() {
            return self.screen_binary(file_name, content);
        }
        let lent = self.with_placeholders(content);
        let text = lent.as_deref().unwrap_or(content);
        let mut found = text::find(text, Syntax::of_file(file_name, text));
        found.retain(|range| memmem::find(public, &text[range.clone()]).is_none());
        if found.is_empty() && is_a_bare_credential(file_name, text) {
            return Screened::Nothing;
        } else if found.is_empty() {
            return lent.map_or(Screened::Whole, Screened::Redacted);
        }
        match cut(text, &found) {
            rest if rest.trim_ascii().is_empty() => Screened::Nothing,
            rest => Screened::Redacted(rest),
        }
    }

    /// Nothing can be cut out of such a file. Without its zeros, UTF-16 reads as the text that it is.
    fn screen_binary(&self, file_name: &[u8], content: &[u8]) -> Screened {
        let has_credential = match content {
            [0xff, 0xfe, rest @ ..] | [0xfe, 0xff, rest @ ..] => {
                let narrow: Vec<_> = rest.iter().copied().filter(|&byte| byte != 0).collect();
                self.screen(file_name, &narrow, b"") != Screened::Whole
            }
            _ => self.with_placeholders(content).is_some(),
        };
        match has_credential {
            true => Screened::Nothing,
            false => Screened::Whole,
        }
    }

    /// `None` if `text` holds no bound secret, neither plain nor in a Basic pair.
    pub fn with_placeholders(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut lent: Option<Vec<u8>> = None;
        for (value, placeholder) in &self.bound {
            let mut spellings = vec![(value.clone(), placeholder.clone())];
            for (encoded, pair) in text::basic_pairs(text) {
                if pair.contains(value) {
                    let swapped = BASE64.encode(pair.replace(value, placeholder));
                    spellings.push((encoded, swapped));
                }
            }
            for (real, stand_in) in spellings {
                let current = lent.as_deref().unwrap_or(text);
                let places = memmem::find_iter(current, &real).map(|at| at..at + real.len());
                let places: Vec<_> = places.collect();
                if !places.is_empty() {
                    lent = Some(replace(current, &places, |_| stand_in.as_bytes()));
                }
            }
        }
        lent
    }
}

/// As in `token.txt` or `.vault_pass`, where the file's name is the setting's.
fn is_a_bare_credential(file_name: &[u8], content: &[u8]) -> bool {
    let word = content.trim_ascii();
    let stem = file_name.strip_suffix(b".txt").unwrap_or(file_name);
    word.first().is_some_and(|first| !b"{[<".contains(first))
        && !word.iter().any(u8::is_ascii_whitespace)
        && word.len() >= 4
        // A line of /etc/passwd is one word too.
        && memchr::memchr_iter(b':', word).count() < 2
        && Syntax::of(file_name) == Syntax::Settings
        && name::judge(stem).condemns(word)
}

/// A number without quotes becomes 0, since JSON and TOML allow no empty value.
fn cut(text: &[u8], places: &[Range<usize>]) -> Vec<u8> {
    replace(text, places, |place| {
        let is_quoted = text.get(place.end).is_some_and(|it| b"\"'".contains(it));
        match !is_quoted && text[place].iter().all(u8::is_ascii_digit) {
            true => b"0",
            false => b"",
        }
    })
}

/// `places` are in order, and do not overlap.
fn replace<'a>(
    text: &[u8],
    places: &[Range<usize>],
    with: impl Fn(Range<usize>) -> &'a [u8],
) -> Vec<u8> {
    let mut result = Vec::with_capacity(text.len());
    let mut done = 0;
    for place in places {
        result.extend(&text[done..place.start]);
        result.extend(with(place.clone()));
        done = place.end;
    }
    result.extend(&text[done..]);
    result
}
