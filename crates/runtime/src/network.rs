//! The container's pair of network namespaces: a new one, or another container's.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use agentrt_backend::NetworkPair;
use agentrt_harden::{Engine, NamespaceOwner, Outer};
use agentrt_linux::fd::proc_path;
use agentrt_linux::{Context, mount};
use agentrt_policy::{Network as Policy, Override};
use agentrt_protocol::control::{self, Reply, Request, SharedNetwork};
use agentrt_protocol::{Channel, Fd};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use oci_spec::runtime::{LinuxNamespaceType, Spec};
use rustix::io::Errno;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::error::{Error, Result};
use crate::host;
use crate::host::namespaces::{self, Named};
use crate::prepare::Prepared;

pub(crate) struct Network {
    pub inner: Fd,
    /// A sysfs that lists the inner namespace's interfaces. A user namespace can be refused one.
    pub sysfs: Option<OwnedFd>,
    /// Where init starts, and the gate dials from. Without one, init starts in the inner namespace.
    pub outer: Option<Fd>,
    pub joined: Option<Joined>,
}

/// A share in another container's network.
pub(crate) struct Joined {
    pub shared: SharedNetwork,
    /// That container's gate serves for as long as this connection is open.
    pub lease: Fd,
    /// Of the warden that has the gate.
    pub socket: PathBuf,
}

/// New namespaces, which a thread makes while the spec is being hardened, as the kernel is slow to.
///
/// That thread ends up in the inner one. It could not be the caller's own, because a rootless runtime
/// may not return to the host's.
pub(crate) struct PendingPair(JoinHandle<io::Result<Network>>);

impl PendingPair {
    pub fn begin(spec: &Spec) -> Result<Self> {
        let needs_outer = namespaces::listed(spec)
            .any(|(kind, path)| kind == LinuxNamespaceType::Network && path.is_none());
        let thread = thread::Builder::new().spawn(move || {
            let outer = if needs_outer {
                Some(enter_new_namespace()?)
            } else {
                None
            };
            Ok(Network {
                outer,
                inner: enter_new_namespace()?,
                sysfs: own_sysfs()?,
                joined: None,
            })
        });
        let thread = thread.or_cannot("start a thread")?;
        agentrt_sys::process::start_elsewhere(&thread);
        Ok(Self(thread))
    }
}

fn enter_new_namespace() -> io::Result<Fd> {
    unshare(UnshareFlags::NEWNET)?;
    File::open("/proc/thread-self/ns/net").map(Fd::new)
}

/// A sysfs shows the network of the thread that mounted it.
fn own_sysfs() -> io::Result<Option<OwnedFd>> {
    match mount::create("sysfs", [], mount::READ_ONLY) {
        Err(refusal) if refusal.errno == Errno::PERM && host::rootless().is_some() => Ok(None),
        mounted => Ok(Some(mounted?)),
    }
}

impl Network {
    /// Takes the pair that was `joined`, or else the `new` one.
    pub fn set_up(prepared: &Prepared, joined: Option<Joined>, new: PendingPair) -> Result<Self> {
        // The thread must end in either case, as only a process with one thread may fork.
        let new = (new.0.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        if let Some(joined) = joined {
            return Ok(Self::enter(joined).or_cannot("enter the inner network namespace")?);
        }
        let mut network = new.or_cannot("make the inner network namespace")?;
        match (prepared.hardened.outer(), named(prepared)) {
            (Outer::Host, _) => network.outer = None,
            (Outer::New, _) if network.outer.is_some() => {}
            (Outer::Joined(_), Some(named)) => {
                // It is opened anew, or the lock on it would last as long as the warden.
                let outer = File::open(proc_path(&named.file)).at("open", &named.path)?;
                network.outer = Some(Fd::new(outer));
            }
            _ => {
                return Err(Error::cannot(
                    "open the outer network namespace",
                    "the spec names none",
                ));
            }
        }
        Ok(network)
    }

    fn enter(joined: Joined) -> io::Result<Self> {
        agentrt_linux::thread::apart(move || {
            let inner = joined.shared.inner.clone();
            move_into_link_name_space(inner.as_fd(), Some(LinkNameSpaceType::Network))?;
            Ok(Self {
                inner,
                sysfs: own_sysfs()?,
                outer: None,
                joined: Some(joined),
            })
        })?
    }

    pub fn pair(&self, prepared: &Prepared) -> NetworkPair<'_> {
        NetworkPair {
            inner: self.inner.as_fd(),
            outer: self.outer.as_ref().map(AsFd::as_fd),
            owns_outer: self.joined.is_none()
                && *prepared.hardened.outer() == Outer::New
                && !prepared.rootless,
            has_sysfs: self.sysfs.is_some(),
        }
    }
}

/// The network namespace that the spec names by path, unless it is the host's.
fn named(prepared: &Prepared) -> Option<&Named> {
    let mut named = prepared.namespaces.iter();
    named.find(|it| it.kind == LinuxNamespaceType::Network && it.owner != NamespaceOwner::Host)
}

/// Takes a share in the pair that the spec names, if another container has made it.
pub(crate) fn join(prepared: &Prepared) -> Result<Option<Joined>> {
    let Some(named) = named(prepared) else {
        return Ok(None);
    };
    // Of two that arrive at once, the first keeps this lock until it has made the pair.
    named.file.lock().at("lock", &named.path)?;
    if Channel::connect(&named.entry).is_err() {
        return Ok(None);
    }
    named.file.unlock().at("unlock", &named.path)?;
    match control::ask::<()>(&named.entry, &Request::Join, None) {
        Ok((Reply::Joined(shared), lease)) => {
            require_same_policy(&shared, prepared)?;
            Ok(Some(Joined {
                shared: *shared,
                lease: Fd::new(lease),
                socket: named.entry.clone(),
            }))
        }
        Err(error @ control::Error::Failed(_)) => Err(error.into()),
        _ => Err(Error::Reported(
            "cannot share the network of a container that is ending".into(),
        )),
    }
}

/// One gate has one policy. A container that states none takes the pair's, if an annotation could
/// have given it any.
fn require_same_policy(pair: &SharedNetwork, prepared: &Prepared) -> Result<()> {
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
