//! The one normal form of a host. What is checked is this value, and so is what is dialled.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::error::{Error, quoted};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A DNS name in lower-case ASCII, with no trailing dot, that no resolver could read as an address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

/// A name or an address. An IPv6 address displays in brackets, as in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Name(Name),
    Address(IpAddr),
}

impl Name {
    /// The root of all names, which no text parses as.
    pub(crate) const ROOT: Self = Self(String::new());

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this name is at any depth below `suffix`. A name is not below itself.
    pub fn is_below(&self, suffix: &Name) -> bool {
        self.0
            .strip_suffix(&suffix.0)
            .is_some_and(|head| head.ends_with('.'))
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        normalise(text)
            .map(Self)
            .map_err(|why| Error::new(format!("{} is not a host name: {why}", quoted(text))))
    }
}

fn normalise(text: &str) -> Result<String, &'static str> {
    const CHARACTERS: &str = "use only letters, digits, dots, `-` and `_`";
    const LENGTH: &str = "a name has at most 253 characters, and 63 between dots";

    let mut name = if text.is_ascii() {
        text.to_ascii_lowercase()
    } else if text.len() > 4 * MAX_NAME {
        return Err(LENGTH);
    } else {
        idna::domain_to_ascii(text).map_err(|_| CHARACTERS)?
    };
    if name.ends_with('.') {
        name.pop();
    }
    // `_` is no part of a public host's name, but Compose services have it.
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    if !name.bytes().all(plain) {
        return Err(CHARACTERS);
    }
    if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
        return Err(LENGTH);
    }
    if name
        .split('.')
        .any(|label| label.is_empty() || label.starts_with('-'))
    {
        return Err("no part of it may be empty or start with `-`, as in example.com");
    }
    if name.rsplit('.').next().is_some_and(is_number) {
        return Err("write an address as four plain numbers, such as 10.1.2.3");
    }
    Ok(name)
}

/// As `inet_aton` reads one, which takes `0x7f.1` and `2130706433` for addresses.
fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bracketed = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = bracketed.unwrap_or(text).parse::<Ipv6Addr>() {
            return Ok(IpAddr::V6(address).into());
        }
        match text.strip_suffix('.').unwrap_or(text).parse::<Ipv4Addr>() {
            Ok(address) => Ok(IpAddr::V4(address).into()),
            Err(_) => text.parse().map(Self::Name),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

serde_as_text!(Name);
serde_as_text!(Host);
