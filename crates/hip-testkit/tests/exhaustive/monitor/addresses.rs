//! Where one host's ESP goes: to an address at which the peer has answered, or on credit (RFC 8046 §5.6).

use std::net::SocketAddr;

use hip_testkit::sim::Datagram;
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::codec::param::{EchoRequestSigned, EchoResponseSigned};

use super::{Verdict, ensure};

#[derive(Default)]
pub(super) struct Addresses {
    verified: Vec<SocketAddr>,
    /// The nonces in our UPDATEs, and where each has gone.
    nonces: Vec<(Vec<u8>, SocketAddr)>,
    i2_sent_to: Option<SocketAddr>,
    /// The bytes that have come from the peer, less those that went to unverified addresses.
    credit: usize,
}

impl Addresses {
    pub(super) fn sent_control(&mut self, packet: &Packet<'_>, to: SocketAddr) {
        match (packet.kind(), packet.get()) {
            (PacketType::I2, _) => self.i2_sent_to = Some(to),
            (PacketType::UPDATE, Ok(Some(EchoRequestSigned(nonce)))) => {
                self.nonces.push((nonce.to_vec(), to))
            }
            _ => {}
        }
    }

    pub(super) fn accepted(&mut self, datagram: &Datagram) {
        match datagram.packet().map(|packet| (packet.kind(), packet.get())) {
            // The puzzle has gone to this address and has come back.
            Some((PacketType::I2, _)) => self.restart(Some(datagram.source)),
            Some((PacketType::R2, _)) => self.restart(self.i2_sent_to),
            Some((PacketType::UPDATE, Ok(Some(EchoResponseSigned(echo))))) => {
                let mut asked = self.nonces.iter().filter(|it| it.0 == echo).map(|it| it.1);
                // A nonce that has gone to several addresses proves none of them.
                let only = asked.next().filter(|&first| asked.all(|other| other == first));
                self.verified.extend(only);
            }
            _ => {}
        }
        self.credit += datagram.ip_len();
    }

    pub(super) fn sent_esp(&mut self, esp: &Datagram) -> Verdict {
        let (to, len, credit) = (esp.destination, esp.ip_len(), self.credit);
        if !self.verified.contains(&to) {
            ensure!(len <= credit, Credit, "sends {len} bytes to {to} on a credit of {credit}");
            self.credit -= len;
        }
        Ok(())
    }

    /// A new association inherits nothing.
    fn restart(&mut self, address: Option<SocketAddr>) {
        (self.verified, self.credit) = (Vec::from_iter(address), 0);
        self.nonces.clear();
    }
}
