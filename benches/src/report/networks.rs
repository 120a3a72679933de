//! A large network: a real hub, some real members, and a simulated crowd.

use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hip_node::simulation::Replicas;
use hip_testkit::lab::hub::{HUB_ADDRESS, HubTopology, Site};
use hip_testkit::lab::{self, Host};
use hip_wire::UDP_PORT;

use crate::figure::Report;
use crate::members::{Crowd, Member};
use crate::{HERE, Plan, measure};

/// One thread solves the puzzles of a whole crowd, so they must not follow the load.
const HUB_SETTINGS: &str = "crypto.puzzle = 10";
const NETWORK: &str = "fleet";
const PATIENCE: Duration = Duration::from_secs(180);
const PORT: u16 = 4000;
/// Between the datagrams that the host to be removed sends to each real member.
const INTERVAL: Duration = Duration::from_millis(50);
pub(crate) const JOINS: [&str; 2] = ["port-preserving NATs", "port-randomising NATs"];
const NATS: [Site; 2] = [Site::PreservingNat, Site::RandomisingNat];
const LARGE: &str = "with the crowd";
pub(crate) const CUTS: [&str; 2] = ["the last real member's cut", "the last simulated one's patch"];
pub(crate) const RESTARTS: [&str; 2] = ["after SIGTERM", "after SIGKILL"];
pub(crate) const MEAN: &str = "the mean";
pub(crate) const DIRECTORY: &str = "the directory at a member";
pub(crate) const HUB: &str = "the hub's peak";

struct Fleet {
    net: HubTopology,
    daemons: Vec<Host>,
    crowd: Crowd,
    token: String,
}

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let count = if plan.is_quick { 2 } else { 50 };
    describe(report, plan.crowd, count);
    for (row, site) in (0..plan.rounds).flat_map(|_| JOINS.into_iter().zip(NATS)) {
        let mut net = HubTopology::new([site; 2]);
        let token = start_hub(&mut net.hub, "")?;
        [&mut net.a, &mut net.b].into_iter().for_each(|host| host.start(""));
        join(&net.a, &token)?;
        report.add("network-join", row, HERE, [join_and_ping(&net.b, &token, &net.a)?]);
    }

    let mut net = HubTopology::empty();
    let token = start_hub(&mut net.hub, HUB_SETTINGS)?;
    let daemons = (0..count).map(|n| start_daemon(&net, n, &token)).collect::<Result<Vec<_>>>()?;
    let before = resident(&daemons)?;

    net.hub.stop();
    let members = (0..plan.crowd).map(Member::new).collect::<Result<Vec<_>>>()?;
    let hits: Vec<_> = members.iter().map(Member::hit).collect();
    let replicas = Replicas::enlist(&net.hub.path("identity.pem.networks"), NETWORK, &hits)?;
    net.hub.reboot();
    lab::host_many_addresses(&net.internet, &net.hub, "203.0.113.1");
    let hub = (net.hub.hit, SocketAddr::new(HUB_ADDRESS.parse()?, UDP_PORT));
    let crowd = Crowd::start(&net.internet, hub, members, replicas)?;
    let mut fleet = Fleet { net, daemons, crowd, token };
    fleet.wait_for_all(&[])?;
    fleet.wait_until_in_step()?;

    for round in 0..plan.rounds.min(3) {
        for (row, site) in JOINS.into_iter().zip(NATS).take(if plan.is_quick { 1 } else { 2 }) {
            let [a, b] =
                ["a", "b"].map(|end| fleet.add_host(&format!("{end}{round}-{}", site as u8), site));
            join(&a, &fleet.token)?;
            fleet.wait_until_in_step()?;
            report.add("network-join", row, LARGE, [join_and_ping(&b, &fleet.token, &a)?]);
            fleet.wait_until_in_step()?;
            if site == Site::PreservingNat {
                fleet.remove(report, &b)?;
            }
        }
        fleet.change(report, &format!("rule add board-1 board-2 tcp/{}", 22 + round))?;
    }
    let growth = resident(&fleet.daemons)?.into_iter().zip(before).map(|(now, then)| now - then);
    report.add("network-memory", DIRECTORY, HERE, growth);
    let held = fleet.daemons.iter().map(|host| host.metric("hipd_associations") as f64);
    report.add("network-associations", "a real member", HERE, held);
    fleet.note_peak(report, HUB)?;

    // Members take a quarter of a minute or more to notice a crash.
    let ends = RESTARTS.into_iter().zip([Host::stop, Host::kill]);
    for (row, end) in ends.take(if plan.is_quick { 1 } else { 2 }) {
        let before: Vec<_> = fleet.associations().collect();
        let start = Instant::now();
        end(&mut fleet.net.hub);
        fleet.net.hub.reboot();
        fleet.wait_for_all(&before)?;
        report.add("network-restart", row, HERE, [start.elapsed().as_secs_f64()]);
        fleet.note_peak(report, HUB)?;
        let all = before.len() as u64;
        wait_for("the hub's count", INTERVAL, || fleet.net.hub.metric("hipd_clients") == all)?;
    }
    // Each of these answers has an entry for every member.
    for command in ["metrics", "member list", "status"] {
        ctl(&fleet.net.hub, command)?;
        fleet.note_peak(report, &format!("the same after `{command}`"))?;
    }
    Ok(())
}

fn describe(report: &mut Report, crowd: u64, daemons: u32) {
    let title = format!("Memory with {crowd} simulated and {daemons} real members");
    let figures = [
        (
            "network-join",
            "From `join` to a ping",
            "ms",
            "From the start of hipctl to the end of one ping of the member that joined before. Each is behind a NAT. The first column has no other members.",
        ),
        (
            "network-cut",
            "From `member remove` to the cut",
            "ms",
            "The removed host does not hear the hub, and sends each real member a datagram every 50 ms. The cut is the end of the last interval in which one arrived.",
        ),
        (
            "network-change",
            "A change's traffic for each member",
            "bytes",
            "All IP packets to and from a simulated member, with any keepalives, until a second after the last member has the change.",
        ),
        (
            "network-memory",
            &*title,
            "MiB",
            "For a real member, the growth of its resident size from before the crowd was added to after all changes.",
        ),
        (
            "network-associations",
            "Associations in a network",
            "associations",
            "When the hosts that it has talked to are gone.",
        ),
        (
            "network-restart",
            "Until all members are back",
            "s",
            "From the signal to the hub until every member has a new association, and every simulated one its registration.",
        ),
    ];
    for (id, title, unit, method) in figures {
        report.figure(id, title, unit, method);
    }
}

fn ctl(host: &Host, command: &str) -> Result<String> {
    let outcome = host.ctl(command);
    ensure!(outcome.code == Some(0), "hipctl failed at {}: {}", host.name, outcome.stderr);
    Ok(outcome.stdout)
}

fn serial(host: &Host) -> Result<u64> {
    host.json("network list")["networks"][0]["serial"].as_u64().context("it has no directory")
}

fn resident(hosts: &[Host]) -> Result<Vec<f64>> {
    hosts.iter().map(|host| measure::memory_mib(host.daemon().id(), "VmRSS:")).collect()
}

fn wait_for(what: &str, pause: Duration, mut is_done: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !is_done() {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(pause);
    }
    Ok(())
}

/// A member with no NAT.
fn start_daemon(net: &HubTopology, number: u32, token: &str) -> Result<Host> {
    let mut host = Host::new(&format!("m{number}"));
    let [router, own] = [1, 2].map(|last| format!("10.0.{number}.{last}"));
    let link = format!("to-{}", host.name);
    lab::cable(
        (&host, "eth0", &[&format!("{own}/24")]),
        (&net.internet, &link, &[&format!("{router}/24")]),
    );
    host.sh(&format!("ip route add default via {router}"));
    host.start("");
    join(&host, token).map(|()| host)
}

/// Gives a token.
fn start_hub(hub: &mut Host, settings: &str) -> Result<String> {
    hub.start(settings);
    ctl(hub, &format!("network create {NETWORK} {HUB_ADDRESS} --name hub"))?;
    Ok(ctl(hub, "invite --uses 100")?.trim().into())
}

fn join(host: &Host, token: &str) -> Result<()> {
    ctl(host, &format!("join {token} --name {}", host.name)).map(drop)
}

/// In milliseconds.
fn join_and_ping(host: &Host, token: &str, member: &Host) -> Result<f64> {
    let start = Instant::now();
    join(host, token)?;
    measure::round_trips(host, &member.hit.to_string(), 64, 1)?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

impl Fleet {
    /// For each member, the number of its last association with the hub. A simulated member's counts
    /// once it is registered.
    fn associations(&self) -> impl Iterator<Item = u64> {
        let count = |host: &Host| {
            let is_with_hub =
                |line: &&str| line.contains("established") && line.contains(HUB_ADDRESS);
            host.daemon().output().lines().filter(is_with_hub).count() as u64
        };
        self.crowd.each(|it| &it.registered_in).chain(self.daemons.iter().map(count))
    }

    /// Until each member is in a later association than this, or else in any.
    fn wait_for_all(&self, before: &[u64]) -> Result<()> {
        wait_for("the members", INTERVAL, || {
            self.associations().enumerate().all(|(at, now)| now > *before.get(at).unwrap_or(&0))
        })
    }

    fn note_peak(&self, report: &mut Report, row: &str) -> Result<()> {
        let peak = measure::memory_mib(self.net.hub.daemon().id(), "VmHWM:")?;
        report.add("network-memory", row, HERE, [peak]);
        Ok(())
    }

    fn wait_for_crowd(&self, serial: u64) -> Result<()> {
        let has_it = || self.crowd.each(|it| &it.serial).all(|held| held >= serial);
        wait_for("the crowd's directory", Duration::from_millis(5), has_it)
    }

    fn wait_until_in_step(&self) -> Result<()> {
        let latest = serial(&self.net.hub)?;
        self.wait_for_crowd(latest)?;
        self.daemons.iter().try_for_each(|host| {
            wait_for("the directory", INTERVAL, || serial(host).is_ok_and(|it| it == latest))
        })
    }

    fn add_host(&mut self, name: &str, site: Site) -> Host {
        let (mut host, site) = (Host::new(name), self.net.add_site(site));
        self.net.attach(&host, site, 2);
        host.start("");
        host
    }

    fn change(&self, report: &mut Report, command: &str) -> Result<()> {
        let before: Vec<_> = self.crowd.each(|it| &it.bytes).collect();
        ctl(&self.net.hub, command)?;
        self.wait_for_crowd(serial(&self.net.hub)?)?;
        // An answer that was lost is asked for again by then.
        sleep(Duration::from_secs(1));
        let bytes = self.crowd.each(|it| &it.bytes).zip(before).map(|(now, then)| now - then);
        let bytes: Vec<_> = bytes.map(|bytes| bytes as f64).collect();
        report.add("network-change", MEAN, HERE, [bytes.iter().sum::<f64>() / bytes.len() as f64]);
        report.add("network-change", "the most", HERE, bytes.into_iter().reduce(f64::max));
        self.wait_until_in_step()
    }

    /// Removes a host while it sends to every real member.
    fn remove(&self, report: &mut Report, host: &Host) -> Result<()> {
        let bind = |host: &Host| {
            let socket = host.enter(|| UdpSocket::bind(("::", PORT)))?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        let (sender, receivers) = (bind(host)?, self.daemons.iter().map(bind));
        let receivers = receivers.collect::<Result<Vec<_>, _>>()?;
        for member in &self.daemons {
            measure::round_trips(host, &member.hit.to_string(), 64, 1)?;
        }
        let (next, is_over) = (serial(&self.net.hub)? + 1, AtomicBool::new(false));
        let is_flowing = AtomicBool::new(false);
        // Gives the time of the last round from which a datagram arrived.
        let send = || {
            let (mut last, begin) = (None, Instant::now());
            while !is_over.load(Relaxed) && begin.elapsed() < PATIENCE {
                for member in &self.daemons {
                    sender.send_to(&[0], member.at_hit(PORT)).ok();
                }
                sleep(INTERVAL);
                for receiver in &receivers {
                    while receiver.recv(&mut [0]).is_ok() {
                        last = Some(Instant::now());
                        is_flowing.store(true, Relaxed);
                    }
                }
            }
            last
        };
        host.nft(&format!(
            "table ip deaf {{ chain input {{ type filter hook input priority 0; ip saddr {HUB_ADDRESS} drop; }}; }}"
        ));
        let (times, last) = std::thread::scope(|scope| {
            let sending = scope.spawn(send);
            let times = (|| {
                wait_for("the datagrams", INTERVAL, || is_flowing.load(Relaxed))?;
                let start = Instant::now();
                ctl(&self.net.hub, &format!("member remove {}", host.name))?;
                self.wait_for_crowd(next)?;
                let patched = start.elapsed();
                // Asking the real members would slow them down.
                sleep(10 * INTERVAL);
                self.wait_until_in_step().map(|()| (start, patched))
            })();
            is_over.store(true, Relaxed);
            (times, sending.join().expect("the sender ends"))
        });
        let ((start, patched), last) = (times?, last.context("no datagram arrived")?);
        for (row, time) in CUTS.into_iter().zip([last - start, patched]) {
            report.add("network-cut", row, HERE, [time.as_secs_f64() * 1e3]);
        }
        Ok(())
    }
}
