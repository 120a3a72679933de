//! The packets of a flood, as UDP payloads.

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm};
use hip_wire::codec::packet::{Builder, Packet, PacketType};
use hip_wire::codec::param::*;
use hip_wire::crypto::{Provider, Signer};
use hip_wire::{DhGroup, EspSuite, HipCipher, Hit, HostIdentity};

use crate::SeededRandom;

/// A HIT that nobody has the key of.
pub fn hit(number: u64) -> Hit {
    Hit::from_octets(((0x2001_0022 << 96) + u128::from(number) + 1).to_be_bytes())
}

pub fn i1(sender: Hit, receiver: Hit) -> Vec<u8> {
    framed(Builder::new(PacketType::I1, sender, receiver).push(&DhGroupList(vec![DhGroup::P256])))
}

fn framed(packet: &mut Builder) -> Vec<u8> {
    [&[0; 4], &packet.finish().unwrap()[..]].concat()
}

/// Has a public key, and does no public-key work of its own.
pub struct FakeInitiator {
    hit: Hit,
    identity: HostIdentity,
}

impl FakeInitiator {
    pub fn new(seed: u64) -> Self {
        let mut random = SeededRandom::new(seed + (1 << 48));
        Self::posing_as(&Identity::generate(KeyAlgorithm::EcdsaP256, &mut random).unwrap())
    }

    pub fn posing_as(host: &Identity) -> Self {
        Self { hit: host.hit(), identity: host.identity().clone() }
    }

    pub fn hit(&self) -> Hit {
        self.hit
    }

    /// An I2 that passes every check before the MAC. `None` if the puzzle takes too many tries.
    pub fn bad_i2(&self, r1: &Packet<'_>, tries: u32) -> Option<Vec<u8>> {
        let Puzzle { difficulty, opaque, i, .. } = r1.require().ok()?;
        let hash = DefaultProvider.hash(r1.sender().suite())?;
        let prefix = [i, &self.hit.octets(), &r1.sender().octets()].concat();
        let mut j = vec![0; i.len()];
        hash.solve_puzzle(&prefix, &mut j, difficulty, tries).then_some(())?;
        let mut i2 = Builder::new(PacketType::I2, self.hit, r1.sender());
        i2.push(&EspInfo { keymat_index: 128, old_spi: 0, new_spi: 4096 })
            .push(&r1.require::<R1Counter>().ok()?)
            .push(&Solution { difficulty, opaque, i, j: &j })
            .push(&r1.require::<DiffieHellman<'_>>().ok()?)
            .push(&HipCipherList(vec![HipCipher::AES128_CBC]))
            .push(&HostId::from(&self.identity))
            .push(&TransportFormatList(vec![ParamType::ESP_TRANSFORM]))
            .push(&EspTransform(vec![EspSuite::AES128_GCM]))
            .push_raw(ParamType::HIP_MAC, &j)
            .push_raw(ParamType::HIP_SIGNATURE, &[7; 66]);
        Some(framed(&mut i2))
    }
}
