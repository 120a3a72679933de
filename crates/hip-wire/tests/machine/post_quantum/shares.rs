//! KEM_SHARE when it is stripped, changed, replayed or invalid.

use hip_testkit::SeededRandom;
use hip_testkit::sim::{A, B, Datagram, Forger, Sim, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::{
    DiffieHellman, EspInfo, KemRound, KemShare, LocatorSet, ParamType, Seq,
};
use hip_wire::crypto::Provider;
use hip_wire::{DhGroup, DropReason, Endpoint, PostQuantum};

use super::{is_hybrid, pair, piece, secrets, with_parameter};

/// The round, the offset and the data.
type Share<'a> = (u32, u16, &'a [u8]);

/// Both have ended the base exchange, and nothing more gets through.
fn after_r2(seed: u64) -> Sim {
    let mut sim = Sim::pair(seed);
    sim.network
        .lose_all(|datagram| !datagram.is_control || datagram.kind() == Some(PacketType::UPDATE));
    sim.connect(A, B);
    sim.run_for(millis(25));
    sim
}

fn pieces_from(sim: &Sim, host: usize) -> Vec<Datagram> {
    let sent = sim.network.log.iter().filter(|datagram| datagram.source == sim[host].socket());
    sent.filter(|datagram| piece(datagram).is_some()).cloned().collect()
}

fn forged(sim: &Sim, sender: usize, id: u32, (round, offset, data): Share<'_>) -> Datagram {
    Forger::new(sim, sender, 1 - sender).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(id)).push(&KemShare { round, offset, data });
    })
}

fn with_bad_signature(mut datagram: Datagram) -> Datagram {
    let at = datagram.payload.len() - 16;
    datagram.payload[at] ^= 1;
    datagram
}

#[test]
fn a_piece_that_is_stripped_or_changed_in_any_byte_is_refused() {
    let mut sim = after_r2(1);
    for host in [A, B] {
        for genuine in pieces_from(&sim, host) {
            let packet = genuine.packet().unwrap();
            let stripped = with_parameter(&genuine, ParamType::KEM_SHARE, None);
            assert_eq!(sim.deliver(stripped), Err(DropReason::BadMac));
            let covered = packet.tlvs().filter(|tlv| tlv.kind() < ParamType::HIP_MAC);
            for at in 0..44 + covered.map(|tlv| tlv.bytes().len()).sum::<usize>() {
                let mut altered = genuine.clone();
                altered.payload[at] ^= 0x20;
                assert!(sim.deliver(altered).is_err(), "byte {at}");
            }
            assert_eq!(sim[1 - host].inbound_sas(), 0);
            sim.deliver(genuine).unwrap();
        }
    }
    sim.network.filter = None;
    assert!(sim.traffic_flows(A, B, secs(1)) && is_hybrid(&sim));
}

#[test]
fn only_the_responder_and_only_in_round_zero_makes_do_with_the_mac() {
    let mut sim = after_r2(2);
    let with_more = Forger::new(&sim, A, B).packet(PacketType::UPDATE, |update| {
        let share = KemShare { round: 0, offset: 0, data: &[0; 32] };
        update.push(&Seq(9)).push(&share).push(&LocatorSet(Vec::new()));
    });
    assert_eq!(sim.deliver(with_bad_signature(with_more)), Err(DropReason::BadSignature));
    for key in pieces_from(&sim, A) {
        sim.deliver(with_bad_signature(key)).unwrap();
    }
    let ciphertext = pieces_from(&sim, B).remove(0);
    assert_eq!(sim.deliver(with_bad_signature(ciphertext)), Err(DropReason::BadSignature));
    sim.network.filter = None;
    assert!(sim.traffic_flows(A, B, secs(1)));
    let later = with_bad_signature(forged(&sim, A, 9, (1, 0, &[0; 32])));
    assert_eq!(sim.deliver(later), Err(DropReason::BadSignature));
}

#[test]
fn replayed_pieces_change_nothing_in_this_round_the_next_or_the_next_association() {
    let mut sim = Sim::connected(3);
    let old = [pieces_from(&sim, A), pieces_from(&sim, B)].concat();
    let replay = |sim: &mut Sim, reason| {
        old.iter().for_each(|piece| assert_eq!(sim.deliver(piece.clone()), Err(reason)));
    };
    replay(&mut sim, DropReason::Replayed);
    sim.rekey(A, B, true);
    replay(&mut sim, DropReason::Replayed);
    // The same pieces under new Update IDs, as a sender makes them after it has lost its route.
    for (id, datagram) in (20..).zip(&old) {
        let (round, offset, data) = piece(datagram).unwrap();
        let sender = if datagram.source == sim[A].socket() { A } else { B };
        sim.deliver(forged(&sim, sender, id, (round, offset, &data))).unwrap();
    }
    sim.run_for(secs(1));
    assert!(sim.traffic_flows(A, B, secs(1)));
    assert!(secrets(&sim, A).len() == 3 && secrets(&sim, A) == secrets(&sim, B));

    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(1));
    sim.connect(A, B);
    sim.run_for(millis(22));
    replay(&mut sim, DropReason::BadMac);
    assert!(sim.traffic_flows(A, B, secs(1)) && is_hybrid(&sim));
}

#[test]
fn an_invalid_piece_from_the_peer_itself_is_refused_and_spoils_nothing() {
    let mut sim = after_r2(4);
    let key = pieces_from(&sim, A);
    sim.deliver(key[0].clone()).unwrap();
    let (_, rest, mut beyond_modulus) = piece(&key[1]).unwrap();
    beyond_modulus[..3].fill(0xff);
    let cases: [(usize, Share<'_>); 11] = [
        (A, (1, 0, &[0; 32])),
        (A, (u32::MAX, 0, &[0; 32])),
        (A, (0, 0, &[])),
        (A, (0, 0, &[0; 32])),
        (A, (0, rest + 1, &[0; 32])),
        (A, (0, rest, &[0; 33])),
        (A, (0, 1152, &[0; 64])),
        (A, (0, 65504, &[0; 32])),
        (A, (0, rest, &beyond_modulus)),
        (B, (0, 1088, &[0; 32])),
        (B, (1, 0, &[])),
    ];
    for (sender, share) in cases {
        assert_eq!(sim.deliver(forged(&sim, sender, 9, share)), Err(DropReason::BadKemShare));
        assert_eq!([sim[A].inbound_sas(), sim[B].inbound_sas()], [0, 0]);
    }
    sim.network.filter = None;
    assert!(sim.traffic_flows(A, B, secs(1)) && is_hybrid(&sim));
    let unasked = forged(&sim, B, 9, (1, 0, &[0; 32]));
    assert_eq!(sim.deliver(unasked), Err(DropReason::BadKemShare));
}

/// The sender's half of a first rekey.
fn offer(sim: &Sim, sender: usize, with_dh: bool, round: Option<u32>) -> Datagram {
    let group = hip_crypto::DefaultProvider.group(DhGroup::P256).unwrap();
    let key = group.generate(&mut SeededRandom::new(1)).unwrap();
    let last = sim.network.sent(if sender == A { PacketType::I2 } else { PacketType::R2 });
    let EspInfo { new_spi: old_spi, .. } = last[0].packet().unwrap().require().unwrap();
    Forger::new(sim, sender, 1 - sender).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(9)).push(&EspInfo { keymat_index: 0, old_spi, new_spi: 0x1234 });
        if with_dh {
            update.push(&DiffieHellman { group: DhGroup::P256, public_value: key.public_value() });
        }
        round.into_iter().for_each(|round| _ = update.push(&KemRound(round)));
    })
}

#[test]
fn a_rekey_cannot_take_the_place_of_the_first_round() {
    let mut sim = after_r2(5);
    for (sender, with_dh) in [(A, false), (A, true), (B, false), (B, true)] {
        assert_eq!(sim.deliver(offer(&sim, sender, with_dh, None)), Err(DropReason::BadKemShare));
        assert_eq!(sim[1 - sender].inbound_sas(), 0);
    }
}

#[test]
fn a_rekey_names_only_the_round_that_has_just_ended() {
    let mut sim = Sim::connected(7);
    assert_eq!(sim.deliver(offer(&sim, A, true, Some(1))), Err(DropReason::BadKemShare));
    let names_round = |it: &Datagram| it.packet().is_some_and(|it| it.has(ParamType::KEM_ROUND));
    sim.network.lose_all(names_round);
    sim.rekey(A, B, true);
    sim.run_for(millis(50));
    for (with_dh, round) in [(true, 0), (true, 2), (false, 1)] {
        assert_eq!(sim.deliver(offer(&sim, A, with_dh, Some(round))), Err(DropReason::BadKemShare));
    }
    let genuine = sim.network.log.iter().find(|it| names_round(it)).unwrap().clone();
    for contents in [None, Some([0, 0, 0, 2])] {
        let altered =
            with_parameter(&genuine, ParamType::KEM_ROUND, contents.as_ref().map(|it| &it[..]));
        assert_eq!(sim.deliver(altered), Err(DropReason::BadMac));
    }
    sim.network.filter = None;
    sim.run_for(secs(1));
    assert_eq!(sim.deliver(genuine), Err(DropReason::Replayed));
    assert!(secrets(&sim, A).len() == 3 && secrets(&sim, A) == secrets(&sim, B));
}

#[test]
fn a_classical_association_ignores_a_piece() {
    let mut sim = pair(6, [PostQuantum::Off, PostQuantum::Prefer]);
    sim.establish(A, B);
    sim.deliver(forged(&sim, A, 0, (0, 0, &[0; 32]))).unwrap();
    assert!(
        sim.traffic_flows(A, B, secs(1)) && !is_hybrid(&sim) && pieces_from(&sim, B).is_empty()
    );
}
