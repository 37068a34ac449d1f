//! Keeps credentials out of the environment. A profile's secret becomes a placeholder, and any
//! other variable that looks like a credential is removed. The record gives names alone.

use std::collections::BTreeMap;

use agentrt_policy::Profile;
use agentrt_protocol::gate::{Loan, PLACEHOLDER_PREFIX};
use oci_spec::runtime::Process;
use ring::hmac;

use super::Context;
use super::environment::{Environment, WITHHELD};
use crate::change::Changes;
use crate::error::{Error, refuse};
use crate::facts::Engine;

/// A word of a name that ends in one of these, as in `GITHUB_TOKEN` and `PGPASSWORD`.
const ENDINGS: &[&str] = &[
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "ACCESSKEY",
    "SECRETKEY",
    "PRIVATEKEY",
    "CREDENTIAL",
    "CREDENTIALS",
];
/// A whole word of a name that has others, as in `OPENAI_API_KEY` and `MYSQL_PWD`.
const WORDS: &[&str] = &[
    "KEY", "PASS", "PWD", "PAT", "AUTH", "CREDS", "COOKIE", "JWT", "BEARER", "DSN",
];
/// How the tokens of well-known services begin.
const TOKEN_STARTS: &[&str] = &[
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "sk-",
    "sk_live_",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
    "hf_",
    "npm_",
    "pypi-",
    "eyJ",
];
/// A shorter value would turn up in other text by chance.
const DISTINCTIVE: usize = 8;

pub(super) fn placeholder(salt: &str, name: &str, value: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, salt.as_bytes());
    let tag = hmac::sign(&key, format!("{name}={value}").as_bytes());
    let digits = tag.as_ref()[..16].iter().map(|byte| format!("{byte:02x}"));
    PLACEHOLDER_PREFIX.to_owned() + &digits.collect::<String>()
}

pub(super) fn withhold(
    process: &mut Process,
    env: &mut Environment,
    context: &Context,
    from_files: &BTreeMap<String, String>,
    changes: &mut Changes,
) -> Vec<Loan> {
    let loans = lend(env, context, from_files, changes);
    for loan in loans.iter().filter(|loan| loan.value.len() >= DISTINCTIVE) {
        replace_copies(loan, process, env, changes);
    }
    let kept = |name: &String| context.keep_env.contains(name);
    let is_placeholder = |value: &str| value.starts_with(PLACEHOLDER_PREFIX);
    let found = env.0.iter().filter(|(name, value)| {
        !kept(name)
            && !is_placeholder(value)
            && (names_a_credential(name) || holds_a_credential(value))
    });
    for name in found.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        let reason =
            "it looks like a credential; bind it in `secrets`, or list it in process.keep_env";
        env.remove(&name, reason, changes);
    }
    loans
}

fn lend(
    env: &mut Environment,
    context: &Context,
    from_files: &BTreeMap<String, String>,
    changes: &mut Changes,
) -> Vec<Loan> {
    let mut loans = Vec::new();
    for name in context.secrets.iter().map(|secret| &secret.env) {
        let passed = env
            .get(name)
            .filter(|it| !it.is_empty() && !it.starts_with(PLACEHOLDER_PREFIX));
        let (placeholder, value) = match (context.placeholders.get(name), passed) {
            (Some(placeholder), _) => (placeholder.clone(), from_files.get(name).cloned()),
            (None, Some(value)) => (placeholder(&context.salt, name, value), Some(value.into())),
            (None, None) => continue,
        };
        env.set(
            name,
            &placeholder,
            "the gate puts the real value in, for its hosts alone",
            changes,
        );
        loans.extend(value.map(|value| Loan {
            env: name.clone(),
            placeholder,
            value,
        }));
    }
    loans
}

/// The same token is often passed twice: under a second name, or on the command line.
fn replace_copies(
    loan: &Loan,
    process: &mut Process,
    env: &mut Environment,
    changes: &mut Changes,
) {
    let mut replace = |path: String, text: &mut String| {
        if text.contains(&loan.value) {
            *text = text.replace(&loan.value, &loan.placeholder);
            let reason = format!("it held the value of {}", loan.env);
            changes.record(&path, WITHHELD, "the same, with the placeholder", &reason);
        }
    };
    for (name, value) in &mut env.0 {
        replace(format!("process.env[{name}]"), value);
    }
    let mut args = process.args().clone().unwrap_or_default();
    for (index, argument) in args.iter_mut().enumerate() {
        replace(format!("process.args[{index}]"), argument);
    }
    process.set_args(Some(args));
}

fn names_a_credential(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    // git fails if one of its numbered settings is missing.
    if name.starts_with("GIT_CONFIG_KEY_") {
        return false;
    }
    let words: Vec<_> = name
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|it| !it.is_empty())
        .collect();
    words.iter().any(|word| {
        ENDINGS.iter().any(|ending| word.ends_with(ending))
            || words.len() > 1 && WORDS.contains(word)
    })
}

fn holds_a_credential(value: &str) -> bool {
    let is_token = value.len() >= 20
        && TOKEN_STARTS.iter().any(|start| value.starts_with(start))
        && value
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte));
    let has_password = |rest: &str| {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(login, _)| {
            !login.contains(PLACEHOLDER_PREFIX)
                && (login.contains(':') || holds_a_credential(login))
        })
    };
    is_token || value.contains("PRIVATE KEY-----") || value.split("://").skip(1).any(has_password)
}

/// A secret that the profile states, and nobody supplies, is a mistake. Not so in a pod, whose
/// containers share one profile and each have variables of their own.
pub(crate) fn require_secrets(
    process: &Process,
    profile: &Profile,
    engine: Engine,
) -> Result<(), Error> {
    let env = Environment::of(process);
    let absent = |name| env.get(name).is_none_or(str::is_empty);
    match profile
        .secrets
        .iter()
        .find(|secret| !secret.optional && absent(&secret.env))
    {
        Some(secret) if !matches!(engine, Engine::Kubernetes { .. }) => refuse(
            format!("to start without the secret {}", secret.env),
            "the profile binds it, and it has no value",
            "pass the variable, or give the binding a from_file",
        ),
        _ => Ok(()),
    }
}
