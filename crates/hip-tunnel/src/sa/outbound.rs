//! The sending end of one security association, with its path, MTU and credit.

use core::net::{IpAddr, SocketAddr};

use hip_esp::{DUMMY, Error, Sealer, beet};
use hip_wire::{Hit, Instant, Path, SaKeys, Sent};

use super::key_usage::KeyUsage;
use super::resend::Resend;
use crate::ip::{MIN_IPV6_MTU, TCP, fragment};
use crate::offload::{Frame, InnerHeader, MAX_FRAME_LEN, Segment, Segments};
use crate::{Drops, Egress, Output, Report, RuleSet, Rules, Traffic, Unsealed};

/// The longest payload that an application may count on.
const ASSURED_PAYLOAD_LEN: usize = MIN_IPV6_MTU - beet::HEADER_LEN;
/// More than the headers of the three fragments that the narrowest path needs.
const FRAGMENT_ALLOWANCE: usize = 384;
/// The most that one frame can add to a key's bytes, since each segment repeats the headers.
const MAX_SEALED_PER_FRAME: u64 = (MAX_FRAME_LEN + MAX_FRAME_LEN / 2) as u64;

/// An application's packet, ready to be sealed.
pub(crate) struct Plaintext<'a> {
    pub(crate) peer: Hit,
    pub(crate) next_header: u8,
    /// All that travels inside ESP, before any segmentation.
    pub(crate) payload: &'a [u8],
    traffic_class: u8,
    /// `None` if the frame is malformed.
    segments: Option<Segments<'a>>,
    /// The length of the IP header that BEET mode leaves out. Zero in tunnel mode.
    stripped_len: usize,
    /// Up to this length it is fragmented to fit a narrow path, and beyond it refused.
    assured_len: usize,
}

impl<'a> Plaintext<'a> {
    #[inline]
    pub(crate) fn beet(frame: Frame<'a>, stripped: &beet::Outgoing<'_>) -> Self {
        Self {
            peer: stripped.peer,
            next_header: stripped.next_header,
            payload: &frame.packet[beet::HEADER_LEN..],
            traffic_class: stripped.traffic_class,
            segments: Segments::beet(frame),
            stripped_len: beet::HEADER_LEN,
            assured_len: ASSURED_PAYLOAD_LEN,
        }
    }

    #[inline]
    pub(crate) fn tunnel_mode(frame: Frame<'a>, peer: Hit, header: &InnerHeader) -> Self {
        Self {
            peer,
            next_header: header.next_header(),
            payload: frame.packet,
            traffic_class: header.traffic_class,
            segments: Segments::tunnel_mode(frame, header),
            stripped_len: 0,
            assured_len: match header.source {
                IpAddr::V6(_) => MIN_IPV6_MTU,
                IpAddr::V4(_) if header.may_fragment => header.len,
                IpAddr::V4(_) => 0,
            },
        }
    }
}

/// Why a packet was not sent.
pub(crate) enum Blocked {
    /// There is no association, no path, or too little credit for an unverified one.
    NoPath,
    /// The keys are at a hard limit. The endpoint will replace them or end the association.
    NoKeys,
    /// With the MTU that the application should use.
    TooBig(u32),
    Malformed,
}

pub(crate) struct OutboundSa {
    spi: u32,
    sealer: Sealer,
    usage: KeyUsage,
    rules: Rules,
    /// `None` while the peer cannot be reached.
    egress: Option<Egress>,
    mtu: u16,
    /// The endpoint wants to hear of the peer's packets sooner than usual.
    is_watched: bool,
    /// The bytes that may still go to an address that has not answered. `None` means no limit.
    credit: Option<u64>,
    /// A new address from which the peer's packet has just come, and that packet's length.
    ///
    /// A NAT may have replaced the mapping that `egress` leads to. The reply comes sooner than any
    /// check, so it goes to both addresses if it is no longer; the replay window drops the second.
    rebinding: Option<(SocketAddr, usize)>,
    resend: Resend,
    /// The traffic since the last report, and the length of its longest outer IP packet.
    sent: Option<(Traffic, u16)>,
}

impl OutboundSa {
    pub(super) fn new(keys: SaKeys, rules: Rules) -> Result<Self, Error> {
        Ok(Self {
            spi: keys.spi,
            usage: KeyUsage::new(&keys),
            sealer: Sealer::new(keys)?,
            rules,
            egress: None,
            mtu: 0,
            is_watched: false,
            credit: None,
            rebinding: None,
            resend: Resend::default(),
            sent: None,
        })
    }

    pub(super) fn rekey(&mut self, keys: SaKeys) -> Result<(), Error> {
        (self.spi, self.usage, self.sealer) = (keys.spi, KeyUsage::new(&keys), Sealer::new(keys)?);
        Ok(())
    }

    #[inline]
    pub(super) fn rules(&self) -> Option<&RuleSet> {
        self.rules.as_deref()
    }

    pub(super) fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    pub(crate) fn has_path(&self) -> bool {
        self.egress.is_some()
    }

    pub(super) fn sends_to(&self, spi: u32, remote: IpAddr) -> bool {
        self.spi == spi && self.egress.is_some_and(|egress| egress.path.remote.ip() == remote)
    }

    pub(crate) fn set_path(&mut self, egress: Option<Egress>, is_verified: bool, mtu: u16) {
        self.rebinding.take_if(|_| egress != self.egress);
        (self.egress, self.mtu) = (egress, mtu);
        self.credit = (!is_verified).then(|| self.credit.unwrap_or(0));
    }

    pub(crate) fn set_watched(&mut self, is_watched: bool) {
        self.is_watched = is_watched;
    }

    pub(super) fn is_watched(&self) -> bool {
        self.is_watched
    }

    pub(crate) fn add_credit(&mut self, bytes: u64) {
        self.credit = self.credit.map(|credit| credit.saturating_add(bytes));
    }

    pub(super) fn note_received(&mut self, source: Path) {
        self.resend.note_received(source);
    }

    /// Repeats what may have been lost on the path before this one.
    pub(crate) fn resend(&mut self, out: &mut impl Output) {
        let Some(egress) = self.egress.filter(|_| self.credit.is_none()) else { return };
        for packet in self.resend.take(egress.path) {
            if egress.path.overhead() + packet.len() <= self.mtu.into() {
                out.copy_esp(egress, 0, &packet).ok();
            }
        }
    }

    pub(super) fn note_rebinding(&mut self, remote: SocketAddr, packet_len: usize) {
        self.rebinding = Some((remote, packet_len));
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        now: Instant,
        packet: &Plaintext<'_>,
        fragment_id: &mut u32,
        out: &mut impl Output,
        drops: &mut Drops,
    ) -> Result<(), Blocked> {
        let egress = self.egress.ok_or(Blocked::NoPath)?;
        let segments = packet.segments.as_ref().ok_or(Blocked::Malformed)?;
        let (layout, overhead) = (self.sealer.layout(), egress.path.overhead());
        let limit = layout.max_payload(usize::from(self.mtu).saturating_sub(overhead));
        let assured_len = if cfg!(feature = "fragments") { packet.assured_len } else { 0 };
        let (longest, most) = (segments.longest(), limit.max(assured_len));
        if longest > most {
            return Err(Blocked::TooBig((packet.stripped_len + most) as u32));
        }
        let longest_outer = overhead + layout.sealed_len(longest.min(limit));
        let allowance = if longest > limit { FRAGMENT_ALLOWANCE } else { 0 };
        self.reserve(now, || segments.iter().count() * (longest_outer.max(longest) + allowance))?;

        let (traffic, longest_sent) = self.sent.get_or_insert_default();
        *longest_sent = (*longest_sent).max(longest_outer as u16);
        // DSCP and ECN go out as they came (RFC 4301 §5.1.2, RFC 6040 §4.1).
        let mut writer = Writer {
            sealer: &mut self.sealer,
            egress,
            traffic_class: packet.traffic_class,
            out,
            drops,
        };
        for segment in segments.iter() {
            traffic.count(packet.stripped_len + segment.len());
            if cfg!(feature = "fragments") && segment.len() > limit {
                *fragment_id = fragment_id.wrapping_add(1);
                writer.seal_fragments(packet, &segment, limit, *fragment_id);
            } else if cfg!(feature = "rebinding")
                && let Some((remote, max_len)) = self.rebinding.take()
                && remote != egress.path.remote
                && layout.sealed_len(segment.len()) <= max_len
            {
                writer.seal_for_both(remote, packet.next_header, &segment);
            } else if cfg!(feature = "resend")
                && (packet.next_header == TCP || packet.stripped_len == 0)
                && self.resend.wants(now, egress.path)
            {
                writer.seal_and_copy(packet.next_header, &segment, &mut self.resend);
            } else {
                writer.seal(packet.next_header, segment.len(), |payload| segment.write(payload));
            }
        }
        Ok(())
    }

    pub(crate) fn send_dummy(
        &mut self,
        now: Instant,
        payload: &[u8],
        out: &mut impl Output,
        drops: &mut Drops,
    ) {
        let Some(egress) = self.egress else { return };
        let len = egress.path.overhead() + self.sealer.layout().sealed_len(payload.len());
        if self.reserve(now, || len).is_ok() {
            Writer { sealer: &mut self.sealer, egress, traffic_class: 0, out, drops }.seal(
                DUMMY,
                payload.len(),
                |room| room.copy_from_slice(payload),
            );
        }
    }

    /// Checks the keys' hard limits, and spends credit. The keys must have room for the longest
    /// frame, so that a shorter one cannot overtake it.
    #[inline]
    fn reserve(&mut self, now: Instant, bytes: impl FnOnce() -> usize) -> Result<(), Blocked> {
        if self.sealer.bytes_left() < MAX_SEALED_PER_FRAME || self.usage.is_expired(now) {
            return Err(Blocked::NoKeys);
        }
        if let Some(credit) = &mut self.credit {
            *credit = credit.checked_sub(bytes() as u64).ok_or(Blocked::NoPath)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn has_report(&self) -> bool {
        self.sent.is_some()
    }

    #[inline]
    pub(super) fn is_report_due(&self) -> bool {
        self.usage.is_report_due(self.sealer.bytes_left())
    }

    pub(super) fn take_report(&mut self, peer: Hit) -> Option<Report> {
        let (traffic, longest) = self.sent.take()?;
        let bytes = self.usage.take_unreported(self.sealer.bytes_left());
        Some(Report::Sent(traffic, Sent::new(peer, bytes, longest)))
    }
}

/// Seals payloads straight into the output's buffers.
struct Writer<'a, O> {
    sealer: &'a mut Sealer,
    egress: Egress,
    traffic_class: u8,
    out: &'a mut O,
    drops: &'a mut Drops,
}

impl<O: Output> Writer<'_, O> {
    #[inline]
    fn seal(&mut self, next_header: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        let payload = Unsealed { sealer: self.sealer, next_header, len, fill };
        let sent = self.out.seal_esp(self.egress, self.traffic_class, payload);
        sent.unwrap_or_else(|error| self.drops.count(error.label()));
    }

    /// Sends the same ESP packet on the usual path, and then to `other`.
    #[cold]
    fn seal_for_both(&mut self, other: SocketAddr, next_header: u8, segment: &Segment<'_>) {
        let sent = self.sealer.seal_to_vec(&segment.to_vec(), next_header).and_then(|packet| {
            let mut egress = self.egress;
            self.out.copy_esp(egress, self.traffic_class, &packet)?;
            egress.path.remote = other;
            self.out.copy_esp(egress, self.traffic_class, &packet)
        });
        sent.unwrap_or_else(|error| self.drops.count(error.label()));
    }

    #[cold]
    fn seal_and_copy(&mut self, next_header: u8, segment: &Segment<'_>, resend: &mut Resend) {
        let sent = self.sealer.seal_to_vec(&segment.to_vec(), next_header).and_then(|packet| {
            self.out
                .copy_esp(self.egress, self.traffic_class, &packet)
                .map(|()| resend.keep(packet))
        });
        sent.unwrap_or_else(|error| self.drops.count(error.label()));
    }

    /// Fragments travel inside ESP, so no NAT or firewall on the way sees one.
    #[cold]
    fn seal_fragments(
        &mut self,
        packet: &Plaintext<'_>,
        segment: &Segment<'_>,
        limit: usize,
        id: u32,
    ) {
        let mut seal_parts = |next_header, parts: &[&[u8]]| {
            self.seal(next_header, parts.iter().map(|part| part.len()).sum(), |payload| {
                let bytes = parts.iter().copied().flatten();
                payload.iter_mut().zip(bytes).for_each(|(out, byte)| *out = *byte);
            });
        };
        let split = if cfg!(feature = "routes") && packet.stripped_len == 0 {
            fragment::split_packet(&segment.to_vec(), limit, id)
                .map(|all| all.iter().for_each(|one| seal_parts(packet.next_header, &[one])))
        } else {
            let whole = &mut [0; ASSURED_PAYLOAD_LEN][..segment.len()];
            segment.write(whole);
            fragment::split(packet.next_header, whole, limit, id, |next, parts| {
                seal_parts(next, &parts)
            })
        };
        split.unwrap_or_else(|| self.drops.count("too_large"));
    }
}
