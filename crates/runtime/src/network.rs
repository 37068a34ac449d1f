//! The container's pair of network namespaces: a new one, or another container's.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use agentrt_harden::{Engine, NamespaceOwner, Outer};
use agentrt_policy::{Network as Policy, Override};
use agentrt_protocol::Channel;
use agentrt_protocol::control::{Pair, Reply, Request};
use agentrt_sys::fd::proc_path;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use oci_spec::runtime::LinuxNamespaceType;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::error::{Context, Error, Result};
use crate::host::namespaces::Named;
use crate::prepare::Prepared;
use crate::stage::kernel;

pub(crate) struct Network {
    pub inner: OwnedFd,
    /// A sysfs that lists the inner namespace's interfaces. A user namespace can be refused one.
    pub sysfs: Option<OwnedFd>,
    /// Where init starts, and the gate dials from. Without one, init starts in the inner namespace.
    pub outer: Option<OwnedFd>,
    pub joined: Option<Joined>,
}

pub(crate) struct Joined {
    pub pair: Pair,
    pub lease: Channel,
    /// Of the warden that has the gate.
    pub socket: PathBuf,
}

/// A pair of namespaces, as in [`Network`].
pub(crate) struct Namespaces {
    inner: OwnedFd,
    sysfs: Option<OwnedFd>,
    outer: Option<OwnedFd>,
}

/// These leave the calling thread in the inner namespace. So it must be one that then ends: a
/// rootless runtime could not return to the host's.
impl Namespaces {
    pub fn make(with_outer: bool, rootless: bool) -> io::Result<Self> {
        let new = || {
            unshare(UnshareFlags::NEWNET)?;
            File::open("/proc/thread-self/ns/net").map(OwnedFd::from)
        };
        Ok(Self {
            outer: with_outer.then(new).transpose()?,
            inner: new()?,
            sysfs: sysfs(rootless)?,
        })
    }

    fn enter(inner: OwnedFd, rootless: bool) -> io::Result<Self> {
        move_into_link_name_space(inner.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(Self {
            inner,
            sysfs: sysfs(rootless)?,
            outer: None,
        })
    }
}

fn sysfs(rootless: bool) -> io::Result<Option<OwnedFd>> {
    match kernel::new("sysfs", [], kernel::READ_ONLY) {
        Err(error) if rootless && error.raw_os_error() == Some(libc::EPERM) => Ok(None),
        mounted => mounted.map(Some),
    }
}

impl Network {
    /// Takes the pair that was `joined`, or else the `new` one.
    pub fn set_up(
        prepared: &Prepared,
        joined: Option<(Joined, OwnedFd)>,
        new: io::Result<Namespaces>,
    ) -> Result<Self> {
        let ((joined, inner), rootless) = (joined.unzip(), prepared.rootless);
        let enter = |inner| {
            let thread =
                std::thread::Builder::new().spawn(move || Namespaces::enter(inner, rootless))?;
            thread.join().map_err(|_| io::ErrorKind::Other)?
        };
        let Namespaces {
            inner,
            sysfs,
            outer,
        } = inner
            .map_or(new, enter)
            .or_cannot("make the inner network namespace")?;
        let outer = match prepared.hardened.outer() {
            Outer::Host => None,
            _ if joined.is_some() => None,
            Outer::New => Some(outer.ok_or(io::ErrorKind::InvalidData.into())),
            // Opened anew, or the lock on it would last as long as the warden.
            Outer::Joined(_) => {
                let named = named(prepared).ok_or(io::ErrorKind::InvalidData.into());
                Some(
                    named
                        .and_then(|it| File::open(proc_path(&it.file)))
                        .map(Into::into),
                )
            }
        };
        Ok(Self {
            inner,
            sysfs,
            outer: outer
                .transpose()
                .or_cannot("open the outer network namespace")?,
            joined,
        })
    }
}

fn named(prepared: &Prepared) -> Option<&Named> {
    let mut named = prepared.namespaces.iter();
    named.find(|it| it.kind == LinuxNamespaceType::Network && it.owner != NamespaceOwner::Host)
}

/// The pair that the spec names, with its inner namespace, if another container has made it.
pub(crate) fn join(prepared: &Prepared) -> Result<Option<(Joined, OwnedFd)>> {
    let Some(named) = named(prepared) else {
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
