//! Sockets over HIP: a [`Driver`](crate::Driver) between plain UDP sockets and a TCP/IP stack of our own.

mod builder;
mod device;
mod dialer;
mod events;
mod network;
mod node;
mod peer;
mod stack;
mod tcp;
mod udp;
mod underlay;

use std::collections::HashMap;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use hip_wire::{Hit, InnerAddresses};
use tokio::sync::{Notify, watch};

pub use self::builder::Builder;
pub use self::dialer::Dialer;
pub use self::events::{Event, Events};
pub use self::node::Node;
pub use self::peer::Peer;
use self::stack::Stack;
pub use self::tcp::{TcpListener, TcpStream};
pub use self::udp::UdpSocket;

/// A port of a host. Where a node reports one, the host has proved that the HIT is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// The host.
    pub hit: Hit,
    /// Its TCP or UDP port.
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]:{}", self.hit, self.port)
    }
}

impl From<Address> for SocketAddr {
    fn from(Address { hit, port }: Address) -> Self {
        (Ipv6Addr::from(hit), port).into()
    }
}

/// What the sockets and the node's task have in common.
struct Shared {
    stack: Mutex<Stack>,
    /// Tells the task that the stack may have something to send.
    has_work: Notify,
    /// Tells the task that the host's addresses may have changed.
    has_moved: Notify,
    /// Tells those who wait for the stack that the task has taken its packets.
    has_sent: Notify,
    /// What each peer has leased to us.
    leases: watch::Sender<HashMap<Hit, InnerAddresses>>,
}

impl Shared {
    fn new(stack: Stack) -> Self {
        let [has_work, has_moved, has_sent] = Default::default();
        Self {
            stack: Mutex::new(stack),
            has_work,
            has_moved,
            has_sent,
            leases: watch::Sender::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Stack> {
        self.stack.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Acts on the stack from outside the node's task, and wakes that if need be.
    fn with<T>(&self, action: impl FnOnce(&mut Stack) -> T) -> T {
        let mut stack = self.lock();
        let outcome = action(&mut stack);
        if stack.has_work() {
            self.has_work.notify_one();
        }
        outcome
    }
}

/// Repeats `attempt` after each signal until it gives something. It loses nothing if it is cancelled.
async fn wait_for<T>(signal: &Notify, mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        let signalled = signal.notified();
        match attempt() {
            Some(outcome) => return outcome,
            None => signalled.await,
        }
    }
}

fn io_error(error: anyhow::Error) -> io::Error {
    let kind = error.downcast_ref::<io::Error>().map_or(io::ErrorKind::Other, io::Error::kind);
    io::Error::new(kind, format!("{error:#}"))
}
