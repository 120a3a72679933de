//! Hosts at every kind of site, and hosts without UDP.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hip_testkit::lab::hub::{HUB_ADDRESS, HUB_WEBSOCKET, HubTopology, Site};
use hip_testkit::lab::without_udp::block_udp;
use hip_testkit::lab::{self, Host, TIMEOUT};

use crate::contenders::{self, WIREGUARD};
use crate::figure::Report;
use crate::long_link::{End, LongLink};
use crate::tunnel::Tunnel;
use crate::{HERE, Plan, measure};

/// Each way, on each site's link and on the hub's.
const DELAY: Duration = Duration::from_millis(10);
/// A relayed packet crosses both sites' links, and the hub's twice.
pub(crate) const RELAYED_ROUND_TRIP_MS: f64 = 8.0 * DELAY.as_millis() as f64;
pub(crate) const UNREACHED: &str = "none";
pub(crate) const REGISTRATION: &str = "from the start to registered";
pub(crate) const GAPS: [&str; 2] = ["a direct transfer's gap", "a relayed transfer's gap"];
pub(crate) const ONE_WEBSOCKET: &str = "hipd, one host on a WebSocket";
const TWO_WEBSOCKETS: &str = "hipd, both on WebSockets";

const SITES: [(&str, Site); 8] = [
    ("open", Site::Open),
    ("port-preserving NAT", Site::PreservingNat),
    ("random NAT", Site::RandomisingNat),
    ("with port mapping", Site::MappingNat),
    ("double NAT", Site::DoubleNat),
    ("NAT64", Site::Nat64),
    ("TCP 443 only", Site::HttpsOnly),
    ("proxy only", Site::ProxyOnly),
];

/// Each pair has new hosts and routers, so that no mapping is left from the last.
pub(crate) fn matrix(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "The row's host pings the column's, a second after both have registered. Each site's link and the hub's \
                  have a round trip of 20 ms, so the relayed path has 80 ms. The path is that after two seconds of pings.";
    let figure = report.figure("sites", "First ping between two sites", "ms", method);
    let pairs = SITES.into_iter().flat_map(|from| SITES.map(|to| [from, to]));
    // A quick run takes a few of each kind.
    for [(row, from), (column, to)] in pairs.step_by(if plan.is_quick { 29 } else { 1 }) {
        let HubTopology { a, b, .. } = &running(HubTopology::linked_by(delayed), [from, to]);
        sleep(Duration::from_secs(1));
        let (first, path) = match measure::round_trips(a, &b.hit.to_string(), 64, 1) {
            Ok(first) => {
                a.sh(&format!("ping -n -c{} -i0.1 {}", plan.runs(20), b.hit));
                (first, a.status_of(b)["path"].as_str().unwrap_or(UNREACHED).into())
            }
            Err(_) => (vec![measure::PING_TIMEOUT_MS], UNREACHED.into()),
        };
        figure.add(row, column, first);
        figure.set_note(row, column, path);
    }
    Ok(())
}

pub(crate) fn without_udp(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "On links of 20 ms, whose router drops UDP silently. The gap is the longest time in which a TCP \
                  transfer of 6 Mbit/s delivers nothing.";
    report.figure("without-udp", "Without UDP", "ms", method);
    for _ in 0..plan.rounds {
        let mut net = running(HubTopology::linked_by(delayed), [Site::HttpsOnly, Site::Open]);
        net.a.stop();
        let start = Instant::now();
        net.a.reboot();
        lab::wait_for("the registration", || net.a.metric("hipd_registered") == 1);
        report.add("without-udp", REGISTRATION, HERE, [start.elapsed().as_secs_f64() * 1e3]);

        let cases = [(Site::PreservingNat, "direct"), (Site::RandomisingNat, "relayed")];
        for (row, (site, path)) in GAPS.into_iter().zip(cases).skip(plan.is_quick.into()) {
            let net = running(HubTopology::linked_by(delayed), [site; 2]);
            net.wait_for_path(path);
            let gap = longest_gap(&net.a, &net.b, || block_udp(&net.gateways[0].host))?;
            report.add("without-udp", row, HERE, [gap.as_secs_f64() * 1e3]);
        }
    }
    throughput(plan, report)
}

fn throughput(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "The relay, the routers and iperf3 share the cores with both hosts. wireguard-go has a direct link. They take turns.";
    let wireguard = contenders::wireguard(plan, report).map(|(_, kind)| Tunnel::up(&kind, true));
    let figure = report.figure("websocket", "TCP through a WebSocket relay", "Mbit/s", method);
    let relays = [(ONE_WEBSOCKET, Site::PreservingNat), (TWO_WEBSOCKETS, Site::HttpsOnly)]
        .map(|(row, other)| (row, running(HubTopology::empty(), [Site::HttpsOnly, other])));
    let ours = relays.iter().map(|(row, net)| (*row, &net.a, &net.b, net.b.hit.to_string()));
    let theirs = wireguard.iter().map(|it| (WIREGUARD, &it.client, &it.server, it.target.clone()));
    let all: Vec<_> = ours.chain(theirs).collect();
    for (row, client, server, target) in (0..plan.rounds).flat_map(|_| &all) {
        figure.add(
            row,
            HERE,
            [measure::tcp(client, server, target, plan.seconds)?.mbit_per_second],
        );
    }
    Ok(())
}

fn delayed(a: End<'_>, b: End<'_>) {
    LongLink { delay: DELAY, loss: 0.0, seed: 0 }.join(a, b);
}

/// Both hosts are registered, and know both of the hub's addresses, as the members of a network do.
fn running(mut net: HubTopology, sites: [Site; 2]) -> HubTopology {
    let [first, second] = sites.map(|site| net.add_site(site));
    net.attach(&net.a, first, 2);
    net.attach(&net.b, second, 2);
    net.start_at(&[HUB_ADDRESS, HUB_WEBSOCKET], "relay", "", "");
    net
}

/// A second's data is sent before the event, and as much after it.
fn longest_gap(from: &Host, to: &Host, event: impl FnOnce() + Send) -> Result<Duration> {
    const CHUNK: [u8; 7500] = [0; 7500];
    const INTERVAL: Duration = Duration::from_millis(10);
    let listener = to.enter(|| TcpListener::bind(to.at_hit(0)))?;
    let address = listener.local_addr()?;
    let mut sender = from.enter(|| TcpStream::connect_timeout(&address, TIMEOUT))?;
    let mut receiver = listener.accept()?.0;
    sender.set_write_timeout(Some(TIMEOUT))?;
    receiver.set_read_timeout(Some(TIMEOUT))?;
    thread::scope(|scope| {
        let sending = scope.spawn(move || {
            let mut send_for_a_second =
                || (0..100).try_for_each(|_| sender.write_all(&CHUNK).map(|()| sleep(INTERVAL)));
            send_for_a_second()?;
            event();
            send_for_a_second()
        });
        let (mut last, mut gap, mut buffer) = (Instant::now(), Duration::ZERO, vec![0; 1 << 16]);
        while receiver.read(&mut buffer).context("the transfer has not gone on")? > 0 {
            (gap, last) = (gap.max(last.elapsed()), Instant::now());
        }
        ensure!(matches!(sending.join(), Ok(Ok(()))), "the sender has failed");
        Ok(gap)
    })
}
