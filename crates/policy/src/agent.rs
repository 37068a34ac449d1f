//! An agent's file: how one coding agent is started, and what it needs of its user's.

use std::path::PathBuf;

use serde_json::Value;

use crate::document::Node;
use crate::draft::{Expand, Grant};
use crate::error::Error;
use crate::profile::Profile;
use crate::rule::Rule;
use crate::values;

const KEYS: &[&str] = &[
    "version",
    "program",
    "install",
    "arguments",
    "allow",
    "settings",
    "moved",
    "variables",
    "set",
    "without_credentials",
    "takes_all_credentials",
    "credentials",
    "credentials.secret",
    "credentials.from",
    "credentials.set",
    "credentials.write",
    "credentials.login",
    "credentials.login.expires",
    "credentials.login.claims",
    "credentials.login.renew",
];

#[derive(Default)]
pub struct Agent {
    pub name: String,
    pub program: String,
    /// The command that installs it.
    pub install: Option<String>,
    /// They come before the user's.
    pub arguments: Vec<String>,
    /// What is copied from the user's home.
    pub settings: Vec<Part>,
    /// Variables by which the user may have moved a directory of the home, each with that.
    pub moved: Vec<(String, PathBuf)>,
    pub variables: Vec<(String, String)>,
    pub set: Files,
    /// What a user without a credential should do.
    pub without_credentials: Option<String>,
    /// Whether it gets each credential that the user has, and not only the first.
    pub takes_all_credentials: bool,
    pub credentials: Vec<Credential>,
    grant: Grant,
}

/// Files of the home, in JSON or TOML, each with keys and their values.
pub type Files = Vec<(PathBuf, Value)>;

/// `PATH` or `PATH#KEY`: a file or a directory of the home, or one value of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub path: PathBuf,
    /// A JSON pointer, or the name of a variable in an environment file.
    pub key: Option<String>,
}

#[derive(Default)]
pub struct Credential {
    /// The variable that one of the agent's presets binds.
    pub secret: String,
    /// The first of these that has a value counts.
    pub from: Vec<Origin>,
    /// Keys that are laid over what the files hold.
    pub set: Files,
    /// Files that are replaced whole.
    pub write: Files,
    pub login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Variable(String),
    File(Part),
}

/// Marks an access token that expires, and that the host's own program renews.
#[derive(Default)]
pub struct Login {
    /// A pointer to when it expires, in seconds or milliseconds since 1970.
    pub expires: Option<String>,
    /// If the agent decodes its token: the claims of the JWT that it gets in its place.
    pub claims: Option<Value>,
    /// The cure for an expired one.
    pub renew: String,
}

impl Agent {
    pub(crate) fn read(name: &str, root: &Node, expand: Expand) -> Result<Self, Error> {
        let mut agent = Self {
            name: name.into(),
            program: name.into(),
            ..Self::default()
        };
        let mut grants = Vec::new();
        let mut credentials = Vec::new();
        for node in root.entries()? {
            match node.key() {
                "version" => {}
                "program" => agent.program = node.parse(text)?,
                "install" => agent.install = Some(node.parse(text)?),
                "arguments" => {
                    node.replace(&mut agent.arguments, |it| Ok(it.verbatim()?.into()))?
                }
                "allow" => node.list(&mut grants, expand)?,
                "settings" => node.list(&mut agent.settings, part)?,
                "moved" => agent.moved = by_variable(&node, values::home_path)?,
                "variables" => agent.variables = by_variable(&node, |value| Ok(value.into()))?,
                "set" => agent.set = files(&node)?,
                "without_credentials" => agent.without_credentials = Some(node.parse(text)?),
                "takes_all_credentials" => agent.takes_all_credentials = node.flag()?,
                "credentials" => credentials = node.items()?,
                _ => return Err(node.unknown(KEYS)),
            }
        }
        agent.grant.extend(grants);
        for node in credentials {
            let credential = Credential::read(&node)?;
            if agent
                .grant
                .secrets
                .iter()
                .all(|it| it.env != credential.secret)
            {
                return Err(node.error(format!(
                    "no preset in `allow` binds {}; write one with [[secrets]], and list it there",
                    credential.secret
                )));
            }
            agent.credentials.push(credential);
        }
        Ok(agent)
    }

    /// `profile` with the agent's hosts, and with the bindings of the secrets that are `lent`.
    ///
    /// A host whose secrets are all missing is left out. The gate would let any key through to it, so
    /// the workload could upload to a stranger's account there.
    pub fn added_to(&self, profile: Profile, lent: &[&str]) -> Profile {
        let all = self.grant.secrets.iter().cloned();
        let (secrets, idle): (Vec<_>, Vec<_>) = all.partition(|it| {
            self.credentials.is_empty() || !it.optional || lent.contains(&it.env.as_str())
        });
        let is_needed = |rule: &Rule| {
            secrets.iter().any(|it| it.hosts.contains(rule))
                || idle.iter().all(|it| !it.hosts.contains(rule))
        };
        let rules = self.grant.rules.iter().filter(|it| is_needed(it));
        let http = self.grant.http.iter().filter(|it| is_needed(&it.host));
        profile.with(Grant {
            rules: rules.cloned().collect(),
            http: http.cloned().collect(),
            secrets,
            presets: self.grant.presets.clone(),
        })
    }
}

impl Credential {
    fn read(table: &Node) -> Result<Self, Error> {
        let mut credential = Self::default();
        for node in table.entries()? {
            match node.key() {
                "credentials.secret" => credential.secret = node.parse(values::variable)?,
                "credentials.from" => node.list(&mut credential.from, origin)?,
                "credentials.set" => credential.set = files(&node)?,
                "credentials.write" => credential.write = files(&node)?,
                "credentials.login" => credential.login = Some(Login::read(&node)?),
                _ => return Err(node.unknown(KEYS)),
            }
        }
        if credential.secret.is_empty() {
            return Err(table.error("give secret = \"API_KEY\", a variable that a preset binds"));
        } else if credential.from.is_empty() {
            credential
                .from
                .push(Origin::Variable(credential.secret.clone()));
        }
        if credential.login.is_some() && !matches!(credential.from[..], [Origin::File(_)]) {
            return Err(
                table.error("a login comes from one file: write from = [\"PATH#/POINTER\"]")
            );
        }
        Ok(credential)
    }
}

impl Login {
    fn read(table: &Node) -> Result<Self, Error> {
        let mut login = Self {
            renew: "log in again outside the sandbox".into(),
            ..Self::default()
        };
        for node in table.entries()? {
            match node.key() {
                "credentials.login.expires" => login.expires = Some(node.parse(text)?),
                "credentials.login.claims" => login.claims = Some(node.json()?),
                "credentials.login.renew" => login.renew = node.parse(text)?,
                _ => return Err(node.unknown(KEYS)),
            }
        }
        Ok(login)
    }
}

fn text(value: &str) -> Result<String, Error> {
    match value {
        "" => Err(Error::new("this is empty; fill it in, or remove the key")),
        value => Ok(value.into()),
    }
}

fn part(text: &str) -> Result<Part, Error> {
    let (path, key) = text.split_once('#').unwrap_or((text, ""));
    Ok(Part {
        path: values::home_path(path)?,
        key: (!key.is_empty()).then(|| key.into()),
    })
}

fn origin(text: &str) -> Result<Origin, Error> {
    match text.strip_prefix('$') {
        Some(name) => values::variable(name).map(Origin::Variable),
        None if text.contains('#') => part(text).map(Origin::File),
        // Not repeated: it may be the key itself.
        None => Err(Error::new(
            "write where the value is, as \"$VARIABLE\" or \"PATH#/POINTER\"",
        )),
    }
}

fn by_variable<T>(
    table: &Node,
    parse: impl Fn(&str) -> Result<T, Error>,
) -> Result<Vec<(String, T)>, Error> {
    let pair = |node: &Node| {
        let name = values::variable(node.name()).map_err(|error| table.place(error))?;
        Ok((name, node.parse(&parse)?))
    };
    table.entries()?.iter().map(pair).collect()
}

fn files(table: &Node) -> Result<Files, Error> {
    let file = |node: &Node| {
        let path = values::home_path(node.name()).map_err(|error| node.place(error))?;
        node.entries()?;
        Ok((path, node.json()?))
    };
    table.entries()?.iter().map(file).collect()
}
