//! A TOML file whose every value knows its key and its line, so that errors can name them.

use std::io::{self, Read};
use std::path::Path;
use std::{fs, str};

use serde_json::Value;
use toml::de::{DeTable, DeValue};

use crate::FORMAT_VERSION;
use crate::error::{Error, nearest, quoted, suggest};

const MAX_BYTES: u64 = 8 << 20;
/// In a list, this stands for the parent's entries.
const INHERIT: &str = "...";

pub(crate) struct Document {
    /// What errors call it.
    origin: String,
    text: String,
}

impl Document {
    pub fn builtin(name: &str, text: &str) -> Self {
        Self {
            origin: format!("built-in {name}"),
            text: text.into(),
        }
    }

    /// `None` if there is no such file. A dangling link is an error, lest a built-in stand in.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let origin = path.display().to_string();
        let mut bytes = Vec::new();
        let read = |file: fs::File| file.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        let problem = match fs::File::open(path).and_then(read) {
            Ok(length) if length as u64 > MAX_BYTES => "this is too large for a profile".into(),
            Ok(_) => {
                let text = decode(&bytes);
                return Ok(Some(Self { origin, text }));
            }
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound if !path.is_symlink() => return Ok(None),
                io::ErrorKind::NotFound => "this link leads nowhere; mend or remove it".into(),
                io::ErrorKind::PermissionDenied => {
                    "this user may not read it; check its mode".into()
                }
                _ => format!("cannot read it: {error}"),
            },
        };
        Err(Error::new(problem).at(origin))
    }

    /// The comment on the first line.
    pub fn summary(&self) -> &str {
        let first = self.text.lines().next().unwrap_or_default();
        first.strip_prefix('#').unwrap_or_default().trim()
    }

    /// Parses the file, checks its version, and hands its top level to `read`.
    pub fn with_root<T>(&self, read: impl FnOnce(&Node) -> Result<T, Error>) -> Result<T, Error> {
        let table = DeTable::parse(&self.text).map_err(|error| self.syntax_error(&error))?;
        let root = Node {
            document: self,
            key: String::new(),
            name: "",
            offset: 0,
            value: &DeValue::Table(table.into_inner()),
        };
        if let Some(node) = root.get("version")? {
            let version = node.number()?;
            if version > FORMAT_VERSION {
                return Err(node.error(format!(
                    "format {version} is newer than this agentrt reads ({FORMAT_VERSION}); \
                     upgrade agentrt"
                )));
            }
        }
        read(&root)
    }

    fn line(&self, offset: usize) -> usize {
        1 + self
            .text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count()
    }

    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let number = self.line(error.span().map_or(0, |span| span.start));
        let line = self.text.lines().nth(number - 1).unwrap_or_default();
        let cure = if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
            "replace the curly quotes with plain ones"
        } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "replace the no-break spaces with plain ones"
        } else {
            "write each key once, as in timeout = \"1h\" or allow = [\"a.com\", \"b.com\"]"
        };
        Error::new(format!("this is not TOML ({}); {cure}", error.message()))
            .at(format!("{}:{number}", self.origin))
    }
}

/// Text as editors save it: UTF-8 or UTF-16, with or without a mark, and with any line ending.
/// Other bytes are harmless in a comment, and refused in a value.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

pub(crate) struct Node<'a> {
    document: &'a Document,
    /// Dotted, as in `network.allow`.
    key: String,
    /// The last part of that, as it is written.
    name: &'a str,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Node<'a> {
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn name(&self) -> &'a str {
        self.name
    }

    pub fn place(&self, error: Error) -> Error {
        let origin = &self.document.origin;
        let line = self.document.line(self.offset);
        error.at(format!("{origin}:{line}: {}", self.key))
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        self.place(Error::new(message))
    }

    fn mistyped(&self, wanted: &str) -> Error {
        let found = self.value.type_str();
        self.error(format!("expected {wanted}, not this {found}"))
    }

    /// A table's entries, in the file's order.
    pub fn entries(&self) -> Result<Vec<Node<'a>>, Error> {
        let table = self
            .value
            .as_table()
            .ok_or_else(|| self.mistyped("a [table]"))?;
        let dot = if self.key.is_empty() { "" } else { "." };
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| Node {
                document: self.document,
                key: match key.get_ref() {
                    odd if odd.contains('.') => format!("{}{dot}{}", self.key, quoted(odd)),
                    name => format!("{}{dot}{name}", self.key),
                },
                name: key.get_ref(),
                offset: key.span().start,
                value: value.get_ref(),
            })
            .collect();
        entries.sort_by_key(|entry| entry.offset);
        Ok(entries)
    }

    pub fn get(&self, key: &str) -> Result<Option<Node<'a>>, Error> {
        Ok(self.entries()?.into_iter().find(|entry| entry.key == key))
    }

    /// The error for a key that is none of `known`, which are dotted too.
    pub fn unknown(&self, known: &[&str]) -> Error {
        fn split(key: &str) -> (&str, &str) {
            key.rsplit_once('.').unwrap_or(("", key))
        }
        let (table, name) = split(&self.key);
        let known = known.iter().map(|key| split(key));
        let siblings = known.clone().filter(|(parent, _)| *parent == table);
        let siblings: Vec<_> = siblings.map(|(_, name)| name).collect();
        let elsewhere = known.clone().find(|(_, other)| *other == name);
        let cure = match elsewhere.filter(|_| nearest(name, &siblings).is_none()) {
            Some(("", _)) => "it belongs at the top, before any [table]".into(),
            Some((parent @ ("secrets" | "network.http" | "credentials"), _)) => {
                format!("it belongs under [[{parent}]]")
            }
            Some((parent, _)) => format!("it belongs under [{parent}]"),
            None => suggest(name, &siblings),
        };
        self.error(format!("unknown key; {cure}"))
    }

    pub fn is_text(&self) -> bool {
        self.value.is_str()
    }

    /// A string exactly as written.
    pub fn verbatim(&self) -> Result<&'a str, Error> {
        match self.value.as_str() {
            Some(text) if text.contains(['\0', char::REPLACEMENT_CHARACTER]) => {
                Err(self.error("this holds bytes that are not text; save the file as UTF-8"))
            }
            Some(text) => Ok(text),
            None => Err(self.mistyped("text in quotes")),
        }
    }

    /// Gives `parse` a string without its stray spaces, or a number as its digits.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, Error>) -> Result<T, Error> {
        let parsed = match self.value.as_integer() {
            Some(number) => parse(&number.to_string()),
            None => parse(self.verbatim()?.trim()),
        };
        parsed.map_err(|error| self.place(error))
    }

    /// Likewise, for a value that `false` turns off.
    pub fn optional<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        match self.value.as_bool() {
            Some(false) => Ok(None),
            _ => self.parse(parse).map(Some),
        }
    }

    pub fn flag(&self) -> Result<bool, Error> {
        self.value
            .as_bool()
            .ok_or_else(|| self.mistyped("true or false, without quotes"))
    }

    /// A whole number above zero.
    pub fn number(&self) -> Result<u64, Error> {
        self.parse(|digits| match digits.parse() {
            Ok(number @ 1..) => Ok(number),
            _ => Err(Error::new("write a whole number above zero")),
        })
    }

    pub fn items(&self) -> Result<Vec<Node<'a>>, Error> {
        let array = self.value.as_array().ok_or_else(|| match self.value {
            DeValue::Table(_) => {
                self.error(format!("write [[{}]], with double brackets", self.key))
            }
            _ => self.mistyped("a list in square brackets"),
        })?;
        let items = array.iter().map(|item| Node {
            document: self.document,
            key: self.key.clone(),
            name: self.name,
            offset: item.span().start,
            value: item.get_ref(),
        });
        Ok(items.collect())
    }

    /// Any value but a date, for a file of another program's.
    pub fn json(&self) -> Result<Value, Error> {
        Ok(match self.value {
            DeValue::String(_) => self.verbatim()?.into(),
            DeValue::Boolean(flag) => (*flag).into(),
            DeValue::Integer(_) | DeValue::Float(_) => {
                let digits = match self.value.as_float() {
                    Some(number) => number.to_string(),
                    None => self.parse(|digits| Ok(digits.to_owned()))?,
                };
                Value::Number(
                    digits
                        .parse()
                        .map_err(|_| self.mistyped("a decimal number"))?,
                )
            }
            DeValue::Array(_) => self
                .items()?
                .iter()
                .map(Node::json)
                .collect::<Result<_, _>>()?,
            DeValue::Table(_) => {
                let pair = |entry: &Node| Ok((entry.name.to_owned(), entry.json()?));
                Value::Object(
                    self.entries()?
                        .iter()
                        .map(pair)
                        .collect::<Result<_, Error>>()?,
                )
            }
            DeValue::Datetime(_) => return Err(self.mistyped("text in quotes")),
        })
    }

    /// Replaces `list` with this one, in which `"..."` stands for what `list` held.
    pub fn replace<T>(
        &self,
        list: &mut Vec<T>,
        mut read: impl FnMut(&Node) -> Result<T, Error>,
    ) -> Result<(), Error> {
        let mut inherited = std::mem::take(list);
        for item in self.items()? {
            match item.value.as_str().map(str::trim) {
                Some(INHERIT | "\u{2026}") => list.append(&mut inherited),
                _ => list.push(read(&item)?),
            }
        }
        Ok(())
    }

    /// [`Node::replace`], for a list of strings.
    pub fn list<T>(
        &self,
        list: &mut Vec<T>,
        parse: impl Fn(&str) -> Result<T, Error>,
    ) -> Result<(), Error> {
        self.replace(list, |item| item.parse(&parse))
    }
}
