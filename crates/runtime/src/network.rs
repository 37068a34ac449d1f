//! The container's pair of network namespaces: a new one, or another container's.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use agentrt_harden::{Engine, NamespaceOwner, Outer};
use agentrt_policy::{Network as Policy, Override};
use agentrt_protocol::Channel;
use agentrt_protocol::control::{Pair, Reply, Request};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use oci_spec::runtime::LinuxNamespaceType;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::error::{Context, Error, Result};
use crate::prepare::Prepared;
use crate::stage::kernel;

pub(crate) struct Network {
    pub inner: OwnedFd,
    /// A sysfs that lists the inner namespace's interfaces. A user namespace can be refused one.
    pub sysfs: Option<OwnedFd>,
    pub joined: Option<Joined>,
}

pub(crate) struct Joined {
    pub pair: Pair,
    pub lease: Channel,
    /// Of the warden that has the gate.
    pub socket: PathBuf,
}

impl Network {
    pub fn set_up(prepared: &Prepared) -> Result<Self> {
        let (joined, inner) = join(prepared)?.unzip();
        // A namespace belongs to a thread, and a rootless runtime could not return to the host's.
        let enter = || {
            let inner = match inner {
                Some(inner) => {
                    move_into_link_name_space(inner.as_fd(), Some(LinkNameSpaceType::Network))
                        .map(|()| inner)?
                }
                None => unshare(UnshareFlags::NEWNET)
                    .and_then(|()| File::open("/proc/thread-self/ns/net"))?
                    .into(),
            };
            let sysfs = match kernel::new("sysfs", [], kernel::READ_ONLY) {
                Err(error) if prepared.rootless && error.raw_os_error() == Some(libc::EPERM) => {
                    None
                }
                mounted => Some(mounted?),
            };
            std::io::Result::Ok((inner, sysfs))
        };
        let entered = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, enter)?
                .join()
                .map_err(|_| std::io::ErrorKind::Other)?
        });
        let (inner, sysfs) = entered.or_cannot("make the inner network namespace")?;
        Ok(Self {
            inner,
            sysfs,
            joined,
        })
    }

    /// Whether init starts in an outer namespace. If the gate needs none of it, it starts in the inner.
    pub fn has_outer(&self, prepared: &Prepared) -> bool {
        self.joined.is_none() && *prepared.hardened.outer() != Outer::Host
    }
}

fn join(prepared: &Prepared) -> Result<Option<(Joined, OwnedFd)>> {
    let mut named = prepared.namespaces.iter();
    let Some(named) =
        named.find(|it| it.kind == LinuxNamespaceType::Network && it.owner != NamespaceOwner::Host)
    else {
        return Ok(None);
    };
    // Of two that arrive at once, the second waits until the first has made the pair.
    named.file.lock().at("lock", &named.path)?;
    let Ok(lease) = Channel::connect(&named.entry) else {
        return Ok(None);
    };
    named.file.unlock().at("unlock", &named.path)?;
    let answer = lease
        .send(&Request::Join)
        .and_then(|()| lease.receive_with());
    match answer.at("share the network", &named.path)? {
        Some((Reply::Joined(pair), mut fds)) if fds.len() == 1 => {
            require_same_policy(&pair, prepared)?;
            Ok(Some((
                Joined {
                    pair: *pair,
                    lease,
                    socket: named.entry.clone(),
                },
                fds.remove(0),
            )))
        }
        _ => Err(Error::Reported(
            "cannot share the network of a container that is ending".into(),
        )),
    }
}

/// One gate has one policy. A container that states none takes the pair's, if an annotation could
/// have given it any.
fn require_same_policy(pair: &Pair, prepared: &Prepared) -> Result<()> {
    let profile = &prepared.profile;
    let normal = |policy: &Policy| {
        let mut policy = policy.clone();
        policy.allow.sort();
        policy.deny.sort();
        policy.ports.sort_unstable();
        policy
    };
    let is_same =
        normal(&profile.network) == normal(&pair.network) && profile.secrets == pair.secrets;
    let states_none = profile.network == Policy::default() && profile.secrets.is_empty();
    let may_widen =
        profile.overrides.contains(&Override::Allow) && prepared.caller.engine != Engine::Podman;
    if is_same || states_none && may_widen {
        return Ok(());
    }
    Err(Error::Usage(format!(
        "refused to share the network of {:.12}: this container asks for a different network policy; \
         give both the same profile, allow list and ports",
        pair.session
    )))
}
