//! Method, path and query rules for inspected hosts: `GET,HEAD /repos/*/*/**?per_page=*`.
//!
//! Servers disagree on whether `%2F` parts a path and whether `;` parts a query. A request matches
//! only if it does under either reading.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::error::{Error, quoted, suggest};
use crate::rule::Rule;

const METHODS: [&str; 17] = [
    "get",
    "head",
    "post",
    "put",
    "patch",
    "delete",
    "options",
    "query",
    "trace",
    "propfind",
    "proppatch",
    "mkcol",
    "copy",
    "move",
    "lock",
    "unlock",
    "report",
];

/// The requests that one host may get. Several entries for a host add up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HttpRules {
    pub host: Rule,
    pub allow: Vec<HttpRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HttpRule {
    /// Empty for any method.
    methods: Vec<String>,
    path: String,
    /// Names, and the patterns for their values.
    query: Vec<(String, String)>,
    body: Option<BodyRule>,
}

/// What a request's body must be, where reading and writing share a method and a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BodyRule {
    /// GraphQL with no mutation and no subscription.
    GraphqlQuery,
    /// A request of Git LFS's batch API for downloads.
    LfsDownload,
}

impl BodyRule {
    const ALL: [Self; 2] = [Self::GraphqlQuery, Self::LfsDownload];

    fn as_str(self) -> &'static str {
        match self {
            Self::GraphqlQuery => "graphql-query",
            Self::LfsDownload => "lfs-download",
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let known = Self::ALL
            .into_iter()
            .find(|it| it.as_str().eq_ignore_ascii_case(text));
        let cure = || suggest(text, &Self::ALL.map(Self::as_str));
        known.ok_or_else(|| format!("unknown kind of body {}; {}", quoted(text), cure()))
    }
}

impl HttpRule {
    pub fn body(&self) -> Option<BodyRule> {
        self.body
    }

    /// Judges all but the [body](Self::body). `path` and `query` are as they will be sent, still percent-encoded.
    pub fn matches(&self, method: &str, path: &str, query: Option<&str>) -> bool {
        let query = query.unwrap_or_default();
        (self.methods.is_empty() || self.methods.iter().any(|own| own == method))
            && self.matches_path(path, split_then_decode)
            && (!path.contains(['%', '\\']) || self.matches_path(path, decode_then_split))
            && self.matches_query(query, &['&'])
            && self.matches_query(query, &['&', ';'])
    }

    fn matches_path(&self, path: &str, segments: fn(&str) -> Vec<Vec<u8>>) -> bool {
        let path = segments(path);
        let one = |pattern: &Vec<u8>, segment: &Vec<u8>| {
            pattern.is_empty() == segment.is_empty() && glob(pattern, segment)
        };
        !path.iter().any(|segment| is_dots(segment))
            && wildcard(&segments(&self.path), &path, |part| part == b"**", one)
    }

    fn matches_query(&self, query: &str, separators: &[char]) -> bool {
        self.query.iter().all(|(name, pattern)| {
            let name = decode_form(name);
            let pattern = decode_form(pattern);
            let mut values = query
                .split(separators)
                .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
                .filter(|(key, _)| decode_form(key).eq_ignore_ascii_case(&name))
                .peekable();
            values.peek().is_some() && values.all(|(_, value)| glob(&pattern, &decode_form(value)))
        })
    }
}

fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

fn decode_form(text: &str) -> Vec<u8> {
    decode(&text.replace('+', " "))
}

fn split_then_decode(path: &str) -> Vec<Vec<u8>> {
    path.split('/').map(decode).collect()
}

fn decode_then_split(path: &str) -> Vec<Vec<u8>> {
    let path = decode(path);
    path.split(|byte| b"/\\".contains(byte))
        .map(Vec::from)
        .collect()
}

/// `.` or `..`, also with the `;parameters` that servlet containers strip.
fn is_dots(segment: &[u8]) -> bool {
    matches!(
        segment.split(|&byte| byte == b';').next(),
        Some(b"." | b"..")
    )
}

fn glob(pattern: &[u8], text: &[u8]) -> bool {
    wildcard(pattern, text, |&byte| byte == b'*', |a, b| a == b)
}

/// Matches where a star stands for any run of items. Only the latest star is ever retried, so the
/// work is at most the product of the two lengths.
fn wildcard<T>(
    pattern: &[T],
    items: &[T],
    is_star: impl Fn(&T) -> bool,
    same: impl Fn(&T, &T) -> bool,
) -> bool {
    let mut at = 0;
    let mut item = 0;
    let mut retry = None;
    while item < items.len() {
        match (pattern.get(at), retry) {
            (Some(part), _) if is_star(part) => {
                at += 1;
                retry = Some((at, item));
            }
            (Some(part), _) if same(part, &items[item]) => (at, item) = (at + 1, item + 1),
            (_, Some((after_star, from))) => {
                (at, item) = (after_star, from + 1);
                retry = Some((at, item));
            }
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(is_star)
}

impl FromStr for HttpRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text.trim())
            .map_err(|why| Error::new(format!("{} is not an HTTP rule: {why}", quoted(text))))
    }
}

fn parse(text: &str) -> Result<HttpRule, String> {
    let (text, body) = match text.rsplit_once(" body=") {
        Some((head, kind)) => (head.trim_end(), Some(BodyRule::parse(kind)?)),
        None => (text, None),
    };
    let (methods, target) = text
        .rsplit_once(char::is_whitespace)
        .filter(|(_, target)| target.starts_with('/'))
        .ok_or("write a method, then a path that starts with `/`, as in \"GET /**\"")?;
    let methods = match methods.trim() {
        "*" => Vec::new(),
        list => list
            .split(',')
            .map(parse_method)
            .collect::<Result<_, _>>()?,
    };
    if target.contains(|c: char| c.is_control() || "#\\".contains(c)) {
        return Err("percent-encode `#`, `\\` and control characters".into());
    }
    if target.to_ascii_lowercase().contains("%2a") {
        return Err("write `*`, which matches a literal star too, in place of %2A".into());
    }
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if path.contains("//") || decode_then_split(path).iter().any(|part| is_dots(part)) {
        return Err("remove `//`, `.` and `..`, which no request has once it is normalised".into());
    }
    if path
        .split('/')
        .any(|part| part.contains("**") && part != "**")
    {
        return Err("`**` stands alone between slashes, as in \"/v1/**\"".into());
    }
    let query = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| match pair.split_once('=') {
            Some((name, value)) if !name.is_empty() && !name.contains('*') => {
                Ok((name.into(), value.into()))
            }
            _ => Err("write a query as `?name=value`, where the value may hold `*`"),
        })
        .collect::<Result<_, _>>()?;
    Ok(HttpRule {
        methods,
        path: path.into(),
        query,
        body,
    })
}

fn parse_method(text: &str) -> Result<String, String> {
    let method = text.trim().to_ascii_lowercase();
    if METHODS.contains(&method.as_str()) {
        return Ok(method.to_ascii_uppercase());
    }
    let cure = suggest(&method, &METHODS);
    Err(format!(
        "unknown method {} (`*` is any); {cure}",
        quoted(text.trim())
    ))
}

impl fmt::Display for HttpRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let any = if self.methods.is_empty() { "*" } else { "" };
        write!(f, "{any}{} {}", self.methods.join(","), self.path)?;
        for (index, (name, value)) in self.query.iter().enumerate() {
            write!(f, "{}{name}={value}", if index == 0 { '?' } else { '&' })?;
        }
        self.body
            .map_or(Ok(()), |body| write!(f, " body={}", body.as_str()))
    }
}

serde_as_text!(HttpRule);
