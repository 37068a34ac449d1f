//! What the name of a variable or a setting says about its value.

use super::rules::RULES;
use super::value;

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    None,
    /// As in `AUTH_HEADER`: only a value that looks random is a credential.
    Mentions,
    /// As in `STRIPE_KEY`: so is one that looks like a password.
    Hints,
    /// As in `API_TOKEN`: so is any that is not plainly something else.
    Token,
    /// As in `DB_PASSWORD`: so is a number, too.
    Password,
}

impl Claim {
    /// A list under such a name is as often one of rules or scopes, such as `["required"]`.
    pub fn in_a_list(self) -> Self {
        match self {
            Self::Token | Self::Password => Self::Hints,
            weaker => weaker,
        }
    }

    /// Whether `value` is a credential under such a name.
    pub fn condemns(self, value: &[u8]) -> bool {
        if self == Self::None || value::is_inert(value) {
            return false;
        }
        match self {
            Self::None | Self::Mentions => value::is_random(value),
            Self::Hints => value::is_random(value) || value::is_like_a_password(value),
            Self::Token => !value::is_small_number(value) && !value::is_dotted_name(value),
            Self::Password => !matches!(value, b"0" | b"1"),
        }
    }
}

pub fn judge(name: &[u8]) -> Claim {
    let names = &RULES.names;
    let words = words(name);
    if name.starts_with(b"BUNDLE_") && words.last().is_some_and(|it| names.domains.has(it)) {
        return Claim::Token;
    }
    let claim_of = |word: &[u8]| {
        if names.passwords.has_an_end_of(word) || names.short_passwords.has(word) {
            Some(Claim::Password)
        } else if names.tokens.has_an_end_of(word) {
            Some(Claim::Token)
        } else {
            names.hints.has(word).then_some(Claim::Hints)
        }
    };
    let mut claims = words.iter().enumerate().rev();
    let Some((at, claim)) = claims.find_map(|(at, word)| Some((at, claim_of(word)?))) else {
        let is_hinted = words.iter().any(|word| names.weak_hints.has(word))
            && !words.iter().any(|word| names.descriptions.has(word));
        return if is_hinted {
            Claim::Mentions
        } else {
            Claim::None
        };
    };
    let word = words[at].as_slice();
    let before = &words[..at];
    let after = &words[at + 1..];
    let previous = before.last().map_or(&b""[..], Vec::as_slice);
    let is_qualified = matches!(word, b"KEY" | b"KEYS" | b"TOKEN" | b"SECRET" | b"PASS")
        && (names.harmless_before.has(previous) || before.iter().any(|it| it == b"PUBLIC"));
    if word == b"SECRET" && after == [b"ID"] {
        // Vault's is a credential. Amazon's is a name.
        return Claim::Mentions;
    } else if is_qualified || after.iter().any(|word| names.descriptions.has(word)) {
        return Claim::None;
    }
    match claim {
        // As in `DB_PASSWORD_STAGING`.
        Claim::Password if !after.is_empty() => Claim::Hints,
        _ if !after.is_empty() => Claim::Mentions,
        _ if word == b"KEY" && names.secret_keys.has(previous) => Claim::Token,
        // A bare `key` or `pass` is an everyday word.
        _ if before.is_empty() && matches!(word, b"KEY" | b"KEYS" | b"SIG") => Claim::Mentions,
        _ if before.is_empty() && word == b"PASS" => Claim::Hints,
        claim => claim,
    }
}

/// As `github.com` is.
pub fn is_a_domain(name: &[u8]) -> bool {
    let dot = name.iter().rposition(|&byte| byte == b'.');
    dot.is_some_and(|dot| {
        RULES
            .names
            .domains
            .has(&name[dot + 1..].to_ascii_uppercase())
    })
}

/// The words of `SNAKE_CASE`, `kebab-case` or `camelCase`, in upper case and without digits.
fn words(name: &[u8]) -> Vec<Vec<u8>> {
    words_as_spelt(name)
        .map(<[u8]>::to_ascii_uppercase)
        .collect()
}

pub fn words_as_spelt(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_one_word = |one: &u8, next: &u8| {
        let starts_a_hump = one.is_ascii_lowercase() && next.is_ascii_uppercase();
        one.is_ascii_alphabetic() && next.is_ascii_alphabetic() && !starts_a_hump
    };
    let chunks = name.chunk_by(is_one_word);
    chunks.filter(|chunk| chunk[0].is_ascii_alphabetic())
}
