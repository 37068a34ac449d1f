//! Finding the credentials that the user has for an agent.

use std::env;
use std::fs;

use agentrt_policy::agent::{Agent, Credential, Origin, Part};
use agentrt_policy::credential::PLACEHOLDER_PREFIX;
use anyhow::Result;

use crate::login::HostLogin;
use crate::settings::read_json;
use crate::template::look_up;
use crate::user::User;

/// A value that starts so only stands for a key, as `{env:NAME}` does in opencode's settings.
const NO_VALUES: [&str; 3] = [PLACEHOLDER_PREFIX, "{", "${"];

pub(crate) struct Found<'a> {
    pub credential: &'a Credential,
    pub value: Secret,
}

pub(crate) enum Secret {
    /// It becomes the value of the variable that is bound.
    Key(String),
    Login(HostLogin),
}

/// Fails if the login that would be used has expired. Falling back on a key would bill another account.
pub(crate) fn find<'a>(agent: &'a Agent, user: &User) -> Result<Vec<Found<'a>>> {
    let mut found: Vec<Found> = Vec::new();
    for credential in &agent.credentials {
        let is_supplied =
            |it: &Found| !agent.takes_all_credentials || it.credential.secret == credential.secret;
        if found.iter().any(is_supplied) {
            continue;
        }
        let value = match (&credential.login, &credential.from[..]) {
            (Some(login), [Origin::File(part)]) => {
                HostLogin::open(user, part, login)?.map(Secret::Login)
            }
            (_, origins) => origins
                .iter()
                .find_map(|it| value_at(it, user))
                .map(Secret::Key),
        };
        found.extend(value.map(|value| Found { credential, value }));
    }
    Ok(found)
}

fn value_at(origin: &Origin, user: &User) -> Option<String> {
    let value = match origin {
        Origin::Variable(name) => env::var(name).ok()?,
        Origin::File(Part { path, key }) => match key.as_deref()? {
            pointer if pointer.starts_with('/') => look_up(&read_json(&user.file(path))?, pointer)?
                .as_str()?
                .into(),
            name => assigned(
                &agentrt_policy::decode(&fs::read(user.file(path)).ok()?),
                name,
            )?
            .into(),
        },
    };
    Some(value.trim().to_owned())
        .filter(|it| !it.is_empty() && !NO_VALUES.iter().any(|start| it.starts_with(start)))
}

/// The last value that an environment file gives `name`. A key has no spaces, so a comment ends it.
fn assigned<'a>(file: &'a str, name: &str) -> Option<&'a str> {
    file.lines().rev().find_map(|line| {
        let (left, value) = line.split_once('=')?;
        let is_named = left.trim().trim_start_matches("export ").trim() == name;
        Some(
            value
                .split_whitespace()
                .next()
                .filter(|_| is_named)?
                .trim_matches(['"', '\'']),
        )
    })
}

/// What to tell a user who has none.
pub(crate) fn cure(agent: &Agent) -> String {
    let origins = agent.credentials.iter().flat_map(|it| &it.from);
    let variables = origins.filter_map(|origin| match origin {
        Origin::Variable(name) => Some(name.as_str()),
        Origin::File(_) => None,
    });
    let set = || format!("set {}", Vec::from_iter(variables).join(" or "));
    agent.without_credentials.clone().unwrap_or_else(set)
}

#[test]
fn an_environment_file_is_read_as_people_write_it() {
    for file in [
        "KEY=v",
        "export KEY = \"v\" # mine",
        "KEY=old\n# KEY=no\nKEY='v'\nOTHER_KEY=no",
    ] {
        assert_eq!(assigned(file, "KEY"), Some("v"), "{file}");
    }
    assert_eq!(assigned("KEY=", "KEY"), None);
}
