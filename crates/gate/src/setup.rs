//! The set-up conversation: everything that the gate does while it still has privileges.

use std::os::fd::AsFd;

use agentrt_protocol::gate::{FromGate, Opening, ToGate};
use agentrt_protocol::{Channel, Fd};
use agentrt_seal::confine::Confinement;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tracing::debug;

use crate::error::{During, Error};
use crate::inner::Resident;
use crate::serve::{self, Parts};
use crate::state::Resolver;
use crate::tls;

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
    let Some(ToGate::Open(opening)) = channel.receive().during("hear the warden")? else {
        return Err(Error::Conversation("Open"));
    };
    let Opening {
        config,
        sides,
        sockets,
        authority,
    } = *opening;
    let roots = sides.roots.take().during("take a bundle of roots")?;
    let tls = tls::Keys::new(&config, &authority, roots)?;
    let confinement = Confinement::new(config.user, agentrt_policy::seccomp::GATE)?;
    let of_the_host = config.loopback.clone().unwrap_or_default().of_the_host;
    let resident = Resident::start(sides.inner, of_the_host, confinement.clone())?;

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
        config,
        sockets,
        resident,
        ingress,
        resolver,
        tls,
    };
    Ok((runtime, parts))
}
