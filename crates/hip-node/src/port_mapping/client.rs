//! The task that keeps one mapping at one gateway.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::gateway::Gateway;
use super::method::Method;
use super::request::{Grant, Request};

/// RFC 6887 §11.2.1.
const MIN_RENEWAL: Duration = Duration::from_secs(4);
/// A router may restart without a word, and a renewal then makes the mapping again.
const MAX_RENEWAL: Duration = Duration::from_secs(60);
/// Also the least time between two attempts, whatever causes them.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(600);
/// Where a gateway tells that it has restarted, and how long its clients spread their answers
/// (RFC 6886 §3.2.1, §3.7; RFC 6887 §14.1.3).
const ANNOUNCEMENTS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(224, 0, 0, 1), 5350);
const MAX_ANNOUNCEMENT_DELAY_MILLIS: u32 = 5000;

#[derive(Clone, PartialEq)]
pub(super) enum State {
    Asking,
    Mapped { protocol: &'static str, external: SocketAddrV4 },
    Failed(String),
}

/// Dropping it removes the mapping, in the background.
pub(super) struct Client {
    gateway: Gateway,
    state: watch::Receiver<State>,
    renew: Arc<Notify>,
    task: JoinHandle<()>,
}

impl Client {
    /// It first removes the mapping of `previous`, which the gateway would otherwise keep for our port.
    pub(super) fn start(request: Request, previous: Option<Self>) -> Self {
        let ((sender, state), renew) = (watch::channel(State::Asking), Arc::new(Notify::new()));
        let run = Mapping { request, method: None }.run(sender, renew.clone());
        let task = tokio::spawn(async move {
            if let Some(previous) = previous {
                previous.close().await;
            }
            run.await
        });
        Self { gateway: request.gateway, state, renew, task }
    }

    pub(super) fn gateway(&self) -> Gateway {
        self.gateway
    }

    pub(super) fn state(&self) -> watch::Ref<'_, State> {
        self.state.borrow()
    }

    /// Returns false if the task has ended.
    pub(super) async fn changed(&mut self) -> bool {
        self.state.changed().await.is_ok()
    }

    /// For when the gateway may have lost the mapping.
    pub(super) fn renew_now(&self) {
        self.renew.notify_one();
    }

    /// Sends nothing more, since another router may have the gateway's address now.
    pub(super) fn abandon(self) {
        self.task.abort();
    }

    /// Returns once the mapping has been removed.
    pub(super) async fn close(self) {
        drop(self.state);
        self.task.await.ok();
    }
}

struct Mapping {
    request: Request,
    /// The last that has worked.
    method: Option<Method>,
}

impl Mapping {
    async fn run(mut self, state: watch::Sender<State>, renew: Arc<Notify>) {
        tokio::select! {
            () = self.maintain(&state, &renew) => {}
            () = state.closed() => {}
        }
        if let Some(method) = &self.method
            && let Err(error) = method.unmap(self.request).await
        {
            tracing::debug!("cannot remove the port mapping: {error}");
        }
    }

    async fn maintain(&mut self, state: &watch::Sender<State>, renew: &Notify) {
        let (announcements, mut retry) = (listen().ok(), FIRST_RETRY);
        loop {
            let (new, pause) = match self.map().await {
                Ok((protocol, Grant { external, lifetime })) => {
                    (self.request.external_port, retry) = (external.port(), FIRST_RETRY);
                    let pause = (lifetime / 2).clamp(MIN_RENEWAL, MAX_RENEWAL);
                    (State::Mapped { protocol, external }, pause)
                }
                Err(causes) => {
                    retry = (retry * 4).min(MAX_RETRY);
                    (State::Failed(causes), retry)
                }
            };
            if *state.borrow() != new {
                self.log(&new);
                state.send_replace(new);
            }
            sleep(FIRST_RETRY).await;
            tokio::select! {
                () = sleep(pause - FIRST_RETRY) => {}
                () = renew.notified() => retry = FIRST_RETRY,
                Some(()) = self.announcement(announcements.as_ref()) => {}
            }
        }
    }

    /// The error tells how each protocol has failed.
    async fn map(&mut self) -> Result<(&'static str, Grant), String> {
        if let Some(method) = &mut self.method
            && let Ok(grant) = method.map(self.request).await
        {
            return Ok((method.name(), grant));
        }
        let mut causes = Vec::new();
        for mut method in Method::ALL {
            match method.map(self.request).await {
                Ok(grant) => return Ok((self.method.insert(method).name(), grant)),
                Err(error) => causes.push(format!("{}: {error}", method.name())),
            }
        }
        Err(causes.join("; "))
    }

    /// Whatever the gateway announces, the mapping is asked for again, so the content does not matter.
    async fn announcement(&self, socket: Option<&UdpSocket>) -> Option<()> {
        let (socket, mut buffer) = (socket?, [0; 64]);
        let gateway = SocketAddr::from((self.request.gateway.address, crab_nat::GATEWAY_PORT));
        while socket.recv_from(&mut buffer).await.ok()?.1 != gateway {}
        let delay = self.request.nonce[0] % MAX_ANNOUNCEMENT_DELAY_MILLIS;
        sleep(Duration::from_millis(delay.into())).await;
        // Each is repeated up to ten times.
        (0..10).for_each(|_| _ = socket.try_recv(&mut buffer));
        Some(())
    }

    fn log(&self, state: &State) {
        let Request { gateway: Gateway { address, .. }, internal_port, .. } = self.request;
        match state {
            State::Mapped { protocol, external } => {
                tracing::info!(
                    "{address} maps {external} to our port {internal_port}, by {protocol}"
                )
            }
            State::Failed(causes) => tracing::debug!("{address} maps no port: {causes}"),
            State::Asking => {}
        }
    }
}

/// Other programs on this host listen there too.
fn listen() -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&ANNOUNCEMENTS.into())?;
    UdpSocket::from_std(socket.into())
}
