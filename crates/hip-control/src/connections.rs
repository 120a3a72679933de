//! A bound on a server's clients, under which those that stall cannot keep others out.

use std::collections::VecDeque;
use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::task::AbortHandle;

pub(crate) struct Connections {
    limit: usize,
    /// The oldest first.
    open: VecDeque<(AbortHandle, Connection)>,
}

/// Says whether the server is at work for its client, as opposed to waiting for it.
#[derive(Clone, Default)]
pub(crate) struct Connection(Arc<AtomicBool>);

impl Connection {
    /// The client is not dropped for another while `work` runs.
    #[cfg(unix)]
    pub(crate) async fn serve<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.store(true, Relaxed);
        let outcome = work.await;
        self.0.store(false, Relaxed);
        outcome
    }
}

impl Connections {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, open: VecDeque::new() }
    }

    /// Returns whether there is room, if need be by dropping the oldest client that we are waiting for.
    pub(crate) fn make_room(&mut self) -> bool {
        self.open.retain(|(task, _)| !task.is_finished());
        if self.open.len() < self.limit {
            return true;
        }
        let stalled = self.open.iter().position(|(_, connection)| !connection.0.load(Relaxed));
        stalled.and_then(|at| self.open.remove(at)).map(|(task, _)| task.abort()).is_some()
    }

    pub(crate) async fn spawn<F>(&mut self, client: impl FnOnce(Connection) -> F)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let connection = Connection::default();
        self.open.push_back((tokio::spawn(client(connection.clone())).abort_handle(), connection));
        // So that it can read its request before a burst of others makes it look stalled.
        tokio::task::yield_now().await;
    }
}
