//! An access router as a firewall and as a proxy, as in chapter 8 of the thesis.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant as Clock};

use anyhow::{Result, ensure};
use hip_config::policy::{self, List, Subscription};
use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
use hip_testkit::lab::hotspot::{GATEWAY, Hotspot, POOL, WEB, ip};
use hip_testkit::lab::peer_pool::PeerPool;
use hip_testkit::lab::{Host, wait_for};
use hip_wire::codec::packet::{Builder, Packet, PacketType};
use hip_wire::codec::param::{EspInfo, HostId};
use hip_wire::crypto::{Random, Signer};
use hip_wire::{Event, Hit, Instant, PeerConfig, UDP_PORT};
use hipfw::{Inspector, Side, Time};

use crate::contest::{NO_OFFLOADS, OFFLOADS};
use crate::figure::Report;
use crate::{HERE, Plan, measure, tunnel};

pub(crate) const PLAIN: &str = "plain forwarding";
pub(crate) const FIREWALL: &str = "firewall";
const PROXY: &str = "proxy";
pub(crate) const FEW: &str = "10 subscribers";
pub(crate) const MANY: &str = "100,000 subscribers";
pub(crate) const REPORTING: &str = "at the peak, reporting on all";
const METRICS: &str = "127.0.0.1:9000";
const SUBSCRIBERS: u64 = 1000;
/// So many connect from one address, which hipfw's rate limit allows.
const BATCH: u64 = 10;

/// A client that reaches the web server through a router and a gateway.
struct Way {
    hotspot: Hotspot,
    client: Host,
}

impl Way {
    fn up(mode: &str, has_offloads: bool) -> Self {
        let mut hotspot = Hotspot::new(1);
        let mut client = hotspot.client("client", 10);
        hotspot.subscribe(&client);
        hotspot.subscribe(&hotspot.routers[0]);
        let list = hotspot.list_in_file();
        let to_gateway = format!("{}routes = '{}'", hotspot.gateway.as_peer(&GATEWAY[..1]), WEB[0]);
        hotspot.gateway.start(&format!("{POOL}[policy]\n{list}"));
        let router = &mut hotspot.routers[0];
        if mode == FIREWALL {
            router.start_firewall(&format!("clients = 'wlan0'\n{list}"));
        }
        if mode == PROXY {
            router.start(&to_gateway)
        } else {
            client.start(&to_gateway)
        }
        let links = [
            (&client, "wlan0"),
            (&*router, "wlan0"),
            (&*router, "eth0"),
            (&hotspot.gateway, "eth0"),
        ];
        for (host, link) in links.into_iter().filter(|_| !has_offloads) {
            tunnel::disable_offloads(host, link);
        }
        wait_for("the web server", || client.reaches_address(WEB[0]));
        Self { hotspot, client }
    }

    fn tcp(&self, seconds: u32) -> Result<f64> {
        Ok(measure::tcp(&self.client, &self.hotspot.web, WEB[0], seconds)?.mbit_per_second)
    }
}

pub(crate) fn modes(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "From a client through a router and a gateway to a server, all on the same cores. \
                  The client runs hipd, but in proxy mode the router does.";
    report.figure("router", "TCP through an access router", "Mbit/s", method);
    let method = "The time of the router's daemon, on a link shaped to 100 Mbit/s. The kernel's forwarding and filtering \
                  are charged to whoever sends, and show in the rates instead.";
    report.figure("router-cpu", "CPU load during a 30 MB copy", "% of a core", method);
    for (column, has_offloads) in
        [(OFFLOADS, true), (NO_OFFLOADS, false)].into_iter().skip(plan.is_quick.into())
    {
        let ways = [PLAIN, FIREWALL, PROXY].map(|mode| (mode, Way::up(mode, has_offloads)));
        for (mode, way) in (0..plan.rounds).flat_map(|_| &ways) {
            report.add("router", mode, column, [way.tcp(plan.seconds)?]);
        }
        for (mode, Way { hotspot, client }) in
            ways.iter().filter(|(mode, _)| *mode != PLAIN && !has_offloads)
        {
            client.sh("tc qdisc add dev wlan0 root tbf rate 100mbit burst 64k latency 20ms");
            for _ in 0..plan.rounds {
                let daemon = hotspot.routers[0].daemon().id();
                let (before, start) = (measure::cpu_time(daemon)?, Clock::now());
                measure::copy(client, &hotspot.web, WEB[0], 30_000_000)?;
                let share = (measure::cpu_time(daemon)? - before).div_duration_f64(start.elapsed());
                report.add("router-cpu", mode, HERE, [share * 100.0]);
            }
        }
    }
    Ok(())
}

fn random_hits(count: usize) -> Result<Vec<Hit>> {
    let (mut random, mut octets) = (SystemRandom::new()?, "2001:22::".parse::<Hit>()?.octets());
    let next = |_| {
        random.fill(&mut octets[4..]);
        Hit::from_octets(octets)
    };
    Ok((0..count).map(next).collect())
}

fn sign(operator: &Identity, hits: &[Hit]) -> Result<Vec<u8>> {
    policy::sign(
        operator,
        1,
        0..u64::MAX,
        hits.iter().map(|&hit| (hit, Subscription::default())).collect(),
    )
}

pub(crate) fn decisions(plan: &Plan, report: &mut Report) -> Result<()> {
    const PACKETS: usize = 20_000;
    let method = "hipfw's verdict alone, in memory. Each I1 is from another subscriber, so the list is not in the cache; \
                  an I2 adds the checks of its key and signature, and a challenge.";
    let figure = report.figure("decision", "The firewall's time for a packet", "µs", method);
    let mut random = SystemRandom::new()?;
    let (subscriber, gateway) =
        (Identity::generate(KeyAlgorithm::default(), &mut random)?, random_hits(1)?[0]);
    let mut i2 = Builder::new(PacketType::I2, subscriber.hit(), gateway);
    i2.push(&EspInfo { keymat_index: 0, old_spi: 0, new_spi: 4096 })
        .push(&HostId::from(subscriber.identity()));
    let i2 = i2.sign(&subscriber, &mut random)?.finish()?;
    let sides = [("192.168.1.10", true), (GATEWAY[0], false)]
        .map(|(address, is_client)| Side { address: ip(address), is_client });

    for (column, count) in (0..plan.rounds).flat_map(|_| [(FEW, 10), (MANY, 100_000)]) {
        let hits = [random_hits(count - 1)?, vec![subscriber.hit()]].concat();
        let mut inspector = Inspector::new(DefaultProvider, &mut random)?;
        inspector.set_list(List::verify(&sign(&subscriber, &hits)?, subscriber.hit())?.into());
        let i1s = hits
            .iter()
            .cycle()
            .take(PACKETS)
            .map(|&hit| Builder::new(PacketType::I1, hit, gateway).finish());
        let mut time = Time { now: Instant::ZERO, date: 0 };
        for (row, packets) in
            [("I1", i1s.collect::<Result<Vec<_>, _>>()?), ("I2", vec![i2.clone(); PACKETS / 100])]
        {
            let start = Clock::now();
            for bytes in &packets {
                time.now = time.now + Duration::from_secs(1);
                black_box(inspector.inspect(time, sides, &Packet::parse(bytes)?)?);
            }
            figure.add(row, column, [start.elapsed().as_secs_f64() * 1e6 / packets.len() as f64]);
        }
    }
    Ok(())
}

pub(crate) fn memory(plan: &Plan, report: &mut Report) -> Result<()> {
    let (mut hotspot, count) = (Hotspot::new(1), plan.crowd.min(SUBSCRIBERS));
    let site = hotspot.client("site", 2);
    let mut crowds = Vec::new();
    for first in (0..count).step_by(BATCH as usize) {
        let address = format!("192.168.1.{}", 10 + first / BATCH);
        site.sh(&format!("ip address add {address}/24 dev wlan0"));
        crowds.push(PeerPool::new(
            site.enter(|| UdpSocket::bind((ip(&address), 0)))?,
            first..count.min(first + BATCH),
        ));
    }
    let operator = hip_config::identity::load(&hotspot.web.path("operator.pem"))?;
    let hits: Vec<Hit> = crowds.iter().flat_map(PeerPool::hits).collect();
    let signed = sign(&operator, &hits)?;
    policy::store(&hotspot.web.path("www/policy.signed"), &signed)?;
    hotspot.gateway.start(&format!("crypto.puzzle = 10\n[policy]\n{}", hotspot.list_in_file()));
    let server = hotspot.web.enter(|| TcpListener::bind((WEB[0], 80)))?;
    let list = hotspot.list_at(&format!("http://{}/", WEB[0]));
    hotspot.routers[0].start_firewall(&format!("clients = 'wlan0'\nmetrics = '{METRICS}'\n{list}"));
    serve_once(&server, &signed)?;
    let router = &hotspot.routers[0];
    wait_for("the list", || router.metric("policy_subscribers") == count);

    let method = "Its resident size, with the list fetched over HTTP.";
    let figure =
        report.figure("router-memory", &format!("hipfw with {count} subscribers"), "MiB", method);
    let mut note = |row, field| {
        measure::memory_mib(router.daemon().id(), field).map(|size| figure.add(row, HERE, [size]))
    };
    note("none connected", "VmRSS:")?;
    let mut peer = PeerConfig::default();
    (peer.addresses, peer.persistent) = (vec![SocketAddr::new(ip(GATEWAY[0]), UDP_PORT)], true);
    for mut crowd in crowds {
        crowd.for_each(|endpoint| {
            _ = endpoint.set_peer(Instant::ZERO, hotspot.gateway.hit, peer.clone())
        });
        crowd.serve_until(|event| matches!(event, Event::Established { .. }));
    }
    note("all connected", "VmRSS:")?;
    ensure!(router.metric("subscribers_present") == count, "not all subscribers were admitted");
    let scraped = scrape(router.enter(|| TcpStream::connect(METRICS))?)?;
    ensure!(scraped.matches("hit=").count() as u64 == 4 * count, "the metrics lack subscribers");
    note(REPORTING, "VmHWM:")
}

fn scrape(mut server: TcpStream) -> Result<String> {
    server.write_all(b"GET /metrics HTTP/1.1\r\n\r\n")?;
    Ok(std::io::read_to_string(server)?)
}

fn serve_once(server: &TcpListener, body: &[u8]) -> Result<()> {
    let (mut client, _) = server.accept()?;
    BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
    write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len())?;
    Ok(client.write_all(body)?)
}
