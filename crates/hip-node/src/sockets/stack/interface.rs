//! smoltcp's interface, on packets in memory.
//!
//! Each connection has a socket set of its own, since smoltcp searches a set from end to end for
//! every packet.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hip_wire::{Hit, Instant};
use smoltcp::iface::{self, Context, SocketSet};
use smoltcp::phy::{self, Checksum, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::wire::{
    HardwareAddress, IpCidr, IpProtocol, IpRepr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber,
};

use super::packets::Packets;
use crate::Address;

/// IPv6's minimum, which the tunnel carries on any path. smoltcp cannot lower a connection's segment
/// size, as a move to a narrower path would need.
pub(super) const MTU: usize = 1280;

pub(super) struct Interface {
    own: Hit,
    inner: iface::Interface,
    /// The packets for the tunnel.
    pub(super) outbox: Packets,
}

/// The fields of a TCP segment that has no data and no flag but ACK.
#[derive(Clone, Copy, Default)]
pub(super) struct Ack {
    pub(super) seq: TcpSeqNumber,
    pub(super) ack: TcpSeqNumber,
    pub(super) window: u16,
}

impl Interface {
    pub(super) fn new(own: Hit, seed: u64) -> Self {
        let mut config = iface::Config::new(HardwareAddress::Ip);
        config.random_seed = seed;
        let mut link = Link { inbound: None, outbox: &mut Packets::default() };
        let inner = iface::Interface::new(config, &mut link, time(Instant::ZERO));
        Self { own, inner, outbox: Packets::default() }
    }

    /// smoltcp has room for few addresses, so it gets that of the connection whose turn it is.
    pub(super) fn set_address(&mut self, address: IpAddr) {
        if !self.inner.has_ip_addr(address) {
            let network = IpCidr::new(address.into(), if address.is_ipv4() { 32 } else { 128 });
            self.inner.update_ip_addrs(|addresses| *addresses = [network].into_iter().collect());
        }
    }

    pub(super) fn own(&self, port: u16) -> Address {
        Address { hit: self.own, port }
    }

    pub(super) fn context(&mut self) -> &mut Context {
        self.inner.context()
    }

    pub(super) fn receive(&mut self, now: Instant, packet: &[u8], sockets: &mut SocketSet<'_>) {
        let mut link = Link { inbound: Some(packet), outbox: &mut self.outbox };
        self.inner.poll_ingress_single(time(now), &mut link, sockets);
    }

    /// Resets a TCP segment, or answers a ping.
    pub(super) fn receive_without_socket(&mut self, now: Instant, packet: &[u8]) {
        self.set_address(Ipv6Addr::from(self.own).into());
        self.receive(now, packet, &mut SocketSet::new(Vec::new()));
    }

    /// Puts the next packet into the outbox, if there is one.
    pub(super) fn transmit(&mut self, now: Instant, sockets: &mut SocketSet<'_>) {
        let mut link = Link { inbound: None, outbox: &mut self.outbox };
        self.inner.poll_egress(time(now), &mut link, sockets);
    }

    pub(super) fn delay(&mut self, now: Instant, sockets: &SocketSet<'_>) -> Option<Duration> {
        self.inner.poll_delay(time(now), sockets).map(Duration::from)
    }
}

impl Ack {
    pub(super) fn of(segment: &TcpPacket<&[u8]>) -> Self {
        Self {
            seq: segment.seq_number() + segment.segment_len(),
            ack: segment.ack_number(),
            window: segment.window_len(),
        }
    }

    pub(super) fn packet(self, from: SocketAddr, to: SocketAddr) -> Vec<u8> {
        tcp_packet(from, to, &self.segment(from, to))
    }

    pub(super) fn segment(
        self,
        from: impl Into<SocketAddr>,
        to: impl Into<SocketAddr>,
    ) -> TcpRepr<'static> {
        TcpRepr {
            src_port: from.into().port(),
            dst_port: to.into().port(),
            control: TcpControl::None,
            seq_number: self.seq,
            ack_number: Some(self.ack),
            window_len: self.window,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[],
        }
    }
}

pub(super) fn tcp_packet(from: SocketAddr, to: SocketAddr, segment: &TcpRepr<'_>) -> Vec<u8> {
    let mut packet = ip_packet(from.ip(), to.ip(), IpProtocol::Tcp, segment.buffer_len());
    let start = packet.len() - segment.buffer_len();
    let mut header = TcpPacket::new_unchecked(&mut packet[start..]);
    segment.emit(&mut header, &from.ip().into(), &to.ip().into(), &ChecksumCapabilities::default());
    packet
}

/// A header, and room for the payload. The addresses are of one version.
pub(super) fn ip_packet(from: IpAddr, to: IpAddr, protocol: IpProtocol, len: usize) -> Vec<u8> {
    let header = IpRepr::new(from.into(), to.into(), protocol, len, 64);
    let mut packet = vec![0; header.buffer_len()];
    header.emit(&mut packet, &ChecksumCapabilities::default());
    packet
}

fn time(now: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::ZERO + (now - Instant::ZERO).into()
}

struct Link<'a> {
    inbound: Option<&'a [u8]>,
    outbox: &'a mut Packets,
}

struct Inbound<'a>(&'a [u8]);
struct Outbound<'a>(&'a mut Packets);

impl phy::Device for Link<'_> {
    type RxToken<'a>
        = Inbound<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outbound<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Inbound<'_>, Outbound<'_>)> {
        Some((Inbound(self.inbound.take()?), Outbound(self.outbox)))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Outbound<'_>> {
        Some(Outbound(self.outbox))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, MTU);
        // ESP has authenticated all that arrives.
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}

impl phy::RxToken for Inbound<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Outbound<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        write(self.0.push_blank(len))
    }
}
