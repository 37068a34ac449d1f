//! Host rules: `example.com`, `*.example.com`, `db:5432`, `10.1.2.3:443`, `[::1]:80`, `@public`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::address::{Class, classify};
use crate::error::{Error, quoted};
use crate::host::{Host, Name};

/// The ports that a rule means when it names none.
const WEB_PORTS: [u16; 2] = [80, 443];
const PUBLIC: &str = "@public";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rule {
    host: Host,
    wildcard: bool,
    port: Option<u16>,
}

impl Rule {
    /// Any public host, on the web's ports. Like any wildcard, it gives no name a private address.
    pub const PUBLIC: Self = Self {
        host: Host::Name(Name::ROOT),
        wildcard: true,
        port: None,
    };

    /// The narrowest usual rule that allows this target. No rule can be written for port 0.
    pub fn for_target(host: &Host, port: u16) -> Self {
        Self {
            host: match host {
                Host::Address(address) => (*address).into(),
                Host::Name(_) => host.clone(),
            },
            wildcard: false,
            port: (!WEB_PORTS.contains(&port)).then_some(port),
        }
    }

    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.matches_port(port) && self.matches_host(host)
    }

    pub fn matches_port(&self, port: u16) -> bool {
        self.port
            .map_or(WEB_PORTS.contains(&port), |own| own == port)
    }

    pub fn matches_host(&self, host: &Host) -> bool {
        match (&self.host, host) {
            // A name without a dot is a service on the container's own network.
            (_, Host::Name(name)) if self.is_public() => name.as_str().contains('.'),
            (_, Host::Address(address)) if self.is_public() => classify(*address) == Class::Public,
            (Host::Name(suffix), Host::Name(name)) if self.wildcard => name.is_below(suffix),
            (Host::Address(own), Host::Address(address)) => *own == address.to_canonical(),
            (own, host) => own == host,
        }
    }

    pub fn is_wildcard(&self) -> bool {
        self.wildcard
    }

    pub fn is_public(&self) -> bool {
        *self == Self::PUBLIC
    }

    /// The host, or a wildcard's suffix.
    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    fn parse_exact(text: &str) -> Result<Self, Error> {
        let (host, port) = split_port(text)?;
        let (host, wildcard) = match host.strip_prefix("*.") {
            Some(suffix) => (Host::Name(suffix.parse()?), true),
            None => (host.parse()?, false),
        };
        Ok(Self {
            host,
            wildcard,
            port,
        })
    }
}

pub(crate) fn split_port(text: &str) -> Result<(&str, Option<u16>), Error> {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
            Ok((host.trim_end(), Some(parse_port(port)?)))
        }
        _ => Ok((text, None)),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, Error> {
    let port = text.trim().parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| {
        let text = quoted(text);
        Error::new(format!(
            "{text} is not a port: write one number from 1 to 65535"
        ))
    })
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text == PUBLIC {
            return Ok(Self::PUBLIC);
        }
        Self::parse_exact(text).map_err(|error| diagnose(text).map_or(error, Error::new))
    }
}

/// Names the right form for the mistakes that people usually make.
fn diagnose(text: &str) -> Option<String> {
    let shown = quoted(text);
    Some(if text.is_empty() {
        "a rule is empty: write a host, such as \"example.com\", or remove it".into()
    } else if text.parse::<IpNet>().is_ok() {
        format!("{shown} is a range: a rule names one host, and ranges go in network.private")
    } else if text.starts_with('@') {
        format!("{shown} is a preset, which cannot stand here: write its hosts")
    } else if text.contains(['/', '@']) {
        // Not repeated: a pasted URL may hold a password.
        let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
        let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
        let host = authority.rsplit('@').next().unwrap_or(authority);
        let rule = Rule::parse_exact(host).map_or("example.com".into(), |rule| rule.to_string());
        format!("a rule is a host, not a URL: write \"{rule}\" (paths go in [[network.http]])")
    } else if text.contains([',', ';', ' ']) {
        format!(
            "{shown} is not one host: give each rule separately, in a profile as [\"a.com\", \"b.com\"]"
        )
    } else if text.split(':').next()?.trim_matches(['*', '.']).is_empty() && text.starts_with('*') {
        format!(
            "{shown} would match every host, which no rule can: write \"example.com\", \
             \"*.example.com\", or \"@public\" for the open web (`agentrt learn` lists the hosts that a session asked for)"
        )
    } else if text
        .strip_prefix("*.")
        .unwrap_or(text)
        .split(':')
        .next()?
        .contains('*')
    {
        format!("{shown} has a misplaced `*`: it can only come first, as in \"*.example.com\"")
    } else {
        let rule = Rule::parse_exact(&format!("*.{}", text.strip_prefix('.')?)).ok()?;
        format!("{shown} starts with a dot: write \"{rule}\" for the names below it")
    })
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_public() {
            return f.write_str(PUBLIC);
        }
        let star = if self.wildcard { "*." } else { "" };
        write!(f, "{star}{}", self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

serde_as_text!(Rule);
