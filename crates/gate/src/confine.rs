//! Giving up everything that the gate does not need, before it reads one hostile byte.

use std::collections::BTreeMap;
use std::io;

use agentrt_policy::seccomp::{Condition, GATE};
use agentrt_seal::capabilities;
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use rustix::process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use crate::error::{During, Error};

/// Credentials and Landlock belong to a thread, so each thread sees to its own.
#[derive(Clone)]
pub struct Confinement {
    user: Option<(u32, u32)>,
    filter: BpfProgram,
}

impl Confinement {
    pub fn new(user: Option<(u32, u32)>) -> Result<Self, Error> {
        let filter = compile()
            .map_err(io::Error::other)
            .during("compile its seccomp filter")?;
        Ok(Self { user, filter })
    }

    /// For a thread that runs nothing but our own code until [`Self::apply`] has given it the filter too.
    pub fn drop_privileges(&self) -> Result<(), Error> {
        capabilities::empty_bounding_set().during("drop its capabilities")?;
        if let Some((uid, gid)) = self.user {
            let uid = Uid::from_raw(uid);
            let gid = Gid::from_raw(gid);
            set_thread_groups(&[])
                .and_then(|()| set_thread_res_gid(gid, gid, gid))
                .and_then(|()| set_thread_res_uid(uid, uid, uid))
                .during("change its user")?;
        }
        capabilities::empty_held_sets().during("drop its capabilities")?;
        // After the change of user, which resets the flag. It keeps the secrets out of core dumps,
        // and out of reach of other processes with this uid.
        set_dumpable_behavior(DumpableBehavior::NotDumpable).during("shield its memory")?;
        forbid_every_path().map_err(|error| Error::Landlock(error.to_string()))
    }

    /// The filter goes to every thread at once, as the kernel takes a while to compile it.
    pub fn apply(&self) -> Result<(), Error> {
        self.drop_privileges()?;
        seccompiler::apply_filter_all_threads(&self.filter)
            .map_err(io::Error::other)
            .during("install its seccomp filter")
    }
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

fn compile() -> Result<BpfProgram, BackendError> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    for entry in GATE {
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

/// Every argument that the gate's list tests is a C `int`, whose register's upper half may hold anything.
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
    use std::net::UdpSocket;
    use std::os::unix::net::UnixDatagram;
    use std::thread;

    use super::*;

    #[test]
    fn only_epoll_wait_is_missing_from_an_architecture() {
        assert!(
            GATE.iter()
                .all(|entry| entry.errno.is_none() && !entry.ptrace)
        );
        for name in GATE.iter().flat_map(|entry| entry.names) {
            assert!(name.parse::<syscalls::x86_64::Sysno>().is_ok(), "{name}");
            let on_arm = name.parse::<syscalls::aarch64::Sysno>().is_ok();
            assert!(on_arm || *name == "epoll_wait", "{name}");
        }
    }

    /// Whether a fresh thread can open a file, make a Unix socket, and make an IP socket.
    fn abilities(after: fn()) -> [bool; 3] {
        let attempt = move || {
            after();
            let ip = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None);
            [
                File::open("/proc/self/status").is_ok(),
                UnixDatagram::unbound().is_ok(),
                ip.map(UdpSocket::from).is_ok(),
            ]
        };
        thread::spawn(attempt).join().unwrap()
    }

    #[test]
    fn each_layer_works_alone() {
        assert_eq!(abilities(|| ()), [true, true, true]);
        let landlock = || forbid_every_path().unwrap();
        assert_eq!(abilities(landlock), [false, true, true]);
        let seccomp = || seccompiler::apply_filter(&compile().unwrap()).unwrap();
        assert_eq!(abilities(seccomp), [false, false, true]);
    }
}
