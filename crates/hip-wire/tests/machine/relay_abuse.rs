//! What a server and its clients refuse.

use std::net::SocketAddr;

use hip_testkit::sim::{A, B, Datagram, Forger, HUB, Sim, Site, millis, secs};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::{
    CandidatePriority, DhGroupList, EspInfo, Notification, ParamType, PeerPermission, Permission,
    RelayFrom, RelayTo, RvsFrom, Seq,
};
use hip_wire::{DhGroup, DropReason, Endpoint, Event, Hit, NotifyType, Service};

fn victim() -> SocketAddr {
    "192.0.2.99:53".parse().unwrap()
}

fn stranger() -> Hit {
    "2001:22::1".parse().unwrap()
}

fn quiet(service: Service, sites: [Site; 2]) -> Sim {
    let mut sim = Sim::via_hub(1, service, sites);
    sim.run_for(secs(1));
    sim
}

fn datagram(sim: &Sim, source: SocketAddr, to: usize, packet: &Builder) -> Datagram {
    let template = sim.network.log[0].with_packet(&packet.finish().unwrap());
    Datagram { source, destination: sim[to].socket(), sent_at: sim.now, ..template }
}

fn i1(receiver: Hit) -> Builder {
    let mut i1 = Builder::new(PacketType::I1, stranger(), receiver);
    i1.push(&DhGroupList(vec![DhGroup::P256]));
    i1
}

#[track_caller]
fn assert_dropped_silently(sim: &mut Sim, datagram: Datagram, reason: DropReason) {
    let sent = sim.network.log.len();
    assert_eq!((sim.deliver(datagram), sim.network.log.len()), (Err(reason), sent));
}

#[test]
fn a_forged_origin_gets_nothing_from_a_client_or_through_the_server() {
    for service in [Service::Rendezvous, Service::Relay] {
        let mut sim = quiet(service, [Site::Open; 2]);
        let mut forged = i1(sim[B].hit);
        let mac_type = match service {
            Service::Relay => (forged.push(&RelayFrom(victim())), ParamType::RELAY_HMAC).1,
            _ => (forged.push(&RvsFrom(victim().ip())), ParamType::RVS_HMAC).1,
        };
        for packet in [forged.clone(), forged.push_raw(mac_type, &[7; 48]).clone()] {
            for to in [B, HUB] {
                let forgery = datagram(&sim, sim[HUB].socket(), to, &packet);
                assert_dropped_silently(&mut sim, forgery, DropReason::ForgedOrigin);
            }
        }
    }
}

#[test]
fn a_genuine_origin_cannot_be_altered_or_come_from_elsewhere() {
    for service in [Service::Rendezvous, Service::Relay] {
        let mut sim = quiet(service, [Site::Open; 2]);
        sim.deliver(datagram(&sim, victim(), HUB, &i1(sim[B].hit))).unwrap();
        let genuine = sim.network.log.last().unwrap().clone();
        let mut altered = genuine.clone();
        let at = altered.payload.windows(4).position(|bytes| bytes == [192, 0, 2, 99]).unwrap();
        altered.payload[at] ^= 1;
        assert_dropped_silently(&mut sim, altered, DropReason::ForgedOrigin);
        assert_dropped_silently(
            &mut sim,
            Datagram { source: victim(), ..genuine.clone() },
            DropReason::ForgedOrigin,
        );
        assert_eq!(sim.deliver(genuine), Ok(()));
    }
}

#[test]
fn a_relay_that_uses_the_rendezvous_mac_is_told_off() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    let mut packet = i1(sim[B].hit);
    packet.push(&RvsFrom(victim().ip())).push_raw(ParamType::RVS_HMAC, &[7; 48]);
    assert_eq!(
        sim.deliver(datagram(&sim, sim[HUB].socket(), B, &packet)),
        Err(DropReason::ForgedOrigin)
    );
    sim.run_for(millis(10));
    let prohibited = NotifyType::RVS_HMAC_PROHIBITED_WITH_RELAY;
    assert_eq!(
        sim[HUB]
            .count(|event| matches!(event, Event::Notified { kind, .. } if *kind == prohibited)),
        1
    );
}

#[test]
fn a_peer_that_asks_learns_that_a_hit_is_wrong_and_not_the_right_one() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    sim.introduce(HUB, A, |_| {});
    for (sender, asks, is_told) in
        [(sim[A].hit, true, true), (sim[A].hit, false, false), (stranger(), true, false)]
    {
        for receiver in [Hit::NULL, stranger()] {
            let mut i1 = Builder::new(PacketType::I1, sender, receiver);
            i1.push(&DhGroupList(vec![DhGroup::P256]));
            if asks {
                i1.push_raw(ParamType::PADDING, &[]);
            }
            let (i1, sent) = (datagram(&sim, victim(), HUB, &i1), sim.network.log.len());
            sim.deliver(i1.clone()).unwrap_err();
            let answers = &sim.network.log[sent..];
            assert_eq!(answers.len(), usize::from(is_told));
            for answer in answers {
                assert_eq!(answer.packet().unwrap().sender(), receiver);
                assert!(answer.payload.len() <= i1.payload.len());
            }
        }
    }
}

#[test]
fn an_unregistered_target_gets_and_causes_nothing() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    sim.introduce(B, HUB, |_| {});
    sim.run_for(secs(1));
    for target in [sim[B].hit, stranger()] {
        let i1 = datagram(&sim, victim(), HUB, &i1(target));
        assert_dropped_silently(&mut sim, i1, DropReason::NotRegistered);
    }
}

#[test]
fn the_relay_sends_only_to_those_who_wrote_and_one_answer_for_an_i1() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    let mut packet = Builder::new(PacketType::NOTIFY, sim[A].hit, stranger());
    packet
        .push(&Notification { kind: NotifyType::NAT_KEEPALIVE, data: &[] })
        .push(&RelayTo(victim()));
    let (from_client, spoofed) = (
        datagram(&sim, sim[A].socket(), HUB, &packet),
        datagram(&sim, sim[B].socket(), HUB, &packet),
    );
    assert_dropped_silently(&mut sim, from_client.clone(), DropReason::NoPermission);

    sim.deliver(datagram(&sim, victim(), HUB, &i1(sim[A].hit))).unwrap();
    assert_dropped_silently(&mut sim, spoofed, DropReason::NotRegistered);
    assert_eq!(sim.deliver(from_client.clone()), Ok(()));
    assert_dropped_silently(&mut sim, from_client, DropReason::NoPermission);
}

#[test]
fn a_permission_opens_nothing_towards_an_address_that_never_wrote() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    let permission = Permission {
        relayed: victim(),
        peer: victim(),
        outbound_spi: 0x0707_0707,
        inbound_spi: 999,
    };
    let update = Forger::new(&sim, A, HUB).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(50)).push(&PeerPermission(vec![permission]));
    });
    sim.deliver(update.clone()).unwrap();
    let esp = Datagram { is_control: false, payload: vec![7; 100], ..update };
    assert_dropped_silently(&mut sim, esp, DropReason::NoPermission);
}

/// A packet for [`A`] that asks for data at the control port.
fn relay_first_check(sim: &Sim, source: SocketAddr) -> Datagram {
    let mut check = Builder::new(PacketType::UPDATE, stranger(), sim[A].hit);
    check.push(&CandidatePriority(1)).push_raw(ParamType::RELAY_FIRST, &[0; 4]);
    datagram(sim, source, HUB, &check)
}

/// [`A`] permits ESP at the control port, and gets back ESP of its own for that peer.
fn permit_at_control_port(sim: &mut Sim, peer: SocketAddr, inbound_spi: u32) -> Datagram {
    let relayed = (sim[HUB].socket().ip(), 0).into();
    let permission = Permission { relayed, peer, outbound_spi: 0x0707_0707, inbound_spi };
    let update = Forger::new(sim, A, HUB).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(50)).push(&PeerPermission(vec![permission]));
    });
    sim.deliver(update.clone()).unwrap();
    Datagram { is_control: false, payload: vec![7; 100], ..update }
}

#[test]
fn the_control_port_sends_data_only_to_an_address_that_has_asked_for_it() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    sim.deliver(datagram(&sim, victim(), HUB, &i1(sim[A].hit))).unwrap();
    let esp = permit_at_control_port(&mut sim, victim(), 999);
    assert_dropped_silently(&mut sim, esp.clone(), DropReason::NoPermission);

    sim.deliver(relay_first_check(&sim, victim())).unwrap();
    sim.deliver(esp).unwrap();
    let forwarded = sim.network.log.last().unwrap();
    assert_eq!((forwarded.source, forwarded.destination), (sim[HUB].socket(), victim()));

    sim.reconfigure(HUB, |config| config.relay_first = false);
    let check = relay_first_check(&sim, victim());
    assert_dropped_silently(&mut sim, check, DropReason::NoPermission);
}

#[test]
fn a_peer_cannot_divert_what_a_client_sends_to_the_relay_by_choosing_that_spi() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    sim.deliver(relay_first_check(&sim, victim())).unwrap();
    let (relayed, outbound_spi) =
        ((sim[HUB].socket().ip(), 0).into(), sim.status(A, HUB).unwrap().outbound_spi);
    let permission = Permission { relayed, peer: victim(), outbound_spi, inbound_spi: 999 };
    let update = Forger::new(&sim, A, HUB).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(50)).push(&PeerPermission(vec![permission]));
    });
    sim.deliver(update).unwrap();
    assert!(sim.traffic_flows(A, HUB, millis(30)));
}

#[test]
fn a_client_cannot_divert_what_another_sends_to_the_relay_or_through_it() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    let (b, spi) = (sim[B].socket(), sim.status(B, HUB).unwrap().outbound_spi);
    sim.deliver(relay_first_check(&sim, b)).unwrap();
    permit_at_control_port(&mut sim, b, spi);
    assert!(sim.traffic_flows(B, HUB, millis(30)));

    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    let third = sim.add_host(hip_testkit::sim::config());
    sim.introduce_via(third, B, &[HUB]);
    sim.introduce_via(B, third, &[]);
    sim.connect(third, B);
    let sender = sim[third].socket();
    let spi_in_i2 = |sim: &Sim| {
        let i2 = sim.network.sent(PacketType::I2).into_iter().find(|it| it.source == sender)?;
        Some(i2.packet().unwrap().require::<EspInfo>().unwrap().new_spi)
    };
    assert!(sim.run_until(secs(1), |sim| spi_in_i2(sim).is_some()));
    let spi = spi_in_i2(&sim).unwrap();
    sim.deliver(relay_first_check(&sim, b)).unwrap();
    permit_at_control_port(&mut sim, b, spi);
    sim.network.lose_all(move |it| (it.source, it.destination) == (b, sender));
    assert!(sim.run_until(secs(1), |sim| sim.agree(third, B)));
    assert!(sim.traffic_flows(third, B, millis(30)));
}

#[test]
fn r2s_that_wait_for_a_permission_are_few_and_go_nowhere_without_it() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    let sent = sim.network.sent(PacketType::R2).len();
    for new_spi in 1000..1033 {
        sim.deliver(relay_first_check(&sim, victim())).unwrap();
        let mut r2 = Builder::new(PacketType::R2, sim[A].hit, stranger());
        r2.push(&EspInfo { keymat_index: 0, old_spi: 0, new_spi })
            .push_raw(ParamType::RELAY_FIRST, &[0; 4])
            .push(&RelayTo(victim()));
        sim.deliver(datagram(&sim, sim[A].socket(), HUB, &r2)).unwrap();
    }
    // The oldest has made room.
    permit_at_control_port(&mut sim, victim(), 1000);
    sim.run_for(secs(10));
    assert_eq!(sim.network.sent(PacketType::R2).len(), sent);
}

#[test]
fn relayed_esp_passes_only_between_its_two_addresses_and_unchanged() {
    let mut sim = quiet(Service::Relay, [Site::RandomisingNat; 2]);
    sim.establish(A, B);
    sim.run_for(secs(1));
    sim.network.log.clear();
    sim.send(A, B);
    sim.run_for(millis(20));
    sim.network.log.retain(|datagram| !datagram.is_control);
    let [sent, forwarded] = &sim.network.log[..] else { panic!("{:?}", sim.network.log) };
    assert_eq!(sent.payload, forwarded.payload);
    assert_eq!(sim[HUB].inbound_sas(), 2);
    let stolen = Datagram { source: victim(), ..sent.clone() };
    assert_dropped_silently(&mut sim, stolen, DropReason::NoPermission);
}

#[test]
fn a_spent_quota_stops_the_data_outlasts_a_reboot_and_comes_back_with_time() {
    let mut sim = quiet(Service::Relay, [Site::RandomisingNat; 2]);
    sim.reconfigure(HUB, |config| config.relay_quota = Some(50_000));
    let burst = |sim: &mut Sim| {
        sim.establish(A, B);
        let before = sim[B].delivered.len();
        (0..100).for_each(|_| _ = sim.send_sized(A, B, 964));
        sim.run_for(millis(100));
        sim[B].delivered.len() - before
    };
    assert_eq!(burst(&mut sim), 49);
    assert!(sim[HUB].drops.contains(&DropReason::QuotaSpent));
    [A, B].into_iter().for_each(|host| sim.reboot(host));
    sim.run_for(secs(2));
    assert_eq!(burst(&mut sim), 0);
    sim.run_for(secs(43_200));
    assert!((20..=25).contains(&burst(&mut sim)));
}

#[test]
fn each_client_has_its_count_of_relayed_bytes_which_outlasts_its_registration() {
    let mut sim = quiet(Service::Relay, [Site::RandomisingNat; 2]);
    sim.reconfigure(HUB, |config| config.relay_quota = None);
    sim.establish(A, B);
    assert!(sim.traffic_flows(A, B, millis(100)));
    for (client, hub) in [A, B].map(|host| (&sim[host], &sim[HUB])) {
        let [own, at_hub] =
            [client.endpoint.registration(hub.hit), hub.endpoint.client_registration(client.hit)]
                .map(|it| it.map(|it| (it.service, it.reflexive, it.relayed)).unwrap());
        assert_eq!(own, at_hub);
    }
    [A, B].into_iter().for_each(|host| sim.command(host, HUB, Endpoint::remove_peer));
    sim.run_for(secs(1));
    assert_eq!(sim[HUB].endpoint.client_registration(sim[A].hit), None);
    let now = sim.now;
    let counters = sim[HUB].tunnel.counters(now);
    assert!(counters.relayed.bytes > 0);
    assert_eq!(counters.relayed_by_client.values().sum::<u64>(), counters.relayed.bytes);
}

#[test]
fn a_flood_of_i1s_reaches_a_client_at_a_bounded_rate() {
    for (sources, expected) in [(1, 50), (200, 100)] {
        let mut sim = quiet(Service::Relay, [Site::Open; 2]);
        let source = |number: u32| SocketAddr::from(([192, 0, 2, (number % sources) as u8], 53));
        let flood: Vec<_> =
            (0..1000).map(|number| datagram(&sim, source(number), HUB, &i1(sim[B].hit))).collect();
        assert_eq!(
            flood.into_iter().filter(|i1| sim.deliver(i1.clone()).is_ok()).count(),
            expected
        );
    }
}

#[test]
fn one_network_draws_a_bounded_number_of_r1s_from_all_clients_together() {
    for service in [Service::Rendezvous, Service::Relay] {
        let mut sim = Sim::with_hub(1);
        let clients: Vec<_> = (0..20).map(|_| sim.add_host(hip_testkit::sim::config())).collect();
        clients.iter().for_each(|&client| sim.register(client, HUB, service));
        let mut passes = |source: [u8; 4], client: usize| {
            sim.deliver(datagram(&sim, (source, 53).into(), HUB, &i1(sim[client].hit))).is_ok()
        };
        let flood = (0..40).flat_map(|host| clients.iter().map(move |&client| (host, client)));
        assert_eq!(flood.filter(|&(host, client)| passes([192, 0, 2, host], client)).count(), 500);
        assert!(passes([198, 51, 100, 1], clients[0]));
    }
}

/// A relayed pair, and its ESP to the relayed address and from the client.
fn relayed_esp(relay_first: bool) -> (Sim, [Datagram; 2]) {
    let mut sim = quiet(Service::Relay, [Site::RandomisingNat; 2]);
    sim.reconfigure(A, |config| config.relay_first = relay_first);
    sim.establish(A, B);
    sim.run_for(millis(900));
    let seen = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
    let (hub, arrivals) = (sim[HUB].socket().ip(), seen.clone());
    sim.network.lose_all(move |datagram| {
        arrivals.borrow_mut().extend((datagram.destination.ip() == hub).then(|| datagram.clone()));
        false
    });
    assert!(sim.traffic_flows(A, B, millis(30)));
    sim.network.filter = None;
    let mut esp: [Datagram; 2] = seen.take().try_into().unwrap();
    esp.sort_by_key(|datagram| std::cmp::Reverse(datagram.destination.port()));
    (sim, esp)
}

#[test]
fn i1s_from_a_permitted_address_are_limited_like_any() {
    let (mut sim, [from_peer, _]) = relayed_esp(false);
    let client = [A, B].into_iter().find(|&host| {
        let registration = sim[host].endpoint.registration(sim[HUB].hit).unwrap();
        registration.relayed == Some(from_peer.destination)
    });
    let i1 = datagram(&sim, from_peer.source, HUB, &i1(sim[client.unwrap()].hit));
    assert_eq!((0..400).filter(|_| sim.deliver(i1.clone()).is_ok()).count(), 50);
}

#[test]
fn relaying_ends_with_the_permission_the_registration_or_the_association() {
    let endings: [fn(&mut Sim); 3] = [
        |sim| {
            sim.network.lose_all(|datagram| {
                datagram.packet().is_some_and(|packet| packet.require::<PeerPermission>().is_ok())
            });
            sim.run_for(secs(298));
            assert_eq!(sim[HUB].drops, []);
        },
        |sim| [A, B].into_iter().for_each(|host| sim.introduce(host, HUB, |_| {})),
        |sim| [A, B].into_iter().for_each(|host| sim.command(host, HUB, Endpoint::remove_peer)),
    ];
    for (end, relay_first) in endings.into_iter().flat_map(|end| [(end, false), (end, true)]) {
        let (mut sim, esp) = relayed_esp(relay_first);
        assert_eq!(esp.clone().map(|esp| sim.deliver(esp)), [Ok(()); 2]);
        end(&mut sim);
        sim.run_for(secs(2));
        for esp in esp {
            assert_dropped_silently(&mut sim, esp, DropReason::NoPermission);
        }
    }
}

#[test]
fn a_permission_from_a_host_without_a_data_relay_is_dropped() {
    let mut sim = quiet(Service::Rendezvous, [Site::Open; 2]);
    let permission =
        Permission { relayed: victim(), peer: victim(), outbound_spi: 998, inbound_spi: 999 };
    let update = Forger::new(&sim, A, HUB).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(50)).push(&PeerPermission(vec![permission]));
    });
    assert_dropped_silently(&mut sim, update, DropReason::NotRegistered);
}

#[test]
fn the_relay_drops_r1_and_i2_without_a_mode_and_checks_at_its_own_port() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    let i2 = Builder::new(PacketType::I2, stranger(), sim[B].hit);
    let mut r1 = Builder::new(PacketType::R1, sim[B].hit, stranger());
    let mut check = Builder::new(PacketType::UPDATE, stranger(), sim[B].hit);
    for (source, packet, reason) in [
        (victim(), &i2, DropReason::NoCommonNatMode),
        (sim[B].socket(), r1.push(&RelayTo(victim())), DropReason::NoCommonNatMode),
        (victim(), check.push(&CandidatePriority(1)), DropReason::NoPermission),
    ] {
        let packet = datagram(&sim, source, HUB, packet);
        assert_dropped_silently(&mut sim, packet, reason);
    }
}

#[test]
fn a_relayed_address_takes_packets_from_another_relay_and_is_the_source_of_the_answer() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    let relayed = sim[B].endpoint.registration(sim[HUB].hit).unwrap().relayed.unwrap();
    let i1 = datagram(&sim, victim(), HUB, i1(sim[B].hit).push(&RelayTo(relayed)));
    sim.deliver(Datagram { destination: relayed, ..i1 }).unwrap();
    sim.run_for(millis(20));
    let answer = sim.network.sent(PacketType::R1).pop().unwrap();
    assert_eq!((answer.source, answer.destination), (relayed, victim()));
}

#[test]
fn clients_that_share_a_relayed_port_are_told_apart() {
    let mut sim = Sim::with_hub(1);
    sim.reconfigure(HUB, |config| config.relay_ports.truncate(1));
    let third = sim.add_host(hip_testkit::sim::config());
    for host in [A, B, third] {
        sim.move_to_site(host, Site::RandomisingNat);
        sim.register(host, HUB, Service::Relay);
    }
    for host in [B, third] {
        sim.introduce_via(A, host, &[HUB]);
        sim.introduce_via(host, A, &[HUB]);
        sim.establish(A, host);
    }
    assert!(sim.traffic_flows(A, B, millis(30)) && sim.traffic_flows(A, third, millis(30)));
}

#[test]
fn a_replayed_keepalive_draws_no_check_that_could_move_a_client() {
    let mut sim = quiet(Service::Relay, [Site::Open; 2]);
    sim.run_for(secs(20));
    let keepalive = sim.network.sent(PacketType::NOTIFY).remove(0);
    sim.deliver(Datagram { source: victim(), ..keepalive }).ok();
    sim.run_for(secs(5));
    let drawn = sim.network.log.iter().filter(|datagram| datagram.destination == victim());
    assert_eq!(drawn.map(Datagram::kind).collect::<Vec<_>>(), [Some(PacketType::NOTIFY)]);
}

#[test]
fn one_stranger_cannot_use_up_the_share_of_a_client() {
    let mut sim = quiet(Service::Relay, [Site::RandomisingNat; 2]);
    let junk = [i1(sim[B].hit), Builder::new(PacketType::UPDATE, stranger(), sim[B].hit)];
    for step in 0..400 {
        if step == 250 {
            sim.connect(A, B);
        }
        for packet in junk.iter().cycle().take(20) {
            sim.deliver(datagram(&sim, victim(), HUB, packet)).ok();
        }
        sim.run_for(millis(10));
    }
    assert!(sim.status(A, B).is_some());
}
