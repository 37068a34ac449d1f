//! For a helper of agentrt's own: giving up everything that it does not need, before it reads one hostile byte.

use std::collections::BTreeMap;
use std::io;

use agentrt_policy::seccomp::{Condition, Entry};
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use rustix::process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use crate::{Error, capabilities, step};

/// Credentials and Landlock belong to a thread, so each thread sees to its own.
#[derive(Clone)]
pub struct Confinement {
    user: Option<(u32, u32)>,
    filter: BpfProgram,
}

impl Confinement {
    /// `user` takes root's place, and `allowed` lists the system calls that are left.
    pub fn new(user: Option<(u32, u32)>, allowed: &[Entry]) -> Result<Self, Error> {
        let filter = compile(allowed).map_err(io::Error::other);
        let filter = step("compile a helper's seccomp filter", filter)?;
        Ok(Self { user, filter })
    }

    /// For a thread that runs nothing but our own code until [`Self::apply`] has given it the filter too.
    pub fn drop_privileges(&self) -> Result<(), Error> {
        drop_privileges(self.user)
    }

    /// The filter goes to every thread at once, as the kernel takes a while to compile it.
    pub fn apply(&self) -> Result<(), Error> {
        self.drop_privileges()?;
        let applied = seccompiler::apply_filter_all_threads(&self.filter);
        step(
            "install a helper's seccomp filter",
            applied.map_err(io::Error::other),
        )
    }
}

/// Leaves the calling thread as `user`, with no capability and no way to open a file.
pub fn drop_privileges(user: Option<(u32, u32)>) -> Result<(), Error> {
    step(
        "drop a helper's capabilities",
        capabilities::empty_bounding_set(),
    )?;
    if let Some((uid, gid)) = user {
        let uid = Uid::from_raw(uid);
        let gid = Gid::from_raw(gid);
        let changed = set_thread_groups(&[])
            .and_then(|()| set_thread_res_gid(gid, gid, gid))
            .and_then(|()| set_thread_res_uid(uid, uid, uid));
        step("change a helper's user", changed)?;
    }
    step(
        "drop a helper's capabilities",
        capabilities::empty_held_sets(),
    )?;
    // After the change of user, which resets the flag. It keeps the secrets out of core dumps,
    // and out of reach of other processes with this uid.
    let shielded = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    step("shield a helper's memory", shielded)?;
    forbid_every_path().map_err(|error| Error::NoLandlock(format!("no usable Landlock ({error})")))
}

/// A ruleset with no rule. The rights of later ABIs concern calls that the filter refuses whole.
fn forbid_every_path() -> Result<(), landlock::RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V2))?
        .create()?
        .restrict_self()
        .map(drop)
}

fn compile(allowed: &[Entry]) -> Result<BpfProgram, BackendError> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    for entry in allowed {
        let conditions = entry
            .when
            .iter()
            .map(condition)
            .collect::<Result<Vec<_>, _>>()?;
        for call in entry
            .names
            .iter()
            .filter_map(|name| name.parse::<syscalls::Sysno>().ok())
        {
            // To seccompiler, a call with no rules is always allowed.
            let alternatives = rules.entry(call.id().into()).or_default();
            if !conditions.is_empty() {
                alternatives.push(SeccompRule::new(conditions.clone())?);
            }
        }
    }
    let refuse = SeccompAction::Errno(libc::ENOSYS as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, refuse, SeccompAction::Allow, architecture)?.try_into()
}

/// Every argument that a helper's list tests is a C `int`, whose register's upper half may hold anything.
fn condition(listed: &Condition) -> Result<SeccompCondition, BackendError> {
    let operator = listed.mask.map_or(SeccompCmpOp::Eq, SeccompCmpOp::MaskedEq);
    SeccompCondition::new(
        listed.arg as u8,
        SeccompCmpArgLen::Dword,
        operator,
        listed.is,
    )
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::net::UnixDatagram;
    use std::thread;

    use agentrt_policy::seccomp::{GATE, RECORDER};
    use rustix::net::{AddressFamily, SocketType, socket};

    use super::*;

    #[test]
    fn only_epoll_wait_is_missing_from_an_architecture() {
        assert!(
            GATE.iter()
                .chain(RECORDER)
                .all(|entry| entry.errno.is_none() && !entry.ptrace)
        );
        for name in GATE.iter().chain(RECORDER).flat_map(|entry| entry.names) {
            assert!(name.parse::<syscalls::x86_64::Sysno>().is_ok(), "{name}");
            let on_arm = name.parse::<syscalls::aarch64::Sysno>().is_ok();
            assert!(on_arm || *name == "epoll_wait", "{name}");
        }
    }

    /// Whether a fresh thread can open a file, make a Unix socket, and make an IP socket.
    fn abilities(after: fn()) -> [bool; 3] {
        let attempt = move || {
            after();
            let ip = socket(AddressFamily::INET, SocketType::DGRAM, None);
            [
                File::open("/proc/self/status").is_ok(),
                UnixDatagram::unbound().is_ok(),
                ip.is_ok(),
            ]
        };
        thread::spawn(attempt).join().unwrap()
    }

    #[test]
    fn each_layer_works_alone() {
        assert_eq!(abilities(|| ()), [true, true, true]);
        let landlock = || forbid_every_path().unwrap();
        assert_eq!(abilities(landlock), [false, true, true]);
        let seccomp = || seccompiler::apply_filter(&compile(GATE).unwrap()).unwrap();
        assert_eq!(abilities(seccomp), [false, false, true]);
        let seccomp = || seccompiler::apply_filter(&compile(RECORDER).unwrap()).unwrap();
        assert_eq!(abilities(seccomp), [false, false, false]);
    }
}
