use hip_testkit::sim::{A, B, Forger, Sim, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::EchoResponseSigned;
use hip_wire::*;

fn acknowledged(sim: &Sim, host: usize) -> bool {
    sim[host].count(|event| matches!(event, Event::CloseFinished { acknowledged: true, .. })) == 1
}

#[test]
fn close_survives_loss_and_leaves_no_keys_state_or_timers() {
    for lost in 0..3 {
        let mut sim = Sim::connected(1);
        sim.network.lose_nth(lost, |datagram| datagram.is_control);
        sim.command(A, B, Endpoint::close).unwrap();
        assert_eq!((sim.state(A, B), sim[A].inbound_sas()), (State::Closing, 0));
        assert!(sim.run_until(secs(1), |sim| acknowledged(sim, A)));
        assert_eq!((sim.state(B, A), sim[B].inbound_sas()), (State::Closed, 0));
        sim.run_for(secs(200));
        for host in [A, B] {
            assert_eq!(
                (sim[host].endpoint.associated().count(), sim[host].endpoint.poll_timeout()),
                (0, None)
            );
        }
    }
}

#[test]
fn both_ends_close_at_once_and_traffic_then_reconnects() {
    let mut sim = Sim::connected(2);
    sim.command(A, B, Endpoint::close).unwrap();
    sim.command(B, A, Endpoint::close).unwrap();
    assert!(sim.run_until(millis(20), |sim| acknowledged(sim, A) && acknowledged(sim, B)));
    assert!(sim.traffic_flows(A, B, millis(100)));
}

#[test]
fn an_unanswered_or_wrongly_answered_close_gives_up() {
    let mut sim = Sim::connected(3);
    sim[B].up = false;
    sim.command(A, B, Endpoint::close).unwrap();
    let ack = Forger::new(&sim, B, A)
        .packet(PacketType::CLOSE_ACK, |ack| _ = ack.push(&EchoResponseSigned(b"other")));
    assert_eq!(sim.deliver(ack), Err(DropReason::BadEcho));
    sim.run_for(secs(7));
    assert!(matches!(sim[A].events.last(), Some(Event::CloseFinished { acknowledged: false, .. })));
}

#[test]
fn close_works_from_either_side_while_r2_is_lost() {
    for closer in [A, B] {
        let mut sim = Sim::pair(4);
        sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::R2));
        sim.connect(A, B);
        sim.run_for(millis(50));
        sim.command(closer, 1 - closer, Endpoint::close).unwrap();
        assert!(sim.run_until(millis(20), |sim| acknowledged(sim, closer)));
        assert_eq!([sim[A].inbound_sas(), sim[B].inbound_sas()], [0, 0]);
    }
}

#[test]
fn a_removed_peer_is_cut_off_at_once() {
    let mut sim = Sim::connected(5);
    sim.send(A, B);
    sim.command(B, A, Endpoint::remove_peer);
    sim.run_for(secs(1));
    sim.send(A, B);
    let reply = sim.send(B, A);
    sim.run_for(secs(10));
    assert_eq!((&sim[B].delivered[..], &sim[B].unreachable[..]), (&[][..], &[reply][..]));
}

#[test]
fn an_unused_association_closes_though_keepalives_and_rekeys_go_on() {
    let mut sim = Sim::pair(6);
    for (host, peer) in [(A, B), (B, A)] {
        sim.introduce(host, peer, |peer| peer.keepalive = Keepalive::Every(secs(20)));
        sim.reconfigure(host, |config| config.rekey_interval = secs(100));
    }
    sim.establish(A, B);
    sim.run_for(secs(600));
    assert!(sim.traffic_flows(A, B, secs(1)));
    sim.run_for(secs(890));
    assert!(sim.status(A, B).is_some());
    sim.run_for(secs(20));
    assert!(sim.status(A, B).is_none() && sim.status(B, A).is_none());
    assert!(
        sim[A].count(|event| matches!(event, Event::Closed { reason: CloseReason::Idle, .. })) == 1
    );
}

#[test]
fn a_change_of_transport_is_given_as_the_reason_for_its_close() {
    let mut sim = Sim::connected(9);
    sim.introduce(A, B, |peer| peer.transport = hip_wire::Transport::Raw);
    let is_it = |it: &Event| matches!(it, Event::Closed { reason: CloseReason::Reconfigured, .. });
    assert_eq!(sim[A].count(is_it), 1);
}

#[test]
fn on_a_long_path_a_lost_close_ack_is_still_repeated() {
    let mut sim = Sim::pair(1);
    sim.network.latency = secs(2);
    sim.connect(A, B);
    assert!(sim.run_until(secs(20), |sim| sim.agree(A, B)));
    sim.network.lose_nth(0, |datagram| datagram.kind() == Some(PacketType::CLOSE_ACK));
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(30));
    assert_eq!(
        sim[A].count(|event| matches!(event, Event::CloseFinished { acknowledged: true, .. })),
        1
    );
}

#[test]
fn close_follows_a_move_of_its_sender() {
    let mut sim = Sim::connected(10);
    sim.network.lose_nth(0, |datagram| datagram.kind() == Some(PacketType::CLOSE));
    sim.command(A, B, Endpoint::close).unwrap();
    sim.set_addresses(A, &["203.0.113.7"]);
    assert!(sim.run_until(secs(1), |sim| acknowledged(sim, A)));
    assert_eq!(sim.state(B, A), State::Closed);
}

#[test]
fn close_leaves_at_once_after_a_move_that_the_session_has_not_seen() {
    let mut sim = Sim::connected(11);
    sim.set_addresses(A, &["203.0.113.7"]);
    sim.command(A, B, Endpoint::close).unwrap();
    assert!(sim.run_until(millis(20), |sim| acknowledged(sim, A)));
}

#[test]
fn close_reaches_a_peer_whose_new_address_is_not_verified_yet() {
    let mut sim = Sim::connected(12);
    sim.set_addresses(A, &["203.0.113.7"]);
    assert!(sim.run_until(secs(1), |sim| sim.status(B, A).unwrap().path.remote == sim[A].socket()));
    sim.command(B, A, Endpoint::close).unwrap();
    assert!(sim.run_until(secs(1), |sim| acknowledged(sim, B)));
}
