//! RFC 8004: the server forwards I1 and UPDATE, and everything else goes directly.

use hip_crypto::DefaultProvider;
use hip_testkit::sim::{A, B, Datagram, Forger, HUB, Sim, Site, millis, secs};
use hip_wire::codec::packet::{self, Builder, PacketType};
use hip_wire::codec::param::{Ack, DhGroupList, ParamType, RvsFrom, Seq, ViaRvs};
use hip_wire::crypto::Provider;
use hip_wire::{DhGroup, DropReason, PathReason, Service, Transport};

fn via_hub() -> Sim {
    Sim::via_hub(1, Service::Rendezvous, [Site::Open; 2])
}

#[test]
fn only_i1_passes_the_server_and_r1_names_it() {
    for transport in [Transport::Udp, Transport::Raw] {
        let mut sim = via_hub();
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
    let mut sim = via_hub();
    sim.establish(A, B);
    let gap = sim.longest_gap(A, B, secs(5), |sim| {
        sim.move_to_site(A, Site::Open);
        sim.move_to_site(B, Site::Open);
    });
    assert!(gap < millis(600), "{gap:?}");
    assert_eq!(sim.network.sent(PacketType::I2).len(), 3);
    assert!(sim.traffic_flows(A, B, millis(10)));
}

#[test]
fn either_of_two_servers_is_enough() {
    for service in [Service::Rendezvous, Service::Relay] {
        for down in [HUB, HUB + 1] {
            let mut sim = Sim::via_hub(1, service, [Site::Open; 2]);
            let second = sim.add_host(sim[HUB].config());
            sim.register(B, second, service);
            sim.introduce_via(A, B, &[HUB, second]);
            sim[down].up = false;
            let message = sim.send(A, B);
            assert!(sim.run_until(millis(300), |sim| sim[B].delivered.contains(&message)));
        }
    }
}

#[test]
fn the_answer_to_a_forwarded_update_names_the_server() {
    let mut sim = via_hub();
    sim.establish(A, B);
    sim.run_for(secs(1));
    sim.network.log.clear();
    [A, B].into_iter().for_each(|host| sim.move_to_site(host, Site::Open));
    sim.run_for(secs(1));
    let updates = || sim.network.log.iter().filter_map(Datagram::packet);
    let forwarded = updates().find(|update| update.require::<RvsFrom>().is_ok()).unwrap();
    let ack = Ok(Ack(vec![forwarded.require::<Seq>().unwrap().0]));
    let answer = updates().find(|it| {
        it.receiver() == forwarded.sender()
            && it.sender() == forwarded.receiver()
            && it.require() == ack
    });
    assert_eq!(answer.unwrap().require(), Ok(ViaRvs(vec![sim[HUB].socket().ip()])));
}

#[test]
fn a_client_on_raw_ip_gets_i1_with_a_new_checksum() {
    let mut sim = via_hub();
    let hub = sim[HUB].socket();
    sim.introduce(B, HUB, |peer| {
        (peer.register, peer.transport) = (Some(Service::Rendezvous), Transport::Raw)
    });
    sim.introduce(A, B, |peer| {
        (peer.addresses, peer.servers, peer.transport) = (vec![], vec![hub], Transport::Raw)
    });
    sim.run_for(secs(5));
    sim.establish(A, B);
    let forwarded = sim.network.sent(PacketType::I1).pop().unwrap();
    let (source, i1) = (forwarded.source.ip(), forwarded.packet().unwrap());
    assert_eq!((source, forwarded.transport), (hub.ip(), Transport::Raw));
    assert_eq!(i1.checksum(), packet::checksum(source, sim[B].socket().ip(), i1.bytes()));
}

#[test]
fn an_i1_without_from_is_answered_only_if_its_mac_is_the_servers() {
    let mut sim = Sim::with_hub(1);
    sim.register(B, HUB, Service::Rendezvous);
    let keymat = Forger::new(&sim, HUB, B).keymat;
    let hash = DefaultProvider.hash(sim[HUB].hit.suite()).unwrap();
    let key = keymat.draw(0, (16, hash.output_len()), sim[HUB].hit).unwrap().1;
    let mut i1 = Builder::new(PacketType::I1, sim[A].hit, sim[B].hit);
    let right =
        hash.hmac(key.expose(), &[&i1.push(&DhGroupList(vec![DhGroup::P256])).finish().unwrap()]);
    for (mac, verdict) in [(vec![7; right.len()], Err(DropReason::ForgedOrigin)), (right, Ok(()))] {
        let packet = i1.clone().push_raw(ParamType::RVS_HMAC, &mac).finish().unwrap();
        let (source, destination) = (sim[A].socket(), sim[B].socket());
        let datagram = Datagram { source, destination, ..sim.network.log[0].with_packet(&packet) };
        assert_eq!(sim.deliver(datagram), verdict);
    }
}
