//! RFC 8003, between a client and a server.

use hip_testkit::sim::{A, B, Datagram, Forger, HUB, Sim, Site, millis, secs};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::{
    EchoRequestSigned, EchoResponseSigned, RegFailed, RegFrom, RegInfo, RegLifetime, RegRequest,
    RegResponse, Seq,
};
use hip_wire::{Accept, Event, Failure, NotifyType, RegFailure, RegType, Registration, Service};

fn registration(sim: &Sim, host: usize) -> Registration {
    sim[host].endpoint.registration(sim[HUB].hit).unwrap()
}

fn registered(service: Service, site: Site) -> Sim {
    let mut sim = Sim::with_hub(1).classical();
    sim.move_to_site(A, site);
    sim.register(A, HUB, service);
    sim
}

/// What has been asked for, in all.
fn requests(sim: &Sim) -> Vec<RegRequest> {
    let packets = sim.network.log.iter().filter_map(Datagram::packet);
    packets.filter_map(|packet| packet.get().unwrap()).collect()
}

/// Sends an UPDATE between [`A`] and [`HUB`] that our own endpoint would not, and returns the reply.
fn tell(sim: &mut Sim, to: usize, id: u32, fill: impl FnOnce(&mut Builder)) -> Datagram {
    let forger = Forger::new(sim, A + HUB - to, to);
    let sent = sim.network.log.len();
    sim.deliver(forger.packet(PacketType::UPDATE, |update| fill(update.push(&Seq(id))))).unwrap();
    sim.network.log[sent].clone()
}

#[test]
fn the_base_exchange_registers_and_gives_both_candidates() {
    let sim = registered(Service::Relay, Site::RandomisingNat);
    assert!(sim.network.sent(PacketType::UPDATE).is_empty());
    let Registration { reflexive, relayed, .. } = registration(&sim, A);
    assert_eq!(
        (reflexive, relayed),
        ("203.0.113.1:40001".parse().ok(), "198.18.0.3:10501".parse().ok())
    );
}

#[test]
fn a_registration_is_renewed_for_a_day_without_a_gap_or_a_new_mapping() {
    for service in [Service::Relay, Service::Rendezvous] {
        let mut sim = registered(service, Site::RandomisingNat);
        assert!(!sim.run_until(secs(86_400), |sim| !sim.is_registered(A, HUB)));
        assert_eq!(sim.network.sent(PacketType::I2).len(), 1);
        assert_eq!(sim[HUB].count(|event| matches!(event, Event::Moved { .. })), 0);
        assert_eq!(sim.network.sent(PacketType::NOTIFY).is_empty(), service == Service::Rendezvous);
    }
}

#[test]
fn a_renewal_whose_answer_was_slow_is_followed_by_an_early_one() {
    let mut sim = registered(Service::Relay, Site::Open);
    let hub = sim[HUB].socket();
    // The dummy of a keepalive's test would space out the copies of the request.
    sim.introduce(A, HUB, |hub| {
        (hub.register, hub.keepalive) = (Some(Service::Relay), hip_wire::Keepalive::Off)
    });
    // The first renewal arrives at once and is answered after 20 s. The second takes as long to arrive.
    for is_to_hub in [false, true] {
        let before = requests(&sim).len();
        sim.network.lose_all(move |it| match it.kind() {
            Some(PacketType::UPDATE) => (it.destination == hub) == is_to_hub,
            kind => kind == Some(PacketType::I1),
        });
        assert!(sim.run_until(secs(100), |sim| requests(sim).len() > before));
        assert!(!sim.run_until(secs(20), |sim| !sim.is_registered(A, HUB)));
        // A new exchange would renew it too.
        sim.network.lose_all(|it| it.kind() == Some(PacketType::I1));
        sim.run_for(secs(3));
    }
}

#[test]
fn a_client_that_vanishes_is_dropped_at_the_end_of_its_lifetime() {
    let mut sim = registered(Service::Relay, Site::Open);
    sim[A].up = false;
    assert!(!sim.run_until(secs(127), |sim| sim[HUB].endpoint.client_count() == 0));
    assert!(sim.run_until(secs(2), |sim| sim[HUB].endpoint.client_count() == 0));
}

#[test]
fn either_end_cancels_and_the_association_stays() {
    let mut sim = registered(Service::Relay, Site::Open);
    sim.introduce(A, HUB, |_| {});
    assert!(sim.run_until(millis(20), |sim| sim[HUB].endpoint.client_count() == 0));

    sim.register(A, HUB, Service::Relay);
    sim.reconfigure(HUB, |config| config.serve.clear());
    sim.run_for(millis(100));
    assert_eq!(
        (registration(&sim, A).expires, registration(&sim, A).refusal),
        (None, Some(RegFailure::UNAVAILABLE))
    );

    sim.reconfigure(HUB, |config| config.serve.push(Service::Relay));
    assert!(sim.run_until(millis(100), |sim| sim.is_registered(A, HUB)));
    assert_eq!(sim.network.sent(PacketType::I2).len(), 1);
}

#[test]
fn a_full_server_says_so_and_takes_the_client_once_there_is_room() {
    let mut sim = registered(Service::Relay, Site::Open);
    sim.reconfigure(HUB, |config| config.max_registrations = 1);
    sim.introduce(B, HUB, |peer| peer.register = Some(Service::Relay));
    sim.run_for(secs(200));
    assert_eq!(registration(&sim, B).refusal, Some(RegFailure::INSUFFICIENT_RESOURCES));
    assert!(sim.is_registered(A, HUB));
    // Three are the first client's, and the others lie 30 s apart.
    assert_eq!(requests(&sim).len(), 3 + 7);
    sim.introduce(A, HUB, |_| {});
    assert!(sim.run_until(secs(31), |sim| sim.is_registered(B, HUB)));
}

#[test]
fn a_host_that_is_not_admitted_or_a_service_that_is_not_offered_is_refused() {
    let mut sim = Sim::with_hub(1);
    sim.reconfigure(HUB, |config| {
        (config.accept, config.serve) = (Accept::Known, vec![Service::Rendezvous])
    });
    sim.introduce(HUB, B, |_| {});
    for host in [A, B] {
        sim.introduce(host, HUB, |peer| peer.register = Some(Service::Relay));
    }
    sim.run_for(secs(5));
    let blocked = Failure::Refused(NotifyType::BLOCKED_BY_POLICY);
    assert!(
        sim[A].count(|event| matches!(event, Event::Failed { failure, .. } if *failure == blocked))
            > 0
    );
    assert_eq!(registration(&sim, B).refusal, Some(RegFailure::UNAVAILABLE));
    assert_eq!(sim[HUB].endpoint.client_count(), 0);
}

#[test]
fn the_registration_follows_a_move_and_a_new_mapping() {
    let mut sim = registered(Service::Relay, Site::Open);
    sim.move_to_site(A, Site::RandomisingNat);
    sim.run_for(millis(20));
    assert_eq!(registration(&sim, A).reflexive, "203.0.113.2:40001".parse().ok());
    sim.network.nats[0].rebind();
    sim.run_for(secs(16));
    assert_eq!(registration(&sim, A).reflexive, "203.0.113.2:40002".parse().ok());
    assert_eq!(Some(sim.status(HUB, A).unwrap().path.remote), registration(&sim, A).reflexive);
    assert_eq!(sim.network.sent(PacketType::I2).len(), 1);
}

#[test]
fn clients_register_again_after_the_server_has_crashed() {
    for (service, limit) in [(Service::Relay, 18), (Service::Rendezvous, 105)] {
        let mut sim = registered(service, Site::PreservingNat);
        sim.reboot(HUB);
        assert!(sim.run_until(secs(limit), |sim| sim.is_registered(A, HUB)), "{service}");
    }
}

#[test]
fn a_crashed_relay_calls_back_more_known_clients_than_its_limit_on_notify_allows() {
    let mut sim = Sim::with_hub(1);
    let clients: Vec<_> = (0..50).map(|_| sim.add_host(hip_testkit::sim::config())).collect();
    for &client in &clients {
        sim.introduce(HUB, client, |peer| peer.addresses.clear());
        sim.introduce(client, HUB, |peer| peer.register = Some(Service::Relay));
    }
    let all_are_registered = |sim: &Sim| clients.iter().all(|&it| sim.is_registered(it, HUB));
    assert!(sim.run_until(secs(5), all_are_registered));
    sim.reboot(HUB);
    assert!(sim.run_until(secs(20), all_are_registered));
}

#[test]
fn a_change_of_service_takes_a_new_association() {
    let mut sim = registered(Service::Rendezvous, Site::Open);
    sim.register(A, HUB, Service::Relay);
    assert!(registration(&sim, A).relayed.is_some());
    assert_eq!(sim.network.sent(PacketType::I2).len(), 2);
}

#[test]
fn the_server_clamps_lifetimes_and_never_grants_rendezvous_with_the_relay() {
    let mut sim = Sim::with_hub(1);
    sim.introduce(A, HUB, |_| {});
    sim.establish(A, HUB);
    let types = vec![RegType::RENDEZVOUS, RegType::RELAY_UDP_HIP, RegType(200)];
    let request = Forger::new(&sim, A, HUB).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(50)).push(&RegRequest(RegLifetime(255), types));
    });
    sim.deliver(request).unwrap();
    let reply = sim.network.log.last().unwrap().packet().unwrap();
    assert_eq!(reply.require(), Ok(RegResponse(RegLifetime(160), vec![RegType::RELAY_UDP_HIP])));
    let failures = [
        RegFailed(RegFailure::UNAVAILABLE, vec![RegType(200)]),
        RegFailed(RegFailure::RENDEZVOUS_WITH_RELAY, vec![RegType::RENDEZVOUS]),
    ];
    assert_eq!(reply.all::<RegFailed>().flatten().collect::<Vec<_>>(), failures);
}

#[test]
fn lifetimes_are_those_of_the_formula() {
    for value in 1..=255 {
        let expected = 2f64.powf((f64::from(value) - 64.0) / 8.0);
        assert!((RegLifetime(value).duration().as_secs_f64() / expected - 1.0).abs() < 1e-3);
    }
}

#[test]
fn a_client_is_registered_again_after_its_relay_has_dialled_it() {
    let mut sim = registered(Service::Relay, Site::Open);
    sim.rekey(HUB, A, true);
    let until = sim.now + secs(8);
    sim.network.lose_all(move |datagram| datagram.sent_at < until);
    sim.run_for(secs(40));
    assert!(sim.is_registered(A, HUB));
}

#[test]
fn a_service_that_is_not_on_offer_is_never_asked_for() {
    let mut sim = Sim::with_hub(1);
    sim.reconfigure(HUB, |config| config.serve.clear());
    sim.introduce(A, HUB, |peer| peer.register = Some(Service::Relay));
    sim.run_for(secs(100));
    assert!(registration(&sim, A).refusal.is_some());
    sim.reboot(HUB);
    sim.send(A, HUB);
    sim.run_for(secs(100));
    assert_eq!((sim.network.sent(PacketType::R2).len(), requests(&sim)), (2, vec![]));
}

#[test]
fn a_service_that_begins_between_r1_and_i2_is_offered_afterwards() {
    let mut sim = Sim::with_hub(1);
    sim.reconfigure(HUB, |config| config.serve.clear());
    sim.introduce(A, HUB, |peer| peer.register = Some(Service::Relay));
    assert!(sim.run_until(secs(1), |sim| !sim.network.sent(PacketType::I2).is_empty()));
    sim.reconfigure(HUB, |config| config.serve = vec![Service::Relay]);
    assert!(sim.run_until(secs(1), |sim| sim[HUB].endpoint.client_count() == 1));
}

#[test]
fn a_cancellation_names_only_what_was_on_offer() {
    let mut sim = Sim::with_hub(1);
    sim.reconfigure(HUB, |config| config.relay_ports.clear());
    sim.register(A, HUB, Service::Relay);
    sim.introduce(A, HUB, |_| {});
    sim.run_for(secs(1));
    let request = |lifetime| RegRequest(RegLifetime(lifetime), vec![RegType::RELAY_UDP_HIP]);
    assert_eq!(requests(&sim), [request(120), request(0)]);
}

#[test]
fn several_requests_get_one_response_and_leave_other_services_alone() {
    let mut sim = registered(Service::Relay, Site::Open);
    let (control, data) = (RegType::RELAY_UDP_HIP, RegType::RELAY_UDP_ESP);
    let ten_seconds = RegLifetime(91);
    let reply = tell(&mut sim, HUB, 50, |update| {
        update.push(&RegRequest(ten_seconds, vec![control]));
        update.push(&RegRequest(ten_seconds, vec![data]));
    });
    assert_eq!(
        reply.packet().unwrap().require(),
        Ok(RegResponse(ten_seconds, vec![control, data]))
    );
    tell(&mut sim, HUB, 51, |update| _ = update.push(&RegRequest(RegLifetime::ZERO, vec![data])));
    sim[A].up = false;
    assert!(!sim.run_until(secs(10), |sim| sim[HUB].endpoint.client_count() == 0));
    assert!(sim.run_until(secs(1), |sim| sim[HUB].endpoint.client_count() == 0));
}

#[test]
fn a_client_obeys_the_shortest_of_several_responses_and_keeps_its_relayed_address() {
    let mut sim = registered(Service::Relay, Site::Open);
    let (relayed, short) = (registration(&sim, A).relayed, RegLifetime(80));
    tell(&mut sim, A, 50, |update| {
        update.push(&RegResponse(RegLifetime(200), vec![RegType::RELAY_UDP_HIP]));
        update.push(&RegResponse(short, vec![RegType::RELAY_UDP_ESP]));
    });
    let now = registration(&sim, A);
    assert_eq!((now.expires, now.relayed), (Some(sim.now + short.duration()), relayed));
    assert!(sim.run_until(short.duration(), |sim| requests(sim).len() == 2));
}

#[test]
fn a_relay_says_where_it_sees_its_client_in_every_answer() {
    let mut sim = registered(Service::Relay, Site::Open);
    let seen_at = Ok(RegFrom(sim[A].socket()));
    assert_eq!(tell(&mut sim, HUB, 50, |_| {}).packet().unwrap().require(), seen_at);
    sim.network.log.clear();
    sim.run_for(secs(100));
    let [renewal, reply] = &sim.network.sent(PacketType::UPDATE)[..] else { panic!() };
    let (renewal, reply) = (renewal.packet().unwrap(), reply.packet().unwrap());
    let EchoRequestSigned(nonce) = renewal.require().unwrap();
    assert_eq!((reply.require(), reply.require()), (Ok(EchoResponseSigned(nonce)), seen_at));
}

#[test]
fn candidate_discovery_gives_the_address_and_registers_nobody() {
    let mut sim = Sim::with_hub(1);
    sim.introduce(A, HUB, |_| {});
    sim.establish(A, HUB);
    let request = RegRequest(RegLifetime(120), vec![RegType::CANDIDATE_DISCOVERY]);
    let reply = tell(&mut sim, HUB, 50, |update| _ = update.push(&request));
    assert_eq!(reply.packet().unwrap().require(), Ok(RegFrom(sim[A].socket())));
    assert_eq!(sim[HUB].endpoint.client_count(), 0);
}

#[test]
fn a_rendezvous_client_is_neither_granted_nor_offered_any_relay() {
    let mut sim = registered(Service::Rendezvous, Site::Open);
    let types = vec![RegType::RELAY_UDP_HIP, RegType::RELAY_UDP_ESP];
    let request = RegRequest(RegLifetime(120), types.clone());
    let reply = tell(&mut sim, HUB, 50, |update| _ = update.push(&request));
    let refusal = RegFailed(RegFailure::RENDEZVOUS_WITH_RELAY, types);
    assert_eq!(reply.packet().unwrap().require(), Ok(refusal));

    sim.run_for(secs(1));
    sim.reconfigure(HUB, |config| config.relay_ports.clear());
    let offer: RegInfo = sim.network.log.last().unwrap().packet().unwrap().require().unwrap();
    assert_eq!(offer.types, [RegType::RENDEZVOUS, RegType::CANDIDATE_DISCOVERY]);
}

#[test]
fn even_a_refused_request_commits_the_association_to_its_service() {
    let mut sim = Sim::with_hub(1);
    sim.reconfigure(HUB, |config| config.max_registrations = 0);
    for service in [Service::Rendezvous, Service::Relay] {
        sim.introduce(A, HUB, |peer| peer.register = Some(service));
        sim.run_for(secs(5));
    }
    assert_eq!((sim.network.sent(PacketType::I2).len(), requests(&sim).len()), (2, 2));
}

#[test]
fn only_a_notify_every_15_seconds_holds_the_way_to_a_relay_open() {
    let mut sim = Sim::with_hub(1);
    sim.set_addresses(HUB, &["10.0.0.3"]);
    sim.register(A, HUB, Service::Relay);
    sim.run_for(secs(1));
    sim.network.log.clear();
    sim.run_for(secs(90));
    let kinds: Vec<_> = sim.network.log.iter().map(Datagram::kind).collect();
    assert_eq!(kinds, [Some(PacketType::NOTIFY); 6]);
}

#[test]
fn a_renewal_that_gets_through_on_no_path_ends_in_a_new_exchange() {
    let mut sim = Sim::with_hub(1);
    sim.set_addresses(HUB, &["198.18.0.3", "198.51.100.3"]);
    sim.register(A, HUB, Service::Rendezvous);
    sim.network.lose_all(|datagram| {
        datagram.kind() == Some(PacketType::UPDATE)
            && datagram.packet().is_some_and(|update| update.all::<RegRequest>().count() > 0)
    });
    assert!(sim.run_until(secs(86_400), |sim| requests(sim).len() > 1));
    assert!(sim.run_until(secs(10), |sim| sim.network.sent(PacketType::I2).len() == 2));
}

#[test]
fn a_cut_off_client_is_down_in_about_two_minutes_whenever_it_was_last_heard() {
    for service in [Service::Rendezvous, Service::Relay] {
        // The registration may lapse first, if data has come since its renewal.
        for since_renewal in [0, 20, 45, 90] {
            let mut sim = Sim::with_hub(1);
            sim.register(A, HUB, service);
            sim.run_for(secs(since_renewal));
            assert!(sim.traffic_flows(A, HUB, secs(1)));
            sim.run_for(secs(2));
            sim[A].up = false;
            let is_down = sim.run_until(secs(130), |sim| sim.status(HUB, A).is_none());
            assert!(is_down, "{service}, {since_renewal} s");
        }
    }
}

#[test]
fn a_relay_that_begins_the_exchange_gets_its_client_back() {
    let mut sim = Sim::with_hub(1);
    sim.register(A, HUB, Service::Relay);
    sim.introduce(HUB, A, |_| {});
    sim.reboot(HUB);
    sim.establish(HUB, A);
    assert!(sim.run_until(secs(1), |sim| sim.is_registered(A, HUB)));
}
