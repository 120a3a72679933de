//! Modes, candidates and the order of checks (RFC 9028).

use std::net::SocketAddr;

use hip_crypto::DefaultProvider;
use hip_testkit::sim::{A, B, Datagram, Forger, HUB, Sim, Site, millis, secs};
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::codec::param::*;
use hip_wire::crypto::Provider;
use hip_wire::*;

use super::{copy, has, hold, outcome, r1_with};

/// Only [`B`] has a relay. It is behind a NAT, and has these further addresses. [`A`] keeps to the RFC.
fn behind_relay(addresses: &[&str]) -> Sim {
    let mut sim = Sim::with_hub(1).classical();
    sim.reconfigure(A, |config| config.relay_first = false);
    sim.move_to_site(B, Site::PreservingNat);
    sim.set_addresses(B, &[&["192.168.1.2"], addresses].concat());
    sim.register(B, HUB, Service::Relay);
    sim.introduce_via(A, B, &[HUB]);
    sim.introduce_via(B, A, &[]);
    sim.run_for(secs(1));
    // The forger takes its keys from the first exchange that it finds.
    sim.network.log.clear();
    sim[B].events.clear();
    sim
}

/// The candidates for data in a packet of [`B`]'s, each with its priority.
fn candidates(sim: &Sim, packet: &Packet<'_>) -> Vec<(String, u32)> {
    let key = Forger::new(sim, B, A).keymat.draw(0, (16, 48), sim[B].hit).unwrap().0;
    let (iv, blocks) = packet.require::<Encrypted<'_>>().unwrap().0.split_at(16);
    let mut plain = blocks.to_vec();
    let cipher = DefaultProvider.cipher(HipCipher::AES128_CBC).unwrap();
    cipher.decrypt(key.expose(), iv, &mut plain).unwrap();
    let len = usize::from(u16::from_be_bytes([plain[2], plain[3]]));
    let LocatorSet(locators) = LocatorSet::read(&plain[4..][..len]).unwrap();
    let describe = |locator: &Locator<'_>| match locator.value {
        LocatorValue::Transport(_, it) => (format!("{} {}", it.kind, it.address), it.priority),
        other => panic!("{other:?}"),
    };
    locators.iter().filter(|locator| locator.traffic_type == 0).map(describe).collect()
}

#[test]
fn candidates_have_the_recommended_priorities_and_none_is_a_hit() {
    let mut sim = behind_relay(&["2001:22::1", "2001:db8::2"]);
    let r2 = hold(&mut sim, PacketType::R2);
    let expected = [
        ("host 192.168.1.2:10500", 126),
        ("host [2001:db8::2]:10500", 126),
        ("server-reflexive 203.0.113.1:10500", 100),
        ("relayed 198.18.0.3:10501", 0),
    ];
    let expected = expected.into_iter().zip(0..).map(|((name, preference), rank)| {
        (name.to_owned(), preference << 24 | (65535 - rank) << 8 | 255)
    });
    assert_eq!(candidates(&sim, &r2.packet().unwrap()), expected.collect::<Vec<_>>());
}

#[test]
fn a_move_sends_the_new_candidates_inside_encrypted_alone() {
    let mut sim = behind_relay(&[]);
    sim.establish(A, B);
    sim.move_to_site(B, Site::Open);
    sim.run_for(secs(1));
    let packets = sim.network.log.iter().filter_map(Datagram::packet);
    let mut to_a = packets.filter(|packet| packet.receiver() == sim[A].hit);
    assert!(to_a.clone().all(|packet| !has(&packet, ParamType::LOCATOR_SET)));
    let handover = to_a.find(|it| it.kind() == PacketType::UPDATE && has(it, ParamType::ENCRYPTED));
    assert_eq!(candidates(&sim, &handover.unwrap())[0].0, "host 203.0.113.2:10500");
}

#[test]
fn pairs_are_checked_in_the_order_of_their_priorities() {
    let mut sim = behind_relay(&["192.168.1.3"]);
    hold(&mut sim, PacketType::UPDATE);
    sim.run_for(millis(500));
    let updates = sim.network.sent(PacketType::UPDATE);
    let checks = updates.iter().filter(|update| update.source == sim[A].socket());
    assert_eq!(
        checks.map(|check| check.destination.to_string()).collect::<Vec<_>>(),
        ["192.168.1.2:10500", "192.168.1.3:10500", "203.0.113.1:10500", "198.18.0.3:10501"]
    );
}

#[test]
fn a_check_that_overtakes_r2_is_answered_when_r2_comes() {
    let mut sim = behind_relay(&[]);
    let r2 = hold(&mut sim, PacketType::R2);
    let source: SocketAddr = "203.0.113.66:7".parse().unwrap();
    let check = Forger::new(&sim, B, A).packet(PacketType::UPDATE, |check| {
        check.push(&Seq(50)).push(&EchoRequestSigned(&[1; 8])).push(&CandidatePriority(1));
    });
    sim.deliver(Datagram { source, ..check.clone() }).unwrap();
    let r2 = Datagram { source: sim[HUB].socket(), destination: sim[A].socket(), ..r2 };
    let answer_to = |(_, sent): (_, Vec<Datagram>), source| {
        let answer = sent.iter().find(|answer| answer.destination == source).unwrap();
        let answer = answer.packet().unwrap();
        assert_eq!(
            (answer.require(), answer.require()),
            (Ok(Ack(vec![50])), Ok(MappedAddress(source)))
        );
    };
    answer_to(outcome(&mut sim, r2), source);

    // A NAT may have changed its mapping before the check is repeated.
    let source = "203.0.113.66:8".parse().unwrap();
    answer_to(outcome(&mut sim, Datagram { source, ..check }), source);
}

#[test]
fn through_a_relay_neither_host_takes_udp_encapsulation() {
    let (udp, ice) = ([0, 0, 0, 1], [0, 0, 0, 1, 0, 3]);
    let mut sim = behind_relay(&[]);
    let held = hold(&mut sim, PacketType::R1);
    let genuine = Datagram { source: sim[HUB].socket(), destination: sim[A].socket(), ..held };
    let verdicts = [&udp[..], &ice].map(|modes| {
        sim.deliver(r1_with(&genuine, &sim[B].identity(), ParamType::NAT_TRAVERSAL_MODE, modes))
    });
    assert_eq!(verdicts, [Err(DropReason::NoCommonNatMode), Ok(())]);
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I2));
    sim.run_for(millis(1));
    let sent = sim.network.sent(PacketType::I2).remove(0);
    let i2 = sent.packet().unwrap();
    assert_eq!(i2.require(), Ok(NatTraversalMode(vec![NatMode::ICE_HIP_UDP])));

    sim.network.filter = None;
    let changed = Forger::new(&sim, A, B).packet(PacketType::I2, |changed| {
        changed.push_raw(ParamType::NAT_TRAVERSAL_MODE, &udp);
        copy(&i2, &[ParamType::NAT_TRAVERSAL_MODE], changed);
    });
    sim.deliver(Datagram { destination: sim[HUB].socket(), ..changed }).unwrap();
    sim.run_for(millis(20));
    assert_eq!(sim[B].drops.last(), Some(&DropReason::NoCommonNatMode));
    assert_eq!(sim.state(B, A), State::Unassociated);
}

#[test]
fn r2_offers_the_relay_that_carries_it_among_two() {
    for chosen in HUB..HUB + 3 {
        let mut sim = behind_relay(&[]);
        for _ in 0..2 {
            let relay = sim.add_host(sim[HUB].config());
            sim.register(B, relay, Service::Relay);
        }
        sim.introduce_via(A, B, &[chosen]);
        sim.network.log.clear();
        sim[B].events.clear();
        let r2 = hold(&mut sim, PacketType::R2);
        let mut offered = candidates(&sim, &r2.packet().unwrap());
        offered.retain(|(name, _)| name.starts_with("relayed"));
        let wanted = format!("relayed {}:10501", sim[chosen].socket().ip());
        assert!(offered.len() == 2 && offered.iter().any(|it| it.0 == wanted), "{offered:?}");
    }
}
