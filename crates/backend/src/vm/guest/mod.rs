//! The guest's init. It is this same program, so that a command is sealed and recorded by the very code that does so on
//! the host. It holds no secret, and the host trusts nothing that it says.

mod boot;
mod command;
mod launcher;
pub(super) mod network;
mod root;
mod streams;
mod supervisor;
mod upkeep;

use std::collections::HashMap;
use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use agentrt_linux::Context;
use rustix::system::{RebootCommand, reboot};

use super::link::{self, Link, Side};
use super::messages::{FromGuest, ToGuest};
use super::mirror::Mirror;
use crate::Result;
use launcher::Launcher;
use supervisor::Container;
use upkeep::Clock;

/// The one argument that the kernel gives it.
pub const ROLE: &str = "guest-init";
/// Where the initramfs has it.
pub(super) const INIT: &str = "/agentrt";
/// Where the initramfs has the modules to load.
pub(super) const MODULES: &str = "/agentrt-modules";
/// Those of them that are loaded later, while the files are mounted.
pub(super) const NETWORK_MODULES: &str = "/agentrt-network-modules";
/// The name under which the staged root is shared.
pub(super) const SHARE: &str = "root";

/// What all of init's threads share.
struct Guest {
    link: Arc<Link>,
    mirror: Arc<Mirror>,
    launcher: Launcher,
    /// It is set once the network is up.
    network: OnceLock<()>,
    /// Once its first process exists.
    container: OnceLock<Container>,
}

/// The whole life of the guest's init. It returns only where this is no guest of ours.
pub fn init() -> Option<ExitCode> {
    if std::path::Path::new(MODULES).is_dir() {
        let Err(error) = serve();
        give_up(error)
    }
    None
}

/// Leaves `why` as the console's last line, and ends the machine. An init that exits would bury it under a panic.
fn give_up(why: impl std::fmt::Display) -> ! {
    eprintln!("agentrt's init: {why}");
    // If either fails, the exit still ends the machine.
    let _ = rustix::termios::tcdrain(rustix::stdio::stderr());
    let _ = reboot(RebootCommand::Restart);
    agentrt_sys::process::exit(1)
}

fn serve() -> Result<Infallible> {
    boot::prepare_the_kernel()?;
    // A process can be forked only while it has one thread.
    let launcher = Launcher::fork()?;
    let link = Link::new(boot::open_the_port()?, Side::Guest);
    link.send(&FromGuest::Hello).or_cannot("reach the host")?;
    let tell = |link: &Link, ports| link.send(&FromGuest::Ports(ports));
    let guest = Arc::new(Guest {
        mirror: Mirror::new(link.clone(), tell, Default::default()),
        link,
        launcher,
        network: OnceLock::new(),
        container: OnceLock::new(),
    });
    let threads_guest = guest.clone();
    let spawned = link::spawn(move || {
        let set_up = || {
            boot::load_modules(NETWORK_MODULES)?;
            Result::Ok(network::set_up().or_cannot("set the network up")?)
        };
        threads_guest
            .network
            .get_or_init(|| set_up().unwrap_or_else(|error| give_up(error)));
    });
    spawned.or_cannot("start a thread")?;

    let mut clock = Clock::default();
    let mut letterboxes = HashMap::new();
    let error = guest.link.listen(|message| match message {
        ToGuest::Clock(time) => clock.hear(time),
        ToGuest::Ports(message) => guest.mirror.hear(message),
        ToGuest::Attach(flows) => {
            let (streams, letterbox) = streams::Streams::open(&guest.link, &flows)?;
            letterboxes.extend(letterbox.map(|it| (flows.input, it)));
            command::serve(guest.clone(), guest.link.duplex(flows.control)?, streams)
        }
        ToGuest::Parcel { to, parcel } => match (letterboxes.get(&to), parcel) {
            (Some(letterbox), Some(parcel)) => letterbox.post(&guest.link, parcel),
            _ => {
                letterboxes.remove(&to);
                Ok(())
            }
        },
    });
    Ok(Err(error).or_cannot("hear the host")?)
}
