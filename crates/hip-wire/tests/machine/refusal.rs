//! Exchanges that cannot succeed end soon, with their stage and reason.

use hip_testkit::sim::{A, B, Sim, config, millis, secs};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::DhGroupList;
use hip_wire::*;

fn failure(sim: &mut Sim) -> (Stage, Failure) {
    let find = |sim: &Sim| {
        sim[A].events.iter().find_map(|event| match *event {
            Event::Failed { stage, failure, .. } => Some((stage, failure)),
            _ => None,
        })
    };
    let message = sim.send(A, B);
    assert!(sim.run_until(secs(7), |sim| find(sim).is_some()));
    assert_eq!(sim[A].unreachable, [message]);
    assert_eq!(
        (sim.state(A, B), sim[A].inbound_sas(), sim[B].inbound_sas()),
        (State::Failed, 0, 0)
    );
    find(sim).unwrap()
}

#[test]
fn a_stranger_is_refused_until_anyone_is_accepted() {
    let mut sim = Sim::pair(1);
    sim.command(B, A, Endpoint::remove_peer);
    assert_eq!(failure(&mut sim), (Stage::I2Sent, Failure::Refused(NotifyType::BLOCKED_BY_POLICY)));
    assert!(
        sim[B]
            .count(|event| matches!(event, Event::Refused { reason: DropReason::NotAllowed, .. }))
            > 0
    );
    assert_eq!(sim[B].endpoint.associated().count(), 0);

    sim.reconfigure(B, |config| config.accept = Accept::Any);
    sim.establish(A, B);
    sim.reconfigure(B, |config| config.accept = Accept::Known);
    assert_eq!((sim.state(B, A), sim[B].inbound_sas()), (State::Closing, 0));
}

#[test]
fn a_full_table_refuses_strangers_and_not_peers() {
    let mut sim = Sim::pair(2);
    sim.reconfigure(B, |config| (config.accept, config.max_associations) = (Accept::Any, 0));
    sim.command(B, A, Endpoint::remove_peer);
    assert_eq!(failure(&mut sim).1, Failure::Refused(NotifyType::RESPONDER_BUSY_PLEASE_RETRY));
    sim.introduce(B, A, |_| {});
    sim.establish(A, B);
}

#[test]
fn nothing_in_common_is_named_on_both_sides() {
    type Case = (fn(&mut Config, bool), DropReason, NotifyType);
    let cases: [Case; 3] = [
        (
            |c, first| c.dh_groups = vec![c.dh_groups[first as usize]],
            DropReason::NoCommonDhGroup,
            NotifyType::NO_DH_PROPOSAL_CHOSEN,
        ),
        (
            |c, first| c.hip_ciphers = vec![c.hip_ciphers[first as usize]],
            DropReason::NoCommonCipher,
            NotifyType::NO_HIP_PROPOSAL_CHOSEN,
        ),
        (
            |c, first| c.esp_suites = vec![c.esp_suites[first as usize]],
            DropReason::NoCommonEspSuite,
            NotifyType::NO_ESP_PROPOSAL_CHOSEN,
        ),
    ];
    for (narrow, reason, notified) in cases {
        let mut sim = Sim::pair(3);
        sim.reconfigure(A, |config| narrow(config, true));
        sim.reconfigure(B, |config| narrow(config, false));
        assert_eq!(failure(&mut sim), (Stage::I1Sent, Failure::Rejected(reason)));
        assert!(
            sim[B]
                .count(|event| matches!(event, Event::Notified { kind, .. } if *kind == notified))
                > 0
        );
    }
}

#[test]
fn an_altered_i1_cannot_weaken_the_group() {
    let mut sim = Sim::pair(4);
    sim.network.filter = Some(Box::new(|datagram| {
        if let Some(i1) = datagram.packet().filter(|packet| packet.kind() == PacketType::I1) {
            let mut weak = Builder::new(PacketType::I1, i1.sender(), i1.receiver());
            *datagram = datagram
                .with_packet(&weak.push(&DhGroupList(vec![DhGroup::MODP2048])).finish().unwrap());
        }
        true
    }));
    assert_eq!(failure(&mut sim), (Stage::I1Sent, Failure::Rejected(DropReason::Downgrade)));
}

#[test]
fn a_puzzle_above_the_limit_is_not_attempted() {
    let mut responder = config();
    responder.puzzle_difficulty = Difficulty::Fixed(255);
    let mut sim = Sim::pair_with(5, config(), responder);
    assert_eq!(failure(&mut sim).1, Failure::Rejected(DropReason::PuzzleTooHard(255)));
}

#[test]
fn a_puzzle_is_given_up_when_its_lifetime_ends() {
    let mut sim = Sim::pair(6);
    sim.reconfigure(A, |config| config.max_puzzle_difficulty = 255);
    sim.reconfigure(B, |config| config.puzzle_difficulty = Difficulty::Fixed(100));
    sim.connect(A, B);
    sim.run_until(secs(1), |sim| sim[A].events.len() == 2);
    sim.command(A, B, |endpoint, now, _| endpoint.handle_timeout(now + secs(33)));
    assert!(matches!(
        sim[A].events.last(),
        Some(Event::Failed { failure: Failure::PuzzleTimeout, .. })
    ));
}

#[test]
fn no_address_and_no_answer_are_told_apart() {
    let mut sim = Sim::pair(7);
    sim.introduce(A, B, |peer| peer.addresses.clear());
    assert_eq!(failure(&mut sim), (Stage::I1Sent, Failure::NoAddress));

    let mut sim = Sim::pair(7);
    sim[B].up = false;
    assert_eq!(failure(&mut sim), (Stage::I1Sent, Failure::Timeout));
    assert_eq!(sim.command(A, B, Endpoint::connect_on_demand), Err(Error::BackingOff));
    sim[B].up = true;
    sim.establish(A, B);
}

#[test]
fn a_forged_hint_does_not_stop_an_exchange() {
    let mut sim = Sim::pair(8);
    sim.network.latency = millis(250);
    sim.connect(A, B);
    while !sim.agree(A, B) {
        sim.command(A, B, |endpoint, now, hit| endpoint.handle_hint(now, hit, Hint::PortClosed));
        sim.run_for(millis(100));
        assert_ne!(sim.state(A, B), State::Failed);
    }
}

#[test]
fn bad_settings_and_commands_are_errors() {
    let mut sim = Sim::pair(9);
    let mut empty = config();
    empty.dh_groups.clear();
    assert!(matches!(
        sim.command(A, B, |endpoint, now, _| endpoint.set_config(now, empty)),
        Err(Error::InvalidConfig(_))
    ));
    assert_eq!(sim.command(A, A, Endpoint::connect), Err(Error::UnknownPeer));
    assert_eq!(sim.command(A, B, Endpoint::close), Err(Error::NotConnected));
    assert_eq!(
        sim.command(A, B, |endpoint, now, hit| endpoint.rekey(now, hit, true)),
        Err(Error::NotConnected)
    );
}

#[test]
fn connect_never_reports_a_refusal_from_before_it() {
    for elapsed in (50..5000).step_by(150) {
        let mut sim = Sim::pair(1);
        sim.command(B, A, Endpoint::remove_peer);
        sim.introduce(A, B, |peer| peer.persistent = true);
        sim.run_for(millis(elapsed));
        sim.introduce(B, A, |_| {});
        sim[A].events.clear();
        sim.connect(A, B);
        assert!(sim.run_until(secs(7), |sim| sim.state(A, B) == State::Established));
        assert_eq!(sim[A].count(|event| matches!(event, Event::Failed { .. })), 0, "{elapsed}");
    }
}
