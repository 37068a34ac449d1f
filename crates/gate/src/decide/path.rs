//! The normal form of a request's path. It is this that rules see, and this that is sent.

use percent_encoding::percent_decode_str;

use super::Refusal;

/// How many times over a chain of servers is assumed to decode a path. A deeper one is refused.
const DECODINGS: usize = 4;

/// Decodes what need not be encoded, joins doubled slashes, and resolves dot segments.
pub fn normalise(path: &str) -> Result<String, Refusal> {
    let rest = path.strip_prefix('/');
    let rest = rest.ok_or(Refusal::Ambiguous("the path does not start with a slash"))?;
    let decoded = decode_unreserved(rest);
    let decoded = decoded.ok_or(Refusal::Ambiguous("the path has a stray percent sign"))?;
    let mut segments = Vec::new();
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    if matches!(decoded.rsplit('/').next(), Some("" | "." | "..")) {
        segments.push("");
    }
    Ok(format!("/{}", segments.join("/")))
}

fn decode_unreserved(path: &str) -> Option<String> {
    let mut pieces = path.split('%');
    let mut decoded = String::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        let plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        let byte = u8::from_str_radix(digits, 16).ok().filter(|_| plain)?;
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            decoded.push(byte.into());
            decoded.push_str(rest);
        } else {
            decoded.push('%');
            decoded.push_str(piece);
        }
    }
    Some(decoded)
}

/// A normal path as the most careless server would read it: decoded again and again, with
/// backslashes for slashes, no `;parameters`, and nothing after a `?` or `#`. Rules must allow this too.
pub fn loosest_reading(normal: &str) -> Result<String, Refusal> {
    let mut path = normal.to_owned();
    for round in 0.. {
        let decoded = percent_decode_str(&path).decode_utf8();
        let decoded = decoded.map_err(|_| Refusal::Ambiguous("the path is not UTF-8"))?;
        if decoded == path {
            break;
        } else if round == DECODINGS {
            return Err(Refusal::Ambiguous("the path is encoded many times over"));
        }
        path = decoded.into_owned();
    }
    if path.contains(char::is_control) {
        return Err(Refusal::Ambiguous("the path holds a control character"));
    }
    let segments = |path| str::split(path, ['/', '\\']).map(|it| before(it, &[';']));
    let cut = before(&path, &['?', '#']);
    if segments(&path)
        .chain(segments(cut))
        .any(|it| matches!(it.trim(), "." | ".."))
    {
        return Err(Refusal::Ambiguous("the path hides a dot segment"));
    }
    normalise(
        &segments(cut)
            .collect::<Vec<_>>()
            .join("/")
            .replace('%', "%25"),
    )
}

fn before<'a>(text: &'a str, marks: &[char]) -> &'a str {
    text.split(marks).next().unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn normal_forms() {
        for (given, normal) in [
            ("/", "/"),
            ("//a///b/", "/a/b/"),
            ("/a/./b/../c", "/a/c"),
            ("/a/%2e%2E/b", "/b"),
            ("/../../a", "/a"),
            ("/a/b/..", "/a/"),
            ("/%70ulls", "/pulls"),
            ("/@scope%2fname", "/@scope%2fname"),
            ("/100%25", "/100%25"),
        ] {
            assert_eq!(normalise(given).as_deref(), Ok(normal));
        }
        for given in ["*", "", "/%", "/%2", "/%u002e", "/%+1", "/%%32%65"] {
            assert!(normalise(given).is_err(), "{given}");
        }
    }

    #[test]
    fn careless_readings() {
        for (normal, loosest) in [
            ("/@scope%2fname", "/@scope/name"),
            ("/a%252Fb\\c", "/a/b/c"),
            ("/admin;x=.json", "/admin"),
            ("/admin%3F.json", "/admin"),
            ("/100%25", "/100%25"),
        ] {
            assert_eq!(loosest_reading(normal).as_deref(), Ok(loosest));
        }
        let hidden =
            "/a/..%2Fb /a/%252e%252e/b /a/..;/b /a/..%5Cb /a/..%20/b /a/..%3F /a%00 /%c0%ae";
        for normal in hidden.split(' ').chain(["/%252525252541"]) {
            assert!(loosest_reading(normal).is_err(), "{normal}");
        }
    }

    proptest! {
        #![proptest_config(crate::decide::seeded())]

        #[test]
        fn a_normal_path_is_its_own_normal_form(path in "/(/|\\.|a|%2e|%2F|%25|%41|;|é){0,12}") {
            let normal = normalise(&path)?;
            prop_assert!(!normal.contains("//"));
            prop_assert!(normal.split('/').all(|segment| segment != "." && segment != ".."));
            prop_assert_eq!(normalise(&normal)?, normal);
        }
    }
}
