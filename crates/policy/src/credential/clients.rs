//! The passwords that databases and some other clients take in forms of their own.

use std::ops::Range;

use memchr::memmem;

use super::text::{end_of, is_of_a_token};
use super::value::is_inert;

/// A client's flags are looked for up to this far after its name.
const LONGEST_COMMAND: usize = 256;

pub fn find_client_passwords(text: &[u8], found: &mut Vec<Range<usize>>) {
    let mut passwords = Vec::new();
    for client in ["mysql", "mariadb"] {
        passwords.extend(memmem::find_iter(text, client).filter_map(|at| after_flag_p(text, at)));
    }
    for client in ["sshpass", "docker login", "podman login"] {
        passwords
            .extend(memmem::find_iter(text, client).filter_map(|at| after_spaced_flag_p(text, at)));
    }
    for words in [
        "PASSWORD '",
        "IDENTIFIED BY '",
        "with password '",
        "identified by '",
    ] {
        passwords
            .extend(memmem::find_iter(text, words).map(|at| word_at(text, at + words.len() - 1)));
    }
    passwords.extend(memchr::memchr_iter(b'@', text).filter_map(|at| in_oracle_login(text, at)));
    found.extend(
        passwords
            .into_iter()
            .filter(|it| !is_inert(&text[it.clone()])),
    );
}

/// What is between the quotes at `start`, or else up to the next blank.
fn word_at(text: &[u8], start: usize) -> Range<usize> {
    match text.get(start) {
        Some(&quote @ (b'\'' | b'"')) => {
            start + 1..end_of(text, start + 1, |it| it != quote && it != b'\n')
        }
        _ => {
            start..end_of(text, start, |it| {
                it.is_ascii_graphic() && !b"\"';".contains(&it)
            })
        }
    }
}

/// As in `mysqldump -u root -pPASSWORD`, where the client's name is at `client`.
fn after_flag_p(text: &[u8], client: usize) -> Option<Range<usize>> {
    let name_end = end_of(text, client, |it| it.is_ascii_lowercase() || it == b'-');
    let rest = text[name_end..text.len().min(name_end + LONGEST_COMMAND)]
        .split(|it| b"\n;|&".contains(it))
        .next()?;
    let flag = memmem::find(rest, b" -p").filter(|_| rest[0] == b' ')?;
    let password = word_at(text, name_end + flag + 3);
    // `docker run --name mysql -p3306:3306` publishes a port.
    let is_a_port = text[password.clone()].contains(&b':')
        && text[password.clone()]
            .iter()
            .all(|it| b"0123456789.:".contains(it));
    (!is_a_port).then_some(password)
}

/// As in `sshpass -p PASSWORD`, where the client's name is at `client`.
fn after_spaced_flag_p(text: &[u8], client: usize) -> Option<Range<usize>> {
    let rest = &text[client..text.len().min(client + LONGEST_COMMAND)];
    let command = rest.split(|it| b"\n;|&".contains(it)).next()?;
    // What follows `ssh` is that program's, whose `-p` is a port.
    let own = &command[..memmem::find(command, b" ssh ").unwrap_or(command.len())];
    let password = word_at(text, client + memmem::find(own, b" -p ")? + 4);
    (text.get(password.start) != Some(&b'$')).then_some(password)
}

/// As in `scott/PASSWORD@db:1521/service`. Without the port it would be a package and its version.
fn in_oracle_login(text: &[u8], at_sign: usize) -> Option<Range<usize>> {
    let host = end_of(text, at_sign + 1, |it| it == b'/');
    let colon = end_of(text, host, is_of_a_token);
    (colon > host && text.get(colon) == Some(&b':')).then_some(())?;
    let port_end = end_of(text, colon + 1, |it| it.is_ascii_digit());
    (port_end > colon + 2 && matches!(text.get(port_end), Some(b'/' | b':'))).then_some(())?;

    let before = text[..at_sign].iter().rev().take(LONGEST_COMMAND);
    let start = at_sign
        - before
            .take_while(|it| it.is_ascii_graphic() && !b"/:\"'".contains(it))
            .count();
    matches!(text[..start], [.., user, b'/'] if user.is_ascii_alphanumeric())
        .then_some(start..at_sign)
}
