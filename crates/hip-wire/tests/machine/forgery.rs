//! Altered, forged and replayed packets change nothing.

use std::ops::Range;

use hip_testkit::sim::{A, B, Datagram, Forger, Sim, millis, secs};
use hip_wire::codec::packet::{Builder, PacketType, ParseError};
use hip_wire::codec::param::*;
use hip_wire::*;

fn snapshot(sim: &Sim) -> String {
    let view = |host: usize| {
        (sim.state(host, 1 - host), sim.status(host, 1 - host), sim[host].inbound_sas())
    };
    format!("{:?}", [view(A), view(B)])
}

/// The bytes that no MAC or signature covers: the last padding, and in R1 also Opaque and I.
fn is_unprotected(datagram: &Datagram, position: usize) -> bool {
    let packet = datagram.packet().unwrap();
    let mut offset = 44;
    packet.tlvs().any(|tlv| {
        let (start, end) = (offset, offset + 4 + tlv.contents().len());
        offset += tlv.bytes().len();
        match tlv.kind() {
            ParamType::HIP_SIGNATURE | ParamType::HIP_SIGNATURE_2 => position >= end,
            ParamType::PUZZLE => (start + 6..end).contains(&position),
            _ => false,
        }
    })
}

/// Delivers the latest packet of a kind with each protected byte in `positions` changed, then as it is.
fn alter_and_relay(sim: &mut Sim, kind: PacketType, positions: Range<usize>) {
    sim.run_for(millis(1));
    let genuine = sim.network.sent(kind).pop().unwrap();
    let before = snapshot(sim);
    for at in positions.take_while(|&at| at < genuine.payload.len()) {
        if !is_unprotected(&genuine, at) {
            let mut altered = genuine.clone();
            altered.payload[at] ^= 0x20;
            assert!(sim.deliver(altered).is_err(), "{kind} byte {at}");
            assert_eq!(snapshot(sim), before);
        }
    }
    sim.deliver(genuine).unwrap();
}

#[test]
fn a_change_to_any_protected_byte_of_any_packet_is_refused() {
    let relay = |sim: &mut Sim, kind| alter_and_relay(sim, kind, 0..usize::MAX);
    // Two bytes to an exchange, since a puzzle is good for three tries.
    let exchange = |first: usize| {
        let mut sim = Sim::pair(1).classical();
        sim.network.lose_all(|_| true);
        sim.connect(A, B);
        alter_and_relay(&mut sim, PacketType::I1, 0..0);
        for kind in [PacketType::R1, PacketType::I2, PacketType::R2] {
            alter_and_relay(&mut sim, kind, first..first + 2);
        }
        sim
    };
    let mut sim = exchange(0);
    let longest = sim.network.log.iter().map(|datagram| datagram.payload.len()).max().unwrap();
    (2..longest).step_by(2).for_each(|first| drop(exchange(first)));
    sim.rekey(A, B, true);
    for kind in [PacketType::UPDATE; 3] {
        relay(&mut sim, kind);
    }
    assert!(sim.agree(A, B));
    sim.command(A, B, Endpoint::close).unwrap();
    for kind in [PacketType::CLOSE, PacketType::CLOSE_ACK] {
        relay(&mut sim, kind);
    }
    assert_eq!([sim.state(A, B), sim.state(B, A)], [State::Unassociated, State::Closed]);
}

#[test]
fn replaying_everything_at_any_later_time_installs_no_keys() {
    let mut sim = Sim::connected(2);
    sim.rekey(A, B, true);
    sim.run_for(secs(3));
    let recorded: Vec<_> = sim
        .network
        .log
        .iter()
        .filter(|d| d.is_control && d.kind() != Some(PacketType::I1))
        .cloned()
        .collect();
    let replay = |sim: &mut Sim| {
        let before = snapshot(sim);
        for datagram in &recorded {
            assert!(sim.deliver(datagram.clone()).is_err(), "{:?}", datagram.kind());
        }
        sim.run_for(millis(100));
        assert_eq!(snapshot(sim), before);
    };
    replay(&mut sim);
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(1));
    replay(&mut sim);
    sim.run_for(secs(30));
    assert_eq!(sim[B].endpoint.associated().count(), 0);
    replay(&mut sim);
    sim.establish(A, B);
    replay(&mut sim);
    sim.reboot(B);
    replay(&mut sim);
}

#[test]
fn a_withheld_i2_cannot_displace_a_later_association() {
    let mut sim = Sim::pair(3);
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I2));
    sim.connect(A, B);
    sim.run_for(secs(10));
    let withheld = sim.network.sent(PacketType::I2).remove(0);
    sim.network.filter = None;
    sim.establish(A, B);
    assert_eq!(sim.deliver(withheld), Err(DropReason::Replayed));
    assert!(sim.agree(A, B));
}

#[test]
fn a_puzzle_serves_one_hit_at_one_address_and_must_be_solved() {
    let mut sim = Sim::pair(4);
    sim.reconfigure(B, |config| config.puzzle_difficulty = Difficulty::Fixed(12));
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I2));
    sim.connect(A, B);
    sim.run_for(millis(100));
    let i2 = sim.network.sent(PacketType::I2).remove(0);
    let elsewhere = Datagram { source: "203.0.113.9:10500".parse().unwrap(), ..i2.clone() };
    assert_eq!(sim.deliver(elsewhere), Err(DropReason::StalePuzzle));

    let packet = i2.packet().unwrap();
    let solution: Solution<'_> = packet.require().unwrap();
    for (sender, solution, reason) in [
        ("2001:22::1".parse().unwrap(), solution, DropReason::StalePuzzle),
        (packet.sender(), Solution { j: solution.i, ..solution }, DropReason::BadSolution),
        (
            packet.sender(),
            Solution { difficulty: 0, j: solution.i, ..solution },
            DropReason::StalePuzzle,
        ),
    ] {
        let mut forged = Builder::new(PacketType::I2, sender, packet.receiver());
        forged.push(&packet.require::<R1Counter>().unwrap()).push(&solution);
        assert_eq!(sim.deliver(i2.with_packet(&forged.finish().unwrap())), Err(reason));
    }
}

#[test]
fn an_i2_with_a_right_mac_needs_the_key_of_its_hit() {
    let mut sim = Sim::pair(5);
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I2));
    sim.connect(A, B);
    sim.run_for(millis(100));
    let i2 = sim.network.sent(PacketType::I2).remove(0);
    let impostor = hip_testkit::key("p256.pem");
    let forged = Forger::new(&sim, A, B).packet(PacketType::I2, |forged| {
        for tlv in i2.packet().unwrap().tlvs().filter(|tlv| tlv.kind() < ParamType::HIP_MAC) {
            match tlv.kind() {
                ParamType::HOST_ID => {
                    forged.push(&HostId::from(crypto::Signer::identity(&impostor)))
                }
                kind => forged.push_raw(kind, tlv.contents()),
            };
        }
    });
    assert_eq!(sim.deliver(forged), Err(DropReason::HitMismatch));
}

#[test]
fn unknown_parameters_are_skipped_unless_critical() {
    let mut sim = Sim::connected_classically(6);
    let forger = Forger::new(&sim, A, B);
    let update = |id, kind| {
        forger.packet(PacketType::UPDATE, |update| {
            _ = update.push(&Seq(id)).push_raw(ParamType(kind), b"x")
        })
    };
    assert_eq!(sim.deliver(update(0, 40000)), Ok(()));
    assert_eq!(sim.deliver(update(1, 40001)), Err(DropReason::UnknownCritical(ParamType(40001))));
    let notify = sim.network.sent(PacketType::NOTIFY).remove(0);
    let expected = Notification {
        kind: NotifyType::UNSUPPORTED_CRITICAL_PARAMETER_TYPE,
        data: &40001u16.to_be_bytes(),
    };
    assert_eq!(notify.packet().unwrap().require(), Ok(expected));

    let empty = forger.packet(PacketType::UPDATE, |_| {});
    assert_eq!(sim.deliver(empty), Err(ParseError::Missing(ParamType::SEQ).into()));
}

#[test]
fn both_kinds_of_echo_are_answered() {
    let mut sim = Sim::connected_classically(7);
    let probe = Forger::new(&sim, A, B).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(0)).push(&EchoRequestSigned(b"one")).push(&EchoRequestUnsigned(b"two"));
    });
    sim.deliver(probe).unwrap();
    let reply = sim.network.log.pop().unwrap();
    let reply = reply.packet().unwrap();
    assert_eq!(reply.require(), Ok(Ack(vec![0])));
    assert_eq!(
        (reply.require(), reply.require()),
        (Ok(EchoResponseSigned(b"one")), Ok(EchoResponseUnsigned(b"two")))
    );
}

#[test]
fn notify_is_reported_and_changes_nothing() {
    let mut sim = Sim::connected(8);
    let before = snapshot(&sim);
    let notify = Forger::new(&sim, A, B).packet(PacketType::NOTIFY, |notify| {
        notify.push(&Notification { kind: NotifyType::BLOCKED_BY_POLICY, data: &[] });
    });
    sim.deliver(notify).unwrap();
    sim.run_for(secs(60));
    assert!(matches!(
        sim[B].events.last(),
        Some(Event::Notified { kind: NotifyType::BLOCKED_BY_POLICY, .. })
    ));
    assert_eq!(snapshot(&sim), before);
}

#[test]
fn bad_framing_is_named() {
    let mut sim = Sim::pair(9);
    sim.introduce(A, B, |peer| peer.transport = Transport::Raw);
    sim.connect(A, B);
    let i1 = sim.network.log.remove(0);
    let from = |source: &str| Datagram { source: source.parse().unwrap(), ..i1.clone() };
    assert_eq!(sim.deliver(from("203.0.113.9:0")), Err(DropReason::BadChecksum));
    assert_eq!(sim.deliver(from("[2001:22::1]:0")), Err(DropReason::BadAddress));

    let mut v1 = Datagram {
        transport: Transport::Udp,
        destination: sim[B].socket(),
        ..i1.with_packet(&i1.payload)
    };
    v1.payload[7..10].copy_from_slice(&[0x11, 0, 0]);
    assert_eq!(sim.deliver(v1), Err(DropReason::UnsupportedVersion(1)));
}
