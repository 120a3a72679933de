//! Holding NATs open: ESP dummies between peers, and a signed NOTIFY for relays (RFC 9028 §4.10).

use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::Session;
use super::outbox::{Effort, Purpose};
use crate::codec::packet::PacketType;
use crate::codec::param::{Ack, Notification};
use crate::endpoint::host::Host;
use crate::endpoint::{Keepalive, PeerConfig, Role};
use crate::time::{earliest, is_due};
use crate::{Error, Instant, NotifyType, Path, RateLimiter, Transport};

/// Tr, which is also the least that may be used.
const RELAY_INTERVAL: Duration = Duration::from_secs(15);
const CHECK_TRIES: u32 = 2;

pub(super) struct RelayKeepalive {
    /// It never changes, so it is signed once.
    packet: Option<Vec<u8>>,
    sent_at: Option<Instant>,
    /// Bounds the checks that replays can have us send.
    checks: RateLimiter,
}

impl Default for RelayKeepalive {
    fn default() -> Self {
        Self { packet: None, sent_at: None, checks: RateLimiter::new(Duration::from_secs(1), 4) }
    }
}

impl Session {
    pub(super) fn keepalive_deadline(&self, host: &Host, peer: &PeerConfig) -> Option<Instant> {
        earliest([self.dummy_deadline(peer), self.notify_deadline(host, peer)])
    }

    pub(super) fn keep_alive(&mut self, host: &mut Host, peer: &PeerConfig) -> Result<(), Error> {
        self.owes_dummy |= is_due(self.dummy_deadline(peer), host.now);
        if !is_due(self.notify_deadline(host, peer), host.now) {
            return Ok(());
        }
        self.keepalive.sent_at = Some(host.now);
        let path = match &self.ice {
            Some(ice) => {
                ice.peer_relay(host).and_then(|relay| host.network.path_to(Transport::Udp, relay))
            }
            None => Some(self.route.path),
        };
        if self.keepalive.packet.is_none() {
            let mut notify = self.channel.start(host, PacketType::NOTIFY);
            notify.push(&Notification { kind: NotifyType::NAT_KEEPALIVE, data: &[] });
            self.keepalive.packet = Some(host.crypto.sign(&mut notify)?);
        }
        if let (Some(path), Some(packet)) = (path, &self.keepalive.packet) {
            host.events.send(self.channel.peer, path, packet);
        }
        Ok(())
    }

    /// Whether a keepalive that came this way says something new, and so is worth verifying.
    pub(in crate::endpoint) fn is_news(&self, arrival: Path) -> bool {
        match &self.ice {
            Some(ice) => {
                arrival.beyond.is_some()
                    && arrival != ice.signalling
                    && !self.outbox.has(|purpose| purpose == Purpose::Signalling(arrival))
            }
            None => arrival.beyond.is_none() && arrival != self.route.path,
        }
    }

    /// The peer's NAT may have a new mapping. Anyone may have replayed this, so the new
    /// address counts only once a nonce has come back from it.
    pub(in crate::endpoint) fn keepalive_from(&mut self, host: &mut Host, arrival: Path) {
        let Some(id) = self.inbox.latest_id().filter(|_| self.keepalive.checks.allows(host.now))
        else {
            return;
        };
        // An UPDATE with an ACK is no probe, so the peer only answers it, whoever passes it on.
        let mut check = self.channel.start(host, PacketType::UPDATE);
        check.push(&Ack(vec![id]));
        // If the check cannot be made, the next keepalive brings another.
        self.send_reliably(
            host,
            &mut check,
            Purpose::Signalling(arrival),
            Effort::Tries(CHECK_TRIES),
        )
        .ok();
    }

    fn dummy_deadline(&self, peer: &PeerConfig) -> Option<Instant> {
        // Even at a public address, the host that began a flow may be behind a stateful firewall.
        let began_flow = self.route.path.transport == Transport::Udp
            && (self.role == Role::Initiator || self.mobility.has_moved());
        let is_needed = began_flow || peer.persistent || self.is_behind_nat() || self.ice.is_some();
        // A relay and its client may use NOTIFY alone.
        let interval = peer
            .keepalive
            .interval(is_needed)
            .filter(|_| !self.is_relay_client() && !self.relays_for_peer())?;
        Some(self.liveness.last_sent + interval)
    }

    /// With no relay of our own, the peer's is the only way for it to say that it has moved.
    fn notify_deadline(&self, host: &Host, peer: &PeerConfig) -> Option<Instant> {
        let is_wanted = match &self.ice {
            Some(ice) => ice.has_peer_relay() && !host.servers.uses_relay(),
            None => self.is_relay_client(),
        };
        let interval = match peer.keepalive {
            Keepalive::Auto => RELAY_INTERVAL,
            Keepalive::Every(interval) => interval.max(RELAY_INTERVAL),
            Keepalive::Off => return None,
        };
        is_wanted.then(|| self.keepalive.sent_at.unwrap_or(self.established_at) + interval)
    }
}
