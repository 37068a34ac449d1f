//! The host's end of the link. The guest may have been taken over, so all that it says is checked, and bounded.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use agentrt_linux::fd::file_type;
use agentrt_protocol::{Channel, Fd};
use rustix::fs::FileType;

use super::link::{self, FlowId, Link, Side};
use super::messages::{Attachment, Enclosure, Flows, FromGuest, Parcel, ToGuest};
use super::mirror::{self, Mirror};
use crate::stand_in::streams::{self, Way};

/// How often the guest is told the time. It loses some under load, and while it is paused.
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Hub {
    pub link: Arc<Link>,
    mirror: Arc<Mirror>,
}

impl Hub {
    /// `ingress` are the ports that lead to the guest from its start.
    pub fn new(port: impl Into<OwnedFd>, ingress: BTreeSet<u16>) -> Arc<Self> {
        let link = Link::new(port, Side::Host);
        let tell = |link: &Link, ports| link.send(&ToGuest::Ports(ports));
        let mirror = Mirror::new(link.clone(), tell, ingress);
        Arc::new(Self { link, mirror })
    }

    /// Returns why it has stopped.
    pub fn listen(&self, warden: &Channel) -> io::Error {
        self.link.listen(|message| match message {
            FromGuest::Hello => Ok(()),
            FromGuest::Observed(observation) => warden.send(&observation),
            FromGuest::Ports(message) => self.mirror.hear(message),
        })
    }

    /// Tells the guest the time and the servers of this side, now and from now on.
    pub fn keep_informed(self: &Arc<Self>) -> io::Result<()> {
        let tell_time = |link: &Link| link.send(&ToGuest::Clock(SystemTime::now()));
        tell_time(&self.link)?;
        self.mirror.look()?;
        let hub = self.clone();
        link::spawn(move || {
            let mut told = Instant::now();
            // The listener learns of a link that has failed.
            while hub.mirror.look().is_ok() {
                std::thread::sleep(mirror::INTERVAL);
                if told.elapsed() >= CLOCK_INTERVAL && tell_time(&hub.link).is_ok() {
                    told = Instant::now();
                }
            }
        })
    }

    /// From now on, attaches what each connection to `socket` brings.
    pub fn take_execs(self: &Arc<Self>, socket: UnixListener) -> io::Result<()> {
        let hub = self.clone();
        link::spawn(move || {
            for launcher in socket.incoming().flatten().map(Channel::from) {
                if let Ok(Some(attachment)) = launcher.receive() {
                    // Its attendant sees its channel closed, and says so.
                    let _ = hub.attach(attachment);
                }
            }
        })
    }

    pub fn attach(&self, Attachment { control, streams }: Attachment) -> io::Result<()> {
        let link = &self.link;
        let size = streams::size_among(&streams);
        let [input, output, errors] = streams;
        let flows = Flows {
            control: link.new_id(),
            input: link.new_id(),
            is_input_a_channel: input.way == Way::Own
                && file_type(&input.file)? == FileType::Socket,
            output: link.new_id(),
            errors: (!output.is_same_file(&errors)).then(|| link.new_id()),
            terminal: output.is_terminal().then_some(size),
        };
        let duplex = link.duplex(flows.control)?;
        link.receiver(flows.output)?.lead_to(output.file.clone())?;
        if let Some(id) = flows.errors {
            link.receiver(id)?.lead_to(errors.file)?;
        }
        let mut channel = None;
        let mut bytes = None;
        if flows.is_input_a_channel {
            link.receiver(flows.input)?.lead_to(input.file.clone())?;
            channel = Some((input.file.take()?, flows.input));
        } else if flows.terminal.is_none() {
            bytes = Some((link.sender(flows.input)?, input.file));
        }
        if flows.terminal.is_some() {
            bytes = Some((link.sender(flows.output)?, output.file));
        }

        // Only now may data be sent, as the guest would drop it before this.
        link.send(&ToGuest::Attach(flows))?;
        let control: OwnedFd = control.take()?;
        link::spawn(move || duplex.carry(control))?;
        if let Some((sender, file)) = bytes {
            sender.feed_from(file)?;
        }
        channel.map_or(Ok(()), |(channel, id)| self.forward(channel, id))
    }

    /// From now on, sends each message of `channel` to the command whose input is `to`.
    fn forward(&self, channel: Channel, to: FlowId) -> io::Result<()> {
        let link = self.link.clone();
        link::spawn(move || {
            while let Ok(Some((body, files))) = channel.receive_unread()
                && send_parcel(&link, to, body, files.into_iter().map(Fd::new)).is_ok()
            {
            }
            // The listener learns of a link that has failed.
            let _ = link.send(&ToGuest::Parcel { to, parcel: None });
        })
    }
}

fn send_parcel(
    link: &Arc<Link>,
    to: FlowId,
    body: Vec<u8>,
    files: impl Iterator<Item = Fd>,
) -> io::Result<()> {
    let mut enclosures = Vec::new();
    let mut senders = Vec::new();
    for file in files {
        let flow = link.new_id();
        let is_file = file_type(&file)? == FileType::RegularFile;
        if is_file {
            rustix::fs::seek(&file, rustix::fs::SeekFrom::Start(0))?;
        }
        enclosures.push(Enclosure { flow, is_file });
        senders.push((link.sender(flow)?, file));
    }
    let parcel = Some(Parcel { body, enclosures });
    link.send(&ToGuest::Parcel { to, parcel })?;
    senders
        .into_iter()
        .try_for_each(|(sender, file)| sender.feed_from(file))
}
