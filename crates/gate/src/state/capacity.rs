//! A bound on things at once, with a short queue before it.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::limits;

/// It counts against its [`Capacity`] until it is dropped.
pub type Slot = OwnedSemaphorePermit;

pub struct Capacity {
    slots: Arc<Semaphore>,
    queue: Semaphore,
}

impl Capacity {
    pub fn new(at_once: usize) -> Self {
        Self {
            slots: Semaphore::new(at_once).into(),
            queue: Semaphore::new(limits::QUEUE),
        }
    }

    pub fn take_at_once(&self) -> Option<Slot> {
        self.slots.clone().try_acquire_owned().ok()
    }

    /// `None` at once if the queue is full, and otherwise once the wait has been too long.
    pub async fn take(&self) -> Option<Slot> {
        if let Some(slot) = self.take_at_once() {
            return Some(slot);
        }
        let _place = self.queue.try_acquire().ok()?;
        let turn = self.slots.clone().acquire_owned();
        timeout(limits::QUEUE_TIME, turn).await.ok()?.ok()
    }
}
