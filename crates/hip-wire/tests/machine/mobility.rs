//! Addresses change, and the association goes on.

use hip_testkit::sim::{A, B, Datagram, Forger, Nat, Sim, config, millis, secs};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::*;
use hip_wire::*;

pub(crate) fn moves(sim: &Sim, host: usize) -> Vec<MoveCause> {
    let cause =
        |event: &Event| if let Event::Moved { cause, .. } = event { Some(*cause) } else { None };
    sim[host].events.iter().filter_map(cause).collect()
}

pub(crate) fn locators(sim: &Sim, host: usize, peer: usize) -> Vec<String> {
    let known = sim.status(host, peer).unwrap().locators;
    known.iter().map(|locator| format!("{} {}", locator.address.ip(), locator.state)).collect()
}

/// Checks that data flows on the keys of the first exchange.
#[track_caller]
pub(crate) fn assert_survived(sim: &mut Sim) {
    assert!(sim.traffic_flows(A, B, millis(50)) && sim.agree(A, B));
    assert_eq!(sim.network.sent(PacketType::R2).len(), 1);
}

fn announcement(sim: &Sim, id: u32, entries: &[(&str, bool, u32)]) -> Datagram {
    let locator = |&(address, preferred, lifetime): &(&str, bool, u32)| Locator {
        traffic_type: 0,
        preferred,
        lifetime,
        value: LocatorValue::Address(address.parse().unwrap()),
    };
    let set = LocatorSet(entries.iter().map(locator).collect());
    Forger::new(sim, A, B).packet(PacketType::UPDATE, |update| _ = update.push(&Seq(id)).push(&set))
}

fn behind_nat(seed: u64) -> Sim {
    let mut sim = Sim::pair(seed);
    sim.network.nats.push(Nat::new("192.168.1.2", "203.0.113.1"));
    sim.set_addresses(A, &["192.168.1.2"]);
    sim.introduce(B, A, |peer| peer.addresses.clear());
    sim.establish(A, B);
    sim
}

#[test]
fn a_move_is_three_updates_and_data_flows_after_the_first() {
    for (mobile, fixed) in [(A, B), (B, A)] {
        let mut sim = Sim::connected_classically(1);
        sim.set_addresses(mobile, &["203.0.113.7"]);
        sim.run_for(millis(6));
        assert_eq!(locators(&sim, fixed, mobile)[1], "203.0.113.7 unverified");
        let message = sim.send(fixed, mobile);
        assert!(sim.run_until(millis(5), |sim| sim[mobile].delivered == [message]));
        sim.run_for(secs(1));

        let kinds = |update: &Datagram| {
            update
                .packet()
                .unwrap()
                .tlvs()
                .map(|tlv| tlv.kind().to_string() + " ")
                .collect::<String>()
        };
        let updates: Vec<_> = sim.network.sent(PacketType::UPDATE).iter().map(kinds).collect();
        assert_eq!(
            updates,
            [
                "ESP_INFO LOCATOR_SET SEQ HOST_ID HIP_MAC HIP_SIGNATURE ",
                "ESP_INFO SEQ ACK HOST_ID ECHO_REQUEST_SIGNED HIP_MAC HIP_SIGNATURE ",
                "ESP_INFO ACK HOST_ID ECHO_RESPONSE_SIGNED HIP_MAC HIP_SIGNATURE ",
            ]
        );
        let states = locators(&sim, fixed, mobile);
        assert!(states[0].ends_with("deprecated") && states[1].ends_with(" active"));
        assert_eq!(
            (moves(&sim, mobile), moves(&sim, fixed)),
            (vec![MoveCause::Network], vec![MoveCause::Peer])
        );
        assert_survived(&mut sim);
    }
}

#[test]
fn the_new_address_may_come_before_or_after_the_old_one_goes() {
    for (between, pause) in [(&["198.18.0.1", "203.0.113.7"][..], 1), (&[], 1), (&[], 300)] {
        let mut sim = Sim::connected(2);
        sim.set_addresses(A, between);
        for _ in 0..pause {
            sim.send(A, B);
            sim.send(B, A);
            sim.run_for(secs(1));
        }
        sim.set_addresses(A, &["203.0.113.7"]);
        sim.run_for(millis(16));
        assert_survived(&mut sim);
    }
}

#[test]
fn a_host_moves_between_families_and_into_and_out_of_a_nat() {
    let mut sim = Sim::pair(3);
    sim.network.nats.push(Nat::new("192.168.1.2", "203.0.113.1"));
    sim.set_addresses(B, &["198.18.0.2", "2001:db8::2"]);
    sim.establish(A, B);
    sim.run_for(secs(1));
    for (address, seen_as) in [
        ("2001:db8::1", "2001:db8::1"),
        ("192.168.1.2", "203.0.113.1"),
        ("2001:db8::9", "2001:db8::9"),
        ("198.18.0.1", "198.18.0.1"),
    ] {
        sim.set_addresses(A, &[address]);
        sim.run_for(millis(30));
        assert_eq!(sim.status(B, A).unwrap().path.remote.ip().to_string(), seen_as);
        assert_survived(&mut sim);
    }
}

#[test]
fn a_raw_association_moves_and_goes_over_to_udp_in_a_nat() {
    let mut sim = Sim::pair(4);
    sim.network.nats.push(Nat::new("192.168.1.2", "203.0.113.1"));
    sim.introduce(A, B, |peer| peer.transport = Transport::Raw);
    sim.establish(A, B);
    sim.set_addresses(A, &["203.0.113.7"]);
    sim.run_for(millis(16));
    assert_survived(&mut sim);
    sim.set_addresses(A, &["192.168.1.2"]);
    sim.run_for(secs(3));
    assert!(sim.traffic_flows(A, B, millis(50)));
    assert_eq!(sim.status(A, B).unwrap().path.transport, Transport::Udp);
}

#[test]
fn a_nat_changes_its_port_and_then_its_address() {
    let mut sim = behind_nat(5);
    for outside in ["203.0.113.1", "203.0.113.2"] {
        sim.network.nats[0].outside = outside.parse().unwrap();
        sim.network.nats[0].rebind();
        sim.send(A, B);
        sim.run_for(millis(16));
        assert_survived(&mut sim);
        sim.rekey(B, A, true);
        assert!(sim.run_until(millis(20), |sim| sim.status(B, A).unwrap().inbound_spi
            == sim.status(A, B).unwrap().outbound_spi));
        sim.run_for(millis(20));
    }
    assert_eq!((moves(&sim, A), moves(&sim, B)), (vec![], vec![MoveCause::Rebinding; 2]));
}

#[test]
fn a_one_way_stream_into_a_nat_survives_its_rebinding() {
    let mut sim = behind_nat(6);
    let gap = sim.longest_gap(B, A, secs(10), |sim| sim.network.nats[0].rebind());
    assert!(gap < millis(1500), "{gap:?}");
}

#[test]
fn a_flow_that_the_nat_forgets_works_from_inside_and_with_keepalives_from_outside() {
    for keepalive in [Keepalive::Auto, Keepalive::Off] {
        let mut sim = behind_nat(7);
        sim.introduce(A, B, |peer| peer.keepalive = keepalive);
        sim.run_for(secs(100));
        let (inward, outward) = (sim.send(B, A), sim.send(A, B));
        sim.run_for(millis(16));
        assert_eq!(
            (sim[A].delivered.contains(&inward), sim[B].delivered.contains(&outward)),
            (keepalive == Keepalive::Auto, true)
        );
        assert_survived(&mut sim);
    }
}

#[test]
fn a_move_at_any_point_of_a_rekey_or_a_base_exchange_converges() {
    for (mobile, delay) in
        [A, B].into_iter().flat_map(|mobile| (0..5).map(move |step| (mobile, millis(step * 5 + 1))))
    {
        let mut sim = Sim::connected(8);
        sim.rekey(A, B, true);
        sim.run_for(delay);
        sim.set_addresses(mobile, &["203.0.113.7"]);
        sim.run_for(millis(100));
        assert_survived(&mut sim);
        assert_eq!(
            sim[A].count(|event| matches!(event, Event::Rekeyed { .. })),
            1,
            "{mobile} {delay:?}"
        );

        let mut sim = Sim::pair(8);
        let message = sim.send(A, B);
        sim.run_for(delay);
        sim.set_addresses(A, &["203.0.113.7"]);
        assert!(
            sim.run_until(millis(50), |sim| sim.agree(A, B) && sim[B].delivered == [message]),
            "{delay:?}"
        );
    }
}

#[test]
fn a_host_with_a_thousand_associations_moves_them_all_in_turn() {
    let mut sim = Sim::new(9);
    sim.add_host(config());
    for _ in 0..1000 {
        let peer = sim.add_host(config());
        sim.introduce(A, peer, |_| {});
        sim.introduce(peer, A, |_| {});
        sim.connect(A, peer);
    }
    sim.run_for(secs(1));
    sim.network.log.clear();
    sim.set_addresses(A, &["203.0.113.7"]);
    sim.command(A, A, |endpoint, now, _| endpoint.handle_timeout(now));
    assert!((1..=16).contains(&sim.network.log.len()));
    sim.run_for(millis(16));
    assert!((1..=1000).all(|peer| moves(&sim, peer) == [MoveCause::Peer]));
}

#[test]
fn after_a_sleep_paths_and_keys_are_checked() {
    for (sleep, exchanges) in [(100, 1), (5000, 2)] {
        let mut sim = behind_nat(10);
        sim.introduce(A, B, |peer| peer.persistent = true);
        sim[A].up = false;
        sim.run_for(secs(sleep));
        sim[A].up = true;
        sim.command(A, B, |endpoint, now, _| endpoint.handle_resume(now));
        sim.run_for(secs(7));
        let message = sim.send(B, A);
        assert!(sim.run_until(millis(10), |sim| sim[A].delivered == [message]));
        assert_eq!(sim.network.sent(PacketType::R2).len(), exchanges);
    }
}

#[test]
fn an_idle_day_costs_only_keepalives_and_under_half_a_megabyte_behind_a_nat() {
    let day = |mut sim: Sim| {
        sim.run_for(secs(1));
        sim.network.log.clear();
        sim.run_for(secs(86_400));
        (sim.network.log.iter().map(Datagram::ip_len).sum::<usize>(), sim)
    };
    for (keepalive, expected) in [(Keepalive::Off, 0), (Keepalive::Auto, 86_400 / 25 * 64)] {
        let mut open = Sim::pair(11);
        for host in [A, B] {
            open.reconfigure(host, |config| {
                (config.idle_timeout, config.rekey_interval) = (None, secs(2 * 86_400))
            });
        }
        open.introduce(A, B, |peer| peer.keepalive = keepalive);
        open.establish(A, B);
        assert_eq!(day(open).0, expected);
    }

    let mut board = behind_nat(11);
    board.introduce(A, B, |peer| peer.persistent = true);
    let (bytes, mut board) = day(board);
    println!("an idle day behind a NAT, both directions: {bytes} bytes");
    assert!(bytes < 500_000, "{bytes}");
    assert!(board.traffic_flows(A, B, millis(10)) && board.network.sent(PacketType::I1).is_empty());
}

#[test]
fn a_replayed_or_outdated_announcement_moves_nothing() {
    let mut sim = Sim::connected(12);
    for address in ["203.0.113.7", "203.0.113.8"] {
        sim.set_addresses(A, &[address]);
        sim.run_for(secs(1));
    }
    let fixed = sim[B].socket();
    for update in sim
        .network
        .sent(PacketType::UPDATE)
        .into_iter()
        .filter(|update| update.destination == fixed)
    {
        let elsewhere = Datagram { source: "203.0.113.66:1".parse().unwrap(), ..update.clone() };
        assert_eq!([sim.deliver(update), sim.deliver(elsewhere)], [Err(DropReason::Replayed); 2]);
    }
    let to_replayer = sim.network.log.iter().filter(|datagram| datagram.destination.port() == 1);
    assert!(
        to_replayer
            .map(|datagram| datagram.packet().unwrap())
            .all(|reply| reply.get::<EchoRequestSigned<'_>>() == Ok(None))
    );

    sim.deliver(announcement(&sim, 30, &[("203.0.113.8", true, 60)])).unwrap();
    sim.deliver(announcement(&sim, 29, &[("203.0.113.8", false, 60), ("203.0.113.66", true, 60)]))
        .unwrap();
    assert_eq!(
        locators(&sim, B, A)
            .iter()
            .filter(|locator| !locator.ends_with("deprecated"))
            .collect::<Vec<_>>(),
        ["203.0.113.8 active"]
    );
}

#[test]
fn an_address_that_no_host_can_have_is_refused() {
    let mut sim = Sim::connected_classically(13);
    for address in [
        "224.0.0.1",
        "ff02::1",
        "255.255.255.255",
        "127.0.0.1",
        "::1",
        "0.0.0.0",
        "fe80::1",
        "2001:22::1",
        "2001:10::1",
    ] {
        assert_eq!(
            sim.deliver(announcement(&sim, 0, &[(address, true, 60)])),
            Err(DropReason::BadLocator),
            "{address}"
        );
    }
    sim.deliver(announcement(&sim, 0, &[("198.18.0.1", true, 60), ("127.0.0.1", false, 60)]))
        .unwrap();
    assert_eq!(locators(&sim, B, A), ["198.18.0.1 active"]);

    let odd = LocatorSet(vec![Locator {
        traffic_type: 0,
        preferred: true,
        lifetime: 1,
        value: LocatorValue::Other(9, &[0; 4]),
    }]);
    let odd = Forger::new(&sim, A, B)
        .packet(PacketType::UPDATE, |update| _ = update.push(&Seq(1)).push(&odd));
    assert_eq!(sim.deliver(odd), Err(DropReason::UnsupportedLocator));
    let notify = sim.network.log.pop().unwrap();
    assert_eq!(
        notify.packet().unwrap().require::<Notification<'_>>().unwrap().kind,
        NotifyType::LOCATOR_TYPE_UNSUPPORTED
    );
}

#[test]
fn a_second_locator_set_leaves_no_listed_address_unchecked() {
    let (old, new) = ("198.18.0.1", "203.0.113.7");
    // A set that names no preferred address leaves the earlier preference in force.
    for (prefers_old, in_use) in [(false, new), (true, old)] {
        let mut sim = Sim::connected(20);
        sim.run_for(secs(1));
        // What A announces itself is lost, so B has only the two sets below.
        sim.network.lose_all(|datagram| {
            datagram.packet().is_some_and(|packet| packet.require::<LocatorSet<'_>>().is_ok())
        });
        sim.set_addresses(A, &[old, new]);
        sim[A].up = false;
        sim.deliver(announcement(&sim, 8, &[(old, false, 60), (new, true, 60)])).unwrap();
        sim.run_for(millis(20));
        sim.deliver(announcement(&sim, 9, &[(old, prefers_old, 60), (new, false, 60)])).unwrap();
        sim[A].up = true;
        sim.run_for(secs(3));
        assert_eq!(locators(&sim, B, A), [format!("{old} active"), format!("{new} active")]);
        assert_eq!(sim.status(B, A).unwrap().path.remote.ip().to_string(), in_use);
    }
}

#[test]
fn an_address_that_never_answers_gets_only_what_the_peer_has_earned() {
    for (age, least, most) in [(0, 19_000, 22_000), (60, 2_000, 6_000)] {
        let mut sim = Sim::connected(14);
        for _ in 0..40 {
            sim.send_sized(A, B, 500);
        }
        sim.run_for(millis(10));
        sim.send(B, A);
        sim.run_for(secs(age) + millis(10));
        let victim = "203.0.113.66:10500".parse().unwrap();
        let spoofed =
            Datagram { source: victim, ..announcement(&sim, 9, &[("203.0.113.66", true, 60)]) };
        // Knowing the id of the check is not enough: the nonce went to the victim.
        let forger = Forger::new(&sim, A, B);
        let guess = forger.packet(PacketType::UPDATE, |update| {
            _ = update.push(&Ack((0..9).collect())).push(&EchoResponseSigned(&[0; 16]))
        });
        sim[A].up = false;
        sim.deliver(spoofed).unwrap();
        assert!(sim.deliver(guess).is_err());
        for _ in 0..3000 {
            sim.send_sized(B, A, 400);
            sim.run_for(millis(20));
        }
        let (control, data): (Vec<_>, Vec<_>) =
            sim.network.log.iter().filter(|d| d.destination == victim).partition(|d| d.is_control);
        let bytes: usize = data.into_iter().map(Datagram::ip_len).sum();
        assert!((least..most).contains(&bytes) && control.len() < 20, "{bytes} {}", control.len());
    }
}

#[test]
fn a_short_repeat_does_not_draw_a_long_reply_to_a_stranger() {
    let mut sim = Sim::connected_classically(17);
    let (forger, victim) = (Forger::new(&sim, A, B), "203.0.113.66:10500".parse().unwrap());
    let update = |echo: &[u8]| {
        let genuine = forger.packet(PacketType::UPDATE, |update| {
            _ = update.push(&Seq(0)).push(&EchoRequestSigned(echo))
        });
        Datagram { source: victim, ..genuine }
    };
    sim.deliver(update(&[0; 1400])).unwrap();
    assert_eq!(sim.deliver(update(&[])), Err(DropReason::Replayed));
    assert_eq!(sim.network.log.iter().filter(|datagram| datagram.destination == victim).count(), 1);
}

/// Has [`A`] dial [`B`], and gives the R1 that it missed, signed anew without `left_out` and with
/// what `add` adds.
pub(crate) fn altered_r1(
    sim: &mut Sim,
    left_out: &[ParamType],
    add: impl Fn(&mut Builder),
) -> Datagram {
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::R1));
    sim.connect(A, B);
    sim.run_for(millis(30));
    let genuine = sim.network.sent(PacketType::R1).pop().unwrap();
    let r1 = genuine.packet().unwrap();
    let puzzle: Puzzle<'_> = r1.require().unwrap();
    let build = |receiver, puzzle| {
        let mut packet = Builder::new(PacketType::R1, r1.sender(), receiver);
        let replaced = [&[ParamType::PUZZLE, ParamType::HIP_SIGNATURE_2], left_out].concat();
        for tlv in r1.tlvs().filter(|tlv| !replaced.contains(&tlv.kind())) {
            packet.push_raw(tlv.kind(), tlv.contents());
        }
        add(packet.push(&puzzle));
        packet
    };
    let blank = Puzzle { opaque: [0; 2], i: &[0; 48], ..puzzle };
    let signed = build(Hit::NULL, blank).finish().unwrap();
    let signature =
        crypto::Signer::sign(&sim[B].identity(), &signed, &mut hip_testkit::SeededRandom::new(1))
            .unwrap();
    let mut altered = build(r1.receiver(), puzzle);
    altered.push(&Signature2 { algorithm: HiAlgorithm::ECDSA, signature: &signature });
    genuine.with_packet(&altered.finish().unwrap())
}

#[test]
fn locators_in_r1_redirect_i2() {
    let address: std::net::SocketAddr = "203.0.113.2:10500".parse().unwrap();
    let candidate = Candidate { address, kind: CandidateKind::HOST, priority: 1 };
    for value in [LocatorValue::Address(address.ip()), LocatorValue::Transport(0, candidate)] {
        let mut sim = Sim::pair(18).classical();
        let set =
            LocatorSet(vec![Locator { traffic_type: 0, preferred: true, lifetime: 60, value }]);
        let redirecting = altered_r1(&mut sim, &[], |r1| _ = r1.push(&set));
        sim.set_addresses(B, &["203.0.113.2"]);
        sim.deliver(redirecting).unwrap();
        assert!(sim.run_until(millis(20), |sim| sim.agree(A, B)));
    }
}

#[test]
fn an_announcement_has_the_spi_of_its_esp_info_a_lifetime_and_no_group_address() {
    for is_rekeying in [false, true] {
        let mut sim = Sim::connected(19);
        if is_rekeying {
            sim.rekey(A, B, false);
        }
        sim.set_addresses(A, &["203.0.113.7", "224.0.0.1", "255.255.255.255", "2001:22::1"]);
        sim.run_for(millis(1));
        let mut updates = sim.network.log.iter().filter_map(Datagram::packet);
        let (set, info): (LocatorSet<'_>, EspInfo) =
            updates.find_map(|update| update.require().ok().zip(update.require().ok())).unwrap();
        let value = LocatorValue::Esp(info.new_spi, sim[A].socket().ip());
        assert_eq!(
            set.0,
            [Locator { traffic_type: 0, preferred: true, lifetime: u32::MAX, value }]
        );
        assert_eq!(info.old_spi != info.new_spi, is_rekeying);
    }
}

#[test]
fn an_update_with_another_key_or_for_another_sa_is_refused() {
    let mut sim = Sim::connected_classically(20);
    let forger = Forger::new(&sim, A, B);
    let r1 = sim.network.sent(PacketType::R1).remove(0);
    let other: HostId<'_> = r1.packet().unwrap().require().unwrap();
    let update = forger.packet(PacketType::UPDATE, |update| _ = update.push(&Seq(0)).push(&other));
    assert_eq!(sim.deliver(update), Err(DropReason::HitMismatch));
    for (old_spi, new_spi) in [(0, 0x1234), (sim.status(A, B).unwrap().inbound_spi, 0)] {
        let info = EspInfo { keymat_index: 400, old_spi, new_spi };
        let update =
            forger.packet(PacketType::UPDATE, |update| _ = update.push(&Seq(0)).push(&info));
        assert_eq!(sim.deliver(update), Err(DropReason::BadEspInfo));
    }
    assert_survived(&mut sim);
}

#[test]
fn a_deprecated_address_must_answer_again() {
    let mut sim = Sim::connected(21);
    let (first, both) = (["198.18.0.1"], ["198.18.0.1", "203.0.113.7"]);
    for (addresses, is_cut, state) in
        [(&both[..], false, "active"), (&first, false, "deprecated"), (&both, true, "unverified")]
    {
        sim.network
            .lose_all(move |datagram| is_cut && datagram.destination.ip().to_string() == both[1]);
        sim.set_addresses(A, addresses);
        sim.run_for(secs(5));
        assert_eq!(locators(&sim, B, A)[1], format!("203.0.113.7 {state}"));
    }
}

#[test]
fn locators_are_bounded_and_expire() {
    let mut sim = Sim::connected_classically(15);
    sim[A].up = false;
    for id in 0..20 {
        let many: Vec<_> = (1..50).map(|host| format!("203.0.{id}.{host}")).collect();
        let entries: Vec<_> = [("198.18.0.1", true, 60)]
            .into_iter()
            .chain(many.iter().map(|address| (&address[..], false, 10)))
            .collect();
        sim.deliver(announcement(&sim, id, &entries)).unwrap();
    }
    let unverified = |sim: &Sim| {
        locators(sim, B, A).iter().filter(|locator| locator.ends_with("unverified")).count()
    };
    assert_eq!((locators(&sim, B, A).len(), unverified(&sim)), (12, 7));
    sim.run_for(secs(11));
    assert_eq!(unverified(&sim), 0);
    assert!(
        sim.network.log.iter().filter(|datagram| datagram.destination != sim[A].socket()).count()
            < 100
    );
}

#[test]
fn clones_stop_taking_the_association_from_each_other_and_are_told() {
    let mut sim = Sim::pair(16);
    let clone = sim.add_host_as(&sim[A].identity(), config());
    sim.introduce(clone, B, |_| {});
    let run = |sim: &mut Sim, seconds| {
        for _ in 0..seconds {
            sim.send(A, B);
            sim.send(clone, B);
            sim.run_for(secs(1));
        }
        sim[B].count(|event| matches!(event, Event::Established { .. }))
    };
    let takeovers = run(&mut sim, 100);
    assert!(takeovers <= 5 && run(&mut sim, 2000) == takeovers, "{takeovers}");
    assert!(sim[B].drops.contains(&DropReason::Cloned));
    let (holder, other) = if sim.agree(A, B) { (A, clone) } else { (clone, A) };
    assert!(
        sim[other].count(|event| matches!(
            event,
            Event::Failed { failure: Failure::Refused(NotifyType::IDENTITY_IN_USE), .. }
        )) > 0
    );

    sim[holder].up = false;
    assert!((0..30).any(|_| sim.traffic_flows(other, B, secs(1))));
}

#[test]
fn a_late_i2_from_before_a_move_does_not_fail_the_exchange_after_it() {
    let mut sim = Sim::pair(1);
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I2));
    sim.connect(A, B);
    sim.run_for(millis(50));
    sim.set_addresses(A, &["203.0.113.7"]);
    assert!(sim.run_until(millis(50), |sim| sim.network.sent(PacketType::I2).len() == 2));
    sim.network.filter = None;
    sim.deliver(sim.network.sent(PacketType::I2).remove(0)).unwrap();
    assert!(sim.run_until(secs(2), |sim| sim.agree(A, B)));
    assert!(sim[B].drops.contains(&DropReason::Replayed));
}
