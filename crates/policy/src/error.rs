//! The one error: where the fault is, what it is, and the cure.

use std::fmt;

/// Engines read these phrases as "the command could not be run", and exit 126 or 127.
const ENGINE_PHRASES: [&str; 5] = [
    "no such file or directory",
    "permission denied",
    "does not exist",
    "not found",
    "executable file",
];

/// A fault in a profile, preset, flag or annotation. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    place: Option<String>,
    message: String,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            place: None,
            message: message.into(),
        }
    }

    /// Says where the fault is, unless a more exact place is known already.
    pub(crate) fn at(mut self, place: impl Into<String>) -> Self {
        self.place.get_or_insert_with(|| place.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = match &self.place {
            Some(place) => format!("{place}: {}", self.message),
            None => self.message.clone(),
        };
        // Quoted input can hold anything.
        line = line.replace(char::is_control, " ");
        for phrase in ENGINE_PHRASES {
            while let Some(start) = line.to_ascii_lowercase().find(phrase) {
                let range = start..start + phrase.len();
                let joined = line[range.clone()].replace(' ', "-");
                line.replace_range(range, &joined);
            }
        }
        f.write_str(&line)
    }
}

impl std::error::Error for Error {}

/// Input as a message repeats it: in quotes, escaped, and not too long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The one of `known` that `word` is probably a misspelling of.
pub(crate) fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word = word.trim().to_lowercase();
    let distances = known
        .iter()
        .map(|&other| (strsim::damerau_levenshtein(&word, other), other));
    let (distance, other) = distances.min()?;
    (distance <= other.len().div_ceil(3).min(3)).then_some(other)
}

/// The cure for a word that is none of `known`: the nearest of them, or else all of them.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known) {
        Some(other) => format!("did you mean `{other}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}
