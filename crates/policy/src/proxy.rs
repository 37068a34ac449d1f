//! The company proxy that the gate dials through.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::host::Host;
use crate::rule::split_port;

/// `Debug` and `Display` never show the password, and no error repeats any of the URL.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamProxy {
    pub host: Host,
    pub port: u16,
    /// User name and password.
    pub credentials: Option<(String, String)>,
}

impl FromStr for UpstreamProxy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text.trim()).ok_or_else(|| {
            Error::new(
                "write a plain HTTP proxy as \"http://HOST:PORT\" or \
                 \"http://USER:PASSWORD@HOST:PORT\"",
            )
        })
    }
}

fn parse(text: &str) -> Option<UpstreamProxy> {
    let (_, rest) = text
        .split_once("://")
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http"))?;
    let decode = |part| Some(percent_decode_str(part).decode_utf8().ok()?.into_owned());
    let (credentials, authority) = match rest.rsplit_once('@') {
        Some((login, authority)) => {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (Some((decode(user)?, decode(password)?)), authority)
        }
        None => (None, rest),
    };
    let (host, port) = split_port(authority.trim_end_matches('/')).ok()?;
    Some(UpstreamProxy {
        host: host.parse().ok()?,
        port: port.unwrap_or(80),
        credentials,
    })
}

impl fmt::Display for UpstreamProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("http://")?;
        match &self.credentials {
            // A token given as the user name is as secret as a password.
            Some((_, password)) if password.is_empty() => f.write_str("***@")?,
            Some((user, _)) => write!(f, "{}:***@", utf8_percent_encode(user, NON_ALPHANUMERIC))?,
            None => {}
        }
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Debug for UpstreamProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UpstreamProxy({self})")
    }
}
