//! Secrets: where a placeholder becomes the real value, and which other credentials are refused.

use agentrt_policy::Secret;
use agentrt_policy::credential::{PLACEHOLDER_PREFIX, is_distinctive};
use agentrt_protocol::gate::Loan;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::Method;
use hyper::header::{AUTHORIZATION, HeaderValue, SEC_WEBSOCKET_PROTOCOL};
use hyper::http::request::Parts;
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::request::parameters;
use super::scrub::Scrubber;
use super::{Destination, Refusal};

/// Where services take a credential, besides the header that a binding names.
const CREDENTIAL_HEADERS: [&str; 10] = [
    "authorization",
    "cookie",
    "api-key",
    "apikey",
    "x-api-key",
    "x-goog-api-key",
    "x-auth-token",
    "x-access-token",
    "private-token",
    "job-token",
];
const CREDENTIAL_PARAMETERS: [&str; 7] = [
    "access_token",
    "oauth_token",
    "private_token",
    "client_secret",
    "api_key",
    "api-key",
    "apikey",
];
/// Google's services take their key as `?key=` too. Elsewhere that name is an ordinary one.
const GOOGLE_HEADER: &str = "x-goog-api-key";
/// The passwords that go with a token given as the user name. Any other could be a second token.
const DUMMY_PASSWORDS: [&str; 4] = ["", "x", "X", "x-oauth-basic"];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// The bindings, each with the values that have been lent for it. Each exec may bring another.
pub struct Vault(Vec<(Secret, Vec<Loan>)>);

/// A placeholder where it will not be swapped.
#[derive(Debug, PartialEq, Eq)]
pub struct Stray {
    pub env: String,
    pub place: &'static str,
}

impl Vault {
    pub fn new(bindings: Vec<Secret>) -> Self {
        Self(
            bindings
                .into_iter()
                .map(|secret| (secret, Vec::new()))
                .collect(),
        )
    }

    pub fn lend(&mut self, loan: Loan) -> Result<(), String> {
        let env = &loan.env;
        let binding = self.0.iter_mut().find(|(secret, _)| secret.env == *env);
        let (_, loans) = binding.ok_or_else(|| format!("no secret is bound to {env}"))?;
        if loan.value.is_empty() || loan.value.contains(char::is_control) {
            return Err(format!(
                "the secret {env} is empty or holds a control character; give it as one line"
            ));
        }
        loans.retain(|known| known.placeholder != loan.placeholder);
        loans.push(loan);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.loans().next().is_none()
    }

    /// Whether a value has been lent for `destination`. A binding without one is idle.
    pub fn binds(&self, destination: &Destination) -> bool {
        self.bound_to(destination).next().is_some()
    }

    /// Whether a binding names `destination`. Its value may yet be lent while a connection is open.
    pub fn may_bind(&self, destination: &Destination) -> bool {
        let mut hosts = self.0.iter().flat_map(|(secret, _)| &secret.hosts);
        hosts.any(|rule| destination.is_under(rule))
    }

    /// Adds each secret of `destination`, as a server might spell it. A value such as `none` is left
    /// out, since replacing it would corrupt downloads.
    pub fn teach(&self, destination: &Destination, scrubber: &mut Scrubber) {
        let loans = self.bound_to(destination).map(|(_, loan)| loan);
        for Loan {
            value, placeholder, ..
        } in loans.filter(|loan| is_distinctive(&loan.value))
        {
            let in_url = utf8_percent_encode(value, RESERVED).to_string();
            let in_json = value.replace('\\', "\\\\").replace('"', "\\\"");
            for spelling in [value.clone(), in_url, in_json.replace('/', "\\/"), in_json] {
                scrubber.replace(spelling, placeholder.clone());
            }
        }
    }

    /// The secrets whose placeholders are in `text`.
    pub fn named_in<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = &'a str> {
        let any = memmem::find(text, PLACEHOLDER_PREFIX.as_bytes()).is_some();
        let held =
            move |loan: &Loan| any && memmem::find(text, loan.placeholder.as_bytes()).is_some();
        self.loans()
            .filter(move |(_, loan)| held(loan))
            .map(|(_, loan)| loan.env.as_str())
    }

    /// The placeholders in the head of a request. After [`Self::swap`], those that are left.
    pub fn strays(&self, request: &Parts) -> Vec<Stray> {
        let mut strays = Vec::new();
        let mut search = |text: &[u8], place| {
            strays.extend(self.named_in(text).map(|env| Stray {
                env: env.into(),
                place,
            }));
        };
        let target = request.uri.path_and_query().map_or("", |it| it.as_str());
        search(target.as_bytes(), "a URL");
        for value in request.headers.values() {
            let pair = value.to_str().ok().and_then(basic);
            search(
                pair.as_ref().map_or(value.as_bytes(), String::as_bytes),
                "a header",
            );
        }
        strays.dedup();
        strays
    }

    /// Refuses a request to a bound host that carries another's credential. If it will travel over
    /// `verified` TLS, puts in the real value, and teaches `scrubber` the form that it took.
    pub fn swap(
        &self,
        destination: &Destination,
        request: &mut Parts,
        verified: bool,
        scrubber: &mut Scrubber,
    ) -> Result<(), Refusal> {
        let bound: Vec<_> = self.bound_to(destination).collect();
        if bound.is_empty() {
            return Ok(());
        }
        self.check_other_places(&bound, request)?;
        for (name, value) in &mut request.headers {
            let plain_name = name.as_str().replace('_', "-");
            let named = |secret: &Secret| header(secret).replace('_', "-") == plain_name;
            let for_credentials = CREDENTIAL_HEADERS.contains(&plain_name.as_str())
                || bound.iter().any(|(secret, _)| named(secret));
            if !for_credentials || value.is_empty() {
                continue;
            }
            let foreign = || Refusal::ForeignCredential(format!("the {name} header"));
            let text = value.to_str().map_err(|_| foreign())?;
            let ours = |(secret, loan)| Some((secret, loan, with_real_value(text, loan)?));
            let (secret, loan, real) = self.loans().find_map(ours).ok_or_else(foreign)?;
            // A service that names a header often takes a Bearer token too, and its clients differ.
            if verified
                && (header(secret) == name || name == AUTHORIZATION)
                && secret.hosts.iter().any(|it| destination.is_under(it))
            {
                if !real.contains(&loan.value) {
                    scrubber.replace(last_word(&real), last_word(text));
                } else if !is_distinctive(&loan.value) && real != loan.value {
                    // After its scheme, even a short value is an echo.
                    scrubber.replace(real.clone(), text.to_owned());
                }
                *value = HeaderValue::try_from(real).map_err(|_| foreign())?;
                value.set_sensitive(true);
            }
        }
        Ok(())
    }

    fn check_other_places(
        &self,
        bound: &[(&Secret, &Loan)],
        request: &Parts,
    ) -> Result<(), Refusal> {
        if request.method == Method::TRACE {
            return Err(Refusal::Ambiguous("TRACE would echo a secret"));
        }
        let google = bound
            .iter()
            .any(|(secret, _)| header(secret) == GOOGLE_HEADER);
        for (name, value) in parameters(&request.uri) {
            let for_credentials = CREDENTIAL_PARAMETERS.contains(&name.as_str())
                || google && matches!(name.as_str(), "key" | "$key");
            if for_credentials && !self.loans().any(|(_, loan)| loan.placeholder == value) {
                return Err(Refusal::ForeignCredential(format!("the {name} parameter")));
            }
        }
        // Browsers cannot set a WebSocket's headers, so some services take a key as a subprotocol.
        let protocols = request.headers.get_all(SEC_WEBSOCKET_PROTOCOL);
        if protocols
            .iter()
            .any(|value| memmem::find(value.as_bytes(), b"api-key").is_some())
        {
            return Err(Refusal::ForeignCredential("a WebSocket subprotocol".into()));
        }
        Ok(())
    }

    fn loans(&self) -> impl Iterator<Item = (&Secret, &Loan)> {
        let bindings = self.0.iter();
        bindings.flat_map(|(secret, loans)| loans.iter().map(move |loan| (secret, loan)))
    }

    fn bound_to(&self, destination: &Destination) -> impl Iterator<Item = (&Secret, &Loan)> {
        self.loans()
            .filter(|(secret, _)| secret.hosts.iter().any(|rule| destination.is_under(rule)))
    }
}

fn header(secret: &Secret) -> &str {
    secret.header.as_deref().unwrap_or("authorization")
}

/// The `user:password` of a Basic credential.
fn basic(credential: &str) -> Option<String> {
    let (scheme, encoded) = credential.split_once(' ')?;
    let pair = scheme
        .eq_ignore_ascii_case("basic")
        .then(|| BASE64.decode(encoded.trim()))?;
    String::from_utf8(pair.ok()?).ok()
}

/// `credential` with the loan's value, if it is the loan's placeholder and nothing more: alone,
/// after a scheme such as Bearer, or as one half of a Basic pair.
fn with_real_value(
    credential: &str,
    Loan {
        placeholder, value, ..
    }: &Loan,
) -> Option<String> {
    if let Some(pair) = basic(credential) {
        let pair = match pair.split_once(':')? {
            (user, password) if password == placeholder && !could_be_token(user) => {
                format!("{user}:{value}")
            }
            (user, password) if user == placeholder && DUMMY_PASSWORDS.contains(&password) => {
                format!("{value}:{password}")
            }
            _ => return None,
        };
        return Some(format!("Basic {}", BASE64.encode(pair)));
    }
    let scheme = credential.strip_suffix(placeholder.as_str())?;
    let word = |word: &str| {
        word.len() <= 16
            && word
                .bytes()
                .all(|it| it.is_ascii_alphabetic() || it == b'-')
    };
    (scheme.is_empty() || scheme.strip_suffix(' ').is_some_and(word))
        .then(|| format!("{scheme}{value}"))
}

/// Some services take the user name for the token, and ignore the password.
fn could_be_token(user: &str) -> bool {
    user.len() >= 32 && !user.contains('@')
}

fn last_word(text: &str) -> String {
    text.rsplit(' ').next().unwrap_or(text).into()
}

#[cfg(test)]
mod tests;
