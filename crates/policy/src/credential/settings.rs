//! Finding the values whose names give them away, in the notations that settings are written in.

use std::ops::Range;

use memchr::memmem;

use super::name::{self, Claim};
use super::rules::RULES;
use super::text::{LONGEST, Syntax, end_of, is_of_a_token};

pub fn find_settings(text: &[u8], syntax: Syntax, found: &mut Vec<Range<usize>>) {
    // For `name: X` that is followed by `value: Y`.
    let mut announced = Claim::None;
    let mut at = 0;
    while at < text.len() {
        let name_place = at..end_of(text, at, is_of_a_token);
        let name = &text[name_place.clone()];
        at = name_place.end.max(at + 1);
        let Some(value) = Value::after(text, name_place.clone(), syntax) else {
            continue;
        };
        let claim = match name {
            b"value" | b"string" => std::mem::replace(&mut announced, Claim::None),
            // Composer keeps each server's token under the server's name.
            _ if value.form == Form::Quoted(b'"') && name::is_a_domain(name) => Claim::Mentions,
            _ => name::judge(name),
        };
        if matches!(name, b"-u" | b"--user") {
            // As curl takes a login.
            let place = value.extent(text);
            let colon = text[place.clone()].iter().position(|&byte| byte == b':');
            let password = colon.map(|colon| place.start + colon + 1..place.end);
            found.extend(password.filter(|it| Claim::Hints.condemns(&text[it.clone()])));
            continue;
        } else if claim == Claim::None && name != b"name" {
            continue;
        } else if value.form == Form::List {
            let items = value.items(text);
            found.extend(items.filter(|it| claim.in_a_list().condemns(&text[it.clone()])));
            continue;
        }
        let mut place = value.extent(text);
        let content = &text[place.clone()];
        if matches!(name, b"name" | b"key") {
            announced = name::judge(content);
        }
        // In `${NAME:-default}`, the default is the value.
        if content.starts_with(b"${")
            && content.ends_with(b"}")
            && let Some(sign) = memmem::find(content, b":-")
        {
            place = place.start + sign + 2..place.end - 1;
        }
        let content = &text[place.clone()];
        if claim.condemns(content)
            && !is_prose(content)
            && !is_an_example(text, name_place.start, content)
        {
            let is_bare = matches!(value.form, Form::Word(_)) && text.get(place.end) != Some(&b'}');
            if is_bare && syntax == Syntax::Settings && starts_a_line(text, name_place.start) {
                place.end = end_of_the_line(text, place.end);
            }
            found.push(place.clone());
        }
        // A longer value may hold further settings, as a connection string does.
        if !content.iter().any(|byte| b"=:".contains(byte)) {
            at = at.max(place.end);
        }
    }
}

/// As in `#BindPasswd: secret`: a setting that is commented out, with a word that stands for any value.
fn is_an_example(text: &[u8], name: usize, value: &[u8]) -> bool {
    follows(text, name, "#") && RULES.values.fillers.has(value)
}

/// A label or a sentence, as a translation has under `password`.
fn is_prose(value: &[u8]) -> bool {
    let is_of_words =
        |byte: &u8| byte.is_ascii_alphabetic() || b" .,'?:".contains(byte) || *byte > 127;
    let capitals = value.iter().filter(|byte| byte.is_ascii_uppercase());
    let is_filler = |word: &[u8]| RULES.values.fillers.has(&word.to_ascii_lowercase());
    value[0].is_ascii_uppercase() && value.iter().all(is_of_words) && capitals.count() <= 2
        || value.contains(&b' ') && value.split(|&byte| byte == b' ').all(is_filler)
}

fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

fn is_in_a_line(byte: u8) -> bool {
    byte != b'\n' && byte != b'\r'
}

/// How many blanks stand right before `at`.
fn blanks_before(text: &[u8], at: usize) -> usize {
    let before = text[..at].iter().rev().take(LONGEST);
    before.take_while(|&&byte| is_blank(byte)).count()
}

fn starts_a_line(text: &[u8], at: usize) -> bool {
    let before = &text[..at - blanks_before(text, at)];
    before.last().is_none_or(|&byte| byte == b'\n') || before == b"\xef\xbb\xbf"
}

/// Whether `words` are the last before `at`.
fn follows(text: &[u8], at: usize, words: &str) -> bool {
    text[..at - blanks_before(text, at)].ends_with(words.as_bytes())
}

/// Where the line ends that holds `from`, without its comment.
fn end_of_the_line(text: &[u8], from: usize) -> usize {
    let rest = &text[from..end_of(text, from, is_in_a_line)];
    let comment = memmem::find(rest, b" #").unwrap_or(rest.len());
    from + rest[..comment].trim_ascii_end().len()
}

/// What ends a value.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Any of these bytes, or the end of the line.
    Word(&'static [u8]),
    /// This quote, unless it is escaped or doubled.
    Quoted(u8),
    /// This mark, on whichever line.
    Marked(&'static [u8]),
    /// As in YAML: the first line that is indented by no more than this.
    Block(usize),
    /// It is several quoted values, in brackets.
    List,
}

#[derive(Clone, Copy)]
struct Value {
    start: usize,
    form: Form,
}

impl Value {
    /// The value that the name at `name` has, if it has one.
    fn after(text: &[u8], name: Range<usize>, syntax: Syntax) -> Option<Self> {
        let before = text[..name.start].last().copied();
        let value = |start, form| Some(Self { start, form });
        if name.is_empty() {
            return None;
        } else if before == Some(b'<') && text.get(name.end) == Some(&b'>') {
            return match text[name.end..].starts_with(b"><![CDATA[") {
                true => value(name.end + 10, Form::Marked(b"]]>")),
                false => value(name.end + 1, Form::Word(b"<")),
            };
        }
        let start = end_of(text, after_the_sign(text, name.clone(), syntax)?, is_blank);
        // A YAML anchor names the value that follows it.
        let start = match text.get(start)? {
            b'&' => end_of(text, end_of(text, start + 1, is_of_a_token), is_blank),
            _ => start,
        };
        let stands_alone = before.is_none_or(|byte| b"\n :_".contains(&byte));
        match &text[start..] {
            [b'"', b'"', b'"', ..] => value(start + 3, Form::Marked(b"\"\"\"")),
            [b'\'', b'\'', b'\'', ..] => value(start + 3, Form::Marked(b"'''")),
            [quote @ (b'"' | b'\''), ..] => value(start + 1, Form::Quoted(*quote)),
            [b'[', ..] => value(start + 1, Form::List),
            [] | [b'{' | b'*' | b'#', ..] => None,
            _ if syntax == Syntax::Code => None,
            [b'|' | b'>', ..] => {
                let header = end_of(text, start, |byte| b"|>+- \r".contains(&byte));
                (text.get(header) == Some(&b'\n')).then_some(())?;
                value(header, Form::Block(blanks_before(text, name.start)))
            }
            _ if stands_alone => value(start, Form::Word(b" \t\"'")),
            _ => value(start, Form::Word(b" \t\"';&,}<")),
        }
    }

    fn extent(self, text: &[u8]) -> Range<usize> {
        let rest = &text[self.start..text.len().min(self.start + LONGEST)];
        let length = match self.form {
            Form::Word(ends) => end_of(rest, 0, |it| is_in_a_line(it) && !ends.contains(&it)),
            Form::Quoted(quote) => quoted_length(rest, quote),
            Form::Marked(mark) => memmem::find(rest, mark).unwrap_or(0),
            Form::Block(indent) => {
                let is_within = |line: &&[u8]| {
                    line.trim_ascii().is_empty() || end_of(line, 0, is_blank) > indent
                };
                let lines = rest.split_inclusive(|&byte| byte == b'\n');
                lines.take_while(is_within).map(<[u8]>::len).sum()
            }
            Form::List => 0,
        };
        let content = rest[..length].trim_ascii_end();
        let end = self.start + content.len();
        end - content.trim_ascii_start().len()..end
    }

    /// The quoted values with which a list starts.
    fn items(self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let mut at = self.start;
        std::iter::from_fn(move || {
            let opening = end_of(text, at, |it| it.is_ascii_whitespace() || it == b',');
            let quote = text.get(opening).filter(|byte| b"\"'".contains(byte))?;
            let start = opening + 1;
            let end = start + quoted_length(&text[start..], *quote);
            at = text.len().min(end + 1);
            (start < self.start + LONGEST).then_some(start..end)
        })
    }
}

fn quoted_length(text: &[u8], quote: u8) -> usize {
    let mut length = 0;
    while length < LONGEST {
        length += match text[length..] {
            [b'\\', next, ..] if is_in_a_line(next) => 2,
            [one, next, ..] if one == quote && next == quote && length > 0 => 2,
            [byte, ..] if byte != quote && is_in_a_line(byte) => 1,
            _ => break,
        };
    }
    length
}

/// Where whatever ends that ties the name at `name` to a value. `None` if nothing does.
fn after_the_sign(text: &[u8], name: Range<usize>, syntax: Syntax) -> Option<usize> {
    let closed = end_of(text, name.end, |byte| b"\"']".contains(&byte)).min(name.end + 2);
    let sign = end_of(text, closed, is_blank);
    let is_quoted = closed > name.end;
    let is_spaced = sign > name.end && !is_quoted;
    let is_a_flag = text[name.start] == b'-';
    match &text[sign..] {
        [b'=', b'=', ..] | [b':', b':' | b'/', ..] => None,
        [b'=', b'>', ..] | [b':' | b'?', b'=', ..] => Some(sign + 2),
        [b':', ..] if is_quoted => Some(next_string(text, sign + 1).unwrap_or(sign + 1)),
        // `user:password@host` is no setting.
        [b':', next, ..] if !is_blank(*next) => None,
        [b':', ..] => Some(after_a_type(text, sign + 1).unwrap_or(sign + 1)),
        [b'=', ..] => Some(sign + 1),
        // As in a list of arguments, where another flag may follow.
        [b',', ..] if is_quoted && is_a_flag => {
            next_string(text, sign + 1).filter(|&next| !text[next..].starts_with(b"\"-"))
        }
        // As in PHP's `define('NAME', 'value')`, or a variable's default in Python or Ruby.
        [b',', ..] if is_quoted => {
            let calls = [
                "define(",
                "env(",
                "environ.get(",
                "environ.setdefault(",
                "ENV.fetch(",
            ];
            let is_called = |call: &&str| follows(text, name.start.saturating_sub(1), call);
            calls.iter().any(is_called).then_some(sign + 1)
        }
        [next, ..] if is_spaced && is_a_flag && *next != b'-' => Some(sign),
        [b'"', ..] if is_spaced => Some(sign),
        _ if is_spaced && syntax != Syntax::Code => {
            is_a_directive(text, name, sign).then_some(sign)
        }
        _ => None,
    }
}

/// Where the `=` ends, in a declaration such as `NAME: str = "value"`.
fn after_a_type(text: &[u8], from: usize) -> Option<usize> {
    let start = end_of(text, from, is_blank);
    let end = end_of(text, start, |it| {
        it.is_ascii_alphabetic() || b"&[]".contains(&it)
    });
    (end > start && text[end..].starts_with(b" = ")).then_some(end + 2)
}

/// JSON may break the line before a string. In YAML, one that stands there is another name.
fn next_string(text: &[u8], from: usize) -> Option<usize> {
    let start = end_of(text, from, |byte| byte.is_ascii_whitespace());
    let length = quoted_length(text[start..].strip_prefix(b"\"")?, b'"');
    (text.get(start + length + 2) != Some(&b':')).then_some(start)
}

/// As in Redis's `requirepass VALUE`, or fish's `set -gx NAME VALUE`.
fn is_a_directive(text: &[u8], name: Range<usize>, value: usize) -> bool {
    let commands = ["set -x", "set -gx", "set -Ux", "setenv"];
    commands.iter().any(|it| follows(text, name.start, it))
        || starts_a_line(text, name.start)
            && text[name.start].is_ascii_lowercase()
            && end_of(text, value, |it| it.is_ascii_graphic()) == end_of_the_line(text, value)
            && name::judge(&text[name]) == Claim::Password
}
