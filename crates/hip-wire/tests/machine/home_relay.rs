//! A relay behind a port forward, on a router that does not hairpin, with [`A`] on the same LAN.

use std::net::SocketAddr;

use hip_testkit::sim::{A, B, HUB, Nat, Sim, Site, millis, secs};
use hip_wire::{Event, Service, UDP_PORT};

const ROUTER: &str = "198.51.100.1";
const LAN: [&str; 2] = ["192.168.77.2", "192.168.77.10"];

/// [`B`] is at `site`. Each host knows the relay only by the address that works from where it is.
fn home(site: Site, clients: &[usize]) -> Sim {
    let mut sim = Sim::with_hub(1);
    let mut router = Nat::new(LAN[0], ROUTER);
    router.inside.push(LAN[1].parse().unwrap());
    router.forward = Some((UDP_PORT..=10599, LAN[1].parse().unwrap()));
    sim.network.nats.push(router);
    sim.set_addresses(A, &LAN[..1]);
    sim.set_addresses(HUB, &LAN[1..]);
    sim.move_to_site(B, site);
    for (host, peer, relay) in [(A, B, LAN[1]), (B, A, ROUTER)] {
        let relay = vec![SocketAddr::new(relay.parse().unwrap(), UDP_PORT)];
        sim.introduce(host, peer, |peer| (peer.addresses, peer.servers) = (vec![], relay.clone()));
        if clients.contains(&host) {
            sim.introduce(host, HUB, |hub| {
                (hub.addresses, hub.register) = (relay, Some(Service::Relay))
            });
            assert!(sim.run_until(secs(5), |sim| sim.is_registered(host, HUB)));
        }
    }
    sim
}

#[test]
fn data_flows_whoever_begins_and_outlasts_idleness_and_a_move() {
    for (initiator, responder) in [(A, B), (B, A)] {
        for clients in [&[A, B][..], &[responder]] {
            for site in Site::ALL {
                let case = format!("{initiator} begins, {clients:?} are clients, {site:?}");
                let mut sim = home(site, clients);
                let message = sim.send(initiator, responder);
                let has_arrived = |sim: &Sim| sim[responder].delivered.contains(&message);
                assert!(sim.run_until(secs(1), has_arrived), "{case}");
                sim.run_for(secs(400));
                assert!(sim.traffic_flows(A, B, millis(30)), "{case}");

                sim.move_to_site(B, Site::RandomisingNat);
                sim.run_for(secs(2));
                assert!(sim.traffic_flows(A, B, millis(30)), "{case}");
                let b = sim[B].hit;
                let is_new =
                    |it: &Event| matches!(it, Event::Established { peer, .. } if *peer == b);
                assert_eq!(sim[A].count(is_new), 1, "{case}");
            }
        }
    }
}
