//! Two tunnels with helpers, on loopback sockets.

use etherparse::PacketBuilder;
use hip_config::Config;
use hip_testkit::lab::{Host, wait_for};
use hip_testkit::sim::{A, B, Sim};
use hip_tunnel::Report;

use super::*;

const ADDRESSES: [&str; 2] = ["127.0.0.1", "127.0.0.2"];

fn output(host: &Host, address: &str, helpers: &Helpers) -> KernelOutput {
    let config = Config { listen: vec![address.parse().unwrap()], ..Config::default() };
    let sockets = host.enter(|| Sockets::open(&config, 1, &mut Vec::new())).unwrap().remove(0);
    let (links, pool) = (Links::new(Executor::OwnThread, 1, drop).0, WorkerPool::new(1).unwrap().0);
    KernelOutput::new(sockets, links, None, pool, helpers.clone(), tokio_mpsc::channel(1).0)
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn what_helpers_seal_is_opened_by_helpers() {
    let (host, mut sim) = (Host::new("a"), Sim::pair(1).with_full_data_path());
    sim.set_addresses(A, &[ADDRESSES[A]]);
    sim.set_addresses(B, &[ADDRESSES[B]]);
    sim.introduce(A, B, |_| {});
    sim.establish(A, B);
    let (helpers, now, mut packet) = (Helpers::new(2), sim.now, Vec::new());
    let ip = PacketBuilder::ipv6(sim[A].hit.octets(), sim[B].hit.octets(), 64);
    ip.udp(1, 2).write(&mut packet, &[7; 1200]).unwrap();

    let [mut sender, mut receiver] = ADDRESSES.map(|address| output(&host, address, &helpers));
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
