//! What lies between the simulated hosts.

use std::collections::BTreeMap;
use std::time::Duration;

use hip_wire::Instant;
use hip_wire::codec::packet::PacketType;

use super::{Datagram, Link, Nat};

/// Chances are between 0 and 1.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// The greatest extra delay, which reorders.
    pub jitter: Duration,
}

/// Sees each datagram, may change it, and returns whether it passes.
pub type Filter = Box<dyn FnMut(&mut Datagram) -> bool>;

pub struct Network {
    pub latency: Duration,
    pub faults: Faults,
    pub filter: Option<Filter>,
    pub nats: Vec<Nat>,
    pub links: Vec<Link>,
    /// All that was sent, before any fault.
    pub log: Vec<Datagram>,
    in_flight: BTreeMap<(Instant, u64), Datagram>,
    serial: u64,
    random: fastrand::Rng,
}

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            latency: Duration::from_millis(5),
            faults: Faults::default(),
            filter: None,
            nats: Vec::new(),
            links: Vec::new(),
            log: Vec::new(),
            in_flight: BTreeMap::new(),
            serial: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// The control packets of one type that were sent.
    pub fn sent(&self, kind: PacketType) -> Vec<Datagram> {
        self.log.iter().filter(|datagram| datagram.kind() == Some(kind)).cloned().collect()
    }

    /// Loses the `nth` datagram, counting from zero, among those that `matches` picks from now on.
    pub fn lose_nth(&mut self, nth: usize, matches: impl Fn(&Datagram) -> bool + 'static) {
        let mut seen = 0;
        self.filter = Some(Box::new(move |datagram| {
            seen += usize::from(matches(datagram));
            !matches(datagram) || seen != nth + 1
        }));
    }

    pub fn lose_all(&mut self, matches: impl Fn(&Datagram) -> bool + 'static) {
        self.filter = Some(Box::new(move |datagram| !matches(datagram)));
    }

    /// Takes a datagram as if its source had sent it.
    pub fn carry(&mut self, mut datagram: Datagram) {
        self.log.push(datagram.clone());
        let passes = self.nats.iter_mut().all(|nat| nat.translate_outbound(&mut datagram))
            && self.filter.as_mut().is_none_or(|filter| filter(&mut datagram));
        if !passes || self.random.f64() < self.faults.loss {
            return;
        }
        let Some(crossed_at) = self.cross_links(&datagram) else { return };
        for _ in 0..if self.random.f64() < self.faults.duplication { 2 } else { 1 } {
            let arrival = crossed_at + self.latency + self.faults.jitter.mul_f64(self.random.f64());
            self.serial += 1;
            self.in_flight.insert((arrival, self.serial), datagram.clone());
        }
    }

    fn cross_links(&mut self, datagram: &Datagram) -> Option<Instant> {
        let mut at = datagram.sent_at;
        for end in [datagram.source.ip(), datagram.destination.ip()] {
            if let Some(link) = self.links.iter_mut().find(|link| link.address == end) {
                at = link.cross(at, datagram, &mut self.random)?;
            }
        }
        Some(at)
    }

    pub(super) fn next_arrival(&self) -> Option<Instant> {
        self.in_flight.first_key_value().map(|((at, _), _)| *at)
    }

    pub(super) fn take_arrived(&mut self, now: Instant) -> Option<Datagram> {
        let mut datagram =
            self.in_flight.first_entry().filter(|entry| entry.key().0 <= now)?.remove();
        self.nats.iter().all(|nat| nat.translate_inbound(&mut datagram, now)).then_some(datagram)
    }
}
