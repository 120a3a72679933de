//! Many peers at once: what each costs, how fast they are let in, and how the threads share them.

use std::net::{SocketAddr, UdpSocket};

use anyhow::{Result, ensure};
use hip_testkit::lab::hub::{HUB_ADDRESS, HubTopology};
use hip_testkit::lab::peer_pool::PeerPool;
use hip_testkit::lab::{self, Host};
use hip_wire::{Event, Instant, PeerConfig, PostQuantum, Service, UDP_PORT};

use crate::figure::Report;
use crate::programs::Build;
use crate::tunnel::{Kind, Tunnel};
use crate::{HERE, Plan, measure, programs};

/// So many hosts connect at a time.
const BATCH: u64 = 100;
const PAIR: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
/// One thread solves the puzzles of a whole crowd, so they must not follow the load.
const OPEN: &str = "accept = 'any'\ncrypto.puzzle = 10";
const BUSY_PEERS: usize = 4;
pub(crate) const CLASSICAL_KEYS: &str = "classical keys";
pub(crate) const ALONE: &str = "with none";
pub(crate) const CROWDED: &str = "with the idle associations";
pub(crate) const EACH_ASSOCIATION: &str = "each idle association";

/// Has hosts at `site`, whose address is `gateway`, connect to `server` and then fall silent.
///
/// Keep the sockets that it returns: a closed port would tell the server that its hosts are gone.
fn admit_crowd(
    site: &Host,
    server: &Host,
    [gateway, address]: [&str; 2],
    count: u64,
    mut peer: PeerConfig,
) -> Result<Vec<UdpSocket>> {
    (peer.addresses, peer.persistent) = (vec![SocketAddr::new(address.parse()?, UDP_PORT)], true);
    let mut sockets = Vec::new();
    lab::host_many_addresses(site, server, gateway);
    for first in (0..count).step_by(BATCH as usize) {
        let source = lab::many_addresses((first / BATCH) as u32 + 1);
        let socket = site.enter(|| UdpSocket::bind((source, 0)))?;
        sockets.push(socket.try_clone()?);
        let mut crowd = PeerPool::new(socket, first..count.min(first + BATCH));
        crowd.for_each(|endpoint| _ = endpoint.set_peer(Instant::ZERO, server.hit, peer.clone()));
        crowd.serve_until(|event| matches!(event, Event::Established { .. }));
    }
    let held =
        server.metric(if peer.register.is_some() { "hipd_clients" } else { "hipd_associations" });
    ensure!(held >= count, "only {held} of {count} hosts were held at once; try a smaller --crowd");
    Ok(sockets)
}

pub(crate) fn idle_associations(plan: &Plan, report: &mut Report) -> Result<()> {
    let kind = Kind::hip(OPEN);
    let [alone, crowded] = [(); 2].map(|()| Tunnel::up(&kind, true));
    let (count, daemon) = (plan.crowd, crowded.server.daemon().id());
    let before = measure::memory_mib(daemon, "VmRSS:")?;
    let _sockets =
        admit_crowd(&crowded.client, &crowded.server, PAIR, count, PeerConfig::default())?;
    let each = (measure::memory_mib(daemon, "VmRSS:")? - before) * 1024.0 / count as f64;
    let figure = report.figure(
        "crowd-memory",
        &format!("Memory with {count} hosts"),
        "KiB",
        "The growth of the resident size, divided by the hosts.",
    );
    figure.add(EACH_ASSOCIATION, HERE, [each]);

    let figure = report.figure(
        "crowd",
        &format!("TCP to one peer beside {count} idle associations"),
        "Mbit/s",
        "Two pairs of daemons take turns.",
    );
    for (row, Tunnel { client, server, target, .. }) in
        (0..plan.rounds).flat_map(|_| [(ALONE, &alone), (CROWDED, &crowded)])
    {
        figure.add(
            row,
            HERE,
            [measure::tcp(client, server, target, plan.seconds)?.mbit_per_second],
        );
    }
    ensure!(crowded.server.metric("hipd_associations") > count, "some did not stay to the end");
    Ok(())
}

pub(crate) fn registrations(plan: &Plan, report: &mut Report) -> Result<()> {
    let mut topology = HubTopology::empty();
    topology.start_hub(OPEN);
    let mut client = PeerConfig::default();
    client.register = Some(Service::Relay);
    admit_crowd(
        &topology.internet,
        &topology.hub,
        ["203.0.113.1", HUB_ADDRESS],
        plan.crowd,
        client,
    )?;
    let figure =
        report.figure("server", "A relay's memory", "MiB", "The peak of its resident size.");
    figure.add(
        &format!("{} registrations", plan.crowd),
        HERE,
        [measure::memory_mib(topology.hub.daemon().id(), "VmHWM:")?],
    );
    Ok(())
}

pub(crate) fn backends(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "Base exchanges with P-256 for each second of a real daemon's CPU time, with its system calls and its log. The builds take turns.";
    report.figure("backends", "Connections with each backend", "a second", method);
    let in_build =
        |build: &Build| (build.name, build.folder.clone().unwrap_or_default().join("hipd"));
    let mut daemons: Vec<_> = plan.builds.iter().map(in_build).collect();
    for name in [programs::AWS_LC, programs::PORTABLE] {
        match programs::variant(name) {
            Ok(program) => daemons.push((name, program)),
            Err(error) => report.left_out.push(error.to_string()),
        }
    }
    // Each build is measured with classical keys, since a baseline may have no others.
    let classical = daemons.iter().map(|daemon| (daemon, CLASSICAL_KEYS, PostQuantum::Off));
    let hybrid = (!plan.is_quick).then_some((&daemons[0], "hybrid keys", PostQuantum::Require));
    let turns: Vec<_> = classical.chain(hybrid).collect();
    for &((row, program), column, keys) in (0..plan.rounds).flat_map(|_| &turns) {
        let ((site, mut server), count) = (lab::two_hosts(), plan.crowd.min(1000));
        server.configure(OPEN);
        programs::launch(&mut server, program);
        let (mut peer, daemon) = (PeerConfig::default(), [server.daemon().id()]);
        peer.post_quantum = Some(keys);
        let before = measure::cpu_seconds(&daemon)?;
        admit_crowd(&site, &server, PAIR, count, peer)?;
        report.add(
            "backends",
            row,
            column,
            [count as f64 / (measure::cpu_seconds(&daemon)? - before)],
        );
    }
    Ok(())
}

pub(crate) fn threads(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "The sum of four peers' transfers to one daemon. The peers and iperf3 share the cores with it, so it takes many cores to show a gain.";
    report.figure("threads", "TCP from four peers", "Mbit/s", method);
    let (mut server, mut endings) = (Host::new("server"), std::collections::HashSet::new());
    let candidates = (0..100).map(|number| Host::new(&format!("c{number}")));
    // Many peers spread evenly over the threads, so these few are picked to do the same.
    let mut clients: Vec<Host> = candidates
        .filter(|client| endings.insert(usize::from(client.hit.octets()[15]) % BUSY_PEERS))
        .take(BUSY_PEERS)
        .collect();
    for (number, client) in clients.iter().enumerate() {
        lab::cable(
            (client, "eth0", &[&format!("192.0.{number}.2/24")]),
            (&server, &format!("eth{number}"), &[&format!("192.0.{number}.1/24")]),
        );
    }
    for threads in (0..plan.rounds).flat_map(|_| ["1", "auto"]) {
        server.start(&format!("threads = '{threads}'\naccept = 'any'"));
        for (number, client) in clients.iter_mut().enumerate() {
            client.start(&format!(
                "threads = 1\n{}",
                server.as_peer(&[&format!("192.0.{number}.1")])
            ));
        }
        let transfer = |(client, port): (&Host, u16)| {
            let _receiver = measure::iperf_server(&server, port);
            measure::tcp_to(client, &format!("{} --port {port}", server.hit), plan.seconds)
                .map(|tcp| tcp.mbit_per_second)
        };
        let total: Result<f64> = std::thread::scope(|scope| {
            let running: Vec<_> =
                clients.iter().zip(5201..).map(|job| scope.spawn(move || transfer(job))).collect();
            running.into_iter().map(|thread| thread.join().expect("the transfer ends")).sum()
        });
        report.add(
            "threads",
            &format!("threads = {}", server.json("status")["threads"]),
            HERE,
            [total?],
        );
    }
    Ok(())
}
