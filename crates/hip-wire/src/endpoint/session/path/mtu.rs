//! The path MTU: from the first hop, from ICMP, and by probing where ICMP does not come.
//!
//! Lengths are those of outer IP packets. Probes go out only while large packets do.

use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use crate::codec::packet::HEADER_LEN;
use crate::codec::param::{EchoRequestSigned, ParamType};
use crate::endpoint::channel::LONGEST_NONCE;
use crate::endpoint::host::ETHERNET_MTU;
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
/// HIP packets grow in steps of this.
const STEP: u16 = 8;
const PROBES_PER_ROUND: u16 = 4;
/// How long a confirmation holds while large packets keep coming.
const CONFIRMATION_LIFETIME: Duration = Duration::from_secs(15);
const STREAM_GAP: Duration = Duration::from_secs(5);
const RAISE_INTERVAL: Duration = Duration::from_secs(120);

pub(crate) struct PathMtu {
    first_hop: u16,
    limit: u16,
    confirmed_at: Option<Instant>,
    last_large: Option<Instant>,
    /// When to see whether a lowered limit still holds.
    raise_at: Option<Instant>,
    is_wanted: bool,
    search: Option<Search>,
}

#[derive(Clone, Copy, Default)]
struct Search {
    /// The longest probe that was answered, and the shortest longer one that was not.
    good: Option<u16>,
    bad: Option<u16>,
    /// `bad` has been tried a last time.
    is_rechecked: bool,
}

impl PathMtu {
    pub(super) fn new(first_hop: Option<u16>) -> Self {
        let first_hop = first_hop.unwrap_or(ETHERNET_MTU).max(FLOOR);
        Self {
            first_hop,
            limit: first_hop,
            confirmed_at: None,
            last_large: None,
            raise_at: None,
            is_wanted: false,
            search: None,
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
        let is_stream = self.last_large.replace(now).is_some_and(|last| now - last < STREAM_GAP);
        self.is_wanted |=
            self.confirmed_at.is_none_or(|at| is_stream && now - at >= CONFIRMATION_LIFETIME);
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

    pub(super) fn probe_answered(&mut self, len: u16) {
        if let Some(search) = &mut self.search {
            search.good = search.good.max(Some(len));
            search.bad.take_if(|bad| *bad <= len);
        }
    }

    pub(super) fn probe_lost(&mut self, len: u16) {
        if let Some(search) = self.search.as_mut().filter(|search| search.good < Some(len)) {
            search.bad = Some(search.bad.map_or(len, |bad| bad.min(len)));
        }
    }

    /// The lengths to probe now that none is outstanding. All are `shortest` plus whole steps.
    fn next_round(&mut self, now: Instant, shortest: u16) -> Vec<u16> {
        let align =
            |len: u16| shortest + len.min(LONGEST_PROBE).saturating_sub(shortest) / STEP * STEP;
        let (current, highest, lowest) = (align(self.limit), align(self.first_hop), align(FLOOR));
        let Some(Search { good, bad, is_rechecked }) = self.search else {
            let may_raise = current < highest && is_due(self.raise_at, now);
            if !core::mem::take(&mut self.is_wanted) || (shortest > self.limit && !may_raise) {
                return Vec::new();
            }
            self.search = Some(Search::default());
            return if may_raise { vec![current, current + STEP, highest] } else { vec![current] };
        };
        if let Some(bad) = bad {
            let low = good.unwrap_or(lowest - STEP);
            let steps = bad.saturating_sub(low) / STEP;
            let mut lengths: Vec<u16> = (1..=PROBES_PER_ROUND)
                .map(|n| low + steps * n / (PROBES_PER_ROUND + 1) * STEP)
                .collect();
            lengths.retain(|&len| len > low);
            lengths.dedup();
            if !lengths.is_empty() {
                return lengths;
            }
            // An outage during the search looks just like a limit.
            if !is_rechecked && good.is_some_and(|good| good < current) {
                self.search = Some(Search { good, bad: Some(bad), is_rechecked: true });
                return vec![bad];
            }
        } else if is_rechecked {
            (self.confirmed_at, self.search) = (None, None);
            return Vec::new();
        }
        // If nothing at all was answered, the path is down and not narrow.
        if let Some(good) = good.filter(|&good| good != current || good > self.limit) {
            self.limit = if good == highest { self.first_hop } else { good };
        }
        if self.limit < self.first_hop && (self.raise_at.is_none() || is_due(self.raise_at, now)) {
            self.raise_at = Some(now + RAISE_INTERVAL);
        }
        (self.confirmed_at, self.search, self.is_wanted) = (Some(now), None, false);
        Vec::new()
    }

    /// Sends the next round of probes, if one is due.
    pub(super) fn send_probes(&mut self, cx: &mut Context<'_>, paths: Paths) -> Result<(), Error> {
        let is_idle = !self.is_wanted && self.search.is_none();
        if is_idle
            || cx.channel.profile().updates() != Updates::All
            || cx.keys.is_rekeying()
            || cx.outbox.has_any(|purpose| matches!(purpose, Purpose::Mtu(_)))
        {
            return Ok(());
        }
        let tlv = |contents: usize| (4 + contents).next_multiple_of(8);
        let (seq, empty_padding) = (tlv(4), tlv(0));
        let hip = HEADER_LEN
            + seq
            + tlv(ECHO.len())
            + empty_padding
            + tlv(cx.channel.keys.hash.output_len())
            + tlv(2 + cx.host.crypto.signature_len());
        let shortest = (paths.current.control_overhead() + hip) as u16;

        // Losses are expected during a search, so only the first round gets more tries.
        let tries = if self.search.is_none() { 4 } else { 2 };
        let delivery = Delivery {
            schedule: Schedule::Tries(tries),
            has_exact_length: true,
            ..Delivery::NORMAL
        };
        for len in self.next_round(cx.host.now, shortest) {
            let mut update = cx.new_update();
            update.push(&EchoRequestSigned(&ECHO));
            update.push_raw(ParamType::PADDING, &vec![0; usize::from(len - shortest) + 4]);
            cx.send(paths, &mut update, Purpose::Mtu(len), delivery)?;
        }
        Ok(())
    }
}
