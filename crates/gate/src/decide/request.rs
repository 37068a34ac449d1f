//! Where an HTTP request is going, and whether the host's rules let it.

use agentrt_policy::{BodyRule, Host, HttpRule};
use hyper::header::HOST;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Uri};
use percent_encoding::percent_decode_str;

use super::{Destination, Refusal, path};

/// Headers with which servers let a client replace the method, path or host that was checked.
const OVERRIDES: [&str; 12] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-method",
    "x-forwarded-method",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
    "x-forwarded-uri",
    "x-forwarded-host",
    "x-original-host",
    "forwarded",
];
/// The most of a path or method that is recorded.
const RECORDED: usize = 512;

/// `host[:port]`, in its normal form.
pub fn parse_authority(authority: &Authority) -> Result<(Host, Option<u16>), Refusal> {
    let invalid = || Refusal::Ambiguous("the host is not a plain name or address, with a port");
    // A user name fails here: the authority would not start with its host and end with its port.
    let port = match authority.as_str().strip_prefix(authority.host()) {
        Some("") => None,
        Some(rest) if rest.starts_with(':') && !rest.contains('@') => {
            Some(authority.port_u16().ok_or_else(invalid)?)
        }
        _ => return Err(invalid()),
    };
    Ok((authority.host().parse().map_err(|_| invalid())?, port))
}

/// What a request to the explicit proxy asks for, and whether it asks the gate to speak TLS there.
pub fn proxy_target(method: &Method, uri: &Uri) -> Result<(Destination, bool), Refusal> {
    let not_for_a_proxy = || Refusal::Ambiguous("this is a proxy: send CONNECT, or an http(s) URL");
    let (host, port) = parse_authority(uri.authority().ok_or_else(not_for_a_proxy)?)?;
    let (port, secure) = match (method == Method::CONNECT, uri.scheme_str(), port) {
        (true, None, Some(port)) => (port, false),
        (false, Some("http"), port) => (port.unwrap_or(80), false),
        (false, Some("https"), port) => (port.unwrap_or(443), true),
        _ => return Err(not_for_a_proxy()),
    };
    Ok((Destination { host, port }, secure))
}

/// An address has no name for a ClientHello to give. A name must be given.
pub fn check_server_name(destination: &Destination, given: Option<&str>) -> Result<(), Refusal> {
    match (given, &destination.host) {
        (None, Host::Address(_)) => Ok(()),
        (None, Host::Name(_)) => Err(Refusal::WrongName("the TLS server name is missing".into())),
        (Some(name), host) if name.parse().is_ok_and(|name: Host| name == *host) => Ok(()),
        (Some(name), _) => Err(Refusal::WrongName(format!("the TLS server name is {name}"))),
    }
}

/// Every host that the request names must be the destination. Only HTTP/1.0 may name none.
pub fn check_host(destination: &Destination, request: &Parts) -> Result<(), Refusal> {
    let wrong = |name: &str| Refusal::WrongName(format!("the request's Host is {name:.255}"));
    let mut named: Vec<_> = request.uri.authority().cloned().into_iter().collect();
    for value in request.headers.get_all(HOST) {
        named.push(
            value
                .as_bytes()
                .try_into()
                .map_err(|_| wrong("malformed"))?,
        );
    }
    if named.is_empty() && request.version > hyper::Version::HTTP_10 {
        return Err(wrong("missing"));
    }
    // Written after the host in a whole URL, any other target would become part of the name.
    let whole_server = request.method == Method::OPTIONS && request.uri == "*";
    if !request.uri.path().starts_with('/') && !whole_server {
        return Err(Refusal::Ambiguous("the path does not start with a slash"));
    }
    for authority in named {
        let (host, port) = parse_authority(&authority)?;
        if host != destination.host || port.is_some_and(|port| port != destination.port) {
            return Err(wrong(authority.as_str()));
        }
    }
    Ok(())
}

/// Puts the request's path in its normal form, and holds the result to `rules`.
pub fn check_rules(rules: &[&HttpRule], request: &mut Parts) -> Result<(), Refusal> {
    let normal = path::normalise(request.uri.path())?;
    if normal != request.uri.path() {
        let target = match request.uri.query() {
            Some(query) => format!("{normal}?{query}"),
            None => normal,
        };
        let uri = target.parse();
        request.uri = uri.map_err(|_| Refusal::Ambiguous("the path is malformed"))?;
    }
    // CGI and its heirs cannot tell `_` from `-`.
    let mut headers = request
        .headers
        .keys()
        .map(|name| name.as_str().replace('_', "-"));
    // PHP reads a leading dot as `_`.
    let method = |(name, _): (String, &str)| name == "_method" || name == ".method";
    if headers.any(|name| OVERRIDES.contains(&name.as_str()))
        || parameters(&request.uri).any(method)
    {
        return Err(Refusal::Ambiguous(
            "it overrides its own method, path or host",
        ));
    }
    let path = request.uri.path();
    let query = request.uri.query();
    let allowed = |path| {
        rules
            .iter()
            .any(|rule| rule.matches(request.method.as_str(), path, query))
    };
    let loosest = path::loosest_reading(path)?;
    if allowed(path) && (loosest == path || allowed(&loosest)) {
        Ok(())
    } else {
        Err(Refusal::NoRule)
    }
}

/// What the body of a request that has passed [`check_rules`] must be. `None` if it may be anything.
pub fn body_rule(rules: &[&HttpRule], request: &Parts) -> Result<Option<BodyRule>, Refusal> {
    if rules.iter().all(|rule| rule.body().is_none()) {
        return Ok(None);
    }
    let path = request.uri.path();
    let loosest = path::loosest_reading(path)?;
    // `None` sorts first, so a rule that takes any body wins under one reading, and loses between the two.
    let under = |path| {
        let matches =
            |rule: &&&HttpRule| rule.matches(request.method.as_str(), path, request.uri.query());
        rules
            .iter()
            .filter(matches)
            .map(|rule| rule.body())
            .min()
            .ok_or(Refusal::NoRule)
    };
    Ok(under(path)?.max(under(&loosest)?))
}

/// The query's names, decoded and in lower case, each with its value as it stands.
pub fn parameters(uri: &Uri) -> impl Iterator<Item = (String, &str)> {
    let pairs = uri
        .query()
        .into_iter()
        .flat_map(|query| query.split(['&', ';']));
    pairs.map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (
            percent_decode_str(name).decode_utf8_lossy().to_lowercase(),
            value,
        )
    })
}

/// The path for the log, with the query's names but not its values. A bare word may be either.
pub fn recorded_path(uri: &Uri) -> String {
    let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
    let names: Vec<_> = pairs
        .filter_map(|pair| Some(pair.split_once('=')?.0))
        .collect();
    let mark = if names.is_empty() { "" } else { "?" };
    clip(format!("{}{mark}{}", uri.path(), names.join("&")))
}

pub fn clip(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(RECORDED));
    text
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn request(line: &str, headers: &[(&str, &str)]) -> Parts {
        let (method, uri) = line.split_once(' ').unwrap();
        let start = hyper::Request::builder().method(method).uri(uri);
        let builder = headers
            .iter()
            .fold(start, |it, (name, value)| it.header(*name, *value));
        builder.body(()).unwrap().into_parts().0
    }

    pub fn api() -> Destination {
        let host = "api.test".parse().unwrap();
        Destination { host, port: 443 }
    }

    #[test]
    fn proxy_targets_have_one_form_or_none() {
        let target = |line| {
            let request = request(line, &[]);
            let (destination, secure) = proxy_target(&request.method, &request.uri).ok()?;
            Some(format!("{destination} {secure}"))
        };
        assert_eq!(
            target("CONNECT API.Test.:443").unwrap(),
            "api.test:443 false"
        );
        assert_eq!(
            target("CONNECT [::ffff:10.0.0.1]:22").unwrap(),
            "10.0.0.1:22 false"
        );
        assert_eq!(
            target("GET http://api.test/a").unwrap(),
            "api.test:80 false"
        );
        assert_eq!(
            target("GET https://api.test/a").unwrap(),
            "api.test:443 true"
        );
        for line in [
            "CONNECT api.test",
            "CONNECT api.test:65979",
            "CONNECT 0x7f.1:80",
            "CONNECT 2130706433:80",
            "GET /a",
            "GET ftp://api.test/",
            "GET http://api.test@other.test/",
            "GET http://api.test:80@api.test/",
        ] {
            assert_eq!(target(line), None, "{line}");
        }
    }

    #[test]
    fn every_host_that_a_request_names_counts() {
        let passes = |line, hosts: &[&str]| {
            let headers: Vec<_> = hosts.iter().map(|host| ("host", *host)).collect();
            check_host(&api(), &request(line, &headers)).is_ok()
        };
        assert!(passes("GET /", &["API.test.:443"]));
        assert!(passes("GET https://api.test/", &[]));
        assert!(passes("OPTIONS *", &["api.test"]));
        assert!(!passes("GET *", &["api.test"]));
        assert!(!passes("GET /", &[]));
        assert!(!passes("GET /", &["api.test:8443"]));
        assert!(!passes("GET /", &["api.test", "other.test"]));
        assert!(!passes("GET https://other.test/", &["api.test"]));
        assert!(!passes("GET https://api.test/", &["other.test"]));
    }

    #[test]
    fn what_is_checked_is_what_is_sent() {
        let rules: [HttpRule; 2] =
            ["GET /public/**", "POST /a/*.json"].map(|it| it.parse().unwrap());
        let sent = |line, headers: &[(&str, &str)]| {
            let mut request = request(line, headers);
            check_rules(&rules.each_ref(), &mut request).ok()?;
            Some(request.uri.to_string())
        };
        assert_eq!(
            sent("GET //x/../public/./a?q=..", &[]).unwrap(),
            "/public/a?q=.."
        );
        assert_eq!(sent("GET /public/@s%2fp", &[]).unwrap(), "/public/@s%2fp");
        assert_eq!(sent("POST /a/b.json", &[]).unwrap(), "/a/b.json");
        for line in [
            "POST /public/a",
            "get /public/a",
            "GET /public/../private",
            "GET /public/%2e%2e/private",
            "GET /public/..%2fprivate",
            "GET /public/%252e%252e%252fprivate",
            "GET /public/a?%5Fmethod=DELETE",
            "POST /a/b%252Fc.json",
            "POST /a/delete;.json",
        ] {
            assert_eq!(sent(line, &[]), None, "{line}");
        }
        for name in ["X-HTTP-Method-Override", "x_http_method", "X-Original-URL"] {
            assert_eq!(sent("GET /public/a", &[(name, "DELETE")]), None, "{name}");
        }
    }

    #[test]
    fn no_query_value_is_recorded() {
        let uri = "/a?token=hunter2&bare&page=2".parse().unwrap();
        assert_eq!(recorded_path(&uri), "/a?token&page");
    }
}
