//! A bound on a server's clients, under which those that stall cannot keep others out.

use std::collections::VecDeque;
use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::task::AbortHandle;

pub(crate) struct Seats {
    limit: usize,
    /// The oldest first.
    taken: VecDeque<(AbortHandle, Seat)>,
}

/// Says whether the server is at work for its client, as opposed to waiting for it.
#[derive(Clone, Default)]
pub(crate) struct Seat(Arc<AtomicBool>);

impl Seat {
    /// The client keeps its seat while `work` runs.
    pub(crate) async fn hold<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.store(true, Relaxed);
        let outcome = work.await;
        self.0.store(false, Relaxed);
        outcome
    }
}

impl Seats {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, taken: VecDeque::new() }
    }

    /// Returns whether there is room, if need be by dropping the oldest client that we are waiting for.
    pub(crate) fn make_room(&mut self) -> bool {
        self.taken.retain(|(task, _)| !task.is_finished());
        if self.taken.len() < self.limit {
            return true;
        }
        let stalled = self.taken.iter().position(|(_, seat)| !seat.0.load(Relaxed));
        stalled.and_then(|at| self.taken.remove(at)).map(|(task, _)| task.abort()).is_some()
    }

    pub(crate) async fn serve<F>(&mut self, client: impl FnOnce(Seat) -> F)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let seat = Seat::default();
        self.taken.push_back((tokio::spawn(client(seat.clone())).abort_handle(), seat));
        // So that it can read its request before a burst of others makes it look stalled.
        tokio::task::yield_now().await;
    }
}
