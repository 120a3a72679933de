//! Faults at each step of a round. `chaos` and `links` add random ones.

use hip_testkit::sim::{A, B, Faults, Nat, Sim, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::{CloseReason, Endpoint, Event, Failure, Keepalive, State};

use super::{classical_esp, is_hybrid, piece, secrets};

/// Round 0 before I1, and round 1 as it is begun by either host, by both, and across a plain rekey.
fn beginnings(seed: u64) -> impl Iterator<Item = (Sim, usize)> {
    let rekeys: [&[(usize, bool)]; 5] = [
        &[(A, true)],
        &[(B, true)],
        &[(A, true), (B, true)],
        &[(A, true), (B, false)],
        &[(A, false), (B, true)],
    ];
    let later = rekeys.into_iter().map(move |rekeys| {
        let mut sim = Sim::connected(seed);
        sim.run_for(secs(1));
        rekeys.iter().for_each(|&(host, new_dh)| sim.rekey(host, 1 - host, new_dh));
        (sim, 3)
    });
    let mut first = Sim::pair(seed);
    first.connect(A, B);
    [(first, 2)].into_iter().chain(later)
}

#[track_caller]
fn assert_settles(sim: &mut Sim, secret_count: usize) {
    let is_done = |sim: &Sim| sim.agree(A, B) && secrets(sim, B).len() == secret_count;
    assert!(sim.run_until(secs(10), is_done), "{:?}", sim[A].events);
    sim.run_for(secs(40));
    (sim.network.faults, sim.network.filter) = (Faults::default(), None);
    assert!(sim.agree(A, B) && is_hybrid(sim) && sim.traffic_flows(A, B, secs(1)));
    assert!(secrets(sim, A).len() == secret_count && secrets(sim, A) == secrets(sim, B));
    assert_eq!([sim[A].unreadable, sim[B].unreadable, classical_esp(sim).1], [0, 0, 0]);
}

#[test]
fn any_lost_packet_with_reordering_and_duplicates_is_made_up_for() {
    for nth in 0..12 {
        for (mut sim, secret_count) in beginnings(nth as u64) {
            sim.network.faults = Faults { jitter: millis(20), duplication: 0.3, loss: 0.0 };
            sim.network.lose_nth(nth, |_| true);
            assert_settles(&mut sim, secret_count);
        }
    }
}

#[test]
fn a_move_of_either_host_at_any_step_keeps_the_association() {
    for (host, step) in [A, B].into_iter().flat_map(|host| (0..7).map(move |step| (host, step))) {
        for (mut sim, secret_count) in beginnings(step) {
            // A Responder that moves before it knows that R2 has arrived says nothing for a while.
            let is_first = secret_count == 2;
            sim.run_for(millis(if is_first { 26 } else { 1 } + 5 * step));
            sim.set_addresses(host, &["203.0.113.7"]);
            assert_settles(&mut sim, secret_count);
        }
    }
}

#[test]
fn a_reboot_of_either_host_at_any_step_leads_to_a_new_hybrid_association() {
    for (host, step) in [A, B].into_iter().flat_map(|host| (0..8).map(move |step| (host, step))) {
        for (mut sim, _) in beginnings(step) {
            sim.run_for(millis(1 + 5 * step));
            sim.reboot(host);
            // Only the host that has not rebooted has something to say.
            let is_delivered = (0..20).any(|_| {
                let number = sim.send(1 - host, host);
                sim.run_until(secs(1), |sim| sim[host].delivered.contains(&number))
            });
            assert!(is_delivered && sim.traffic_flows(A, B, secs(1)) && is_hybrid(&sim));
        }
    }
}

#[test]
fn a_path_that_silently_drops_all_but_small_packets_gets_small_pieces() {
    let mut sim = Sim::pair(1);
    sim.network.lose_all(|datagram| datagram.ip_len() > 576);
    sim.connect(A, B);
    assert_settles(&mut sim, 2);
    sim.network.lose_all(|datagram| datagram.ip_len() > 576);
    sim.rekey(B, A, true);
    assert_settles(&mut sim, 3);
}

#[test]
fn a_kem_that_never_gets_through_is_reported_and_leaves_nothing_behind() {
    for blocked in [A, B] {
        let mut sim = Sim::pair(2);
        let source = sim[blocked].socket();
        sim.network
            .lose_all(move |datagram| datagram.source == source && piece(datagram).is_some());
        let number = sim.send(A, B);
        assert!(sim.run_until(secs(20), |sim| sim[A].unreachable == [number]));
        let stalled =
            |event: &Event| matches!(event, Event::Failed { failure: Failure::KemStalled, .. });
        assert!(sim[A].count(stalled) + sim[B].count(stalled) > 0);
        sim.run_for(secs(120));
        assert_eq!([sim.state(A, B), sim.state(B, A)], [State::Unassociated; 2]);
        assert_eq!((sim[A].inbound_sas(), sim[B].inbound_sas(), classical_esp(&sim).0), (0, 0, 0));
    }
}

#[test]
fn a_responder_whose_initiator_vanishes_closes_and_does_not_dial() {
    let mut sim = Sim::pair(3);
    sim.connect(A, B);
    sim.run_for(millis(16));
    sim[A].up = false;
    sim.run_for(secs(120));
    let reason = CloseReason::KemStalled;
    assert_eq!(sim[B].count(|it| matches!(*it, Event::Closed { reason: r, .. } if r == reason)), 1);
    assert_eq!((sim.state(B, A), sim.network.sent(PacketType::I1).len()), (State::Unassociated, 1));
}

#[test]
fn a_close_in_the_middle_tells_whoever_waits() {
    for host in [A, B] {
        let mut sim = Sim::pair(4);
        sim.network.lose_all(|datagram| piece(datagram).is_some());
        let number = sim.send(A, B);
        sim.run_for(millis(50));
        sim.command(host, 1 - host, Endpoint::close).unwrap();
        assert!(sim.run_until(secs(1), |sim| sim[A].unreachable == [number]));
    }
}

#[test]
fn a_keepalive_that_is_due_before_the_first_keys_does_not_spin() {
    let mut sim = Sim::pair(1);
    sim.introduce(B, A, |peer| peer.keepalive = Keepalive::Every(secs(2)));
    sim.network.lose_all(|datagram| piece(datagram).is_some());
    sim.connect(A, B);
    sim.run_for(secs(3));
    assert_eq!(sim.state(B, A), State::R2Sent);
    assert!(sim[B].endpoint.poll_timeout() > Some(sim.now));
    sim.network.filter = None;
    assert!(sim.traffic_flows(A, B, secs(5)) && is_hybrid(&sim));
}

#[test]
fn a_nat_may_change_its_port_at_any_point_of_the_first_round() {
    for delay in 10..40 {
        let mut sim = Sim::pair(delay);
        sim.set_addresses(A, &["192.168.1.2"]);
        sim.network.nats.push(Nat::new("192.168.1.2", "203.0.113.1"));
        sim.connect(A, B);
        sim.run_for(millis(delay));
        sim.network.nats[0].rebind();
        sim.send(A, B);
        sim.run_for(secs(5));
        assert!(sim.traffic_flows(A, B, millis(20)) && is_hybrid(&sim), "after {delay} ms");
    }
}
