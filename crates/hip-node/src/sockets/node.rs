//! The application's hold on a running node.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, future};

use hip_config::Config;
use hip_control::clock::now;
#[cfg(feature = "networks")]
use hip_control::network::{Action, Network, Secret};
use hip_control::protocol::{Host, Refusal, Request};
use hip_crypto::SystemRandom;
use hip_wire::Hit;
use hip_wire::crypto::Random;
use serde::de::IgnoredAny;
use tokio::sync::{Mutex, oneshot};
use tokio::task::JoinHandle;

use super::device::{Describe, StackDevice};
use super::network::UdpNetwork;
use super::stack::{Stack, stopped};
use super::underlay::{self, Underlay};
use super::{
    Address, Dialer, Events, Peer, Shared, TcpListener, TcpStream, UdpSocket, io_error, peer,
    wait_for,
};
use crate::{Driver, Handle, Reload, Setup, Stopped};

/// How long a node that is closing waits for its peers to acknowledge what was written.
const LINGER: Duration = Duration::from_secs(5);

/// A HIP host within this process, with TCP and UDP at its HIT. Put it in an [`Arc`] to share it.
///
/// Dropping it does in the background what [`Node::close`] does. Its sockets fail from then on.
pub struct Node {
    hit: Hit,
    /// The config, but for the peers.
    base: Arc<Config>,
    peers: Arc<Mutex<Vec<Peer>>>,
    shared: Arc<Shared>,
    handle: Handle,
    /// Dropping it makes the task close the node.
    keep_open: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Node {
    pub(super) fn spawn(
        setup: Setup,
        config: Config,
        peers: Vec<Peer>,
        describe: Describe,
    ) -> io::Result<Self> {
        let (hit, mut seed) = (setup.own().hit, [0; 8]);
        SystemRandom::new().map_err(io::Error::other)?.fill(&mut seed);
        let shared = Arc::new(Shared::new(Stack::new(hit, u64::from_ne_bytes(seed))));
        let underlay = Underlay::bind(config.listen.clone(), config.port)?;
        let network = UdpNetwork::new(hit, &config, underlay, shared.clone());
        let device = Some(StackDevice::new(shared.clone(), describe));
        let base = Config { peers: Vec::new(), ..config.clone() };
        let (driver, handle) = Driver::start(setup, config, network, device).map_err(io_error)?;

        let (keep_open, dropped) = oneshot::channel();
        let closer = close_after(dropped, shared.clone(), handle.clone());
        let task = tokio::spawn(async {
            // The driver fails only if its network does, and ours never gives up.
            tokio::select! {
                _ = driver.run() => {}
                () = closer => {}
            }
        });
        let (base, peers) = (Arc::new(base), Arc::new(Mutex::new(peers)));
        Ok(Self { hit, base, peers, shared, handle, keep_open, task })
    }

    /// This node's HIT, by which its peers know it.
    pub fn hit(&self) -> Hit {
        self.hit
    }

    /// The UDP port underneath, at which its peers reach it.
    pub fn port(&self) -> u16 {
        self.base.port
    }

    /// Joins a network with a token from `hipctl invite`, and gives this node's name in it. That is `name`,
    /// or else the invitation's or the host's. From then on the members are its peers, within the network's
    /// rules, and removing one resets its streams.
    ///
    /// A node with an [identity file](super::Builder::identity_file) stays a member, in `FILE.networks`. It may call
    /// this at each start: that spends no use, and waits up to five seconds for the hub but does not need it.
    /// A node without one is a new member each time, and spends a use.
    ///
    /// The error says what is wrong with the token, or why the hub was not reached.
    #[cfg(feature = "networks")]
    pub async fn join(&self, token: &str, name: Option<&str>) -> io::Result<String> {
        let (token, name) = (Secret(token.to_owned().into()), name.map(String::from));
        let request = Request::Network { network: None, action: Action::Join { token, name } };
        match self.handle.request::<Network>(request).await {
            Ok(network) => Ok(network.name.unwrap_or_default()),
            Err(error) => Err(io::Error::other(cause(error)?)),
        }
    }

    /// Opens a TCP connection to a peer or a member, given by its name or its HIT. It runs the base exchange
    /// first if there is no association.
    ///
    /// | Error | Cause |
    /// |---|---|
    /// | `NotFound` | There is no such peer. |
    /// | `HostUnreachable` | The base exchange failed. The message has HIP's reason. |
    /// | `ConnectionRefused` | Nothing listens at the port, or the peer does not allow it. |
    /// | `TimedOut` | The port did not answer for 30 seconds. |
    pub async fn connect(&self, peer: impl ToString, port: u16) -> io::Result<TcpStream> {
        let hit = self.hit_of(peer).await?;
        self.request(hit, Request::Connect { peer: hit.to_string() }).await?;
        TcpStream::connect(self.shared.clone(), |stack| stack.connect(Address { hit, port })).await
    }

    /// Listens for TCP connections at this port of our HIT, or at a free one for 0.
    pub fn listen(&self, port: u16) -> io::Result<TcpListener> {
        TcpListener::bind(self.shared.clone(), port)
    }

    /// Binds this UDP port of our HIT, or a free one for 0.
    pub fn udp(&self, port: u16) -> io::Result<UdpSocket> {
        UdpSocket::bind(self.shared.clone(), self.hit, port)
    }

    /// The events from now on. Each call gives a stream of its own.
    pub fn events(&self) -> Events {
        Events::new(self.handle.events().subscribe())
    }

    /// Adds a peer, in place of one with its name. After an error, nothing has changed.
    pub async fn add_peer(&self, peer: Peer) -> io::Result<()> {
        self.change_peers(|peers| {
            peer::insert(peers, peer);
            Ok(())
        })
        .await
    }

    /// Removes a peer, given by its name or its HIT. That resets its streams and closes its association.
    pub async fn remove_peer(&self, peer: impl ToString) -> io::Result<()> {
        let hit = self.hit_of(peer).await?;
        self.change_peers(|peers| {
            let index = peers.iter().position(|peer| peer.hit == hit);
            index.map(|index| drop(peers.remove(index))).ok_or_else(|| unknown_peer(hit))
        })
        .await
    }

    /// Makes new keys with a peer now, from a new Diffie-Hellman exchange. A node also rekeys by itself.
    pub async fn rekey(&self, peer: impl ToString) -> io::Result<()> {
        let hit = self.hit_of(peer).await?;
        self.request(hit, Request::Rekey { peer: hit.to_string(), new_dh: true }).await
    }

    /// Has the node read the host's addresses again, and move its associations if need be.
    ///
    /// Call it when the system reports a change of network. By itself, a node notices one only when it
    /// cannot send, so a node that is silent would stay out of reach.
    pub fn network_changed(&self) {
        self.shared.has_moved.notify_one();
    }

    /// Closes the streams, waits up to five seconds for what was written to arrive, closes the
    /// associations, and ends the node's task. Call it before the runtime ends.
    pub async fn close(self) {
        drop(self.keep_open);
        self.task.await.ok();
    }

    async fn hit_of(&self, name_or_hit: impl ToString) -> io::Result<Hit> {
        let name = peer::normal_name(&name_or_hit.to_string());
        let named = self.handle.addresses_of(&name).await.map_err(|_| stopped())?.map(|it| it.0);
        named.or_else(|| name.parse().ok()).ok_or_else(|| unknown_peer(name))
    }

    async fn request(&self, peer: Hit, request: Request) -> io::Result<()> {
        let Err(error) = self.handle.request::<IgnoredAny>(request).await else { return Ok(()) };
        let cause = cause(error)?;
        if hip_config::unknown_peer(&peer.to_string()).starts_with(&cause) {
            return Err(unknown_peer(peer));
        }
        Err(io::Error::new(ErrorKind::HostUnreachable, cause))
    }

    async fn change_peers(
        &self,
        change: impl FnOnce(&mut Vec<Peer>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut current = self.peers.clone().lock_owned().await;
        let mut peers = current.clone();
        change(&mut peers)?;
        let config = peer::config(&self.base, self.hit, &peers)?;
        let handle = self.handle.clone();
        // On a task of its own, so that our list and the driver's agree even if the caller gives up.
        let reload = tokio::spawn(async move {
            let outcome = handle.reload(Ok(Reload { config, needs_restart: Vec::new() })).await;
            outcome.map(|_| *current = peers).map_err(io::Error::other)
        });
        reload.await?
    }
}

/// For hipd, which changes the peers through the handle.
#[doc(hidden)]
impl Node {
    /// Call it within a tokio runtime. `describe` adds to the status.
    pub fn from_config(
        setup: Setup,
        config: Config,
        describe: impl Fn(&mut Host) + Send + 'static,
    ) -> io::Result<Self> {
        match underlay::free_port(config.listen.first().copied(), config.port) {
            // An address in `listen` need not exist yet.
            Err(error) if error.kind() != ErrorKind::AddrNotAvailable => Err(error),
            _ => Self::spawn(setup, config, Vec::new(), Box::new(describe)),
        }
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Like [`Node::close`], but resets the streams.
    pub async fn abort(self) {
        self.shared.with(|stack| stack.reset(now(), |_| true, &Stopped.to_string()));
        self.close().await;
    }

    pub fn dialer(&self) -> Dialer {
        Dialer(self.shared.clone())
    }
}

/// Why the driver has refused a request. A program that embeds us has no hipctl to run.
fn cause(error: anyhow::Error) -> io::Result<String> {
    let Refusal { error, .. } = error.downcast().map_err(|_| stopped())?;
    Ok(error.split("; run `hipctl").next().unwrap_or_default().into())
}

fn unknown_peer(name: impl fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::NotFound, format!("there is no peer {:?}", name.to_string()))
}

/// Never returns: the driver ends the task once it has closed the associations.
async fn close_after(dropped: oneshot::Receiver<()>, shared: Arc<Shared>, handle: Handle) {
    dropped.await.ok();
    let drained = || wait_for(&shared.has_sent, || shared.lock().is_drained().then_some(()));
    shared.with(|stack| stack.stop());
    tokio::time::timeout(LINGER, drained()).await.ok();
    // Nobody will be here to answer the peers whose halves are still open.
    shared.with(|stack| stack.reset(now(), |_| true, &Stopped.to_string()));
    drained().await;
    handle.shut_down().await;
    future::pending().await
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("hit", &self.hit).field("port", &self.port()).finish()
    }
}
