//! RFC 8004: the server forwards I1 and UPDATE, and everything else goes directly.

use hip_testkit::sim::{A, B, HUB, Sim, Site, millis, secs};
use hip_wire::packet::PacketType;
use hip_wire::param::{RvsFrom, ViaRvs};
use hip_wire::{PathReason, Service, Transport};

fn village() -> Sim {
    Sim::village(1, Service::Rendezvous, [Site::Open; 2])
}

#[test]
fn only_i1_passes_the_server_and_r1_names_it() {
    for transport in [Transport::Udp, Transport::Raw] {
        let mut sim = village();
        let (hub, a) = (sim[HUB].socket(), sim[A].socket());
        sim.introduce(A, B, |peer| {
            (peer.addresses, peer.servers, peer.transport) = (vec![], vec![hub], transport)
        });
        sim.run_for(secs(1));
        sim.network.log.clear();
        sim.establish(A, B);
        let from_hub: Vec<_> =
            sim.network.log.iter().filter(|datagram| datagram.source == hub).collect();
        assert_eq!(from_hub.len(), 1);
        assert_eq!(from_hub[0].packet().unwrap().require(), Ok(RvsFrom(a.ip())));
        let r1 = sim.network.sent(PacketType::R1).remove(0);
        assert_eq!(r1.packet().unwrap().require(), Ok(ViaRvs(vec![hub.ip()])));
        let status = sim.status(A, B).unwrap();
        assert_eq!(
            (status.path_reason, status.path.transport),
            (PathReason::Unassisted, transport)
        );
        assert!(sim.traffic_flows(A, B, millis(10)));
    }
}

#[test]
fn two_hosts_that_move_at_once_find_each_other_with_the_same_keys() {
    let mut sim = village();
    sim.establish(A, B);
    let gap = sim.longest_gap(A, B, secs(5), |sim| {
        sim.settle(A, Site::Open);
        sim.settle(B, Site::Open);
    });
    assert!(gap < millis(600), "{gap:?}");
    assert_eq!(sim.network.sent(PacketType::I2).len(), 3);
    assert!(sim.traffic_flows(A, B, millis(10)));
}

#[test]
fn either_of_two_servers_is_enough() {
    for service in [Service::Rendezvous, Service::Relay] {
        for down in [HUB, HUB + 1] {
            let mut sim = Sim::village(1, service, [Site::Open; 2]);
            let second = sim.add_host(sim[HUB].config());
            sim.register(B, second, service);
            sim.introduce_via(A, B, &[HUB, second]);
            sim[down].up = false;
            let message = sim.send(A, B);
            assert!(sim.run_until(millis(300), |sim| sim[B].delivered.contains(&message)));
        }
    }
}
