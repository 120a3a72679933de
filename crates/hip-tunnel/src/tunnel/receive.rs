//! From ESP to an application's packet, or onward to a client of our relay.

use core::ops::Range;

use hip_esp::{DUMMY, Error, beet};
use hip_wire::{DropReason, Hit, RateLimiter, Transport};

use super::send::Sender;
use super::shared::Context;
use crate::filter::{Denial, quoted_destination};
use crate::ip::{IPV4_IN_IP, IPV6_IN_IP};
use crate::notices::Notice;
use crate::offload::{Decrypted, Frame};
use crate::sa::Decryption;
use crate::shard::{Shard, Work};
use crate::{Arrival, Output, Rejection, message, probe};

pub(super) struct Receiver {
    /// Bounds the answers to probes, and to packets that the filter has denied.
    answers: RateLimiter,
    /// The first shard is a relay, so ESP with an unknown SPI may be for that.
    host_relays: bool,
}

/// ESP packets in one buffer, from [`Tunnel::batch`](crate::Tunnel::batch). Dropping it delivers the last of them.
pub struct Batch<'a, O: Output> {
    receiver: &'a mut Receiver,
    sender: &'a mut Sender,
    cx: Context<'a, O>,
    buffer: &'a mut [u8],
    is_handoff: bool,
}

impl Receiver {
    pub(super) fn new() -> Self {
        Self { answers: RateLimiter::per_second(100), host_relays: false }
    }

    pub(super) fn expect_relaying(&mut self) {
        self.host_relays = true;
    }

    /// `sender` takes the ICMP errors for packets that the rules keep out.
    #[inline]
    pub(super) fn batch<'a, O: Output>(
        &'a mut self,
        cx: Context<'a, O>,
        sender: &'a mut Sender,
        buffer: &'a mut [u8],
        is_handoff: bool,
    ) -> Batch<'a, O> {
        Batch { receiver: self, sender, cx, buffer, is_handoff }
    }
}

impl<O: Output> Batch<'_, O> {
    /// The buffer, in which the packets that were received are now opened.
    #[inline]
    pub fn buffer(&self) -> &[u8] {
        self.buffer
    }

    /// Takes the ESP packet at `range`, which must lie in the buffer and overlap no earlier one.
    #[inline]
    pub fn receive(&mut self, arrival: &Arrival, range: Range<usize>) -> Result<(), &'static str> {
        self.take(arrival, range, None)
    }

    /// Like [`receive`](Self::receive), for a buffer that [`Tunnel::defer`](crate::Tunnel::defer) has
    /// seen. The packets must come in the order of the buffer.
    #[cfg(feature = "deferred")]
    #[inline]
    pub fn receive_deferred(
        &mut self,
        arrival: &Arrival,
        range: Range<usize>,
        deferred: &mut hip_esp::Deferred,
    ) -> Result<(), &'static str> {
        if deferred.bytes_left() > 0 {
            deferred.run(self.buffer);
        }
        self.take(arrival, range.clone(), deferred.take(range))
    }

    /// A packet with a `decryption` is plaintext already, so it is neither passed on nor quoted.
    #[inline]
    fn take(
        &mut self,
        arrival: &Arrival,
        range: Range<usize>,
        decryption: Option<Decryption<'_>>,
    ) -> Result<(), &'static str> {
        let forwarded = match decryption {
            None => forward(&mut self.cx, arrival, &self.buffer[range.clone()]),
            _ => Ok(false),
        };
        let opened = match forwarded {
            Ok(false) => self.open(arrival, range, decryption),
            forwarded => forwarded.map(|_| None),
        };
        let Context { shared, now, out } = &mut self.cx;
        let drops = &mut shared.counters.inbound_drops;
        if let Some(packet) = opened.inspect_err(|label| drops.count(label))? {
            shared.device.push(*now, packet, self.buffer, *out, drops);
        }
        Ok(())
    }

    /// Returns what is for an application, or the label of the drop.
    #[inline]
    fn open(
        &mut self,
        arrival: &Arrival,
        range: Range<usize>,
        decryption: Option<Decryption<'_>>,
    ) -> Result<Option<Decrypted>, &'static str> {
        if Hit::is_hit(arrival.path.remote.ip()) {
            return Err("bad_address");
        }
        let (shared, now) = (&mut *self.cx.shared, self.cx.now);
        let packet = &mut self.buffer[range.clone()];
        let spi = hip_esp::spi(packet).ok_or("malformed")?;
        let is_plaintext = decryption.is_some();
        let Some((sa, opened)) =
            shared.sas.open(now, spi, arrival.path, packet, decryption).map_err(Error::label)?
        else {
            if is_plaintext {
                return Err("unknown_spi");
            }
            return self.handle_unknown_spi(arrival, spi, range).map(|()| None);
        };
        let (peer, next_header, start) =
            (sa.peer(), opened.next_header, range.start + opened.payload.start);
        let mut payload = &mut packet[opened.payload];
        let header = match next_header {
            DUMMY => {
                if cfg!(feature = "icmp")
                    && let Some(probe) = probe::parse(payload)
                    && self.receiver.answers.allows(now)
                {
                    shared.notices.push(Notice::Probe(peer, probe));
                } else if cfg!(feature = "messages")
                    && let Some(message) = message::parse(payload)
                {
                    shared.notices.push_message(peer, message);
                }
                return Ok(None);
            }
            IPV4_IN_IP | IPV6_IN_IP => {
                let header = shared.routes.admit(peer, next_header, payload)?;
                payload = &mut payload[..header.len];
                // A rule for a port must not let a peer speak for the flows of others.
                let quoted = sa.rules().and_then(|_| quoted_destination(next_header, payload));
                if quoted.is_some_and(|address| shared.routes.owner(address) != Some(peer)) {
                    return Err("not_allowed");
                }
                Some(header)
            }
            _ => None,
        };
        if let Err(denial) = shared.filter.admit(now, peer, sa.rules(), next_header, payload) {
            if cfg!(feature = "icmp")
                && denial == Denial::Closed
                && self.receiver.answers.allows(now)
            {
                send_prohibited(&mut self.cx, self.sender, peer, next_header, payload);
            }
            return Err("not_allowed");
        }
        if let Some(header) = header {
            header.take_ecn(payload, arrival.traffic_class).ok_or("congested")?;
            sa.count(header.len);
            let hits = [peer, shared.own.hit];
            return Ok(Some(Decrypted::tunnel_mode(hits, &header, payload, start)));
        }
        sa.count(beet::HEADER_LEN + payload.len());
        Ok(Some(Decrypted {
            source: peer,
            destination: shared.own.facing(peer),
            next_header,
            // With one IP header, a congestion mark from the path is the packet's own.
            traffic_class: arrival.traffic_class,
            payload: start..start + payload.len(),
            inner_header_len: 0,
        }))
    }

    /// Hands the packet to the shard that may have its keys, or else to the relay's.
    #[cold]
    fn handle_unknown_spi(
        &mut self,
        &Arrival { path, traffic_class }: &Arrival,
        spi: u32,
        range: Range<usize>,
    ) -> Result<(), &'static str> {
        let (cx, packet) = (&mut self.cx, &self.buffer[range]);
        let shard = cx.shared.shard;
        let owner = (!self.is_handoff).then(|| shard.owner_of_spi(spi));
        let may_relay = self.receiver.host_relays && path.transport == Transport::Udp;
        let mut candidates = owner.into_iter().chain(may_relay.then_some(Shard::FIRST));
        let Some(other) = candidates.find(|&index| shard.is_other(index)) else {
            cx.shared.icmp.report_unknown_spi(cx.now, path, packet, cx.out);
            return Err("unknown_spi");
        };
        cx.hand_off(other, Work::Esp { path, traffic_class, packet: packet.to_vec() });
        Ok(())
    }
}

impl<O: Output> Drop for Batch<'_, O> {
    fn drop(&mut self) {
        let Context { shared, now, out } = &mut self.cx;
        shared.device.flush(*now, self.buffer, *out, &mut shared.counters.inbound_drops);
    }
}

/// Returns whether the packet was for a client of our relay, and so is dealt with.
#[inline]
fn forward(
    cx: &mut Context<impl Output>,
    arrival: &Arrival,
    packet: &[u8],
) -> Result<bool, &'static str> {
    let path = &arrival.path;
    let Some(spi) = hip_esp::spi(packet).filter(|_| cx.shared.may_relay(path)) else {
        return Ok(false);
    };
    match cx.shared.relay.route(cx.now, *path, spi, packet.len()) {
        Ok(onward) => {
            cx.shared.counters.relayed.count(packet.len());
            let sent = cx.out.copy_esp(onward.into(), arrival.traffic_class, packet);
            sent.unwrap_or_else(|error| cx.count_outbound_drop(error.label()));
        }
        Err(DropReason::NoPermission) if path.relay_port.is_none() => return Ok(false),
        Err(reason) => return Err(reason.label()),
    }
    Ok(true)
}

/// Answers a packet that the rules keep out, so that the peer's application does not hang.
#[cold]
fn send_prohibited(
    cx: &mut Context<impl Output>,
    sender: &mut Sender,
    peer: Hit,
    next_header: u8,
    payload: &[u8],
) {
    let own = cx.shared.own.facing(peer);
    let header = beet::header(peer, own, next_header, payload.len() as u16, 0);
    let has_header = [IPV4_IN_IP, IPV6_IN_IP].contains(&next_header);
    let packet = [if has_header { &[] } else { &header[..] }, payload].concat();
    if let Some(answer) = Rejection::Prohibited.answer(&packet, own) {
        sender.send_frame(cx, Frame::plain(&answer));
    }
}
