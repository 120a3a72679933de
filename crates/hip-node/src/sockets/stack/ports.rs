//! The ports that are bound, each with what waits there for the application.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use tokio::sync::Notify;

const FIRST_EPHEMERAL: u16 = 49_152;

/// Hands out the ephemeral ports in turn, so that one is used again as late as possible.
pub(super) struct Ephemeral(pub(super) u16);

impl Ephemeral {
    pub(super) fn find(&mut self, is_free: impl Fn(u16) -> bool) -> io::Result<u16> {
        let mut ports = (FIRST_EPHEMERAL..=u16::MAX).map(|_| {
            self.0 = self.0.wrapping_add(1) | FIRST_EPHEMERAL;
            self.0
        });
        let exhausted = || io::Error::new(ErrorKind::AddrNotAvailable, "all ports are in use");
        ports.find(|&port| is_free(port)).ok_or_else(exhausted)
    }
}

pub(super) struct Ports<Queue> {
    bound: HashMap<u16, (Queue, Arc<Notify>)>,
    ephemeral: Ephemeral,
}

impl<Queue> Ports<Queue> {
    pub(super) fn new(seed: u16) -> Self {
        Self { bound: HashMap::new(), ephemeral: Ephemeral(seed) }
    }

    /// Chooses a port for 0. Returns it, with the signal for arrivals.
    pub(super) fn bind(&mut self, port: u16, queue: Queue) -> io::Result<(u16, Arc<Notify>)> {
        let port = match port {
            0 => self.ephemeral.find(|port| !self.bound.contains_key(&port))?,
            _ if self.contains(port) => {
                return Err(io::Error::new(ErrorKind::AddrInUse, format!("port {port} is in use")));
            }
            _ => port,
        };
        let signal = Arc::<Notify>::default();
        self.bound.insert(port, (queue, signal.clone()));
        Ok((port, signal))
    }

    pub(super) fn unbind(&mut self, port: u16) -> Option<Queue> {
        let (queue, signal) = self.bound.remove(&port)?;
        signal.notify_waiters();
        Some(queue)
    }

    pub(super) fn contains(&self, port: u16) -> bool {
        self.bound.contains_key(&port)
    }

    pub(super) fn all(&self) -> Vec<u16> {
        self.bound.keys().copied().collect()
    }

    pub(super) fn queue(&mut self, port: u16) -> Option<&mut Queue> {
        self.bound.get_mut(&port).map(|(queue, _)| queue)
    }

    /// Also wakes those who wait at the port.
    pub(super) fn queue_for_arrival(&mut self, port: u16) -> Option<&mut Queue> {
        let (queue, signal) = self.bound.get_mut(&port)?;
        signal.notify_waiters();
        Some(queue)
    }
}
