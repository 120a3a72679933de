//! The MAC, the signature and the key of a packet each count by themselves (RFC 7401 §6).

use hip_crypto::{DefaultProvider, Identity};
use hip_testkit::SeededRandom;
use hip_testkit::sim::{A, B, Datagram, Forger, Sim, secs};
use hip_wire::codec::packet::{self, Builder, PacketType, ParseError};
use hip_wire::codec::param::*;
use hip_wire::crypto::{CryptoError, Provider, Signer};
use hip_wire::*;

use super::{copy, hold, outcome};

/// The packet with a signature by `signer`, over its own MAC or over a wrong one.
fn signed_anew(genuine: &Datagram, signer: &Identity, spoils_mac: bool) -> Datagram {
    let packet = genuine.packet().unwrap();
    let mut changed = Builder::new(packet.kind(), packet.sender(), packet.receiver());
    for tlv in packet.tlvs().filter(|tlv| tlv.kind() < ParamType::HIP_SIGNATURE) {
        let mut contents = tlv.contents().to_vec();
        contents[0] ^= u8::from(spoils_mac && tlv.kind() >= ParamType::HIP_MAC);
        changed.push_raw(tlv.kind(), &contents);
    }
    changed.sign(signer, &mut SeededRandom::new(1)).unwrap();
    genuine.with_packet(&changed.finish().unwrap())
}

#[test]
fn a_right_signature_does_not_make_up_for_a_wrong_mac_nor_the_reverse() {
    let relay = |sim: &mut Sim, kind, sender: usize| {
        let genuine = sim.network.sent(kind).pop().unwrap();
        let (own, other) = (sim[sender].identity(), hip_testkit::key("p256.pem"));
        let verdicts = [(&own, true), (&other, false), (&own, false)]
            .map(|(signer, spoils_mac)| sim.deliver(signed_anew(&genuine, signer, spoils_mac)));
        assert_eq!(
            verdicts,
            [Err(DropReason::BadMac), Err(DropReason::BadSignature), Ok(())],
            "{kind}"
        );
    };
    let mut sim = Sim::pair(1).classical();
    hold(&mut sim, PacketType::I2);
    sim.network.lose_all(|_| true);
    relay(&mut sim, PacketType::I2, A);
    relay(&mut sim, PacketType::R2, B);
    sim.rekey(A, B, false);
    relay(&mut sim, PacketType::UPDATE, A);
    sim.command(A, B, Endpoint::close).unwrap();
    relay(&mut sim, PacketType::CLOSE, A);
    relay(&mut sim, PacketType::CLOSE_ACK, B);

    let repeat = signed_anew(&sim.network.sent(PacketType::CLOSE)[0], &sim[A].identity(), true);
    let (verdict, answers) = outcome(&mut sim, repeat);
    assert_eq!((verdict, answers.len()), (Err(DropReason::BadMac), 0));
}

/// An I2 that is right in all but that it hides the key of `impostor`, who has signed it.
fn hiding_key_of(sim: &Sim, genuine: &Datagram, impostor: &Identity) -> Datagram {
    let mut inner = Builder::new(PacketType::I2, Hit::NULL, Hit::NULL);
    inner.push(&HostId::from(impostor.identity()));
    let mut blocks = inner.finish().unwrap().split_off(packet::HEADER_LEN);
    let padding = 16 - blocks.len() % 16;
    blocks.extend(vec![padding as u8; padding]);
    let forger = Forger::new(sim, A, B);
    let key = forger.keymat.draw(0, (16, 48), sim[A].hit).unwrap().0;
    let cipher = DefaultProvider.cipher(HipCipher::AES128_CBC).unwrap();
    cipher.encrypt(key.expose(), &[0; 16], &mut blocks).unwrap();
    let i2 = forger.packet(PacketType::I2, |i2| {
        i2.push(&Encrypted(&[&[0; 16][..], &blocks].concat()));
        copy(&genuine.packet().unwrap(), &[ParamType::HOST_ID], i2);
    });
    signed_anew(&i2, impostor, false)
}

#[test]
fn a_faulty_i2_leaves_the_association_that_it_would_replace() {
    type Forge = fn(&Sim, &Datagram) -> Datagram;
    fn with(sim: &Sim, genuine: &Datagram, kind: ParamType, contents: &[u8]) -> Datagram {
        Forger::new(sim, A, B).packet(PacketType::I2, |i2| {
            copy(&genuine.packet().unwrap(), &[kind], i2.push_raw(kind, contents));
        })
    }
    let cases: [(Forge, DropReason, usize); 6] = [
        (|sim, i2| signed_anew(i2, &sim[A].identity(), true), DropReason::BadMac, 1),
        (
            |_, i2| signed_anew(i2, &hip_testkit::key("p256.pem"), false),
            DropReason::BadSignature,
            1,
        ),
        (
            |sim, i2| hiding_key_of(sim, i2, &hip_testkit::key("p256.pem")),
            DropReason::HitMismatch,
            1,
        ),
        (|sim, i2| with(sim, i2, ParamType::HIP_CIPHER, &[0, 1]), DropReason::NoCommonCipher, 1),
        (
            |sim, i2| with(sim, i2, ParamType(40001), b"x"),
            DropReason::UnknownCritical(ParamType(40001)),
            1,
        ),
        // Its MAC has not been checked, so it gets no INVALID_SYNTAX.
        (
            |sim, i2| with(sim, i2, ParamType::HIP_CIPHER, &[2]),
            ParseError::Invalid(ParamType::HIP_CIPHER).into(),
            0,
        ),
    ];
    for (forge, why, notifications) in cases {
        let mut sim = Sim::connected(2);
        let spi = |sim: &Sim| sim.status(B, A).map(|status| status.inbound_spi);
        let before = spi(&sim);
        sim.reboot(A);
        // The forger takes its keys from the first exchange that it finds.
        sim.network.log.clear();
        sim[A].events.clear();
        let genuine = hold(&mut sim, PacketType::I2);

        let faulty = forge(&sim, &genuine);
        let (verdict, answers) = outcome(&mut sim, faulty);
        assert_eq!((verdict, answers.len()), (Err(why), notifications));
        assert_eq!((spi(&sim), sim[B].inbound_sas()), (before, 1), "{why}");
        sim.deliver(genuine).unwrap();
        assert!(sim.run_until(secs(1), |sim| sim.agree(A, B)) && spi(&sim) != before);
    }
}

#[test]
fn a_peers_key_of_another_kind_or_size_verifies_nothing() {
    let rsa = |len: usize| (HiAlgorithm::RSA, [&[3, 1, 0, 1][..], &vec![0xff; len]].concat());
    let verify = |(algorithm, key)| {
        DefaultProvider.verify(&HostIdentity { algorithm, key }, b"message", &[1; 256])
    };
    assert_eq!([rsa(256), rsa(512)].map(verify), [Err(CryptoError::InvalidSignature); 2]);
    let others = [
        rsa(255),
        rsa(513),
        (HiAlgorithm::DSA, vec![1; 405]),
        (HiAlgorithm::ECDSA_LOW, vec![1; 42]),
    ];
    assert_eq!(others.map(verify), [Err(CryptoError::Unsupported); 4]);
}
