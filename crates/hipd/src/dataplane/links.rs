//! The installed security associations, and the traffic on them that is still to be reported.

use std::collections::HashMap;
use std::mem;
use std::net::{IpAddr, SocketAddr};

use hip_esp::{Error, Opened, Opener, Sealer};
use hip_wire::{Hit, Instant, Path, Received, Sent};

use super::tun::MAX_FRAME_LEN;
use super::{KeyUsage, Report, Traffic, Way};
use super::{Policy, Rules};

#[derive(Default)]
pub(super) struct Links {
    pub(super) outbound: HashMap<Hit, Outbound>,
    pub(super) inbound: HashMap<u32, Inbound>,
    pub(super) unreported: Unreported,
    /// The time at which this turn of the loop began.
    pub(super) now: Instant,
}

pub(super) struct Outbound {
    spi: u32,
    pub(super) sealer: Sealer,
    usage: KeyUsage,
    pub(super) rules: Rules,
    /// `None` while the peer cannot be reached.
    pub(super) way: Option<Way>,
    mtu: u16,
    /// The bytes that may still go to an address that has not answered. `None`: no limit.
    credit: Option<u64>,
    /// A new address from which the peer's packet has just come, and that packet's length.
    ///
    /// A NAT may have replaced the mapping that `way` leads to. The reply comes sooner than any
    /// check, so it goes to both addresses if it is no longer; the replay window drops the second.
    pub(super) newcomer: Option<(SocketAddr, usize)>,
    pub(super) sent: Option<Outflow>,
}

#[derive(Default)]
pub(super) struct Outflow {
    pub(super) traffic: Traffic,
    /// As an outer IP packet.
    pub(super) longest: u16,
}

pub(super) struct Inbound {
    pub(super) peer: Hit,
    opener: Opener,
    usage: KeyUsage,
    pub(super) rules: Rules,
    /// `Some` of no packets stands for dummies alone.
    pub(super) traffic: Option<Traffic>,
    /// Where the newest packet came from.
    pub(super) source: Option<Path>,
}

/// Which associations have traffic to report, so that idle ones cost nothing.
#[derive(Default)]
pub(super) struct Unreported {
    pub(super) senders: Vec<Hit>,
    pub(super) receivers: Vec<u32>,
    /// From associations that have been removed.
    leftovers: Vec<Report>,
    /// The control plane is waiting for this traffic.
    pub(super) is_urgent: bool,
}

impl Unreported {
    pub(super) fn is_empty(&self) -> bool {
        self.senders.is_empty() && self.receivers.is_empty() && self.leftovers.is_empty()
    }
}

impl Links {
    pub(super) fn install_inbound(
        &mut self,
        peer: Hit,
        spi: u32,
        (opener, usage): (Opener, KeyUsage),
        rules: Rules,
    ) {
        self.inbound
            .insert(spi, Inbound { peer, opener, usage, rules, traffic: None, source: None });
    }

    pub(super) fn remove_inbound(&mut self, spi: u32) {
        self.unreported
            .leftovers
            .extend(self.inbound.remove(&spi).and_then(|mut sa| sa.take_report(spi)));
    }

    pub(super) fn install_outbound(
        &mut self,
        peer: Hit,
        spi: u32,
        (sealer, usage): (Sealer, KeyUsage),
        rules: Rules,
    ) {
        let link = match self.outbound.remove(&peer) {
            Some(old) => Outbound { spi, sealer, usage, ..old },
            None => Outbound {
                spi,
                sealer,
                usage,
                rules,
                way: None,
                mtu: 0,
                credit: None,
                newcomer: None,
                sent: None,
            },
        };
        self.outbound.insert(peer, link);
    }

    pub(super) fn remove_outbound(&mut self, peer: Hit) {
        self.unreported
            .leftovers
            .extend(self.outbound.remove(&peer).and_then(|mut link| link.take_report(peer)));
    }

    pub(super) fn apply(&mut self, policy: &Policy) {
        self.inbound.values_mut().for_each(|sa| sa.rules = policy.rules_for(sa.peer));
        self.outbound.iter_mut().for_each(|(&peer, link)| link.rules = policy.rules_for(peer));
    }

    /// The peer to which we send this SPI at this address.
    pub(super) fn find_peer(&self, spi: u32, remote: IpAddr) -> Option<Hit> {
        let mut links = self.outbound.iter();
        links
            .find(|(_, link)| {
                link.spi == spi && link.way.is_some_and(|way| way.path.remote.ip() == remote)
            })
            .map(|(&peer, _)| peer)
    }

    /// What was sent comes first, so that what was received counts as its answer.
    ///
    /// After an early report, the next names the same receivers again. Otherwise the reply to a
    /// packet that was reported early would look unanswered, and cause a needless probe.
    pub(super) fn take_reports(&mut self, is_early: bool) -> Vec<Report> {
        let mut reports = mem::take(&mut self.unreported.leftovers);
        for peer in self.unreported.senders.drain(..) {
            reports.extend(self.outbound.get_mut(&peer).and_then(|link| link.take_report(peer)));
        }
        self.unreported.receivers.retain(|spi| {
            let Some(sa) = self.inbound.get_mut(spi) else { return false };
            reports.extend(sa.take_report(*spi));
            sa.traffic = is_early.then(Traffic::default);
            is_early
        });
        self.unreported.is_urgent = false;
        reports
    }
}

impl Outbound {
    pub(super) fn set_way(&mut self, way: Option<Way>, is_verified: bool, mtu: u16) {
        self.newcomer.take_if(|_| way != self.way);
        (self.way, self.mtu, self.credit) =
            (way, mtu, (!is_verified).then(|| self.credit.unwrap_or(0)));
    }

    pub(super) fn add_credit(&mut self, bytes: u64) {
        self.credit = self.credit.map(|credit| credit.saturating_add(bytes));
    }

    /// Returns whether so many bytes may go.
    #[inline]
    pub(super) fn spend(&mut self, bytes: impl FnOnce() -> usize) -> bool {
        let Some(credit) = &mut self.credit else { return true };
        credit.checked_sub(bytes() as u64).map(|left| *credit = left).is_some()
    }

    /// Whether the keys' hard limits leave room for the longest frame. Shorter ones must not overtake it.
    #[inline]
    pub(super) fn may_seal(&self, now: Instant) -> bool {
        // Each segment of a frame repeats its headers.
        const MOST_SEALED: u64 = (MAX_FRAME_LEN + MAX_FRAME_LEN / 2) as u64;
        MOST_SEALED <= self.sealer.bytes_left() && !self.usage.is_expired(now)
    }

    #[inline]
    pub(super) fn is_report_due(&self) -> bool {
        self.usage.is_report_due(self.sealer.bytes_left())
    }

    /// The longest inner payload that the path carries whole.
    #[inline]
    pub(super) fn max_payload(&self) -> usize {
        let overhead = self.way.map_or(0, |way| way.path.overhead());
        self.sealer.layout().max_payload(usize::from(self.mtu).saturating_sub(overhead))
    }

    fn take_report(&mut self, peer: Hit) -> Option<Report> {
        let Outflow { traffic, longest } = self.sent.take()?;
        let bytes = self.usage.take_unreported(self.sealer.bytes_left());
        Some(Report::Sent(traffic, Sent::new(peer, bytes, longest)))
    }
}

impl Inbound {
    #[inline]
    pub(super) fn open(
        &mut self,
        now: Instant,
        packet: &mut [u8],
        unreported: &mut Unreported,
    ) -> Result<Opened, Error> {
        if self.usage.is_expired(now) {
            return Err(Error::Exhausted);
        }
        let opened = self.opener.open(packet)?;
        unreported.is_urgent |= self.usage.is_report_due(self.opener.bytes_left());
        Ok(opened)
    }

    fn take_report(&mut self, spi: u32) -> Option<Report> {
        let traffic = self.traffic.take()?;
        // Packets that the rules kept out are not traffic, but count against the key.
        let bytes = self.usage.take_unreported(self.opener.bytes_left()).max(traffic.bytes);
        Some(Report::Received(self.peer, traffic, Received::new(spi, bytes, self.source?)))
    }
}
