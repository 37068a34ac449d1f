//! Reads the engine's seccomp section.

use std::collections::HashMap;

use oci_spec::runtime::{LinuxSeccomp, LinuxSeccompAction as Action, LinuxSyscall};
use syscalls::Sysno;

use super::condition::{AllOf, AnyOf, Condition, Test};
use super::{ENOSYS, EPERM, Verdict};
use crate::error::{Error, refuse};

const CURE: &str = "use a seccomp profile that only allows and denies, or the engine's default";

pub(super) struct Filter<'a> {
    calls: HashMap<&'a str, Verdict>,
    /// `None` where the default is to allow.
    default_errno: Option<u32>,
    /// The highest number that the section names.
    newest: i32,
}

impl<'a> Filter<'a> {
    pub fn read(section: &'a LinuxSeccomp) -> Result<Self, Error> {
        let default_errno = errno(
            section.default_action(),
            section.default_errno_ret(),
            "default",
        )?;
        let mut calls: HashMap<_, Verdict> = HashMap::new();
        for rule in section.syscalls().iter().flatten() {
            let first = rule.names().first().map_or("nothing", String::as_str);
            let errno = errno(rule.action(), rule.errno_ret(), first)?;
            let alternatives = alternatives(rule, first)?;
            for name in rule.names() {
                let verdict = calls.entry(name.as_str()).or_default();
                if errno.is_some() {
                    verdict.deny.extend(alternatives.iter().cloned());
                    verdict.errno = errno;
                } else {
                    verdict.allow.extend(alternatives.iter().cloned());
                }
            }
        }
        // `iter` stops short of the last call.
        let newest = Sysno::iter()
            .chain([Sysno::last()])
            .filter(|call| calls.contains_key(call.name()))
            .last()
            .map_or(0, |call| call.id());
        Ok(Self {
            calls,
            default_errno,
            newest,
        })
    }

    pub fn verdict(&self, name: &str) -> Verdict {
        let mut verdict = self.calls.get(name).cloned().unwrap_or_default();
        match self.default_errno {
            None => verdict.allow = [AllOf::new()].into(),
            // Podman's profile allows and denies `setns`, for one. libseccomp keeps the first rule,
            // and we keep the denial.
            Some(_) if verdict.errno.is_some() => {}
            // As under runc, a call newer than the profile seems not to exist, so programs fall back.
            Some(_) if number(name) > Some(self.newest) => verdict.errno = Some(ENOSYS),
            errno => verdict.errno = errno,
        }
        verdict
    }
}

fn number(name: &str) -> Option<i32> {
    name.parse().ok().map(|call: Sysno| call.id())
}

/// The errno with which `action` denies, or `None` if it allows. A kill becomes an errno too.
fn errno(action: Action, errno: Option<u32>, subject: &str) -> Result<Option<u32>, Error> {
    let what = || format!("the seccomp rule for {subject}");
    match (action, errno.unwrap_or(EPERM)) {
        (Action::ScmpActAllow | Action::ScmpActLog, _) => Ok(None),
        (Action::ScmpActNotify | Action::ScmpActTrace, _) => refuse(
            what(),
            "it hands calls to another program, and only the warden may answer them",
            CURE,
        ),
        (Action::ScmpActErrno, errno @ 1..4096) => Ok(Some(errno)),
        (Action::ScmpActErrno, errno) => refuse(what(), format!("{errno} is not an errno"), CURE),
        _ => Ok(Some(EPERM)),
    }
}

fn alternatives(rule: &LinuxSyscall, subject: &str) -> Result<AnyOf, Error> {
    let all: AllOf = rule.args().iter().flatten().map(Condition::from).collect();
    if all.iter().any(|condition| condition.argument > 5) {
        return refuse(
            format!("the seccomp rule for {subject}"),
            "a call has six arguments, 0 to 5",
            CURE,
        );
    }
    // One argument cannot equal two values. runc reads such a rule as a list of alternatives.
    let equalities = all.iter().filter(|condition| condition.test == Test::Equal);
    let arguments: Vec<_> = equalities.map(|condition| condition.argument).collect();
    if arguments.windows(2).any(|pair| pair[0] == pair[1]) {
        return Ok(all
            .into_iter()
            .map(|condition| [condition].into())
            .collect());
    }
    Ok([all].into())
}
