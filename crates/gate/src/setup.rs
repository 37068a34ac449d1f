//! The set-up conversation: everything that the gate does while it still has privileges.

use std::os::fd::AsFd;

use agentrt_protocol::gate::{FromGate, ToGate};
use agentrt_protocol::{Channel, Fd};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tracing::debug;

use crate::error::{During, Error};
use crate::serve::{self, Parts};
use crate::state::Resolver;
use crate::{inner, tls};
use agentrt_seal::confine::Confinement;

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
    let Some(ToGate::Open(config, sides)) = channel.receive().during("hear the warden")? else {
        return Err(Error::Conversation("Open"));
    };
    debug!("setting up the inner network");
    let inner = sides.inner.take().during("take the inner network")?;
    let of_the_host = config.loopback.clone().unwrap_or_default().of_the_host;
    let furnishing = inner::furnish(inner, config.sysctls.clone(), of_the_host)?;
    let tls = tls::Keys::new(&config)?;
    let confinement = Confinement::new(config.user, agentrt_policy::seccomp::GATE)?;
    let (inside, sockets) = furnishing.finish(confinement.clone())?;
    let opened = FromGate::Opened {
        authority: tls.authority_pem(),
        no_capture: inside.no_capture.clone(),
    };
    channel.send(&opened).during("answer the warden")?;

    if let Some(outer) = sides.outer {
        debug!("joining the outer network");
        move_into_link_name_space(outer.as_fd(), Some(LinkNameSpaceType::Network))
            .during("join the engine's network")?;
    }
    let take = |file: Option<Fd>| {
        file.map(Fd::take)
            .transpose()
            .during("take the resolver's files")
    };
    let resolver = Resolver::new(take(sides.resolv_conf)?, take(sides.hosts)?);
    let ingress = serve::bind_ingress(&config)?;
    agentrt_linux::fd::raise_limit().during("raise its descriptor limit")?;
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default())
        .during("start its event loop")?;
    confinement.apply()?;
    debug!(allowed = config.network.allow.len(), ports = ?config.network.ports, "confined, and serving");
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
