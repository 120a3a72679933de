//! Running a bounded number of queries away from the node's task.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hip_config::Peer;
use socket2::Socket;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::AbortHandle;

use crate::peers::Peers;

const MAX_QUERIES: usize = 8;

/// The functions of the [`Network`](crate::Network) that lead a query round the tunnels.
#[derive(Clone, Copy)]
pub(crate) struct Bypass {
    pub(crate) mark_socket: fn(&Socket) -> io::Result<()>,
    pub(crate) routed_name_servers: fn() -> Vec<IpAddr>,
}

/// The way that a query's packets take.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    /// As any program's, so into a tunnel if one has the name server's address.
    Ordinary,
    Bypass(Bypass),
}

/// What all of a node's queries share.
#[derive(Clone)]
pub(crate) struct Limits {
    ordinary: Arc<Semaphore>,
    /// Apart, so that queries which wait for a tunnel do not hold up those which bring it up.
    bypassing: Arc<Semaphore>,
    bypass: Bypass,
}

impl Limits {
    pub(crate) fn new(bypass: Bypass) -> Self {
        let [ordinary, bypassing] = [(); 2].map(|()| Arc::new(Semaphore::new(MAX_QUERIES)));
        Self { ordinary, bypassing, bypass }
    }
}

pub(super) struct Queries<T> {
    limits: Limits,
    sender: mpsc::Sender<T>,
    answers: mpsc::Receiver<T>,
}

impl<T: Send + 'static> Queries<T> {
    pub(super) fn new(limits: Limits) -> Self {
        let (sender, answers) = mpsc::channel(MAX_QUERIES);
        Self { limits, sender, answers }
    }

    /// A tunnel cannot carry the queries that bring it up: those of its peer, with that peer's servers,
    /// and those of the servers through which that peer may have to reach us.
    pub(super) fn route_for(&self, peer: &Peer, peers: &Peers) -> Route {
        let has_routes = || peers.named().any(|(_, other)| !other.routes.is_empty());
        let serves_tunnels =
            peer.register.is_some() && (has_routes() || peers.members().has_routes());
        match !peer.routes.is_empty() || serves_tunnels {
            true => Route::Bypass(self.limits.bypass),
            false => Route::Ordinary,
        }
    }

    pub(super) fn start(
        &self,
        delay: Duration,
        route: Route,
        query: impl Future<Output = T> + Send + 'static,
    ) -> AbortHandle {
        let limit = match route {
            Route::Ordinary => self.limits.ordinary.clone(),
            Route::Bypass(_) => self.limits.bypassing.clone(),
        };
        let sender = self.sender.clone();
        let task = tokio::spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let _permit = limit.acquire().await;
            sender.send(query.await).await.ok();
        });
        task.abort_handle()
    }

    pub(super) async fn next_answer(&mut self) -> Option<T> {
        self.answers.recv().await
    }
}
