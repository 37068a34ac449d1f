//! The detector's rules, as `profiles/credentials/rules.toml` states and explains them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

pub static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let text = include_str!("../../../../profiles/credentials/rules.toml");
    toml::from_str(text).expect("the built-in rules are parsed by every test of the detector")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub names: Names,
    pub values: Values,
    pub text: Text,
    pub files: Files,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Names {
    pub passwords: Words,
    pub tokens: Words,
    pub short_passwords: Words,
    pub hints: Words,
    pub weak_hints: Words,
    pub secret_keys: Words,
    pub harmless_before: Words,
    pub descriptions: Words,
    pub domains: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Values {
    pub inert: Words,
    pub placeholders: Words,
    pub fillers: Words,
    pub references: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Text {
    pub prefixes: BTreeMap<usize, Words>,
    pub weak_prefixes: Words,
    pub webhooks: Words,
    pub example_logins: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Files {
    pub settings_extensions: Words,
    pub script_extensions: Words,
    pub package_lists: Words,
    pub settings_words: Words,
    pub likely: Words,
    pub likely_extensions: Words,
    pub logins: Words,
    pub key_files: Vec<String>,
}

/// A sorted list, written with white space between its words.
#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Words(Vec<String>);

impl From<String> for Words {
    fn from(text: String) -> Self {
        let mut words: Vec<_> = text.split_whitespace().map(String::from).collect();
        words.sort();
        Self(words)
    }
}

impl Words {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn has(&self, word: &[u8]) -> bool {
        let found = self.0.binary_search_by(|known| known.as_bytes().cmp(word));
        found.is_ok()
    }

    /// For a short list, this is also the fastest search.
    pub fn has_in_any_case(&self, word: &[u8]) -> bool {
        self.iter()
            .any(|known| known.as_bytes().eq_ignore_ascii_case(word))
    }

    pub fn has_an_end_of(&self, word: &[u8]) -> bool {
        self.iter().any(|end| word.ends_with(end.as_bytes()))
    }

    /// The longest word that `text` starts with.
    pub fn start_of(&self, text: &[u8]) -> Option<&str> {
        let first = text.first()?;
        let from = self.0.partition_point(|word| word.as_bytes()[0] < *first);
        let candidates = self.0[from..].iter().map(String::as_str);
        let candidates = candidates.take_while(|word| word.as_bytes()[0] == *first);
        candidates
            .filter(|word| text.starts_with(word.as_bytes()))
            .last()
    }
}
