//! Noticing that a peer is gone, holding NATs open, and ending what nobody uses.

use core::net::IpAddr;
use core::time::Duration;

use super::Session;
use super::outbox::Purpose;
use crate::endpoint::host::Host;
use crate::endpoint::timing::{PATIENCE, RateLimit};
use crate::endpoint::{CloseReason, Config, Event, PeerConfig};
use crate::packet::{Builder, PacketType};
use crate::param::EchoRequestSigned;
use crate::time::earliest;
use crate::{Error, Hint, Instant};

/// Data that goes unanswered for this long triggers a probe. With [`PATIENCE`], a peer that has
/// rebooted gets a new exchange within 15 s.
const UNANSWERED: Duration = Duration::from_secs(5);
/// A persistent peer is probed this often, which also keeps it from closing for idleness.
const PERSISTENT_CHECK: Duration = Duration::from_secs(300);
/// A probe that follows word of the peer's amnesia need not wait as long.
const HINTED_PATIENCE: Duration = Duration::from_secs(2);
/// How long the keys of a silent peer are kept, in case it was only out of reach.
const SILENCE_LIMIT: Duration = Duration::from_secs(900);

pub(super) struct Liveness {
    /// When the association last served anyone: data either way, or a probe.
    last_used: Instant,
    last_sent: Instant,
    unanswered_since: Option<Instant>,
    unresponsive_since: Option<Instant>,
    hints: RateLimit,
}

impl Liveness {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            last_used: now,
            last_sent: now,
            unanswered_since: None,
            unresponsive_since: None,
            hints: RateLimit::new(Duration::from_secs(2), 1),
        }
    }

    pub(super) fn sent_data(&mut self, now: Instant) {
        self.last_used = now;
        self.last_sent = now;
        self.unanswered_since.get_or_insert(now);
    }

    pub(super) fn sent_anything(&mut self, now: Instant) {
        self.last_sent = now;
    }

    pub(super) fn probe_answered(&mut self, now: Instant) {
        self.last_used = now;
    }
}

impl Session {
    pub(in crate::endpoint) fn is_responsive(&self) -> bool {
        self.liveness.unresponsive_since.is_none()
    }

    pub(in crate::endpoint) fn handle_hint(&mut self, host: &mut Host, hint: Hint) {
        let suggests_restart = matches!(hint, Hint::StateLost | Hint::PortClosed);
        if suggests_restart
            && self.is_responsive()
            && self.outbox.is_empty()
            && self.liveness.hints.allows(host.now)
        {
            // If the probe cannot be made, the timer for unanswered data still stands.
            self.probe(host, Some(HINTED_PATIENCE)).ok();
        }
    }

    /// Takes note of an authenticated packet that is no replay.
    pub(super) fn heard_from_peer(&mut self, host: &mut Host, is_use: bool) {
        self.cached_r2 = None;
        self.r2_sent_until = None;
        self.liveness.unanswered_since = None;
        if is_use {
            self.liveness.last_used = host.now;
        }
        if self.liveness.unresponsive_since.take().is_some() {
            let peer = self.channel.peer;
            self.outbox.restart(host.now);
            host.emit(Event::PathChanged { peer, path: Some(self.path) });
            host.emit(Event::Established { peer, role: self.role });
        }
    }

    pub(super) fn declare_unresponsive(&mut self, host: &mut Host) {
        let peer = self.channel.peer;
        self.liveness.unresponsive_since = Some(host.now);
        host.emit(Event::PathChanged { peer, path: None });
        host.emit(Event::Unresponsive { peer });
    }

    pub(super) fn expiry(
        &self,
        config: &Config,
        peer: &PeerConfig,
    ) -> Option<(Instant, CloseReason)> {
        if let Some(since) = self.liveness.unresponsive_since {
            return Some((since + SILENCE_LIMIT, CloseReason::Lost));
        }
        let timeout = config.idle_timeout.filter(|_| !peer.persistent)?;
        Some((self.liveness.last_used + timeout, CloseReason::Idle))
    }

    /// Any outstanding UPDATE already does a probe's work, and a rekey allows no other.
    pub(super) fn probe_deadline(&self, peer: &PeerConfig) -> Option<Instant> {
        if !self.outbox.is_empty() || self.esp.is_rekeying() {
            return None;
        }
        earliest([
            self.liveness.unanswered_since.map(|since| since + UNANSWERED),
            peer.persistent.then(|| self.liveness.last_used + PERSISTENT_CHECK),
        ])
    }

    pub(super) fn keepalive_deadline(&self, peer: &PeerConfig) -> Option<Instant> {
        let needed = peer.persistent || self.path.local.is_some_and(is_private);
        Some(self.liveness.last_sent + peer.keepalive.interval(needed)?)
    }

    pub(super) fn probe(
        &mut self,
        host: &mut Host,
        patience: Option<Duration>,
    ) -> Result<(), Error> {
        let nonce: [u8; 8] = host.random_array();
        let mut probe = self.channel.start(host, PacketType::UPDATE);
        self.introduce(host, probe.push(&EchoRequestSigned(&nonce)));
        self.send_reliably(host, &mut probe, Purpose::Probe, patience.unwrap_or(PATIENCE))?;
        Ok(())
    }

    /// Adds what a HIP firewall that is new to the path needs: our SPI and our key.
    pub(super) fn introduce(&self, host: &Host, update: &mut Builder) {
        update.push(&self.esp.unchanged_info());
        host.introduce(update);
    }
}

/// Whether a NAT may lie between this address and the Internet.
fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let carrier_grade = matches!(v4.octets(), [100, 64..=127, ..]);
            let translated = matches!(v4.octets(), [192, 0, 0, 0..=7]);
            v4.is_private() || carrier_grade || translated
        }
        IpAddr::V6(v6) => v6.is_unique_local(),
    }
}
