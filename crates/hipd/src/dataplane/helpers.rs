//! Threads that do the cipher's work for a data thread whose core is saturated.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hip_esp::Deferred;

use super::load::thread_time;

/// An offer that finds no room is left to its own thread.
const MAX_OFFERS: usize = 64;

/// A buffer of packets, and what the cipher has still to do in it.
pub(super) trait Job: Send + 'static {
    fn parts(&mut self) -> (&mut Deferred, &mut [u8]);

    fn bytes_left(&mut self) -> usize {
        self.parts().0.bytes_left()
    }

    fn run(&mut self) {
        let (deferred, buffer) = self.parts();
        deferred.run(buffer);
    }
}

/// Whichever thread locks it first does its job.
#[derive(Default)]
pub(super) struct Task<J: ?Sized> {
    /// The processor time that a helper has spent on it.
    pub(super) cost: Duration,
    pub(super) job: J,
}

type Offer = Arc<Mutex<Task<dyn Job>>>;

/// The threads start with the first offer, so a host that never needs them has none.
#[derive(Clone)]
pub(super) struct Helpers {
    count: usize,
    offers: Arc<OnceLock<SyncSender<Offer>>>,
}

impl Helpers {
    pub(super) fn new(count: usize) -> Self {
        Self { count, offers: Arc::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// No helper may get to it, so its owner must not rely on one.
    pub(super) fn offer(&self, task: Offer) {
        self.offers.get_or_init(|| start(self.count)).try_send(task).ok();
    }
}

fn start(count: usize) -> SyncSender<Offer> {
    let (sender, offers) = mpsc::sync_channel(MAX_OFFERS);
    let offers = Arc::new(Mutex::new(offers));
    for number in 0..count {
        let (builder, offers) = (std::thread::Builder::new(), offers.clone());
        if let Err(error) =
            builder.name(format!("hipd-cipher-{number}")).spawn(move || help(&offers))
        {
            tracing::warn!("cannot start a thread for the cipher: {error}");
        }
    }
    sender
}

fn help(offers: &Mutex<Receiver<Offer>>) {
    let mut spent = thread_time();
    while let Some(task) = offers.lock().ok().and_then(|offers| offers.recv().ok()) {
        if let Ok(mut task) = task.try_lock()
            && task.job.bytes_left() > 0
        {
            task.job.run();
            let before = std::mem::replace(&mut spent, thread_time());
            task.cost += spent.saturating_sub(before);
        }
    }
}
