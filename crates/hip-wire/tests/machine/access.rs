//! Middleboxes' challenges, guests and inner addresses.

use hip_testkit::sim::{A, B, Datagram, Sim, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::{ChallengeRequest, InnerAddresses, ParamType};
use hip_wire::{CloseReason, DropReason, Event};

fn challenge_all(sim: &mut Sim, challenges: &'static [(u8, &[u8])]) {
    sim.network.filter = Some(Box::new(move |datagram| {
        let is_due = [PacketType::R1, PacketType::I2, PacketType::UPDATE]
            .map(Some)
            .contains(&datagram.kind());
        for &(difficulty, opaque) in challenges.iter().filter(|_| is_due) {
            let longer = datagram.packet().unwrap().with_challenge(&ChallengeRequest {
                difficulty,
                lifetime: 37,
                opaque,
            });
            *datagram = datagram.with_packet(&longer.unwrap());
        }
        true
    }));
}

fn contents(datagram: &Datagram, kind: u16) -> Vec<Vec<u8>> {
    let tlvs = datagram.packet().unwrap().tlvs().filter(|tlv| tlv.kind() == ParamType(kind));
    tlvs.map(|tlv| tlv.contents().to_vec()).collect()
}

#[test]
fn challenges_are_answered_in_order_with_host_id_but_not_puzzles_or_long_ones() {
    let mut sim = Sim::pair(1);
    challenge_all(&mut sim, &[(0, b"zz"), (9, b"hard"), (0, &[7; 200]), (0, b"a")]);
    sim.establish(A, B);
    for kind in [PacketType::I2, PacketType::R2] {
        let answer = &sim.network.sent(kind)[0];
        assert_eq!(
            contents(answer, 322),
            [&b"\0\x25\0\0\0\0\0\0\0\0zz"[..], b"\0\x25\0\0\0\0\0\0\0\0a"]
        );
        assert_eq!(contents(answer, 705).len(), 1);
    }
}

#[test]
fn a_middlebox_that_challenges_every_update_gets_one_extra_and_no_more() {
    let mut sim = Sim::connected_classically(2);
    challenge_all(&mut sim, &[(0, b"nonce")]);
    sim.rekey(A, B, false);
    sim.run_for(secs(10));
    let answers: Vec<usize> = sim
        .network
        .sent(PacketType::UPDATE)
        .iter()
        .map(|update| contents(update, 322).len())
        .collect();
    assert_eq!(answers, [0, 1, 1, 1, 1]);
}

#[test]
fn an_i2_with_another_challenge_gets_the_same_r2() {
    let mut sim = Sim::connected(3);
    sim.reboot(A);
    sim.network.lose_nth(0, |datagram| datagram.kind() == Some(PacketType::R2));
    sim.connect(A, B);
    sim.run_for(millis(100));
    challenge_all(&mut sim, &[(0, b"nonce")]);
    assert!(sim.run_until(secs(1), |sim| sim.agree(A, B)));
}

#[test]
fn a_guest_stays_as_long_as_it_is_one() {
    let mut sim = Sim::pair(4);
    sim.command(B, A, |endpoint, now, a| {
        endpoint.remove_peer(now, a);
        endpoint.set_guests(now, move |hit| hit == a);
    });
    sim.establish(A, B);
    sim.command(B, A, |endpoint, now, _| endpoint.set_guests(now, |_| false));
    assert_eq!(
        sim[B].count(|event| matches!(event, Event::Closed { reason: CloseReason::Removed, .. })),
        1
    );
    sim.run_for(secs(1));
    sim.connect(A, B);
    sim.run_for(secs(10));
    assert!(sim[B].drops.contains(&DropReason::NotAllowed) && sim.status(A, B).is_none());
}

#[test]
fn inner_addresses_survive_loss_and_a_late_grant_does_not_undo_a_newer_one() {
    let addresses =
        |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect::<InnerAddresses>();
    let mut sim = Sim::connected_classically(5);
    sim.network.lose_nth(0, |datagram| datagram.is_control);
    let wish = addresses(&["10.139.0.7"]);
    sim.command(A, B, |endpoint, now, hit| endpoint.request_inner_addresses(now, hit, wish))
        .unwrap();
    sim.run_for(secs(1));
    assert_eq!(
        contents(&sim.network.sent(PacketType::UPDATE)[0], 32774),
        [b"\0\0\0\0\0\0\0\0\0\0\xff\xff\x0a\x8b\0\x07"]
    );
    assert_eq!(sim[B].count(|event| matches!(event, Event::InnerAddressesRequested { wish: seen, .. } if *seen == wish)), 1);

    sim.network.lose_nth(0, |datagram| datagram.is_control);
    let late = sim.network.log.len();
    for grant in [wish, addresses(&["10.139.0.8", "2001:22::1"])] {
        sim.command(B, A, |endpoint, now, hit| endpoint.grant_inner_addresses(now, hit, grant))
            .unwrap();
    }
    sim.run_for(secs(1));
    sim.deliver(sim.network.log[late].clone()).unwrap();
    let granted = sim[A].events.iter().filter_map(|event| match event {
        Event::InnerAddressesGranted { addresses, .. } => Some(*addresses),
        _ => None,
    });
    assert_eq!(granted.collect::<Vec<_>>(), [addresses(&["10.139.0.8"])]);
}
