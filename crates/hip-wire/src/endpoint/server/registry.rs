//! What a server's clients share: limits on their number and on I1s, and the relay's ports.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use crate::codec::param::{RegInfo, RegLifetime};
use crate::endpoint::Config;
use crate::endpoint::config::CAN_SERVE;
use crate::table::SmallTable;
use crate::{Hit, Instant, RateLimiter, RegType, placeholder};

/// 9.5 seconds and 68 minutes. RFC 8003 §5 asks for at least 10 to 120 seconds.
const MIN_LIFETIME: RegLifetime = RegLifetime(90);
const MAX_LIFETIME: RegLifetime = RegLifetime(160);
/// For one source network, over all clients.
const I1_INTERVAL: Duration = Duration::from_millis(10);
const I1_BURST: u32 = 500;
const I1_LIMIT_BITS: u32 = 12;

#[derive(Default)]
pub(crate) struct Registry {
    offered: Vec<RegType>,
    /// `None` lets every admitted host register.
    may_register: Option<Box<dyn Fn(Hit) -> bool + Send>>,
    ports: Vec<u16>,
    capacity: usize,
    quota: Option<u64>,
    is_relay_first: bool,
    /// Each with its relayed port.
    clients: SmallTable<Hit, Option<u16>>,
    port_users: SmallTable<u16, usize>,
    /// Ports go out in turn, so that one is not reused at once (RFC 9028 §7.5).
    turn: usize,
    offer_epoch: u64,
    offered_since: Instant,
    /// By a hash of the source network, so that no flood can push an entry out.
    i1_limits: SmallTable<u64, RateLimiter>,
}

impl Registry {
    pub(crate) fn new(config: &Config) -> Self {
        let mut registry = Self::default();
        registry.configure(Instant::ZERO, config);
        registry
    }

    pub(crate) fn configure(&mut self, now: Instant, config: &Config) {
        let offered = config.offered_types();
        if CAN_SERVE && offered != self.offered {
            (self.offer_epoch, self.offered_since) = (self.offer_epoch + 1, now);
        }
        (self.offered, self.ports) = (offered, config.relay_ports.clone());
        (self.capacity, self.quota) = (config.max_registrations, config.relay_quota);
        self.is_relay_first = config.relay_first;
    }

    pub(crate) fn restrict(&mut self, may_register: Box<dyn Fn(Hit) -> bool + Send>) {
        self.may_register = Some(may_register);
    }

    pub(super) fn serves(&self, client: Hit) -> bool {
        self.may_register.as_ref().is_none_or(|may_register| may_register(client))
    }

    pub(crate) fn offer(&self) -> RegInfo {
        RegInfo {
            min_lifetime: MIN_LIFETIME,
            max_lifetime: MAX_LIFETIME,
            types: self.offered.clone(),
        }
    }

    pub(crate) fn has_changed_offer_since(&self, time: Instant) -> bool {
        CAN_SERVE && self.offered_since > time
    }

    /// Counts the changes of what we offer.
    pub(super) fn offer_epoch(&self) -> u64 {
        self.offer_epoch
    }

    pub(super) fn quota(&self) -> Option<u64> {
        self.quota
    }

    /// Whether we relay ESP at the control port too.
    pub(crate) fn is_relay_first(&self) -> bool {
        self.is_relay_first
    }

    pub(super) fn has_room_for(&self, client: Hit) -> bool {
        self.contains(client) || self.len() < self.capacity
    }

    pub(crate) fn len(&self) -> usize {
        self.clients.len()
    }

    pub(crate) fn contains(&self, client: Hit) -> bool {
        self.clients.contains_key(&client)
    }

    /// Each I1 draws a far longer R1 to its source, which may be forged. The limits of single
    /// clients do not bound that, since there are thousands of them.
    pub(crate) fn allows_i1(&mut self, now: Instant, source: IpAddr) -> bool {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let network = match placeholder::source_of(source) {
            IpAddr::V4(v4) => u64::from(v4.to_bits() >> (32 - 24)),
            IpAddr::V6(v6) => (v6.to_bits() >> (128 - 48)) as u64,
        };
        let key = network.wrapping_mul(GOLDEN_RATIO) >> (64 - I1_LIMIT_BITS);
        self.i1_limits.entry(key).or_insert(RateLimiter::new(I1_INTERVAL, I1_BURST)).allows(now)
    }

    /// The port that the client has, or else a free one, or else one to share.
    pub(crate) fn port_for(&self, client: Hit) -> Option<u16> {
        let ports = &self.ports;
        let (earlier, later) = ports.split_at(self.turn.checked_rem(ports.len())?);
        let held = self.clients.get(&client).copied().flatten().filter(|port| ports.contains(port));
        let free = || later.iter().chain(earlier).find(|port| !self.port_users.contains_key(port));
        held.or_else(|| free().or(later.first()).copied())
    }

    /// Returns whether the client is new.
    pub(crate) fn enter(&mut self, client: Hit, port: Option<u16>) -> bool {
        if self.clients.get(&client) == Some(&port) {
            return false;
        }
        let was_known = self.leave(client);
        self.clients.insert(client, port);
        if let Some(port) = port {
            *self.port_users.entry(port).or_default() += 1;
            self.turn = self.turn.wrapping_add(1);
        }
        !was_known
    }

    /// Returns whether it was a client.
    pub(crate) fn leave(&mut self, client: Hit) -> bool {
        let Some(port) = self.clients.remove(&client) else { return false };
        if let Some(port) = port
            && let Some(users @ 2..) = self.port_users.remove(&port)
        {
            self.port_users.insert(port, users - 1);
        }
        true
    }
}
