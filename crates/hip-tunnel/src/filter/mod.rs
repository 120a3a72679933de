//! The `allow` rules: what a peer may open towards us. Replies to what we have opened pass too.

mod flows;
mod packet;
#[cfg(test)]
mod tests;

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::IpAddr;

use hip_wire::{Hit, Instant};

pub use self::flows::{Flow, SHORT_LIFETIME};
use self::flows::{Flows, Phase};
use self::packet::{Header, InnerPacket};
use crate::ip::{ACK, FIN, ICMP, ICMPV6, RST, SYN, TCP, TCP_FLAGS};
use crate::{Policy, RuleSet, Rules, Zone};

/// Linux's, and below those of other systems.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;
const MAX_FRAGMENTED: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Denial {
    /// No rule lets the peer open this.
    Closed,
    /// A packet that we cannot classify, or a fragment or reply that belongs to no known flow.
    Stray,
}

#[derive(Default)]
pub struct Filter {
    policy: Arc<Policy>,
    /// Those that we have opened, and that no rule permits.
    flows: Flows,
    /// Who has opened the flows that are permitted. When a rule goes, our side may still be sending on
    /// one that the peer opened, which must not count as opening it.
    openers: Flows,
    /// The packets whose first fragment has passed, the latest first.
    fragmented: VecDeque<(Hit, Option<[IpAddr; 2]>, u8, u32)>,
    /// Packets come in runs, which then cost one lookup.
    last_zone: Option<(IpAddr, Zone)>,
}

impl Filter {
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        (self.policy, self.last_zone) = (policy, None);
    }

    pub fn rules_for(&self, peer: Hit) -> Rules {
        cfg!(feature = "filter").then(|| self.policy.rules_for(peer))?
    }

    /// The flows that we have opened, and that no rule permits.
    pub fn flows(&mut self, now: Instant) -> Vec<Flow> {
        self.flows.list(now)
    }

    /// True once after each [`Filter::flows`], when a flow has come since.
    #[inline]
    pub fn take_new_flow(&mut self) -> bool {
        cfg!(feature = "filter") && self.flows.take_addition()
    }

    /// Takes one of a former filter's flows.
    pub fn restore(&mut self, now: Instant, flow: Flow) {
        let phase = if flow.is_tcp() { Phase::Connected } else { Phase::Opening };
        self.flows.note(now, flow, phase, true);
    }

    /// Takes ESP's Next Header and payload, on their way to `peer`.
    #[inline]
    pub fn note_sent(
        &mut self,
        now: Instant,
        peer: Hit,
        rules: Option<&RuleSet>,
        next_header: u8,
        payload: &[u8],
    ) {
        if !cfg!(feature = "filter") || (rules.is_none() && next_header == TCP) {
            return;
        }
        let Some(inner) = InnerPacket::parse(next_header, payload) else { return };
        let header = inner.transport.and_then(|bytes| Header::parse(inner.protocol, bytes, false));
        let Some(flow) = header.and_then(|header| sent_flow(peer, &inner, header)) else { return };
        if self.permits(rules, &flow) {
            if has_no_handshake(flow.protocol) {
                self.openers.note_opener(now, flow, Phase::Opening);
            }
            return;
        }
        let (phase, may_add) = match header {
            Some(Header::Ports(_, flags)) if flow.protocol == TCP => {
                if flags & (SYN | ACK) == SYN {
                    self.openers.forget(flow);
                    self.flows.note(now, flow, Phase::Opening, true);
                    return;
                }
                // A connection may be older than we or the rules are. Its port tells that it is ours.
                let seems_ours = flow.ports[0] >= FIRST_EPHEMERAL_PORT && flags & (SYN | RST) == 0;
                (
                    if flags & (FIN | RST) != 0 { Phase::Closing } else { Phase::Connected },
                    seems_ours,
                )
            }
            _ => (Phase::Opening, true),
        };
        if !self.flows.note(now, flow, phase, false) && may_add && !self.openers.revoke(now, flow) {
            self.flows.note(now, flow, phase, true);
        }
    }

    #[inline]
    fn permits(&mut self, rules: Option<&RuleSet>, flow: &Flow) -> bool {
        let Some(rules) = rules else { return true };
        let ours = flow.addresses.map(|[ours, _]| match self.last_zone {
            Some(last) if last.0 == ours => last,
            _ => *self.last_zone.insert((ours, self.policy.zone_of(ours))),
        });
        rules.permits(flow.protocol, flow.ports[0], ours)
    }

    /// Takes ESP's Next Header and payload, from `peer`.
    #[inline]
    pub fn admit(
        &mut self,
        now: Instant,
        peer: Hit,
        rules: Option<&RuleSet>,
        next_header: u8,
        payload: &[u8],
    ) -> Result<(), Denial> {
        let is_tcp_data =
            next_header == TCP && payload.get(TCP_FLAGS).is_some_and(|flags| flags & SYN == 0);
        if !cfg!(feature = "filter") || (rules.is_none() && is_tcp_data) {
            return Ok(());
        }
        // Without rules, the packet is read only to learn who opens its flow.
        self.check_packet(now, peer, rules, next_header, payload).or_else(|denial| match rules {
            Some(_) => Err(denial),
            None => Ok(()),
        })
    }

    #[inline]
    fn check_packet(
        &mut self,
        now: Instant,
        peer: Hit,
        rules: Option<&RuleSet>,
        next_header: u8,
        payload: &[u8],
    ) -> Result<(), Denial> {
        let inner = InnerPacket::parse(next_header, payload).ok_or(Denial::Stray)?;
        let whole = inner.id.map(|id| (peer, inner.addresses, inner.protocol, id));
        let Some(transport) = inner.transport else {
            let is_known = whole.is_some_and(|whole| self.fragmented.contains(&whole));
            return is_known.then_some(()).ok_or(Denial::Stray);
        };
        let header = Header::parse(inner.protocol, transport, false).ok_or(Denial::Stray)?;
        self.check_header(now, peer, rules, &inner, header)?;
        if let Some(whole) = whole.filter(|_| rules.is_some()) {
            self.fragmented.truncate(MAX_FRAGMENTED - 1);
            self.fragmented.push_front(whole);
        }
        Ok(())
    }

    #[inline]
    fn check_header(
        &mut self,
        now: Instant,
        peer: Hit,
        rules: Option<&RuleSet>,
        inner: &InnerPacket<'_>,
        header: Header<'_>,
    ) -> Result<(), Denial> {
        let addresses = inner.addresses.map(|[theirs, ours]| [ours, theirs]);
        let flow = |ports| Flow { peer, addresses, protocol: inner.protocol, ports };
        let (flow, may_be_reply, denial) = match header {
            Header::Ports([theirs, ours], flags) => {
                (flow([ours, theirs]), flags & (SYN | ACK) != SYN, Denial::Closed)
            }
            Header::EchoRequest(_) => (flow([0; 2]), false, Denial::Closed),
            Header::EchoReply(id) => (flow([id, 0]), true, Denial::Stray),
            Header::Error(quote) => {
                (quoted_flow(peer, addresses, quote).ok_or(Denial::Stray)?, true, Denial::Stray)
            }
            // Redirects and neighbour discovery, which nothing in a tunnel needs.
            Header::Other if matches!(inner.protocol, ICMP | ICMPV6) => return Err(Denial::Stray),
            Header::Other => (flow([0; 2]), true, Denial::Closed),
        };
        if !self.permits(rules, &flow) {
            return (may_be_reply && self.flows.refresh(now, flow)).then_some(()).ok_or(denial);
        }
        match header {
            Header::Error(_) => {}
            _ if has_no_handshake(flow.protocol) => {
                self.openers.note_opener(now, flow, Phase::Accepted)
            }
            Header::Ports(..) if !may_be_reply && flow.ports[0] >= FIRST_EPHEMERAL_PORT => {
                self.openers.note_opener(now, flow, Phase::Accepted)
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether a packet of this protocol does not tell which side has opened its flow.
fn has_no_handshake(protocol: u8) -> bool {
    !matches!(protocol, TCP | ICMP | ICMPV6)
}

/// `None` for what gets no reply.
fn sent_flow(peer: Hit, inner: &InnerPacket<'_>, header: Header<'_>) -> Option<Flow> {
    let ports = match header {
        Header::Ports(ports, _) => ports,
        Header::EchoRequest(id) => [id, 0],
        Header::Other if !matches!(inner.protocol, ICMP | ICMPV6) => [0; 2],
        _ => return None,
    };
    Some(Flow { peer, addresses: inner.addresses, protocol: inner.protocol, ports })
}

/// For an ICMP error: where the packet that it quotes was going.
#[inline]
pub fn quoted_destination(next_header: u8, payload: &[u8]) -> Option<IpAddr> {
    let inner = InnerPacket::parse(next_header, payload)?;
    let Header::Error(quote) = Header::parse(inner.protocol, inner.transport?, false)? else {
        return None;
    };
    Some(InnerPacket::parse_ip(quote)?.addresses?[1])
}

/// The flow that an error is about, if the quote is of a packet that went the way the error came.
#[cold]
fn quoted_flow(peer: Hit, addresses: Option<[IpAddr; 2]>, quote: &[u8]) -> Option<Flow> {
    let mut quoted = InnerPacket::parse_ip(quote)?;
    let [source, destination] = quoted.addresses?;
    match addresses {
        None if destination == IpAddr::V6(peer.into()) => quoted.addresses = None,
        Some([ours, _]) if source == ours => {}
        _ => return None,
    }
    match Header::parse(quoted.protocol, quoted.transport?, true)? {
        // Our answer to the peer's own request.
        Header::EchoReply(_) => sent_flow(peer, &quoted, Header::EchoRequest(0)),
        header => sent_flow(peer, &quoted, header),
    }
}
