//! Connections that the warden tells of things. One that does not keep up is cut off.

use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentrt_protocol::Channel;
use agentrt_protocol::control::Reply;

use crate::{lock, readable};

#[derive(Default)]
pub(crate) struct Audience(Mutex<Vec<Arc<Channel>>>);

impl Audience {
    /// Greets `channel`, and keeps it in the audience until its peer leaves.
    pub fn attend(&self, channel: Channel, greet: impl FnOnce(&Channel) -> io::Result<()>) {
        let channel = Arc::new(channel);
        let _ = channel
            .stream()
            .set_write_timeout(Some(Duration::from_secs(1)));
        let mut members = lock(&self.0);
        if greet(&channel).is_err() {
            return;
        }
        members.push(Arc::clone(&channel));
        drop(members);
        readable(&*channel, None);
        lock(&self.0).retain(|other| !Arc::ptr_eq(other, &channel));
    }

    pub fn tell(&self, reply: &Reply) {
        for channel in lock(&self.0)
            .iter()
            .filter(|channel| channel.send(reply).is_err())
        {
            let _ = channel.stream().shutdown(Shutdown::Both);
        }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }
}
