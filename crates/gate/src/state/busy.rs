//! The servers that are answering many connections at this moment.
//!
//! Holding a connection's first packet costs a tenth of the gate's rate, and tells nothing new of such a
//! server. So their clients are accepted at once, until the connections slow down or one fails.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{SocketAddr, SocketAddrV4};
use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::inner::Hold;

/// A server is busy from so many connections in one period on.
const CONNECTIONS: u32 = 20;
const PERIOD: Duration = Duration::from_millis(50);
/// Each one lengthens the filter that every packet passes.
const MOST: usize = 8;

pub struct BusyServers {
    hold: Hold,
    /// How many connections each server has taken in this period.
    counts: RefCell<HashMap<SocketAddrV4, u32>>,
    busy: RefCell<Vec<SocketAddrV4>>,
}

impl BusyServers {
    pub fn new(hold: Hold) -> Self {
        Self {
            hold,
            counts: RefCell::default(),
            busy: RefCell::default(),
        }
    }

    pub fn contains(&self, server: SocketAddrV4) -> bool {
        self.busy.borrow().contains(&server)
    }

    /// Takes note that a client meant `server`, and whether that was reached.
    pub fn note(self: &Rc<Self>, server: SocketAddr, was_reached: bool) {
        let SocketAddr::V4(server) = server else {
            return;
        };
        if !was_reached {
            self.counts
                .borrow_mut()
                .entry(server)
                .and_modify(|count| *count = 0);
            return self.change(|busy| busy.retain(|it| *it != server));
        }
        let mut counts = self.counts.borrow_mut();
        if counts.is_empty() {
            spawn_local(self.clone().end_period());
        }
        let count = counts.entry(server).or_default();
        *count += 1;
        if *count == CONNECTIONS && !self.contains(server) && self.busy.borrow().len() < MOST {
            self.change(|busy| busy.push(server));
        }
    }

    async fn end_period(self: Rc<Self>) {
        sleep(PERIOD).await;
        let counts = self.counts.take();
        self.change(|busy| busy.retain(|it| counts.get(it) >= Some(&CONNECTIONS)));
        // Those that are left must be looked at again, even if no connection comes.
        let busy = self.busy.borrow();
        if !busy.is_empty() {
            self.counts
                .borrow_mut()
                .extend(busy.iter().map(|it| (*it, 0)));
            spawn_local(Box::pin(self.clone().end_period()));
        }
    }

    /// `edit` either adds servers or removes some.
    fn change(&self, edit: impl FnOnce(&mut Vec<SocketAddrV4>)) {
        let mut busy = self.busy.borrow_mut();
        let before = busy.len();
        edit(&mut busy);
        if busy.len() != before {
            // Only a lack of memory fails this. A packet that is then lost is sent again, after the next change.
            let _ = self.hold.spare(&busy, busy.len() > before);
        }
    }
}
