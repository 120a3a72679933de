//! The installed security associations, and which of them have traffic to report.

mod inbound;
mod key_usage;
mod outbound;
mod resend;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::net::IpAddr;

use hip_esp::{Error, Opened};
use hip_wire::{Hit, Instant, Path, RateLimiter, SaKeys};

pub(crate) use self::inbound::{Decryption, InboundSa};
pub(crate) use self::outbound::{Blocked, OutboundSa, Plaintext};
use crate::{Drops, Output, Policy, Report, RuleSet, Rules, Table};

pub(crate) struct SaTable {
    /// Boxed, since up to half of a hash table's places are empty.
    outbound: Table<Hit, Box<OutboundSa>>,
    inbound: Table<u32, Box<InboundSa>>,
    /// The SAs with traffic to report, so that idle ones cost nothing.
    senders: Vec<Hit>,
    receivers: Vec<u32>,
    /// The last reports of SAs that have been removed.
    final_reports: Vec<Report>,
    /// The endpoint is waiting for some of this traffic.
    is_report_urgent: bool,
    /// Some of the receivers are on a path that the endpoint watches.
    is_report_watched: bool,
    /// Bounds the replies that are repeated to a peer's new address.
    rebindings: RateLimiter,
    fragment_id: u32,
}

impl SaTable {
    pub(crate) fn new() -> Self {
        Self {
            // A firmware image with one peer then has no spare entries on its heap.
            outbound: Table::with_capacity(1),
            inbound: Table::with_capacity(2),
            senders: Vec::new(),
            receivers: Vec::new(),
            final_reports: Vec::new(),
            is_report_urgent: false,
            is_report_watched: false,
            rebindings: RateLimiter::per_second(100),
            fragment_id: 0,
        }
    }

    pub(crate) fn install_inbound(
        &mut self,
        peer: Hit,
        keys: SaKeys,
        rules: Rules,
    ) -> Result<(), Error> {
        self.inbound.insert(keys.spi, InboundSa::new(peer, keys, rules)?.into());
        Ok(())
    }

    pub(crate) fn remove_inbound(&mut self, spi: u32) {
        self.final_reports
            .extend(self.inbound.remove(&spi).and_then(|mut sa| sa.take_report(spi, false)));
    }

    pub(crate) fn install_outbound(
        &mut self,
        peer: Hit,
        keys: SaKeys,
        rules: Rules,
    ) -> Result<(), Error> {
        match self.outbound.get_mut(&peer) {
            Some(sa) => sa.rekey(keys)?,
            None => _ = self.outbound.insert(peer, OutboundSa::new(keys, rules)?.into()),
        }
        Ok(())
    }

    pub(crate) fn remove_outbound(&mut self, peer: Hit) {
        self.final_reports
            .extend(self.outbound.remove(&peer).and_then(|mut sa| sa.take_report(peer)));
    }

    pub(crate) fn outbound(&mut self, peer: Hit) -> Option<&mut OutboundSa> {
        self.outbound.get_mut(&peer).map(Box::as_mut)
    }

    #[cfg(feature = "deferred")]
    #[inline]
    pub(crate) fn opener(&self, spi: u32) -> Option<&hip_esp::Opener> {
        self.inbound.get(&spi).map(|sa| sa.opener())
    }

    pub(crate) fn inbound_len(&self) -> usize {
        self.inbound.len()
    }

    pub(crate) fn set_policy(&mut self, policy: &Policy) {
        self.inbound.iter_mut().for_each(|(_, sa)| sa.set_rules(policy.rules_for(sa.peer())));
        self.outbound.iter_mut().for_each(|(&peer, sa)| sa.set_rules(policy.rules_for(peer)));
    }

    /// The peer to which we send this SPI at this address.
    pub(crate) fn find_peer(&self, spi: u32, remote: IpAddr) -> Option<Hit> {
        self.outbound.iter().find(|(_, sa)| sa.sends_to(spi, remote)).map(|(&peer, _)| peer)
    }

    /// Seals and sends a packet, and returns the peer's rules.
    #[inline]
    pub(crate) fn seal(
        &mut self,
        now: Instant,
        packet: &Plaintext<'_>,
        out: &mut impl Output,
        drops: &mut Drops,
    ) -> Result<Option<&RuleSet>, Blocked> {
        let sa = self.outbound.get_mut(&packet.peer).ok_or(Blocked::NoPath)?;
        let was_listed = sa.has_report();
        sa.send(now, packet, &mut self.fragment_id, out, drops)?;
        if !was_listed {
            self.senders.push(packet.peer);
        }
        self.is_report_urgent |= sa.is_report_due();
        Ok(sa.rules())
    }

    /// Opens a packet in place. `None` if the SPI is unknown.
    #[inline]
    pub(crate) fn open(
        &mut self,
        now: Instant,
        spi: u32,
        path: Path,
        packet: &mut [u8],
        decryption: Option<Decryption<'_>>,
    ) -> Result<Option<(&mut InboundSa, Opened)>, Error> {
        let Some(sa) = self.inbound.get_mut(&spi) else { return Ok(None) };
        let (was_listed, old_source) = (sa.has_report(), sa.source());
        let opened = sa.open(now, path, packet, decryption)?;
        self.is_report_urgent |= sa.is_report_due();

        // The first packet under new keys ends an exchange, and one from a new address starts a check.
        if opened.is_newest && old_source != Some(path) {
            self.is_report_urgent = true;
            if cfg!(feature = "rebinding")
                && old_source
                    .is_some_and(|old| (old.transport, old.local) == (path.transport, path.local))
                && let Some(outbound) = self.outbound.get_mut(&sa.peer())
                && self.rebindings.allows(now)
            {
                outbound.note_rebinding(path.remote, packet.len());
            }
        }
        if !was_listed {
            self.receivers.push(spi);
            if let Some(outbound) = self.outbound.get(&sa.peer()) {
                // Any packet revives an unresponsive peer.
                self.is_report_urgent |= !outbound.has_path();
                self.is_report_watched |= outbound.is_watched();
            }
        }
        Ok(Some((sa, opened)))
    }

    pub(crate) fn has_reports(&self) -> bool {
        !(self.senders.is_empty() && self.receivers.is_empty() && self.final_reports.is_empty())
    }

    pub(crate) fn is_report_urgent(&self) -> bool {
        self.is_report_urgent
    }

    pub(crate) fn is_report_watched(&self) -> bool {
        self.is_report_watched
    }

    /// What was sent comes first, so that what was received counts as its answer.
    ///
    /// After an early report, the next names the same receivers again. Otherwise the reply to a
    /// packet that was reported early would look unanswered, and cause a needless probe.
    pub(crate) fn take_reports(&mut self, is_early: bool) -> Vec<Report> {
        let mut reports = mem::take(&mut self.final_reports);
        for peer in self.senders.drain(..) {
            reports.extend(self.outbound.get_mut(&peer).and_then(|sa| sa.take_report(peer)));
        }
        self.receivers.retain(|spi| {
            let Some(sa) = self.inbound.get_mut(spi) else { return false };
            if cfg!(feature = "resend")
                && let Some((outbound, source)) = self.outbound.get_mut(&sa.peer()).zip(sa.source())
            {
                outbound.note_received(source);
            }
            reports.extend(sa.take_report(*spi, is_early));
            is_early
        });
        self.is_report_urgent = false;
        self.is_report_watched &= is_early;
        reports
    }
}
