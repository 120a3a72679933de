//! What the data path, the node and a connection's task share about one WebSocket.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::Notify;

use crate::queue::{Batch, Queue};

/// On a client it outlasts the connections.
pub(crate) struct Link {
    /// The other end as users know it: a URL, or a client's address.
    pub(crate) name: String,
    queue: Mutex<Queue>,
    /// The queue or the associations have changed. Only the link's task waits for it.
    changed: Notify,
    /// How many associations have their path here.
    associations: AtomicUsize,
    /// Since [`Link::take_activity`].
    has_sent_esp: AtomicBool,
    has_sent_any: AtomicBool,
    /// Between the last two calls of that.
    had_sent_esp: AtomicBool,
}

/// What has been queued.
#[derive(Clone, Copy)]
pub(crate) struct Activity {
    pub(crate) esp: bool,
    pub(crate) any: bool,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    pub(crate) fn new(name: String, queue: Queue) -> Self {
        let (changed, associations, has_sent_esp, has_sent_any, had_sent_esp) = Default::default();
        let queue = Mutex::new(queue);
        Self { name, queue, changed, associations, has_sent_esp, has_sent_any, had_sent_esp }
    }

    /// Returns how many packets have been dropped since the last call.
    pub(crate) fn send(&self, batch: &Batch) -> usize {
        let dropped = lock(&self.queue).push(Instant::now(), batch);
        self.has_sent_esp.fetch_or(!batch.is_control, Relaxed);
        self.has_sent_any.store(true, Relaxed);
        self.changed.notify_one();
        dropped
    }

    pub(crate) async fn next_message(&self) -> Batch {
        loop {
            if let Some(message) = self.pop() {
                return message;
            }
            self.changed.notified().await;
        }
    }

    pub(crate) fn pop(&self) -> Option<Batch> {
        lock(&self.queue).pop(Instant::now())
    }

    pub(crate) fn clear(&self) {
        lock(&self.queue).clear();
    }

    /// Returns once it needs a connection.
    pub(crate) async fn wanted(&self) {
        while !self.has_association() && lock(&self.queue).is_empty() {
            self.changed.notified().await;
        }
    }

    pub(crate) fn add_association(&self) {
        self.associations.fetch_add(1, Relaxed);
        self.changed.notify_one();
    }

    pub(crate) fn remove_association(&self) {
        self.associations.fetch_sub(1, Relaxed);
    }

    pub(crate) fn has_association(&self) -> bool {
        self.associations.load(Relaxed) > 0
    }

    /// Whether its other end has proved a HIT to us, or to a client of our relay.
    pub(crate) fn is_authenticated(&self) -> bool {
        self.has_association() || self.has_sent_esp.load(Relaxed) || self.had_sent_esp.load(Relaxed)
    }

    pub(crate) fn take_activity(&self) -> Activity {
        let esp = self.has_sent_esp.swap(false, Relaxed);
        self.had_sent_esp.store(esp, Relaxed);
        Activity { esp, any: self.has_sent_any.swap(false, Relaxed) }
    }
}
