//! Connections that the warden tells of things. One that does not keep up is cut off.

use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentrt_linux::fd::wait_readable;
use agentrt_protocol::Channel;
use agentrt_protocol::control::Reply;

use crate::lock;

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Subscribers(Mutex<Vec<Arc<Channel>>>);

impl Subscribers {
    /// Greets `channel`, and keeps it subscribed until its peer leaves.
    pub fn serve(&self, channel: Channel, greet: impl FnOnce(&Channel) -> io::Result<()>) {
        let channel = Arc::new(channel);
        // The list is locked meanwhile, so that no news comes before the greeting or is missed after it.
        let mut list = lock(&self.0);
        let greeted = channel
            .stream()
            .set_write_timeout(Some(PATIENCE))
            .and_then(|()| greet(&channel));
        if greeted.is_err() {
            return;
        }
        list.push(Arc::clone(&channel));
        drop(list);
        // A subscriber sends nothing, so its channel becomes readable only at its end.
        wait_readable(&*channel, None);
        lock(&self.0).retain(|other| !Arc::ptr_eq(other, &channel));
    }

    pub fn tell(&self, news: &Reply) {
        for channel in lock(&self.0).iter() {
            if channel.send(news).is_err() {
                // This ends its `serve`. It fails only if the peer has left, which does too.
                let _ = channel.stream().shutdown(Shutdown::Both);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscriber_that_stops_reading_is_cut_off() {
        let subscribers = Subscribers::default();
        let (ours, theirs) = Channel::pair().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| subscribers.serve(ours, |it| it.send(&Reply::<()>::Done)));
            assert!(matches!(theirs.receive::<Reply>(), Ok(Some(Reply::Done))));
            subscribers.tell(&Reply::Policy("news".into()));
            assert!(
                matches!(theirs.receive::<Reply>(), Ok(Some(Reply::Policy(text))) if text == "news")
            );
            assert!(!subscribers.is_empty());
            subscribers.tell(&Reply::Policy("x".repeat(4 << 20)));
        });
        assert!(subscribers.is_empty());
    }
}
