//! The set-up conversation: everything that the gate does while it still has privileges.

use std::os::fd::{AsFd, OwnedFd};

use agentrt_protocol::Channel;
use agentrt_protocol::gate::{FromGate, ToGate};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

use crate::confine::Confinement;
use crate::error::{During, Error};
use crate::serve::{self, Parts};
use crate::state::Resolver;
use crate::{inner, tls};

/// The whole gate process. It must be called while the process has one thread, and returns when the
/// warden says `Finish` or goes away.
pub fn run(channel: Channel) -> Result<(), Error> {
    match prepare(&channel) {
        Ok((runtime, parts)) => runtime.block_on(serve::run(channel, parts)),
        Err(error) => {
            // If the warden has gone too, the first error is still the one to return.
            let _ = channel.send(&FromGate::Failed(error.to_string()));
            Err(error)
        }
    }
}

fn prepare(channel: &Channel) -> Result<(LocalRuntime, Parts), Error> {
    let Some((ToGate::Open(config), mut fds)) = channel.receive_with().during("hear the warden")?
    else {
        return Err(Error::Conversation("Open"));
    };
    let namespace = fds.pop().ok_or(Error::Conversation("a namespace"))?;
    let furnishing = inner::furnish(namespace, config.sysctls.clone())?;
    let tls = tls::Keys::new(&config)?;
    let confinement = Confinement::new(config.user)?;
    let (inside, sockets) = furnishing.finish(confinement.clone())?;
    let opened = FromGate::Opened {
        authority: tls.authority_pem(),
        no_capture: inside.no_capture.clone(),
    };
    channel.send(&opened).during("answer the warden")?;

    let resolver = attach(channel)?;
    let ingress = serve::bind_ingress(&config.network.ports)?;
    let descriptors = getrlimit(Resource::Nofile);
    let all = Rlimit {
        current: descriptors.maximum,
        ..descriptors
    };
    setrlimit(Resource::Nofile, all).during("raise its descriptor limit")?;
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default())
        .during("start its event loop")?;
    confinement.apply()?;
    let parts = Parts {
        config: *config,
        inside,
        sockets,
        ingress,
        resolver,
        tls,
    };
    Ok((runtime, parts))
}

/// Joins the outer namespace, and takes the files that say how names are resolved there.
fn attach(channel: &Channel) -> Result<Resolver, Error> {
    let Some((
        ToGate::Attach {
            outer,
            resolv_conf,
            hosts,
        },
        fds,
    )) = channel.receive_with().during("hear the warden")?
    else {
        return Err(Error::Conversation("Attach"));
    };
    let mut fds = fds.into_iter();
    let mut take = |sent: bool| -> Result<Option<OwnedFd>, Error> {
        sent.then(|| fds.next().ok_or(Error::Conversation("a descriptor")))
            .transpose()
    };
    if let Some(outer) = take(outer)? {
        move_into_link_name_space(outer.as_fd(), Some(LinkNameSpaceType::Network))
            .during("join the engine's network")?;
    }
    Ok(Resolver::new(take(resolv_conf)?, take(hosts)?))
}
