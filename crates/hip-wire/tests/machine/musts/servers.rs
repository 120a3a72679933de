//! The bounds that a rendezvous or relay server keeps (RFC 8003, RFC 8004, RFC 9028 §4.1).

use hip_testkit::flood;
use hip_testkit::sim::{A, B, Datagram, Forger, HUB, Sim, Site, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::codec::param::*;
use hip_wire::{DropReason, Endpoint, RegType, Service};

use super::outcome;

fn registered(service: Service) -> Sim {
    let mut sim = Sim::with_hub(1);
    sim.register(A, HUB, service);
    sim.run_for(secs(1));
    sim
}

/// An I1 for [`A`] that a stranger sends to the server.
fn i1_from(sim: &Sim, source: [u8; 4]) -> Datagram {
    let payload = flood::i1(sim[B].hit, sim[A].hit);
    Datagram { source: (source, 7).into(), payload, ..sim.network.log[0].clone() }
}

#[test]
fn a_server_reads_four_requests_and_no_more() {
    let mut sim = registered(Service::Relay);
    let update = Forger::new(&sim, A, HUB).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(50));
        (201..=205)
            .for_each(|kind| _ = update.push(&RegRequest(RegLifetime(120), vec![RegType(kind)])));
    });
    let (_, answers) = outcome(&mut sim, update);
    let refused = answers[0].packet().unwrap().all::<RegFailed>().flatten();
    assert!(refused.flat_map(|failed| failed.1).eq((201..=204).map(RegType)));
}

#[test]
fn i1s_for_one_client_are_limited_even_if_each_comes_from_another_network() {
    for service in [Service::Rendezvous, Service::Relay] {
        let mut sim = registered(service);
        let forwarded =
            (0..=255).filter(|&network| sim.deliver(i1_from(&sim, [100, 64, network, 1])).is_ok());
        assert_eq!(forwarded.count(), 100, "{service}");
    }
}

#[test]
fn a_relay_says_where_it_sees_its_client_also_in_a_repeated_answer() {
    let mut sim = registered(Service::Relay);
    let update =
        Forger::new(&sim, A, HUB).packet(PacketType::UPDATE, |update| _ = update.push(&Seq(50)));
    sim.deliver(update.clone()).unwrap();
    let source = "203.0.113.7:7".parse().unwrap();
    let (_, answers) = outcome(&mut sim, Datagram { source, ..update });
    assert_eq!(answers[0].packet().unwrap().require(), Ok(RegFrom(source)));
}

/// [`A`] lets its relay forward one peer's ESP, and never renews that. Returns such a packet.
fn permitted() -> (Sim, Datagram) {
    let mut sim = Sim::with_hub(1);
    sim.move_to_site(A, Site::Open);
    sim.register(A, HUB, Service::Relay);
    let relayed = sim[A].endpoint.registration(sim[HUB].hit).unwrap().relayed.unwrap();
    let i1 = Datagram { destination: relayed, ..i1_from(&sim, [192, 0, 2, 9]) };
    sim.deliver(i1.clone()).unwrap();
    let permission =
        Permission { relayed, peer: i1.source, outbound_spi: 999, inbound_spi: 0x0707_0707 };
    // The id leaves the client's own UPDATEs inside the window.
    let update = Forger::new(&sim, A, HUB).packet(PacketType::UPDATE, |update| {
        update.push(&Seq(50)).push(&PeerPermission(vec![permission]));
    });
    sim.deliver(update).unwrap();
    (sim, Datagram { is_control: false, payload: vec![7; 100], ..i1 })
}

#[test]
fn relaying_lasts_until_the_permission_the_registration_or_the_association_ends() {
    type Ending = fn(&mut Sim);
    let cases: [(&str, bool, u64, Ending); 4] = [
        ("the permission expires", true, 299, |_| {}),
        ("the registration expires", false, 127, |_| {}),
        ("the client cancels", true, 1, |sim| sim.introduce(A, HUB, |_| {})),
        ("the client closes", true, 1, |sim| sim.command(A, HUB, Endpoint::remove_peer)),
    ];
    for (name, client_stays, lifetime, end) in cases {
        let (mut sim, esp) = permitted();
        sim[A].up = client_stays;
        sim.run_for(secs(lifetime));
        assert_eq!(sim.deliver(esp.clone()), Ok(()), "{name}");
        end(&mut sim);
        sim.run_for(secs(2));
        assert_eq!(sim.deliver(esp), Err(DropReason::NoPermission), "{name}");
    }
}

#[test]
fn a_permission_is_for_its_own_spi() {
    let (mut sim, esp) = permitted();
    let other = Datagram { payload: vec![8; 100], ..esp.clone() };
    assert_eq!([sim.deliver(esp), sim.deliver(other)], [Ok(()), Err(DropReason::NoPermission)]);
}

#[test]
fn the_check_of_a_spare_address_leaves_the_reflexive_one_alone() {
    let mut sim = Sim::with_hub(1);
    sim.move_to_site(A, Site::PreservingNat);
    sim.set_addresses(A, &["192.168.1.2", "198.51.100.7"]);
    sim.register(A, HUB, Service::Relay);
    sim.run_for(secs(1));
    assert!(crate::mobility::locators(&sim, HUB, A).contains(&"198.51.100.7 active".into()));
    let registration = sim[A].endpoint.registration(sim[HUB].hit).unwrap();
    assert_eq!(registration.reflexive, "203.0.113.1:10500".parse().ok());
}
