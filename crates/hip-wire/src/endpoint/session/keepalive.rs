//! The packets that keep NAT mappings alive, and show the peer that we are there: ESP dummies between
//! peers, and a signed NOTIFY for relays (RFC 9028 §4.10).

use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use super::idle_test::IdleTest;
use super::liveness::Liveness;
use super::nat_timeout::{MIN_INTERVAL, NatTimeout};
use crate::codec::packet::PacketType;
use crate::codec::param::{DummyAfter, Notification};
use crate::endpoint::Keepalive;
use crate::endpoint::channel::Channel;
use crate::endpoint::host::Host;
use crate::endpoint::rtt::Rtt;
use crate::{Error, Hit, Instant, NotifyType, Path};

/// Tr. The RFC allows no less, but a NAT that is seen to forget sooner leaves no choice.
const RELAY_INTERVAL: Duration = Duration::from_secs(15);
/// Data that we do not reply to gets a dummy after this long, which spares its sender a probe. It also
/// gets through while that probe waits behind the data in a full queue.
const ACK_DELAY: Duration = Duration::from_millis(1200);
/// The same where the sender has another path, and so probes sooner.
const ACK_DELAY_WITH_SPARE: Duration = Duration::from_millis(500);
/// The sender waits longer on a longer path, and so can we.
const LONG_ROUND_TRIP: Duration = Duration::from_secs(2);
const MAX_EXTRA_ACK_DELAY: Duration = Duration::from_millis(300);
/// Then so many bytes, of which a dummy is a hundredth, get one even sooner.
const BULK_BYTES: u64 = 6400;
const BULK_ACK_DELAY: Duration = Duration::from_millis(100);
/// Data that comes this soon after ours is its reply, or is in the same report as our reply.
const REPLY_TIME: Duration = Duration::from_millis(250);
/// A peer that watches us gets its dummy answered if we have sent nothing for this long, which is every second one by default.
const ANSWER_AFTER: Duration = Duration::from_secs(45);
/// A dummy that ends a silence of such a length is the peer's own keepalive.
const KEEPALIVE_GAPS: Range<Duration> = Duration::from_secs(10)..Duration::from_secs(35);
/// How long a client, or a peer that sends keepalives, may be silent. It spans a client's renewal.
pub(super) const EXPECTED_WITHIN: Duration = Duration::from_secs(97);

pub(super) struct Keepalives {
    is_dummy_pending: bool,
    last_data_sent: Option<Instant>,
    /// Since when the peer's data has had no ESP in return, and its bytes.
    unacknowledged: Option<(Instant, u64)>,
    is_peer_sending: bool,
    /// The peer probes us while we are idle, which answers to its keepalives spare it.
    is_peer_watching: bool,
    /// It never changes, so it is signed once.
    notify: Option<Vec<u8>>,
    notified_at: Instant,
    /// Dummies and NOTIFYs may keep different flows open.
    dummy_timeout: NatTimeout,
    notify_timeout: NatTimeout,
    idle_test: IdleTest,
    /// When our client wants a dummy, for such a test of its own.
    delayed_dummy: Option<Instant>,
}

/// How often a peer answers keepalives that go out at this interval.
pub(super) fn answer_interval(interval: Duration) -> Duration {
    let count =
        (ANSWER_AFTER.as_millis() as u32).div_ceil(interval.min(ANSWER_AFTER).as_millis() as u32);
    interval * count
}

impl Keepalives {
    pub(super) fn new(now: Instant, is_dummy_pending: bool) -> Self {
        Self {
            is_dummy_pending,
            last_data_sent: None,
            unacknowledged: None,
            is_peer_sending: false,
            is_peer_watching: false,
            notify: None,
            notified_at: now,
            dummy_timeout: NatTimeout::default(),
            notify_timeout: NatTimeout::default(),
            idle_test: IdleTest::Due(now),
            delayed_dummy: None,
        }
    }

    pub(super) fn request_dummy(&mut self) {
        self.is_dummy_pending = true;
    }

    /// For a dummy that ends a silence.
    pub(super) fn request_keepalive(&mut self, host: &Host) {
        self.dummy_timeout.record_keepalive(host);
        self.request_dummy();
    }

    /// The default interval of dummies on `path`, less what we have learned of its NAT.
    pub(super) fn shorten(&self, host: &Host, path: Path, default: Duration) -> Duration {
        let limits = host.servers.keepalive_limits(path.local).chain(self.notify_limit());
        limits.fold(self.dummy_timeout.shorten(default), Duration::min)
    }

    /// The peer has asked for a nonce back, or for new connectivity checks.
    pub(super) fn record_verification(&mut self, host: &Host, rtt: Rtt) {
        self.dummy_timeout.record_verification(host, rtt);
        self.notify_timeout.record_verification(host, rtt);
    }

    /// What to add to a renewal with `relay`. A NAT that changes the port needs no test.
    pub(super) fn request_idle_test(&mut self, host: &Host, relay: Hit) -> Option<DummyAfter> {
        let lease = host.servers.get(relay)?.lease()?;
        (lease.is_relay_first && lease.reflexive?.port() == host.config.port).then_some(())?;
        self.idle_test.request(host.now, self.notify_timeout.shorten(RELAY_INTERVAL))
    }

    /// An acknowledged renewal has done the work of a NOTIFY.
    pub(super) fn handle_renewal(&mut self, now: Instant) {
        self.notified_at = now;
        self.idle_test.handle_ack(now);
    }

    pub(super) fn schedule_dummy(&mut self, now: Instant, DummyAfter(millis): DummyAfter) {
        self.delayed_dummy = Some(now + Duration::from_millis(millis.into()).min(RELAY_INTERVAL));
    }

    pub(super) fn delayed_dummy_deadline(&self) -> Option<Instant> {
        self.delayed_dummy
    }

    pub(super) fn release_delayed_dummy(&mut self) {
        (self.delayed_dummy, self.is_dummy_pending) = (None, true);
    }

    /// Draws conclusions from the silence that a NOTIFY to `peer` now ends.
    pub(super) fn learn_timeout(&mut self, host: &mut Host, peer: Hit, liveness: &Liveness) {
        let (now, old_limit) = (host.now, self.notify_limit());
        let has_failed = self.idle_test.finish(now, liveness.last_heard());
        if has_failed {
            self.notify_timeout.record_forgotten_flow(host);
        }
        self.notify_timeout.record_keepalive(host);
        let limit = self.notify_limit();
        let Some(server) = host.servers.get_mut(peer) else { return };
        server.set_keepalive_limit(limit);
        // An interval that is in doubt is tested at once, unless it cannot get any shorter.
        if (has_failed && limit != Some(MIN_INTERVAL)) || (old_limit.is_some() && limit.is_none()) {
            self.idle_test = IdleTest::Due(now);
            server.renew(now);
        }
    }

    fn notify_limit(&self) -> Option<Duration> {
        Some(self.notify_timeout.shorten(RELAY_INTERVAL)).filter(|&it| it < RELAY_INTERVAL)
    }

    pub(super) fn take_dummy(&mut self) -> bool {
        self.unacknowledged.take_if(|_| self.is_dummy_pending);
        core::mem::take(&mut self.is_dummy_pending)
    }

    pub(super) fn sent_data(&mut self, now: Instant) {
        (self.last_data_sent, self.unacknowledged) = (Some(now), None);
    }

    /// For authenticated ESP, before `liveness` has heard of it.
    pub(super) fn received(&mut self, now: Instant, liveness: &Liveness, bytes: u64) {
        if bytes == 0 {
            self.is_dummy_pending |=
                self.is_peer_watching && now - liveness.last_sent() >= ANSWER_AFTER;
            self.is_peer_sending |= KEEPALIVE_GAPS.contains(&(now - liveness.last_heard()))
                && !liveness.carried_data_within(KEEPALIVE_GAPS.start, now);
        } else if self.last_data_sent.is_none_or(|at| now - at >= REPLY_TIME) {
            let (_, total) = self.unacknowledged.get_or_insert((now, 0));
            *total = total.saturating_add(bytes);
        }
    }

    pub(super) fn probed(&mut self, now: Instant, liveness: &Liveness) {
        self.is_peer_watching |= now - liveness.last_sent() >= ANSWER_AFTER;
    }

    pub(super) fn ack_deadline(&self, rtt: Rtt, has_spare: bool) -> Option<Instant> {
        let (since, bytes) = self.unacknowledged?;
        let delay = match bytes {
            _ if !has_spare => ACK_DELAY,
            BULK_BYTES.. => BULK_ACK_DELAY,
            _ if rtt.smoothed() > LONG_ROUND_TRIP => ACK_DELAY,
            _ => ACK_DELAY_WITH_SPARE + rtt.smoothed().min(MAX_EXTRA_ACK_DELAY),
        };
        Some(since + delay)
    }

    /// Whether the peer has been seen to send keepalives of its own.
    pub(super) fn is_peer_sending(&self) -> bool {
        self.is_peer_sending
    }

    /// The peer has answered a probe, so it may have stopped its keepalives by choice.
    pub(super) fn forget_peers_keepalives(&mut self) {
        self.is_peer_sending = false;
    }

    pub(super) fn notify_deadline(&self, setting: Keepalive) -> Option<Instant> {
        match setting {
            Keepalive::Auto => Some(self.notified_at + self.notify_timeout.shorten(RELAY_INTERVAL)),
            Keepalive::Every(interval) => Some(self.notified_at + interval.max(RELAY_INTERVAL)),
            Keepalive::Off => None,
        }
    }

    pub(super) fn send_notify(
        &mut self,
        host: &mut Host,
        channel: &Channel,
        path: Option<Path>,
    ) -> Result<(), Error> {
        self.notified_at = host.now;
        if self.notify.is_none() {
            let mut notify = channel.start(host, PacketType::NOTIFY);
            notify.push(&Notification { kind: NotifyType::NAT_KEEPALIVE, data: &[] });
            self.notify = Some(host.crypto.sign(&mut notify)?);
        }
        if let (Some(path), Some(packet)) = (path, &self.notify) {
            host.events.send(channel.peer, path, packet);
        }
        Ok(())
    }
}
