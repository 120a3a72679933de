//! The settings, the pin, and KEM_LIST when it is stripped, changed or replayed.

use hip_testkit::sim::{A, B, Sim, millis, secs};
use hip_wire::PostQuantum::{Off, Prefer, Require};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::ParamType;
use hip_wire::{CloseReason, DropReason, Endpoint, Event, Failure, NotifyType};

use super::{classical_esp, is_hybrid, pair, with_parameter};
use crate::musts::r1_with;

const REFUSED: Failure = Failure::Refused(NotifyType::POST_QUANTUM_REQUIRED);

/// Gives each R1 this list and a right signature, as an old R1 would have, or a forger could make.
fn forge_r1s(sim: &mut Sim, list: &'static [u8]) {
    let identity = sim[B].identity();
    sim.network.filter = Some(Box::new(move |datagram| {
        if datagram.kind() == Some(PacketType::R1) {
            *datagram = r1_with(datagram, &identity, ParamType::KEM_LIST, list);
        }
        true
    }));
}

/// Why the attempt of A to connect fails.
#[track_caller]
fn failure(sim: &mut Sim) -> Failure {
    let before = sim[A].events.len();
    sim.connect(A, B);
    let failure = |sim: &Sim| {
        sim[A].events[before..].iter().find_map(|event| match *event {
            Event::Failed { failure, .. } => Some(failure),
            _ => None,
        })
    };
    assert!(sim.run_until(secs(5), |sim| failure(sim).is_some()));
    assert!(sim.status(A, B).is_none() && sim[A].inbound_sas() == 0);
    failure(sim).unwrap()
}

fn has_refused(sim: &Sim, why: DropReason) -> bool {
    sim[B].count(|event| matches!(*event, Event::Refused { reason, .. } if reason == why)) > 0
}

#[test]
fn the_kem_is_used_exactly_when_both_offer_it() {
    for settings in [[Prefer, Require], [Require, Prefer], [Prefer, Off], [Off, Prefer], [Off; 2]] {
        let mut sim = pair(1, settings);
        assert!(sim.traffic_flows(A, B, secs(1)));
        assert_eq!(is_hybrid(&sim), !settings.contains(&Off));
    }
}

#[test]
fn require_refuses_a_classical_peer_and_both_ends_learn_why() {
    let mut sim = pair(2, [Require, Off]);
    assert_eq!(failure(&mut sim), Failure::Rejected(DropReason::NoCommonKem));
    assert!(sim.network.sent(PacketType::I2).is_empty());
    // The second is for a host that does not know the first.
    for told in [NotifyType::POST_QUANTUM_REQUIRED, NotifyType::NO_DH_PROPOSAL_CHOSEN] {
        assert!(sim[B].count(|it| matches!(*it, Event::Notified { kind, .. } if kind == told)) > 0);
    }

    let mut sim = pair(2, [Off, Require]);
    assert_eq!(failure(&mut sim), REFUSED);
    assert!(has_refused(&sim, DropReason::NoCommonKem) && sim[B].inbound_sas() == 0);
}

#[test]
fn a_peers_own_setting_comes_first_in_both_roles() {
    for (host, peer) in [(A, B), (B, A)] {
        for (general, own, other) in
            [(Require, Off, Off), (Prefer, Off, Prefer), (Off, Require, Require)]
        {
            let mut sim = pair(3, [other; 2]);
            sim.reconfigure(host, |config| config.post_quantum = general);
            sim.introduce(host, peer, |peer| peer.post_quantum = Some(own));
            sim.establish(A, B);
            assert_eq!(is_hybrid(&sim), own == Require);
        }
    }
}

#[test]
fn a_change_to_require_closes_only_a_classical_association() {
    for (before, closes) in [(Off, 1), (Prefer, 0)] {
        let mut sim = pair(4, [before, Prefer]);
        sim.establish(A, B);
        sim.reconfigure(A, |config| config.post_quantum = Require);
        let reason = CloseReason::Reconfigured;
        assert_eq!(
            sim[A].count(|it| matches!(*it, Event::Closed { reason: r, .. } if r == reason)),
            closes
        );
        sim.run_for(secs(1));
        assert!(sim.traffic_flows(A, B, secs(1)) && is_hybrid(&sim));
    }
}

#[test]
fn a_pinned_peer_is_refused_without_the_kem_until_the_pin_is_lifted_or_the_setting_is_off() {
    for (host, peer) in [(A, B), (B, A)] {
        let mut sim = Sim::pair(5);
        sim.reconfigure(peer, |config| config.post_quantum = Off);
        let pin = |sim: &mut Sim, is_pinned| {
            assert!(
                sim.command(host, peer, |endpoint, _, hit| endpoint.set_pinned(hit, is_pinned))
            );
        };
        pin(&mut sim, true);
        let rejected = Failure::Rejected(DropReason::KemWithdrawn);
        assert_eq!(failure(&mut sim), if host == A { rejected } else { REFUSED });
        assert_eq!(has_refused(&sim, DropReason::KemWithdrawn), host == B);
        pin(&mut sim, false);
        sim.establish(A, B);

        sim.command(A, B, Endpoint::close).unwrap();
        sim.run_for(secs(1));
        pin(&mut sim, true);
        sim.introduce(host, peer, |peer| peer.post_quantum = Some(Off));
        sim.establish(A, B);
    }
}

#[test]
fn a_list_that_is_stripped_or_changed_on_the_path_spoils_its_packet() {
    use DropReason::{BadMac, BadSignature};

    for (kind, receiver, reason) in [
        (PacketType::R1, A, BadSignature),
        (PacketType::I2, B, BadMac),
        (PacketType::R2, A, BadMac),
    ] {
        for list in [None, Some(&[0, 35][..]), Some(&[0, 35, 0, 36]), Some(&[])] {
            let mut sim = Sim::pair(6);
            sim.network.filter = Some(Box::new(move |datagram| {
                if datagram.kind() == Some(kind) {
                    *datagram = with_parameter(datagram, ParamType::KEM_LIST, list);
                }
                true
            }));
            sim.send(A, B);
            sim.run_for(millis(300));
            assert_eq!(sim[receiver].drops, [reason], "{kind}");
            assert_eq!([sim[A].inbound_sas(), sim[B].inbound_sas()], [0, 0]);
            sim.network.filter = None;
            assert!(sim.traffic_flows(A, B, secs(2)) && is_hybrid(&sim));
        }
    }
}

#[test]
fn an_old_r1_without_the_list_does_not_take_the_kem_out() {
    for list in [&[][..], &[0, 35]] {
        let mut sim = Sim::pair(7);
        forge_r1s(&mut sim, list);
        sim.connect(A, B);
        assert!(sim.run_until(secs(1), |sim| sim[A].inbound_sas() == 1));
        // R2 withdraws the classical inbound keys that R1 gave reason for.
        assert!(sim.run_until(secs(1), |sim| sim[A].inbound_sas() == 0));
        assert!(sim.traffic_flows(A, B, secs(1)) && is_hybrid(&sim));
        assert_eq!(classical_esp(&sim).1, 0);
    }
}

#[test]
fn an_old_r1_with_the_list_gives_way_to_an_r2_without() {
    let mut sim = pair(8, [Prefer, Off]);
    forge_r1s(&mut sim, &[0, 36]);
    sim.establish(A, B);
    assert!(sim.traffic_flows(A, B, secs(1)) && !is_hybrid(&sim));

    let mut sim = pair(8, [Require, Off]);
    forge_r1s(&mut sim, &[0, 36]);
    assert_eq!(failure(&mut sim), Failure::Rejected(DropReason::NoCommonKem));
}

#[test]
fn a_change_to_require_holds_for_an_exchange_that_awaits_r2() {
    let mut sim = pair(8, [Prefer, Off]).with_full_data_path();
    sim.send(A, B);
    assert!(sim.run_until(secs(1), |sim| !sim.network.sent(PacketType::I2).is_empty()));
    sim.reconfigure(A, |config| config.post_quantum = Require);
    sim.run_for(secs(5));
    assert_eq!(sim[A].count(|it| matches!(it, Event::InstallOutbound { .. })), 0);
    assert!(sim[B].delivered.is_empty());
}

#[test]
fn only_a_signed_i2_shows_that_a_pinned_peer_lacks_the_kem() {
    let mut sim = Sim::pair(9);
    sim.command(B, A, |endpoint, _, hit| endpoint.set_pinned(hit, true));
    sim.network
        .lose_all(|datagram| datagram.packet().is_some_and(|it| it.kind() == PacketType::I2));
    sim.connect(A, B);
    sim.run_for(millis(100));
    let i2 = sim.network.sent(PacketType::I2).remove(0);
    assert_eq!(
        sim.deliver(with_parameter(&i2, ParamType::KEM_LIST, None)),
        Err(DropReason::BadMac)
    );
}
