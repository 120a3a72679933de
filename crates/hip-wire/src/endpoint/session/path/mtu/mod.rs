//! The path MTU: from the first hop, from ICMP, and by probing where ICMP does not come (RFC 8899).
//!
//! Lengths are those of outer IP packets. Probes go out only while large packets do.
//!
//! No timer says that a probe is lost, since it may only be late. Each round of probes is followed by
//! a short one, the marker, which is sent until it is answered. The probes that this answer overtakes
//! count as lost.

mod search;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use self::search::{Next, STEP, Search};
use crate::codec::packet::HEADER_LEN;
use crate::codec::param::{EchoRequestSigned, ParamType};
use crate::endpoint::channel::LONGEST_NONCE;
use crate::endpoint::host::ETHERNET_MTU;
use crate::endpoint::rtt::Rtt;
use crate::endpoint::session::updates::{Context, Delivery, Paths, Purpose, Schedule};
use crate::time::is_due;
use crate::{Error, Instant, Updates};

/// What every path is taken to carry.
const FLOOR: u16 = 576;
const IPV6_FLOOR: u16 = 1280;
/// Just long enough to mark a probe. The rest is PADDING, which is not echoed: an answer as long as
/// the probe would outgrow the path by a relay's parameters or a longer signature.
const ECHO: [u8; LONGEST_NONCE + 4] = [0; LONGEST_NONCE + 4];
/// A probe must fit in a HIP packet. Beyond this length we rely on ICMP.
const LONGEST_PROBE: u16 = ETHERNET_MTU;
/// The least PROBE_TIMER (§5.1.1).
const MIN_PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// Probes go a round trip apart (§3), but no further than this, which a full one takes at 32 kbit/s.
/// On a long path the search would otherwise outlast the patience of TCP.
const MAX_PROBE_INTERVAL: Duration = Duration::from_millis(375);
const CONGESTED_PROBE_INTERVAL: Duration = Duration::from_secs(20);
const MIN_REORDERING: Duration = Duration::from_millis(10);
/// How long a confirmation holds while large packets keep coming.
const CONFIRMATION_LIFETIME: Duration = Duration::from_secs(15);
const MAX_CONFIRMATION_LIFETIME: Duration = Duration::from_secs(600);
const STREAM_GAP: Duration = Duration::from_secs(5);
const BULK_GAP: Duration = Duration::from_secs(1);
const RAISE_INTERVAL: Duration = Duration::from_secs(120);

const MARKER: Delivery = Delivery { has_exact_length: true, ..Delivery::NORMAL };
const PROBE: Delivery = Delivery { schedule: Schedule::Once, is_expendable: true, ..MARKER };

pub(crate) struct PathMtu {
    first_hop: u16,
    limit: u16,
    /// `None` until the first search has ended.
    confirmed_until: Option<Instant>,
    last_large: Option<Instant>,
    /// The time from the large packets before those.
    large_gap: Duration,
    /// When to see whether a lowered limit still holds.
    raise_at: Option<Instant>,
    is_wanted: bool,
    is_lossy: bool,
    /// That of the latest probe.
    number: u8,
    probing: Option<Box<Probing>>,
}

struct Probing {
    search: Search,
    round: Round,
    /// The rest of this round, the next last.
    unsent: Vec<u16>,
    probes_sent: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Round {
    /// The next probe goes now, or else the marker.
    Sending,
    /// The same, at this time.
    Pausing(Instant),
    AwaitingMarker,
    /// Answers that were only reordered have until this time.
    Ending(Instant),
    Ended,
    /// Not even the marker was answered, so the path is down and not narrow.
    Failed,
}

impl PathMtu {
    pub(super) fn new(first_hop: Option<u16>) -> Self {
        let first_hop = first_hop.unwrap_or(ETHERNET_MTU).max(FLOOR);
        Self {
            first_hop,
            limit: first_hop,
            confirmed_until: None,
            last_large: None,
            large_gap: Duration::MAX,
            raise_at: None,
            is_wanted: false,
            is_lossy: false,
            number: 0,
            probing: None,
        }
    }

    pub(super) fn limit(&self) -> u16 {
        self.limit
    }

    pub(super) fn set_first_hop(&mut self, first_hop: Option<u16>) {
        if first_hop.is_some_and(|mtu| mtu.max(FLOOR) != self.first_hop) {
            *self = Self::new(first_hop);
        }
    }

    pub(crate) fn sent(&mut self, now: Instant, longest: u16) {
        let fills_lowered_path =
            longest.saturating_add(2 * STEP) > self.limit && is_due(self.raise_at, now);
        if longest <= FLOOR && !fills_lowered_path {
            return;
        }
        // A lone large packet now and then is not worth two more each time.
        self.large_gap = self.last_large.replace(now).map_or(Duration::MAX, |last| now - last);
        let is_stream = self.large_gap < STREAM_GAP;
        self.is_wanted |= self.confirmed_until.is_none_or(|until| is_stream && until <= now);
    }

    /// ICMP can only lower the limit, and not without end.
    pub(crate) fn too_big(&mut self, now: Instant, mtu: u16, is_ipv6: bool) {
        let mtu = mtu.max(if is_ipv6 { IPV6_FLOOR } else { FLOOR });
        if mtu < self.limit {
            *self = Self {
                limit: mtu,
                raise_at: Some(now + RAISE_INTERVAL),
                ..Self::new(Some(self.first_hop))
            };
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.probing.as_ref()?.round {
            Round::Pausing(at) | Round::Ending(at) => Some(at),
            _ => None,
        }
    }

    pub(crate) fn handle_timeout(&mut self) {
        if let Some(probing) = &mut self.probing {
            let is_pausing = matches!(probing.round, Round::Pausing(_));
            probing.round = if is_pausing { Round::Sending } else { Round::Ended };
        }
    }

    pub(super) fn probe_answered(&mut self, now: Instant, rtt: Rtt, len: u16, number: u8) {
        let Some(probing) = &mut self.probing else { return };
        if probing.round == Round::AwaitingMarker && number == self.number {
            probing.round = Round::Ending(now + (rtt.smoothed() / 8).max(MIN_REORDERING));
            return;
        }
        probing.search.record_answer(len);
        if probing.search.is_complete() {
            probing.round = Round::Ended;
        }
    }

    pub(super) fn probe_given_up(&mut self, number: u8) {
        let awaits_it =
            |it: &&mut Box<Probing>| it.round == Round::AwaitingMarker && number == self.number;
        if let Some(probing) = self.probing.as_mut().filter(awaits_it) {
            probing.round = Round::Failed;
        }
    }

    /// Begins or ends a search, or sends its next probe, if any of that is due.
    pub(super) fn send_probes(&mut self, cx: &mut Context<'_>, paths: Paths) -> Result<(), Error> {
        let is_idle = !self.is_wanted && self.probing.is_none();
        if is_idle || cx.channel.profile().updates() != Updates::All || cx.keys.is_rekeying() {
            return Ok(());
        }
        let (now, shortest) = (cx.host.now, shortest_probe(cx, paths));
        let rtt = cx.outbox.round_trips().get(paths.current);
        // The marker is cancelled when the route is lost for a while.
        if !cx.outbox.has(Purpose::Mtu(shortest, self.number)) {
            self.probe_given_up(self.number);
        }
        self.advance(now, rtt, shortest);
        let Some(probing) = &mut self.probing else {
            cx.outbox.cancel_any(|purpose| matches!(purpose, Purpose::Mtu(..)));
            return Ok(());
        };
        // If loss meets a stream of large packets that goes on, a full queue is the likely cause.
        let is_congested = probing.search.is_lossy()
            && self.last_large.is_some_and(|at| self.large_gap.max(now - at) < BULK_GAP);
        while probing.round == Round::Sending {
            let (len, delivery) = match probing.unsent.pop() {
                Some(len) => (len, PROBE),
                None => (shortest, MARKER),
            };
            // A confirmation is nearly always answered, so its marker can wait.
            let is_routine = self.confirmed_until.is_some() && probing.probes_sent == 0;
            probing.probes_sent += 1;
            probing.round = match probing.unsent.is_empty() {
                _ if !delivery.is_expendable => Round::AwaitingMarker,
                true if is_routine => Round::Pausing(now + rtt.timeout().max(MIN_PROBE_TIMEOUT)),
                _ if is_congested => {
                    Round::Pausing(now + (rtt.smoothed() * 32).min(CONGESTED_PROBE_INTERVAL))
                }
                true => Round::Sending,
                false => Round::Pausing(now + rtt.smoothed().min(MAX_PROBE_INTERVAL)),
            };
            self.number = self.number.wrapping_add(1);
            let mut update = cx.new_update();
            update.push(&EchoRequestSigned(&ECHO));
            update.push_raw(ParamType::PADDING, &vec![0; usize::from(len - shortest) + 4]);
            cx.send(paths, &mut update, Purpose::Mtu(len, self.number), delivery)?;
        }
        Ok(())
    }

    /// Begins a search or its next round, or ends it. All lengths are `shortest` plus whole steps.
    fn advance(&mut self, now: Instant, rtt: Rtt, shortest: u16) {
        let align =
            |len: u16| shortest + len.min(LONGEST_PROBE).saturating_sub(shortest) / STEP * STEP;
        let (current, highest) = (align(self.limit), align(self.first_hop));
        let may_raise = current < highest && is_due(self.raise_at, now);
        if core::mem::take(&mut self.is_wanted)
            && self.probing.is_none()
            && (shortest <= self.limit || may_raise)
        {
            let range = (align(FLOOR), current, if may_raise { highest } else { current });
            let search = Search::new(range, self.is_lossy);
            self.probing = Some(Box::new(Probing {
                search,
                round: Round::Ended,
                unsent: Vec::new(),
                probes_sent: 0,
            }));
        }
        let Some(probing) = &mut self.probing else { return };
        let next = match probing.round {
            Round::Ended => probing.search.next_round(),
            Round::Failed => Next::Inconclusive,
            _ => return,
        };
        match next {
            Next::Probe(mut lengths) => {
                lengths.reverse();
                (probing.unsent, probing.round) = (lengths, Round::Sending);
            }
            Next::Found(len) if len != current || len > self.limit => {
                self.limit = if len == highest { self.first_hop } else { len };
                self.finish(now, rtt, true);
            }
            Next::Found(_) | Next::Inconclusive => self.finish(now, rtt, false),
        }
    }

    /// A search that only loss has made long is paid for by a longer pause.
    fn finish(&mut self, now: Instant, rtt: Rtt, has_changed: bool) {
        let Some(probing) = self.probing.take() else { return };
        self.is_lossy = probing.search.is_lossy();
        let pauses = if self.is_lossy && !has_changed { probing.probes_sent } else { 1 };
        let lifetime = rtt.upkeep_interval(CONFIRMATION_LIFETIME) * pauses;
        self.confirmed_until = Some(now + lifetime.min(MAX_CONFIRMATION_LIFETIME));
        if self.limit < self.first_hop && (self.raise_at.is_none() || is_due(self.raise_at, now)) {
            self.raise_at = Some(now + rtt.upkeep_interval(RAISE_INTERVAL));
        }
    }
}

/// The length of a probe with no padding.
fn shortest_probe(cx: &Context<'_>, paths: Paths) -> u16 {
    let tlv = |contents: usize| (4 + contents).next_multiple_of(8);
    let (seq, empty_padding) = (tlv(4), tlv(0));
    let hip = HEADER_LEN
        + seq
        + tlv(ECHO.len())
        + empty_padding
        + tlv(cx.channel.keys.hash.output_len())
        + tlv(2 + cx.host.crypto.signature_len());
    (paths.current.control_overhead() + hip) as u16
}
