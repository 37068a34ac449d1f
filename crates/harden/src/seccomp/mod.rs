//! One filter that allows only what both the engine's and ours allow. Stacked, the engine's errno
//! would win over our listener, and hide denials from the log.

mod condition;
mod engine;

use std::collections::{BTreeMap, BTreeSet};

use agentrt_policy::Profile;
use agentrt_policy::seccomp::{ENOSYS, EPERM, WORKLOAD};
use oci_spec::runtime::{Linux, LinuxSeccomp, LinuxSeccompAction, LinuxSyscall};

use crate::change::Changes;
use crate::error::Error;
use condition::{AllOf, AnyOf, Condition};

/// A call goes through if `allow` holds and `deny` does not.
#[derive(Clone, Debug, Default)]
struct Verdict {
    allow: AnyOf,
    deny: AnyOf,
    errno: Option<u32>,
}

pub(crate) fn force_filter(
    linux: &mut Linux,
    profile: &Profile,
    changes: &mut Changes,
) -> Result<(), Error> {
    let mut calls = ours(profile.process.ptrace);
    if let Some(section) = linux.seccomp() {
        let engine = engine::Filter::read(section)?;
        for (name, verdict) in &mut calls {
            verdict.narrow(&engine.verdict(name));
        }
    }
    let section = section(&calls);
    if linux.seccomp().as_ref() != Some(&section) {
        let from = if linux.seccomp().is_some() {
            "the engine's filter"
        } else {
            "unconfined"
        };
        let allowed = calls
            .values()
            .filter(|verdict| !verdict.allow.is_empty())
            .count();
        let reason = "only calls that both the engine and agentrt allow go through";
        changes.record(
            "linux.seccomp",
            from,
            format!("an allowlist of {allowed} calls"),
            reason,
        );
    }
    linux.set_seccomp(Some(section));
    Ok(())
}

/// What a workload gets if its engine and its profile say nothing.
pub fn own_filter() -> LinuxSeccomp {
    section(&ours(false))
}

fn ours(ptrace: bool) -> BTreeMap<&'static str, Verdict> {
    let mut calls: BTreeMap<_, Verdict> = BTreeMap::new();
    for entry in WORKLOAD {
        let conditions: AllOf = entry.when.iter().map(Condition::listed).collect();
        for name in entry.names {
            let verdict = calls.entry(*name).or_default();
            if entry.errno.is_some() {
                verdict.deny.insert(conditions.clone());
                verdict.errno = entry.errno;
            } else if ptrace || !entry.ptrace {
                verdict.allow.insert(conditions.clone());
            }
        }
    }
    calls
}

impl Verdict {
    fn narrow(&mut self, other: &Self) {
        if self.allow.is_empty() {
            return;
        }
        self.allow = condition::both(&self.allow, &other.allow);
        self.deny.extend(other.deny.iter().cloned());
        if self.allow.is_empty() || self.deny.contains(&AllOf::new()) {
            *self = Self {
                errno: other.errno,
                ..Self::default()
            };
        } else if !other.deny.is_empty() {
            self.errno = other.errno;
        }
    }
}

/// The OCI form, with the calls that share a rule under one entry.
fn section(calls: &BTreeMap<&str, Verdict>) -> LinuxSeccomp {
    let always = AllOf::new();
    let mut rules: BTreeMap<(Option<u32>, &AllOf), BTreeSet<&str>> = BTreeMap::new();
    for (name, verdict) in calls {
        let errno = Some(verdict.errno.unwrap_or(EPERM));
        let mut add =
            |errno, conditions| rules.entry((errno, conditions)).or_default().insert(name);
        if verdict.allow.is_empty() {
            add(errno, &always);
            continue;
        }
        verdict
            .allow
            .iter()
            .for_each(|conditions| _ = add(None, conditions));
        verdict
            .deny
            .iter()
            .for_each(|conditions| _ = add(errno, conditions));
    }
    let rule = |((errno, conditions), names): ((Option<u32>, &AllOf), BTreeSet<&str>)| {
        let action = errno.map_or(LinuxSeccompAction::ScmpActAllow, |_| {
            LinuxSeccompAction::ScmpActErrno
        });
        let arguments =
            (!conditions.is_empty()).then(|| conditions.iter().map(Into::into).collect());
        let mut rule = LinuxSyscall::default();
        rule.set_names(names.into_iter().map(Into::into).collect());
        rule.set_action(action)
            .set_errno_ret(errno)
            .set_args(arguments);
        rule
    };
    let mut section = LinuxSeccomp::default();
    section
        .set_default_action(LinuxSeccompAction::ScmpActErrno)
        .set_default_errno_ret(Some(ENOSYS))
        .set_syscalls(Some(rules.into_iter().map(rule).collect()));
    section
}
