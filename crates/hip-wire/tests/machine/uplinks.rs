//! What a stream notices of a second uplink: when the first dies, and when a better one appears.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hip_testkit::sim::{A, B, Datagram, HUB, Link, Nat, Shape, Sim, Site, Uplinks, millis, secs};
use hip_wire::codec::packet::PacketType;
use hip_wire::{DropReason, Event, Network, Service, Source};

const TICK: Duration = millis(5);

/// How the two hosts reach each other.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    /// By RFC 8046 alone, from this kind of site to an open one.
    Plain(Site),
    /// By connectivity checks, with both hosts at this kind of site.
    Checked(Site),
}

const OPEN: Way = Way::Plain(Site::Open);
const RELAYED: Way = Way::Checked(Site::RandomisingNat);
const PLAIN: [Way; 2] = [OPEN, Way::Plain(Site::RandomisingNat)];
const CHECKED: [Way; 3] = [Way::Checked(Site::Open), Way::Checked(Site::PreservingNat), RELAYED];

struct Uplink {
    own: String,
    public: IpAddr,
}

/// A connected pair, with a round trip of 20 ms between any two hosts.
struct Pair {
    sim: Sim,
    /// The host that has the two uplinks. It uses only the first so far.
    host: usize,
    uplinks: [Uplink; 2],
}

impl Pair {
    fn new(seed: u64, way: Way, host: usize) -> Self {
        let (sim, site) = match way {
            Way::Plain(site) => (Sim::pair(seed), site),
            Way::Checked(site) => (Sim::with_hub(seed), site),
        };
        let mut sim = sim.with_full_data_path();
        sim.network.latency = millis(10);
        let uplinks = [101, 102].map(|number| {
            let public = format!("203.0.113.{number}");
            let own =
                if site == Site::Open { public.clone() } else { format!("192.168.{number}.2") };
            sim.network.nats.extend(match site {
                Site::Open => None,
                Site::RandomisingNat => Some(Nat::new(&own, &public)),
                _ => Some(Nat::preserving(&own, &public)),
            });
            Uplink { own, public: public.parse().unwrap() }
        });
        sim.set_addresses(host, &[&uplinks[0].own]);
        if let Way::Checked(_) = way {
            sim.move_to_site(1 - host, site);
            for host in [A, B] {
                sim.register(host, HUB, Service::Relay);
                sim.introduce_via(host, 1 - host, &[HUB]);
            }
        } else {
            sim.introduce(1 - host, host, |_| {});
        }
        sim.establish(A, B);
        sim.run_for(secs(5));
        Self { sim, host, uplinks }
    }

    /// The `better` uplink has the better route, and a preference that is higher by `lead`.
    fn use_both_uplinks(&mut self, better: usize, lead: i16) {
        let sources = [(better, lead), (1 - better, 0)];
        let sources = sources.map(|(at, preference)| (self.uplinks[at].own.as_str(), preference));
        self.sim.set_sources(self.host, &sources);
    }

    fn with_spare(mut self, lead: i16) -> Self {
        self.use_both_uplinks(0, lead);
        self.sim.run_for(secs(10));
        self
    }

    fn is_on(&self, uplink: usize) -> bool {
        let status = self.sim.status(self.host, 1 - self.host).unwrap();
        status.path.local == self.uplinks[uplink].own.parse().ok()
    }

    /// Sends a message each way in each tick. Returns the longest time in which either host got none.
    fn stream(&mut self, span: Duration) -> Duration {
        let sim = &mut self.sim;
        let (start, mut last, mut longest) = (sim.now, [sim.now; 2], Duration::ZERO);
        while sim.now - start < span {
            let before = [A, B].map(|host| sim[host].delivered.len());
            sim.send(A, B);
            sim.send(B, A);
            sim.run_for(TICK);
            for host in [A, B] {
                longest = longest.max(sim.now - last[host]);
                if sim[host].delivered.len() > before[host] {
                    last[host] = sim.now;
                }
            }
            sim.network.log.retain(|datagram| datagram.is_control);
        }
        longest
    }

    fn cut_first_uplink(&mut self) {
        let dead = self.uplinks[0].public;
        self.sim.network.lose_all(move |it| [it.source.ip(), it.destination.ip()].contains(&dead));
    }

    fn gap_when_the_first_uplink_dies(&mut self, after: Duration) -> Duration {
        self.stream(after);
        self.cut_first_uplink();
        self.stream(secs(2))
    }

    /// Streams that end, each followed by a pause. Returns the UPDATEs that they cause.
    fn updates_in_bursts(&mut self, count: u32, length: Duration) -> usize {
        self.sim.network.log.clear();
        for _ in 0..count {
            self.stream(length);
            self.sim.run_for(millis(400));
        }
        self.sim.network.sent(PacketType::UPDATE).len()
    }
}

/// Each way with the Initiator as the host that has two uplinks, and where it can be, the Responder.
fn cases(ways: &[Way]) -> impl Iterator<Item = (Way, usize)> {
    let all = ways.iter().flat_map(|&way| [(way, A), (way, B)]);
    all.filter(|&(way, host)| host == A || way == OPEN || matches!(way, Way::Checked(_)))
}

/// Each case with an uplink that leads by its preference, and with one that only has the better route, as by default.
fn with_leads(ways: &[Way]) -> impl Iterator<Item = (Way, usize, i16)> {
    cases(ways).flat_map(|(way, host)| [(way, host, 10), (way, host, 0)])
}

#[test]
fn a_dead_uplink_stops_a_stream_for_under_400_ms_or_600_through_a_relay() {
    for case @ (way, host, lead) in with_leads(&PLAIN).chain(with_leads(&CHECKED)) {
        let limit = millis(if way == RELAYED { 600 } else { 400 });
        // The failure comes at each point between two of the tunnel's reports.
        for step in 0..6 {
            let mut pair = Pair::new(step.into(), way, host).with_spare(lead);
            let gap = pair.gap_when_the_first_uplink_dies(millis(250) + TICK * step);
            assert!(gap < limit && pair.is_on(1), "{case:?}: {gap:?}");
        }
    }
}

#[test]
fn with_connectivity_checks_a_stream_returns_to_the_first_uplink_without_a_gap() {
    for case @ (way, host, lead) in with_leads(&CHECKED) {
        let mut pair = Pair::new(1, way, host).with_spare(lead);
        pair.gap_when_the_first_uplink_dies(secs(1));
        assert!(pair.is_on(1), "{case:?}");
        pair.sim.network.filter = None;
        let gap = pair.stream(secs(25));
        assert!(gap < millis(50) && pair.is_on(0), "{case:?}: {gap:?}");
    }
}

#[test]
fn a_stream_ends_up_on_the_first_uplink_after_a_pause_of_any_length() {
    for case @ (way, host, lead) in with_leads(&[OPEN]).chain(with_leads(&CHECKED)) {
        for pause in (200..=600).step_by(25).map(millis) {
            let mut pair = Pair::new(6, way, host).with_spare(lead);
            pair.stream(millis(250));
            pair.cut_first_uplink();
            pair.stream(pause);
            pair.sim.network.filter = None;
            pair.stream(secs(1));
            // Sparse traffic is enough, and quicker to simulate.
            for _ in 0..40 {
                pair.stream(TICK);
                pair.sim.run_for(millis(400));
            }
            assert!(pair.is_on(0), "{case:?}, {pause:?}");
        }
    }
}

#[test]
fn with_connectivity_checks_ipv6_on_a_worse_uplink_is_only_for_a_peer_without_ipv4() {
    let peers =
        [(&["203.0.113.2", "2001:db8::2"][..], "192.168.1.2"), (&["2001:db8::2"], "2001:db8::1")];
    for (peers_addresses, expected) in peers {
        for (host, peer) in [(A, B), (B, A)] {
            let mut sim = Sim::with_hub(7);
            sim.network.latency = millis(10);
            sim.network.nats.push(Nat::preserving("192.168.1.2", "203.0.113.1"));
            sim.set_sources(host, &[("192.168.1.2", 0), ("2001:db8::1", -10)]);
            sim.set_addresses(peer, peers_addresses);
            sim.register(host, HUB, Service::Relay);
            if peers_addresses.len() == 1 {
                sim.set_addresses(HUB, &["2001:db8::3", &sim[HUB].socket().ip().to_string()]);
            }
            sim.register(peer, HUB, Service::Relay);
            sim.introduce_via(A, B, &[HUB]);
            sim.introduce_via(B, A, &[HUB]);
            sim.establish(A, B);
            sim.run_for(secs(10));
            let path = sim.status(host, peer).unwrap().path;
            assert_eq!(path.local, expected.parse().ok(), "host {host}: {path:?}");
            assert!(peers_addresses.contains(&path.remote.ip().to_string().as_str()), "{path:?}");
        }
    }
}

/// A host whose addresses are all on one interface.
struct OneInterface(Uplinks);

impl Network for OneInterface {
    fn addresses(&self) -> Vec<IpAddr> {
        self.0.addresses()
    }

    fn sources(&self, remote: SocketAddr) -> Vec<Source> {
        self.0.sources(remote)
    }

    fn first_hop_mtu(&self, local: IpAddr, remote: SocketAddr) -> Option<u16> {
        self.0.first_hop_mtu(local, remote)
    }

    fn is_same_uplink(&self, _: IpAddr, _: IpAddr) -> bool {
        true
    }
}

#[test]
fn short_streams_cause_few_probes_and_none_on_one_uplink() {
    let mut pair = Pair::new(2, OPEN, A).with_spare(10);
    let network =
        OneInterface(Uplinks(pair.uplinks.iter().map(|it| Source::new(it.public, 0)).collect()));
    pair.sim.command(A, A, |endpoint, now, _| endpoint.set_network(now, network));
    assert_eq!(pair.updates_in_bursts(20, millis(500)), 0);
    // Three probes and their answers, and then streams of this length are no longer watched.
    assert_eq!(Pair::new(2, OPEN, A).with_spare(10).updates_in_bursts(20, millis(500)), 6);
}

#[test]
fn streams_that_end_on_a_lossy_or_narrow_link_cause_no_failover() {
    let lossy = Shape { loss: 0.3, jitter: millis(25), ..Shape::default() };
    let narrow = Shape { rate: Some(64_000), queue: secs(2), loss: 0.02, ..Shape::default() };
    for shape in [lossy, narrow, Shape { round_trip: millis(600), ..lossy }] {
        for way in [OPEN, Way::Checked(Site::PreservingNat), RELAYED] {
            let mut pair = Pair::new(3, way, A);
            pair.sim.network.links.push(Link::new(pair.uplinks[0].public, shape));
            let mut pair = pair.with_spare(10);
            let moves = |pair: &Pair| pair.sim[A].count(|it| matches!(it, Event::Moved { .. }));
            let before = moves(&pair);
            assert!(pair.updates_in_bursts(30, millis(2500)) > 0, "{way:?}, {shape:?}");
            assert_eq!(moves(&pair), before, "{way:?}, {shape:?}");
        }
    }
}

#[test]
fn a_move_loses_nothing_while_the_old_uplink_works() {
    for case @ (way, host, lead) in with_leads(&PLAIN).chain(with_leads(&CHECKED)) {
        // Without checks, the Responder stays at the address that the Initiator has called.
        let stays = case == (OPEN, B, 0);
        // The new uplink is as fast as the old, faster, or slower.
        for round_trips in [[0, 0], [60, 0], [0, 60]] {
            let mut pair = Pair::new(4, way, host);
            for (uplink, round_trip) in pair.uplinks.iter().zip(round_trips.map(millis)) {
                let shape = Shape { round_trip, ..Shape::default() };
                pair.sim.network.links.push(Link::new(uplink.public, shape));
            }
            let first = pair.sim.send(A, B);
            pair.stream(millis(500));
            pair.use_both_uplinks(1, lead);
            pair.stream(secs(6));
            let sent = (pair.sim.send(A, B) + 1 - first) as usize;
            pair.sim.run_for(secs(1));
            let arrived = pair.sim[A].delivered.len() + pair.sim[B].delivered.len();
            assert_eq!((arrived, pair.is_on(1)), (sent, !stays), "{case:?}, {round_trips:?}");
        }
    }
}

#[test]
fn a_relay_takes_data_from_the_address_before_for_ten_seconds() {
    for host in [A, B] {
        let mut pair = Pair::new(5, RELAYED, host);
        pair.sim.send(host, 1 - host);
        let esp = pair.sim.network.log.iter().rfind(|it| !it.is_control).unwrap().clone();
        pair.use_both_uplinks(1, 10);
        for (wait, refused) in [(9, 0), (3, 1)] {
            pair.stream(secs(wait));
            assert!(pair.is_on(1));
            let sim = &mut pair.sim;
            sim[HUB].drops.clear();
            sim.network.carry(Datagram { sent_at: sim.now, ..esp.clone() });
            sim.run_for(millis(15));
            assert_eq!(sim[HUB].drops, vec![DropReason::NoPermission; refused], "host {host}");
        }
    }
}
