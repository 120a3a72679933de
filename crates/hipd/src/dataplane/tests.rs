//! Two tunnels with helpers, on loopback sockets.

use std::net::Ipv4Addr;

use etherparse::PacketBuilder;
use hip_config::Config;
use hip_testkit::lab::wait_for;
use hip_testkit::sim::{A, B, Sim};
use hip_tunnel::Report;

use super::*;

fn output(address: Ipv4Addr, helpers: &Helpers) -> KernelOutput {
    let config = Config { listen: vec![address.into()], raw_ip: false, ..Config::default() };
    let sockets = Sockets::open(&config, 1, &mut Vec::new()).unwrap().remove(0);
    let (links, pool) = (Links::new(Executor::OwnThread, 1, drop).0, WorkerPool::new(1).unwrap().0);
    KernelOutput::new(sockets, links, None, pool, helpers.clone(), tokio_mpsc::channel(1).0)
}

#[test]
fn what_helpers_seal_is_opened_by_helpers() {
    let [.., high, low] = std::process::id().to_be_bytes();
    let addresses = [251, 252].map(|last| Ipv4Addr::new(127, high.clamp(1, 254), low, last));
    let mut sim = Sim::pair(1).with_full_data_path();
    for (host, address) in [A, B].into_iter().zip(addresses) {
        sim.set_addresses(host, &[&address.to_string()]);
    }
    sim.introduce(A, B, |_| {});
    sim.establish(A, B);
    let (helpers, now, mut packet) = (Helpers::new(2), sim.now, Vec::new());
    let ip = PacketBuilder::ipv6(sim[A].hit.octets(), sim[B].hit.octets(), 64);
    ip.udp(1, 2).write(&mut packet, &[7; 1200]).unwrap();

    let [mut sender, mut receiver] = addresses.map(|address| output(address, &helpers));
    let mut reader = SocketReader::new(control_queue::channel().0, helpers);
    sender.pipeline().set_on(true);
    reader.pipeline().set_on(true);
    let (mut sent, mut opened, mut costs) = (0, 0, [Duration::ZERO; 2]);
    wait_for("helpers at both ends", || {
        sender.drain();
        while reader.read(now, 0, &mut sim[B].tunnel, &mut receiver).is_some() {}
        (0..100).for_each(|_| sim[A].tunnel.send(now, &packet, &mut sender));
        sent += 100;
        costs[0] += sender.pipeline().take_cost();
        costs[1] += reader.pipeline().take_cost();
        !costs.contains(&Duration::ZERO)
    });
    sender.drain();
    wait_for("every packet", || {
        reader.read(now, 0, &mut sim[B].tunnel, &mut receiver);
        reader.drain(now, &mut sim[B].tunnel, &mut receiver);
        for report in sim[B].tunnel.take_reports() {
            if let Report::Received(_, traffic, _) = report {
                opened += traffic.packets;
            }
        }
        opened == sent
    });
    assert_eq!(sim[B].tunnel.counters(now).inbound_drops.iter().count(), 0);
}
