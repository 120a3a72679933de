//! What must hold at every step. The monitors judge by events and packets alone, and watch A and B.

mod addresses;
mod delivery;
mod keys;
mod timers;

use std::time::Duration;

use hip_testkit::sim::{A, B, Datagram, HUB, secs};
use hip_wire::{Config, Event, Hit, Instant, PostQuantum, State};

use self::addresses::Addresses;
use self::delivery::Delivery;
use self::keys::Keys;
use self::timers::Timers;
use crate::host::hit;
use crate::step::NAMES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Property {
    /// No key and sequence number is used twice.
    UniqueNonces,
    /// No key outlives its hard limit.
    KeyLimits,
    /// Once both hosts have offered the KEM, no data travels under classical keys.
    HybridKeys,
    /// Data is delivered once, and only under keys of that peer.
    Delivery,
    /// Data goes only to verified addresses, or within credit.
    Credit,
    /// Once the faults stop, both ends agree on keys and path, or both have closed.
    Agreement,
    /// No state waits without a timer, and no timer spins.
    Timers,
    NoPanic,
}

#[derive(Debug)]
pub(crate) struct Violation {
    pub(crate) property: Property,
    pub(crate) detail: String,
}

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

/// Returns a [`Violation`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $property:ident, $($detail:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            let property = $crate::monitor::Property::$property;
            return Err($crate::monitor::Violation { property, detail: format!($($detail)+) });
        }
    };
}
pub(crate) use ensure;

pub(crate) struct Monitors {
    hits: [Hit; 2],
    keys: Keys,
    pub(crate) delivery: Delivery,
    addresses: [Addresses; 2],
    timers: [Timers; 2],
    has_kem: bool,
    longest_delay: Duration,
    violation: Option<Violation>,
}

impl Monitors {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            hits: [A, B].map(hit),
            keys: Keys::new(config),
            delivery: Delivery::default(),
            addresses: Default::default(),
            timers: Default::default(),
            has_kem: config.post_quantum != PostQuantum::Off,
            longest_delay: Duration::ZERO,
            violation: None,
        }
    }

    /// The first violation since the last call.
    pub(crate) fn verdict(&mut self) -> Verdict {
        self.violation.take().map_or(Ok(()), Err)
    }

    /// The longest that any wait may take. It is enough to give up on a silent peer and then to make a
    /// new association, with timeouts that have grown with the slowest packet.
    pub(crate) fn max_wait(&self) -> Duration {
        // The KEM of a rekey gives its peer five minutes.
        secs(if self.has_kem { 360 } else { 60 }) + self.longest_delay * 30
    }

    pub(crate) fn record_delay(&mut self, delay: Duration) {
        self.longest_delay = self.longest_delay.max(delay);
    }

    pub(crate) fn expect_rekey(&mut self, host: usize) {
        self.timers[host].expect_rekey();
    }

    pub(crate) fn reboot(&mut self, host: usize) {
        self.watch(host, |this, _| {
            this.keys.reboot(host);
            this.delivery.reboot(host);
            (this.addresses[host], this.timers[host]) = Default::default();
            Ok(())
        });
    }

    pub(crate) fn event(&mut self, host: usize, now: Instant, event: &Event) {
        self.watch(host, |this, peer| {
            this.timers[host].event(peer, event);
            this.keys.event(host, now, event)
        });
    }

    pub(crate) fn sent(&mut self, host: usize, datagram: &Datagram) {
        self.watch(host, |this, peer| {
            if let Some(packet) = datagram.packet() {
                if packet.receiver() == peer {
                    this.addresses[host].sent_control(&packet, datagram.destination);
                    this.timers[host].sent(&packet);
                }
                return Ok(());
            }
            let sealed = this.keys.sealed(host, datagram)?;
            if let Some(message) = &sealed.message {
                this.delivery.sealed(message, sealed.key);
            }
            if sealed.peer == peer { this.addresses[host].sent_esp(datagram) } else { Ok(()) }
        });
    }

    /// For a datagram that the host has not dropped.
    pub(crate) fn accepted(&mut self, host: usize, datagram: &Datagram) {
        self.watch(host, |this, peer| {
            let sender = match datagram.packet() {
                Some(packet) => packet.sender(),
                None => this.keys.opened_by(host, datagram)?.0,
            };
            if sender == peer {
                this.addresses[host].accepted(datagram);
            }
            Ok(())
        });
    }

    /// For an IP packet that has come out of `esp`.
    pub(crate) fn delivered(&mut self, host: usize, now: Instant, esp: &Datagram, packet: &[u8]) {
        self.watch(host, |this, peer| {
            let (owner, key) = this.keys.opened_by(host, esp)?;
            ensure!(owner == peer, Delivery, "delivers data under a key of {owner}");
            this.keys.check_inbound_age(host, now, esp)?;
            this.delivery.delivered([peer, this.hits[host]], key, packet)
        });
    }

    /// For a host that has done all that it will do without a packet or a timer.
    pub(crate) fn idle(
        &mut self,
        host: usize,
        now: Instant,
        (state, deadline): (State, Option<Instant>),
        inbound_sas: usize,
    ) {
        self.watch(host, |this, _| {
            this.keys.idle(host, now, deadline, inbound_sas)?;
            let latest = now + this.max_wait();
            this.timers[host].idle(latest, (state, deadline), this.delivery.is_queued_at(host))
        });
    }

    /// How many different I2s the host has sent.
    pub(crate) fn i2s_of(&self, host: usize) -> usize {
        self.timers[host].i2s()
    }

    /// What the host is waiting for, if anything.
    pub(crate) fn wait_of(&self, host: usize) -> Option<&'static str> {
        self.timers[host].wait()
    }

    /// Runs a check with the HIT of the host's peer.
    fn watch(&mut self, host: usize, check: impl FnOnce(&mut Self, Hit) -> Verdict) {
        if host != HUB
            && let Err(Violation { property, detail }) = check(self, self.hits[1 - host])
        {
            let detail = format!("{} {detail}", NAMES[host]);
            self.violation.get_or_insert(Violation { property, detail });
        }
    }
}
