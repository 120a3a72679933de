//! Speaks with a host's real keys, to send what our own endpoint never would.

use hip_crypto::{DefaultProvider, Identity};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::Solution;
use hip_wire::crypto::{Hash, Provider};
use hip_wire::{Event, Hit, Keymat, Secret};

use super::{Datagram, Sim};
use crate::SeededRandom;

pub struct Forger {
    pub keymat: Keymat,
    identity: Identity,
    receiver: Hit,
    hash: &'static dyn Hash,
    mac_key: Secret,
    envelope: Datagram,
}

impl Forger {
    /// For the first base exchange of the simulation, which must have used UDP and AES-128.
    pub fn new(sim: &Sim, sender: usize, receiver: usize) -> Self {
        let i2 = sim.network.sent(PacketType::I2).remove(0);
        let packet = i2.packet().unwrap();
        let solution: Solution<'_> = packet.require().unwrap();
        let kij = sim[sender].events.iter().find_map(|event| match event {
            Event::SharedSecret { kij, .. } => Some(kij.clone()),
            _ => None,
        });
        let hash = DefaultProvider.hash(packet.receiver().suite()).unwrap();
        let keymat = Keymat::new(
            hash,
            kij.unwrap(),
            solution.i,
            solution.j,
            [sim[sender].hit, sim[receiver].hit],
        );
        Self {
            identity: sim[sender].identity(),
            receiver: sim[receiver].hit,
            hash,
            mac_key: keymat.draw(0, (16, hash.output_len()), sim[sender].hit).unwrap().1,
            keymat,
            envelope: Datagram {
                source: sim[sender].socket(),
                destination: sim[receiver].socket(),
                ..i2.clone()
            },
        }
    }

    /// A packet with a right MAC and signature.
    pub fn packet(&self, kind: PacketType, fill: impl FnOnce(&mut Builder)) -> Datagram {
        let mut packet = Builder::new(kind, self.identity.hit(), self.receiver);
        fill(&mut packet);
        if kind != PacketType::NOTIFY {
            packet.mac(self.hash, self.mac_key.expose()).unwrap();
        }
        packet.sign(&self.identity, &mut SeededRandom::new(0)).unwrap();
        self.envelope.with_packet(&packet.finish().unwrap())
    }
}
