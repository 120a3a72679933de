//! ICMP errors about outer packets. Anyone can forge them, so they are only ever hints.

mod message;

use std::io;
use std::net::IpAddr;

use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::{Hint, Path, Transport};

use self::message::{
    Quoted, RECEIVER_HIT_OFFSET, V4_PARAMETER_PROBLEM, V4_UNREACHABLE, V6_PARAMETER_PROBLEM,
    V6_TOO_BIG, V6_UNREACHABLE, parameter_problem, parse,
};
use super::crew::Parcel;
use super::sockets::Kind;
use super::worker::Worker;
use super::{ControlPacket, Notice, Way};

/// Keeps pings and neighbour discovery from waking us.
pub(super) fn pass_only_errors(socket: &socket2::Socket, is_ipv4: bool) -> io::Result<()> {
    const FILTER: i32 = 1;
    let mut blocked = [u32::MAX; 8];
    if is_ipv4 {
        hip_syscalls::set_option_words(
            socket,
            libc::SOL_RAW,
            FILTER,
            &[!(1 << V4_UNREACHABLE | 1 << V4_PARAMETER_PROBLEM)],
        )
    } else {
        blocked[0] = !(1 << V6_UNREACHABLE | 1 << V6_TOO_BIG | 1 << V6_PARAMETER_PROBLEM);
        hip_syscalls::set_option_words(socket, libc::IPPROTO_ICMPV6, FILTER, &blocked)
    }
}

impl Worker {
    pub(super) fn heed_icmp(&mut self, path: Path, message: &[u8]) {
        let Some((hint, quoted)) = parse(message, path.remote.is_ipv4(), self.sockets.port) else {
            return;
        };
        if !self.icmp_heeded.allows() {
            return;
        }
        match quoted {
            Quoted::Control { sender, receiver } if sender == self.own.facing(receiver) => {
                self.notices.try_send(Notice::Hint(receiver, hint)).ok();
            }
            Quoted::Control { .. } => {}
            Quoted::Esp { spi, remote } => (0..self.crew.len())
                .for_each(|thread| self.pass(thread, Parcel::Hint { spi, remote, hint })),
        }
    }

    pub(super) fn heed_esp_hint(&mut self, spi: u32, remote: IpAddr, hint: Hint) {
        if let Some(peer) = self.links.find_peer(spi, remote) {
            self.notices.try_send(Notice::Hint(peer, hint)).ok();
        }
    }

    /// Lets a peer learn at once that we have restarted (RFC 7402 §5.4.1).
    #[cold]
    pub(super) fn report_unknown_spi(&mut self, path: Path, packet: &[u8]) {
        // On raw IP the packet may be for the kernel's IPsec, and none of our business.
        if path.transport == Transport::Udp && path.relay_port.is_none() {
            self.send_parameter_problem(path, packet, 0);
        }
    }

    /// RFC 7401 §5.4.4. For I1 it departs, so that the sender learns of its mistake.
    pub(super) fn report_wrong_hit(&mut self, packet: &ControlPacket) {
        let marker_len = if packet.path.transport == Transport::Udp { 4 } else { 0 };
        let quoted = packet.payload.get(marker_len..).and_then(|bytes| Packet::parse(bytes).ok());
        let deserving = [PacketType::I1, PacketType::UPDATE, PacketType::CLOSE];
        if quoted.is_some_and(|quoted| deserving.contains(&quoted.kind())) {
            self.send_parameter_problem(
                packet.path,
                &packet.payload,
                marker_len + RECEIVER_HIT_OFFSET,
            );
        }
    }

    fn send_parameter_problem(&mut self, path: Path, payload: &[u8], offset: usize) {
        if self.icmp_sent.allows()
            && let Some(message) = parameter_problem(path, self.sockets.port, payload, offset)
        {
            let way =
                Way { path: Path::new(Transport::Raw, path.local, path.remote), interface: 0 };
            self.sockets.send_one(Kind::Icmp, way, &message).ok();
        }
    }
}
