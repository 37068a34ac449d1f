//! Keeps credentials out of the environment. A profile's secret becomes a placeholder, and any
//! other variable that looks like a credential is removed. The record gives names alone.

use std::collections::BTreeMap;

use agentrt_policy::Profile;
use agentrt_policy::credential::{
    Detector, PLACEHOLDER_PREFIX, is_credential, without_credentials,
};
use agentrt_protocol::gate::Loan;
use oci_spec::runtime::Process;
use ring::hmac;

use super::Context;
use super::environment::{Environment, WITHHELD};
use crate::change::{Changes, Loss};
use crate::error::{Error, refuse};
use crate::facts::Engine;

const LOOKS_LIKE_ONE: &str =
    "it looks like a credential; bind it in `secrets`, or list it in process.keep_env";

/// What the workload holds in place of the secret `name`. It tells nothing of `value`.
pub fn placeholder(salt: &str, name: &str, value: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, salt.as_bytes());
    let tag = hmac::sign(&key, format!("{name}={value}").as_bytes());
    PLACEHOLDER_PREFIX.to_owned() + &hex::encode(&tag.as_ref()[..16])
}

pub(super) fn withhold(
    process: &mut Process,
    env: &mut Environment,
    context: &Context,
    from_files: &BTreeMap<String, String>,
    changes: &mut Changes,
) -> Vec<Loan> {
    let loans = lend(env, context, from_files, changes);
    for loan in &loans {
        replace_copies(loan, process, env, changes);
    }
    let mut found = env.0.clone();
    found.retain(|(name, value)| !context.keep_env.contains(name) && is_withheld(name, value));
    for (name, value) in found {
        match without_gits_credentials(&name, &value) {
            Some(rest) => env.set(&name, &rest, LOOKS_LIKE_ONE, changes),
            None => env.remove(&name, LOOKS_LIKE_ONE, changes),
        }
        changes.mark(Loss::Notable);
    }
    loans
}

fn is_gits_setting(name: &str) -> bool {
    [
        "GIT_CONFIG_KEY_",
        "GIT_CONFIG_VALUE_",
        "GIT_CONFIG_PARAMETERS",
    ]
    .iter()
    .any(|start| name.starts_with(start))
}

fn is_withheld(name: &str, value: &str) -> bool {
    is_credential(if is_gits_setting(name) { "" } else { name }, value)
}

/// git dies if one of its numbered settings is missing, or has no section. So those are cut, and
/// never removed.
fn without_gits_credentials(name: &str, value: &str) -> Option<String> {
    let rest = is_gits_setting(name).then(|| without_credentials(value))?;
    let is_a_key = rest
        .split_once('.')
        .is_some_and(|(section, _)| !section.is_empty())
        && !rest.ends_with('.');
    match name.starts_with("GIT_CONFIG_KEY_") && !is_a_key {
        true => Some("agentrt.withheld".into()),
        false => Some(rest),
    }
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
    let detector = Detector::new([(loan.value.as_str(), loan.placeholder.as_str())]);
    let mut replace = |path: String, text: &mut String| {
        if let Some(lent) = detector.with_placeholders(text.as_bytes()) {
            *text = String::from_utf8_lossy(&lent).into();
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
