//! Our UPDATEs that wait for their ACK (RFC 7401 §6.11). Several can be outstanding.

use alloc::vec::Vec;
use core::time::Duration;

use super::{Session, Silent};
use crate::codec::packet::Builder;
use crate::codec::param::{EchoRequestSigned, Seq};
use crate::endpoint::host::Host;
use crate::endpoint::timing::{INITIAL_TIMEOUT, RESPONSE_TIMEOUT, Retry, RetryStep};
use crate::endpoint::{MoveCause, PeerConfig};
use crate::{Error, Instant, Path, Transmit, Updates};

const MIN_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_OUTSTANDING: usize = 24;
const MAX_SERVERS_TRIED: usize = 4;
/// A peer that refuses one UPDATE, and answers the others, must not keep us moving for ever.
const MAX_RESTARTS: u8 = 4;

/// Why an UPDATE was sent. A new one replaces any other of equal purpose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Probe,
    Rekey,
    /// Carries LOCATOR_SET. Unless we have moved, a peer that cannot read it does no harm.
    Announce {
        is_move: bool,
    },
    /// Asks for a nonce back on a path; with a cause, we then move there.
    Check(Path, Option<MoveCause>),
    /// Is padded to this length as an IP packet.
    Mtu(u16),
    /// To our server: a request, a cancellation, and permissions.
    Register,
    Unregister,
    Permit,
    /// Says which services we now offer.
    Offer,
    /// A connectivity check.
    Pair(Path),
    /// A nomination, or the controlled host's reply to one.
    Nominate(Path),
    /// Asks for a nonce back by the way that a keepalive came through our relay.
    Signalling(Path),
    /// Carries our candidates.
    Handover,
    /// Asks for a nonce back from a peer that has sent its candidates.
    HandoverEcho,
    /// Answers a middlebox's challenge when nothing else is due.
    Proof(Path),
    /// Asks a gateway for inner addresses, or gives them.
    InnerRequest,
    InnerGrant,
}

/// For how long an UPDATE is sent again.
#[derive(Clone, Copy)]
pub(super) enum Effort {
    /// With back-off.
    Patience(Duration),
    /// At even intervals.
    Tries(u32),
    /// At this interval, whatever the round trip.
    Steady(Duration, u32),
}

#[derive(Default)]
pub(super) struct Outbox {
    next_id: u32,
    outstanding: Vec<Outstanding>,
    round_trip: Option<Duration>,
}

pub(super) struct Outstanding {
    id: u32,
    pub(super) purpose: Purpose,
    /// A check counts only if this comes back: an id could be guessed.
    nonce: Option<[u8; 16]>,
    /// The new SPI of the rekey whose ESP_INFO it carries.
    pub(super) offered_spi: Option<u32>,
    packet: Vec<u8>,
    pub(super) sent_at: Instant,
    retry: Retry,
    restarts: u8,
    /// It is due again, and waits for its turn among the connectivity checks (RFC 9028 §4.4).
    is_deferred: bool,
}

impl Outbox {
    pub(super) fn has(&self, matches: impl Fn(Purpose) -> bool) -> bool {
        self.outstanding.iter().any(|update| matches(update.purpose))
    }

    pub(super) fn deferred(&self, matches: impl Fn(Purpose) -> bool) -> Option<Purpose> {
        let deferred = self.outstanding.iter().filter(|update| update.is_deferred);
        deferred.map(|update| update.purpose).find(|&purpose| matches(purpose))
    }

    pub(super) fn has_used_ids_of_one_byte(&self) -> bool {
        self.next_id > u8::MAX.into() && self.outstanding.is_empty()
    }

    pub(super) fn offers_rekey(&self) -> bool {
        self.outstanding.iter().any(|update| update.offered_spi.is_some())
    }

    pub(super) fn awaits(&self, id: u32, echo: Option<&[u8]>, arrival: Path) -> bool {
        self.outstanding.iter().any(|update| {
            // The answer to a check must come the same way (RFC 9028 §4.6.2).
            let is_astray = matches!(update.purpose, Purpose::Pair(path) | Purpose::Nominate(path) | Purpose::Signalling(path) if path != arrival);
            update.id == id && update.nonce.is_none_or(|nonce| echo == Some(&nonce)) && !is_astray
        })
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.outstanding.iter().map(|update| update.retry.deadline()).min()
    }

    pub(super) fn acknowledge(&mut self, id: u32, now: Instant) -> Option<Outstanding> {
        let position = self.outstanding.iter().position(|update| update.id == id)?;
        let update = self.outstanding.remove(position);
        // The ACK of a repeated packet does not say which copy it answers (Karn's rule), but the
        // time since the first still bounds the round trip, and lets a timeout that is too short grow.
        let sample = now - update.sent_at;
        let is_exact = update.retry.transmissions() == 1;
        self.round_trip = match self.round_trip {
            Some(old) if is_exact => Some((old * 3 + sample) / 4),
            Some(old) => Some(sample.min(old.max(MIN_TIMEOUT / 2) * 2)),
            None => is_exact.then_some(sample),
        };
        Some(update)
    }

    pub(super) fn cancel(&mut self, matches: impl Fn(Purpose) -> bool) {
        self.outstanding.retain(|update| !matches(update.purpose));
    }

    /// For a new path: what is outstanding goes out again now, with its full patience.
    pub(super) fn restart(&mut self, now: Instant, matches: impl Fn(Purpose) -> bool) {
        let timeout = self.timeout();
        for update in &mut self.outstanding {
            if matches(update.purpose) && update.restarts < MAX_RESTARTS {
                update.restarts += 1;
                update.retry = update.retry.restarted(now, timeout, RESPONSE_TIMEOUT).due(now);
            }
        }
    }

    fn timeout(&self) -> Duration {
        self.round_trip
            .map_or(INITIAL_TIMEOUT, |rtt| (rtt * 2).clamp(MIN_TIMEOUT, RESPONSE_TIMEOUT / 4))
    }
}

impl Session {
    /// Adds SEQ, sends the UPDATE until it is acknowledged, and returns it.
    pub(super) fn send_reliably(
        &mut self,
        host: &mut Host,
        update: &mut Builder,
        purpose: Purpose,
        effort: Effort,
    ) -> Result<Vec<u8>, Error> {
        let nonce = matches!(
            purpose,
            Purpose::Check(..)
                | Purpose::Probe
                | Purpose::Register
                | Purpose::Pair(_)
                | Purpose::Nominate(_)
                | Purpose::Signalling(_)
                | Purpose::HandoverEcho
        )
        .then(|| host.crypto.random_array());
        // Such a peer echoes nothing, so no new address of its is ever verified.
        let nonce = nonce.filter(|_| purpose != Purpose::Probe || self.updates() != Updates::Bare);
        if let Some(nonce) = &nonce {
            update.push(&EchoRequestSigned(nonce));
        }
        // A probe verifies no new address, so a signed ACK shows enough.
        let nonce =
            nonce.filter(|_| purpose != Purpose::Probe || self.channel.profile().echoes_probes());
        // No other UPDATE may begin during a rekey (RFC 7402 §6.8), so each one restarts it.
        let offered_spi = self.esp.describe_rekey(update);
        if !matches!(purpose, Purpose::Mtu(_)) {
            host.add_host_id(update);
            if offered_spi.is_none() {
                update.push(&self.esp.unchanged_info());
            }
        }
        let id = self.outbox.next_id;
        let packet = self.channel.seal(host, update.push(&Seq(id)))?;
        self.outbox.next_id = id.wrapping_add(1);

        let timeout = self.outbox.timeout();
        let retry = match effort {
            Effort::Patience(patience) => Retry::new(host.now, timeout, patience),
            Effort::Tries(tries) => Retry::steady(host.now, timeout, tries),
            Effort::Steady(interval, tries) => Retry::steady(host.now, interval, tries),
        };
        self.outbox.cancel(|other| other == purpose);
        if self.outbox.outstanding.len() >= MAX_OUTSTANDING {
            self.outbox
                .cancel(|other| matches!(other, Purpose::Check(_, None) | Purpose::Proof(_)));
        }
        self.transmit(host, purpose, &packet);
        let update = Outstanding {
            id,
            purpose,
            nonce,
            offered_spi,
            packet: packet.clone(),
            sent_at: host.now,
            retry,
            restarts: 0,
            is_deferred: false,
        };
        self.outbox.outstanding.push(update);
        Ok(packet)
    }

    /// Where an UPDATE goes. Only what moves or verifies may go to an address that has not answered.
    pub(super) fn path_for(&self, purpose: Purpose) -> Path {
        match purpose {
            Purpose::Check(path, _)
            | Purpose::Pair(path)
            | Purpose::Nominate(path)
            | Purpose::Signalling(path)
            | Purpose::Proof(path) => path,
            Purpose::Announce { .. } => self.route.path,
            _ => self.route.verified_path,
        }
    }

    /// Whether the association is lost if this goes unanswered.
    pub(super) fn is_vital(&self, purpose: Purpose) -> bool {
        match purpose {
            Purpose::Probe
            | Purpose::Rekey
            | Purpose::Register
            | Purpose::InnerRequest
            | Purpose::InnerGrant => true,
            Purpose::Announce { is_move } => is_move,
            Purpose::Check(path, _) => path == self.route.path && !self.route.is_verified(),
            _ => false,
        }
    }

    /// Sends an outstanding UPDATE once more, out of turn. Returns whether there is one.
    pub(super) fn resend(&mut self, host: &mut Host, purpose: Purpose) -> bool {
        let Some(update) =
            self.outbox.outstanding.iter_mut().find(|update| update.purpose == purpose)
        else {
            return false;
        };
        // The copy that gets through is most likely this one.
        update.sent_at = host.now;
        self.send_deferred(host, purpose);
        true
    }

    pub(super) fn send_deferred(&mut self, host: &mut Host, purpose: Purpose) {
        let mut outstanding = self.outbox.outstanding.iter_mut();
        let Some(update) = outstanding.find(|update| update.purpose == purpose) else { return };
        update.is_deferred = false;
        let packet = update.packet.clone();
        self.transmit(host, purpose, &packet);
    }

    pub(super) fn retransmit(&mut self, host: &mut Host, peer: &PeerConfig) -> Result<(), Silent> {
        let mut position = 0;
        while let Some(update) = self.outbox.outstanding.get_mut(position) {
            let (purpose, step) = (update.purpose, update.retry.step(host.now));
            if step == RetryStep::GiveUp {
                self.outbox.outstanding.remove(position);
                if matches!(purpose, Purpose::Announce { .. }) {
                    self.mobility.announcement_lost();
                }
                match purpose {
                    _ if self.is_vital(purpose) => return Err(Silent),
                    Purpose::Mtu(len) => self.mtu.probe_lost(len),
                    Purpose::Pair(path) | Purpose::Nominate(path) => self.pair_failed(path),
                    Purpose::Permit => host.servers.renew_now(host.now),
                    _ => {}
                }
                continue;
            }
            if matches!(purpose, Purpose::Pair(_) | Purpose::Nominate(_)) {
                update.is_deferred |= step == RetryStep::Resend;
            } else if step == RetryStep::Resend {
                // One loss says little of a path that worked, but more of one that is new.
                let tolerated = if matches!(purpose, Purpose::Announce { .. }) { 0 } else { 1 };
                let is_doubtful = update.retry.timeouts() > tolerated;
                let packet = update.packet.clone();
                self.transmit(host, purpose, &packet);
                // The peer may have moved too (RFC 8046 §3.2.3).
                if purpose == (Purpose::Announce { is_move: true }) {
                    let transport = self.route.path.transport;
                    let servers = peer
                        .servers
                        .iter()
                        .filter_map(|&server| host.network.path_to(transport, server));
                    for path in servers.take(MAX_SERVERS_TRIED).collect::<Vec<_>>() {
                        host.events.send(self.channel.peer, path, &packet);
                    }
                }
                if is_doubtful && self.is_vital(purpose) {
                    self.route.doubt(host.now);
                }
            }
            position += 1;
        }
        Ok(())
    }

    fn transmit(&mut self, host: &mut Host, purpose: Purpose, packet: &[u8]) {
        if matches!(purpose, Purpose::Handover | Purpose::HandoverEcho) {
            return self
                .signalling_paths(host)
                .into_iter()
                .for_each(|path| host.events.send(self.channel.peer, path, packet));
        }
        let mut transmit = Transmit::new(self.channel.peer, self.path_for(purpose), packet);
        transmit.may_fragment = !matches!(purpose, Purpose::Mtu(_));
        if transmit.path == self.route.path {
            self.liveness.sent_anything(host.now);
        }
        host.events.transmit(transmit);
    }
}
