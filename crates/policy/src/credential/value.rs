//! What a value looks like.

use memchr::memmem;

use super::PLACEHOLDER_PREFIX;
use super::rules::RULES;

/// Whether `value` is plainly no credential: a switch, a path, a URL, a reference or a placeholder.
/// A credential inside a URL is found by the search of the text.
pub fn is_inert(value: &[u8]) -> bool {
    let has = |part: &str| memmem::find(value, part.as_bytes()).is_some();
    !value.iter().any(u8::is_ascii_alphanumeric)
        || RULES.values.inert.has(&value.to_ascii_lowercase())
        || has("://")
        || has(PLACEHOLDER_PREFIX)
        || is_path(value)
        || is_reference(value)
        || is_placeholder(value)
        || is_version(value)
        || is_port(value)
}

/// As /etc/services has them, also under names such as `kpasswd`.
fn is_port(value: &[u8]) -> bool {
    let number = value.strip_suffix(b"/tcp").or(value.strip_suffix(b"/udp"));
    number.is_some_and(is_small_number)
}

/// As `^1.7.1` is.
fn is_version(value: &[u8]) -> bool {
    memchr::memchr_iter(b'.', value).count() == 2 && is_small_number(value)
}

/// As a design token's `color.blue.500` is.
pub fn is_dotted_name(value: &[u8]) -> bool {
    let is_part = |part: &[u8]| part.len() <= 12 && (is_plain_word(part) || part.len() <= 3);
    memchr::memchr_iter(b'.', value).count() >= 2 && value.split(|&byte| byte == b'.').all(is_part)
}

/// Base64 can start with a slash too, but does not go on with words.
fn is_path(value: &[u8]) -> bool {
    let starts = ["/", "./", "../", "~/"];
    let mut names = value.split(|&byte| byte == b'/');
    starts.iter().any(|it| value.starts_with(it.as_bytes()))
        && (!is_random(value) || names.any(|name| name.len() > 2 && is_plain_word(name)))
}

fn is_plain_word(text: &[u8]) -> bool {
    text.iter()
        .all(|byte| byte.is_ascii_lowercase() || *byte == b'.')
}

fn is_reference(value: &[u8]) -> bool {
    let is_variable = |name: &[u8]| {
        let is_part = |byte: &u8| byte.is_ascii_uppercase() || b"_/0123456789".contains(byte);
        let name = name.split(|&byte| byte == b'/').next().unwrap_or(name);
        name.iter().all(is_part)
    };
    // A password can start with a dollar too, so a variable in lower case counts only at the head of a path or a name.
    let is_qualified = |rest: &[u8]| {
        let tail = rest
            .iter()
            .position(|byte| !byte.is_ascii_lowercase() && *byte != b'_');
        let tail = &rest[tail.unwrap_or(rest.len())..];
        (tail.starts_with(b"/") || tail.starts_with(b"::")) && !is_random(rest)
    };
    match value {
        [b'$', rest @ ..] if is_qualified(rest) => true,
        [b'<', .., b'>'] => true,
        [b'%', name @ .., b'%'] | [b'$', name @ ..] if is_variable(name) => true,
        _ => RULES.values.references.start_of(value).is_some(),
    }
}

/// As in `your-api-key-here` or `sk-xxxxxxxx`.
pub fn is_placeholder(value: &[u8]) -> bool {
    let lower = value.to_ascii_lowercase();
    let words = lower.split(|byte| !byte.is_ascii_alphanumeric());
    let mut words = words.filter(|word| !word.is_empty());
    let is_mark = |word: &[u8]| {
        RULES.values.placeholders.has(word) || word.len() > 2 && word.iter().all(|&it| it == b'x')
    };
    let is_filler = |word: &[u8]| is_mark(word) || RULES.values.fillers.has(word);
    words.clone().next() == Some(b"your")
        || value == b"PASSWORD"
        || words.clone().any(is_mark) && words.all(is_filler)
}

/// Or a version, such as `^1.2.3-beta.1`.
pub fn is_small_number(value: &[u8]) -> bool {
    let value = match value.iter().position(|&byte| byte == b'-') {
        Some(dash) if value[..dash].contains(&b'.') && !is_random(value) => &value[..dash],
        _ => value,
    };
    let digits = value.iter().filter(|byte| byte.is_ascii_digit()).count();
    digits <= 7
        && value
            .iter()
            .all(|byte| byte.is_ascii_digit() || b".^~-".contains(byte))
}

/// Whether a machine made `value` up. Letters and digits then take turns far more often than in
/// words, version numbers or camel case.
pub fn is_random(value: &[u8]) -> bool {
    let is_hexadecimal = |byte: &u8| byte.is_ascii_hexdigit() || *byte == b'-';
    if value.len() >= 32 && value.iter().all(is_hexadecimal) {
        return true;
    }
    let is_turn = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    };
    let runs = value.split(|byte| !byte.is_ascii_alphanumeric());
    let runs = runs.filter(|run| run.len() >= 8);
    let length: usize = runs.clone().map(<[u8]>::len).sum();
    let turns = runs.flat_map(|run| run.windows(2)).filter(is_turn).count();
    length >= 16 && 5 * turns >= length
}

/// As a person makes one up: one word of letters, with digits or signs.
pub fn is_like_a_password(value: &[u8]) -> bool {
    let is_sign = |byte: &u8| b"!#$%&*?@^".contains(byte);
    let has_sign = value.iter().any(is_sign);
    let is_a_name = !has_sign && value.iter().any(|byte| b"/.,-_".contains(byte));
    value.len() >= 7
        && value.iter().any(u8::is_ascii_alphabetic)
        && (has_sign || value.iter().any(u8::is_ascii_digit))
        && !is_a_name
        && !value.iter().any(u8::is_ascii_whitespace)
}
