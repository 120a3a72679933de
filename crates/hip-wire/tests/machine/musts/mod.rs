//! Demands of crates/hip-wire/tests/CONFORMANCE.md that the tests of whole scenarios do not show.
//!
//! Both hosts of a scenario run our code, so they agree even on a mistake, and one check can hide
//! the lack of another. These tests read the wire, and send packets that have exactly one fault.

mod authentication;
mod exchange;
mod ice;
mod locator_sets;
mod sas;
mod servers;

use hip_crypto::Identity;
use hip_testkit::SeededRandom;
use hip_testkit::sim::{A, B, Datagram, Sim, millis};
use hip_wire::DropReason;
use hip_wire::codec::packet::{Builder, Packet, PacketType};
use hip_wire::codec::param::{ParamType, Puzzle, Signature2};
use hip_wire::crypto::Signer;
use hip_wire::{HiAlgorithm, Hit};

/// Has [`A`] dial [`B`], and stops the exchange at the packet that is returned.
fn hold(sim: &mut Sim, kind: PacketType) -> Datagram {
    sim.network.lose_all(move |datagram| datagram.kind() == Some(kind));
    sim.connect(A, B);
    sim.run_for(millis(50));
    sim.network.sent(kind).pop().unwrap()
}

/// Copies the parameters that lie before any MAC or signature, but for those in `left_out`.
fn copy(from: &Packet<'_>, left_out: &[ParamType], to: &mut Builder) {
    for tlv in from.tlvs().filter(|tlv| tlv.kind() < ParamType::HIP_MAC) {
        if !left_out.contains(&tlv.kind()) {
            to.push_raw(tlv.kind(), tlv.contents());
        }
    }
}

/// The R1 with other contents for one parameter, signed anew. What follows the signature stays.
pub(crate) fn r1_with(
    genuine: &Datagram,
    signer: &Identity,
    kind: ParamType,
    contents: &[u8],
) -> Datagram {
    let r1 = genuine.packet().unwrap();
    let puzzle: Puzzle<'_> = r1.require().unwrap();
    let build = |receiver, puzzle: Puzzle<'_>| {
        let mut changed = Builder::new(PacketType::R1, r1.sender(), receiver);
        copy(&r1, &[ParamType::PUZZLE, kind], changed.push(&puzzle).push_raw(kind, contents));
        changed
    };
    let blank = build(Hit::NULL, Puzzle { opaque: [0; 2], i: &[0; 48], ..puzzle });
    let signature = signer.sign(&blank.finish().unwrap(), &mut SeededRandom::new(1)).unwrap();
    let mut changed = build(r1.receiver(), puzzle);
    changed.push(&Signature2 { algorithm: HiAlgorithm::ECDSA, signature: &signature });
    for tlv in r1.tlvs().filter(|tlv| tlv.kind() > ParamType::HIP_SIGNATURE_2) {
        changed.push_raw(tlv.kind(), tlv.contents());
    }
    genuine.with_packet(&changed.finish().unwrap())
}

/// The verdict on a packet, and the HIP packets that it brings about at once.
fn outcome(sim: &mut Sim, datagram: Datagram) -> (Result<(), DropReason>, Vec<Datagram>) {
    let before = sim.network.log.len();
    let verdict = sim.deliver(datagram);
    (verdict, sim.network.log[before..].iter().filter(|sent| sent.is_control).cloned().collect())
}

fn has(packet: &Packet<'_>, kind: ParamType) -> bool {
    packet.tlvs().any(|tlv| tlv.kind() == kind)
}
