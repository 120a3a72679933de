//! Exchanges of other implementations verify, and we rebuild their packets byte for byte.

use hip_crypto::DefaultProvider;
use hip_testkit::vectors::{self, Vector, bytes, hit};
use hip_wire::codec::packet::{self, Builder, Packet, PacketType};
use hip_wire::codec::param::*;
use hip_wire::crypto::{Hash, Provider, ends_in_zero_bits};
use hip_wire::{EspSuite, HiAlgorithm, Hit, HostIdentity, Keymat, Secret, Transport};

struct Exchange {
    hash: &'static dyn Hash,
    hits: [Hit; 2],
    keymat: Keymat,
    key_lengths: (usize, usize),
}

fn packets(vector: &Vector) -> impl Iterator<Item = Packet<'_>> {
    vector
        .packets
        .iter()
        .filter(|packet| packet.is_control)
        .map(|packet| Packet::parse(packet.hip()).unwrap())
}

fn first(vector: &Vector, kind: PacketType) -> Packet<'_> {
    packets(vector).find(|packet| packet.kind() == kind).unwrap()
}

/// Takes only Kij from the vector's notes, and all else from its I2.
fn exchange(vector: &Vector) -> Exchange {
    let i2 = first(vector, PacketType::I2);
    let Solution { i, j, .. } = i2.require().unwrap();
    let hash = DefaultProvider.hash(i2.receiver().suite()).unwrap();
    let cipher = DefaultProvider.cipher(i2.require::<HipCipherList>().unwrap().0[0]).unwrap();
    let hits = [i2.sender(), i2.receiver()];
    let kij = Secret::new(&bytes(&vector.derived["associations"][0]["kij"]));
    Exchange {
        hash,
        hits,
        keymat: Keymat::new(hash, kij, i, j, hits),
        key_lengths: (cipher.key_len(), hash.output_len()),
    }
}

fn identity(vector: &Vector, hit: Hit) -> HostIdentity {
    let noted = &vector.derived["host_identities"][hit.to_string()];
    HostIdentity {
        algorithm: HiAlgorithm(noted["algorithm"].as_u64().unwrap() as u16),
        key: bytes(&noted["hi"]),
    }
}

#[test]
fn hits_checksums_and_signatures_verify() {
    for vector in vectors::load(&["ref-", "cutehip"]) {
        for captured in vector.packets.iter().filter(|packet| packet.is_control) {
            let (packet, path) = (Packet::parse(captured.hip()).unwrap(), captured.path);
            if path.transport == Transport::Raw {
                assert_eq!(
                    packet.checksum(),
                    packet::checksum(path.remote.ip(), path.local.unwrap(), packet.bytes())
                );
            }
            let identity = identity(&vector, packet.sender());
            assert_eq!(identity.hit(&DefaultProvider), Ok(packet.sender()));
            if let Some(host_id) = packet.get::<HostId<'_>>().unwrap() {
                assert_eq!(HostIdentity::from(host_id), identity);
            }
            // Unmodified cutehip gives R2's signature the wrong type.
            let unsigned = packet.kind() == PacketType::I1
                || (packet.kind() == PacketType::R2 && vector.name.starts_with("cutehip-"));
            assert_eq!(
                packet.verify_signature(&DefaultProvider, &identity).is_err(),
                unsigned,
                "{} {}",
                vector.name,
                captured.frame
            );
        }
    }
}

#[test]
fn every_key_is_drawn_from_the_right_place() {
    for vector in vectors::load(&["ref-", "cutehip"]) {
        let Exchange { hits: [a, b], keymat, key_lengths, .. } = exchange(&vector);
        let noted = &vector.derived["associations"][0];
        for (side, sender) in [("gl", a.max(b)), ("lg", a.min(b))] {
            let (encryption, integrity) = keymat.draw(0, key_lengths, sender).unwrap();
            assert_eq!(encryption.expose(), bytes(&noted[format!("hip_{side}_enc")]));
            assert_eq!(integrity.expose(), bytes(&noted[format!("hip_{side}_mac")]));
        }
        for sa in vector.derived["esp_sas"].as_object().unwrap().values() {
            let [index, suite] =
                ["keymat_index", "suite"].map(|field| sa[field].as_u64().unwrap() as u16);
            let keymat =
                keymat.renewed(Secret::new(&bytes(sa.get("kij").unwrap_or(&noted["kij"]))));
            let keys = keymat.draw_esp(index, EspSuite(suite), hit(&sa["sender"]), 0).unwrap();
            assert_eq!(keys.encryption.expose(), bytes(&sa["enc_key"]), "{}", vector.name);
            assert_eq!(keys.authentication.expose(), bytes(&sa["auth_key"]));
        }
    }
}

#[test]
fn puzzles_and_macs_verify_and_our_builder_makes_the_same_bytes() {
    for vector in vectors::conformant() {
        let Exchange { hash, hits, keymat, key_lengths } = exchange(&vector);
        let Solution { difficulty, i, j, .. } = first(&vector, PacketType::I2).require().unwrap();
        assert!(ends_in_zero_bits(
            &hash.digest(&[i, &hits[0].octets(), &hits[1].octets(), j]),
            difficulty
        ));

        let host_id = first(&vector, PacketType::R1)
            .tlvs()
            .find(|tlv| tlv.kind() == ParamType::HOST_ID)
            .unwrap()
            .bytes();
        for packet in packets(&vector) {
            let key = keymat.draw(0, key_lengths, packet.sender()).unwrap().1;
            let mut ours = Builder::new(packet.kind(), packet.sender(), packet.receiver());
            for tlv in packet.tlvs() {
                match tlv.kind() {
                    ParamType::HIP_MAC => {
                        packet.verify_mac(hash, key.expose()).unwrap();
                        ours.mac(hash, key.expose()).unwrap()
                    }
                    ParamType::HIP_MAC_2 => {
                        packet.verify_mac_2(hash, key.expose(), host_id).unwrap();
                        ours.mac_2(hash, key.expose(), host_id).unwrap()
                    }
                    kind => ours.push_raw(kind, tlv.contents()),
                };
            }
            let ours = ours.finish().unwrap();
            assert_eq!(
                (&ours[..4], &ours[6..]),
                (&packet.bytes()[..4], &packet.bytes()[6..]),
                "{}",
                vector.name
            );
        }
    }
}

#[test]
fn an_encrypted_host_id_decrypts() {
    let vector = vectors::load(&["ref-mixed-encrypted-hostid"]).remove(0);
    let Exchange { hits, keymat, key_lengths, .. } = exchange(&vector);
    let i2 = first(&vector, PacketType::I2);
    let (iv, blocks) = i2.require::<Encrypted<'_>>().unwrap().0.split_at(16);
    let mut plain = blocks.to_vec();
    let cipher = DefaultProvider.cipher(i2.require::<HipCipherList>().unwrap().0[0]).unwrap();
    cipher
        .decrypt(keymat.draw(0, key_lengths, hits[0]).unwrap().0.expose(), iv, &mut plain)
        .unwrap();
    let len = usize::from(u16::from_be_bytes([plain[2], plain[3]]));
    assert_eq!(
        HostIdentity::from(HostId::read(&plain[4..4 + len]).unwrap()).hit(&DefaultProvider),
        Ok(hits[0])
    );
}

#[test]
fn a_readdress_names_the_address_that_it_comes_from() {
    let vector = vectors::load(&["ref-readdress"]).remove(0);
    let announces = |captured: &&hip_testkit::pcap::Captured| {
        captured.is_control
            && Packet::parse(captured.hip()).unwrap().get::<LocatorSet<'_>>().unwrap().is_some()
    };
    let captured = vector.packets.iter().find(announces).unwrap();
    let update = Packet::parse(captured.hip()).unwrap();
    let preferred = update
        .require::<LocatorSet<'_>>()
        .unwrap()
        .0
        .into_iter()
        .find(|locator| locator.preferred)
        .unwrap();
    assert_eq!(
        preferred.value,
        LocatorValue::Esp(update.require::<EspInfo>().unwrap().new_spi, captured.path.remote.ip())
    );
}
