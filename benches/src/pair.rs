//! Two real endpoints joined in memory, with the time that each spends on each packet.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant as Clock};

use hip_crypto::DefaultProvider;
use hip_tunnel::{Options, Queues, Tunnel};
use hip_wire::{
    Accept, Compat, Config, Difficulty, Endpoint, Hit, Instant, Network, Path, PeerConfig,
    PostQuantum, Received, Source, State, Transport, UDP_PORT, UdpPayload,
};

use crate::algorithms::{self, DEFAULT_SUITE, Key, MeasuringProvider, Suite, random};
use crate::weak::rsa;

const INITIATOR: usize = 0;
const RESPONDER: usize = 1;

/// T1 and T3 are the Responder's times for I1 and I2, and T2 and T4 the Initiator's for R1 and R2.
#[derive(Clone, Copy)]
pub struct Stages {
    pub t: [Duration; 4],
    /// The Responder's, for CLOSE.
    pub close: Duration,
}

impl Stages {
    pub fn whole(self) -> Duration {
        self.t.iter().sum()
    }

    pub fn of_initiator(self) -> Duration {
        self.t[1] + self.t[3]
    }

    pub fn of_responder(self) -> Duration {
        self.t[0] + self.t[2]
    }
}

pub struct Pair {
    ends: [Endpoint; 2],
    tunnels: [Tunnel; 2],
    hits: [Hit; 2],
    now: Instant,
    moves: u8,
}

/// A host with one address.
struct At(IpAddr);

impl Network for At {
    fn addresses(&self) -> Vec<IpAddr> {
        vec![self.0]
    }

    fn sources(&self, _: SocketAddr) -> Vec<Source> {
        vec![Source::new(self.0, 0)]
    }

    fn first_hop_mtu(&self, local: IpAddr, _: SocketAddr) -> Option<u16> {
        (local == self.0).then_some(1500)
    }
}

fn address(number: u8) -> IpAddr {
    [192, 0, 2, number].into()
}

/// What start-up costs is this: it presigns the first R1s.
pub fn endpoint(key: Key, group: &str, difficulty: u8) -> Endpoint {
    let mut config = Config::default();
    (config.dh_groups, config.accept) = (vec![algorithms::group(group)], Accept::Any);
    (config.puzzle_difficulty, config.max_puzzle_difficulty) =
        (Difficulty::Fixed(difficulty), difficulty);
    Endpoint::new(config, MeasuringProvider, key, random()).expect("the config is valid")
}

impl Pair {
    pub fn new((identity, group): Suite, difficulty: u8) -> Self {
        let ends = Key::pair(identity).clone().map(|key| endpoint(key, group, difficulty));
        let hits = ends.each_ref().map(Endpoint::hit);
        Self::join(ends, hits, None)
    }

    /// The papers' own set-up: HIP version 1, RSA-1024 and MODP-1536. With `for_openhip`, each solution
    /// also suits OpenHIP's reading of the puzzle, as hipd's do.
    pub fn of_version_1(difficulty: u8, for_openhip: bool) -> Self {
        let mut config = Config::default();
        config.puzzle_difficulty = Difficulty::Fixed(difficulty);
        config.max_puzzle_difficulty = if for_openhip { 2 * difficulty } else { difficulty };
        let mut ends = Key::pair(DEFAULT_SUITE.0).clone().map(|key| {
            Endpoint::new(config.clone(), DefaultProvider, key, random())
                .expect("the config is valid")
        });
        let hits = ends
            .each_mut()
            .map(|end| end.set_identity_v1(rsa::key_of_version_1()).expect("it has none"));
        Self::join(ends, hits, Some(Compat::Hipv1))
    }

    /// The defaults, with K = 0. The other pairs are classical, as in the papers.
    pub fn with_post_quantum(setting: PostQuantum) -> Self {
        let mut config = Config::default();
        (config.post_quantum, config.accept) = (setting, Accept::Any);
        config.puzzle_difficulty = Difficulty::Fixed(0);
        let ends = Key::pair(DEFAULT_SUITE.0).clone().map(|key| {
            Endpoint::new(config.clone(), DefaultProvider, key, random())
                .expect("the config is valid")
        });
        let hits = ends.each_ref().map(Endpoint::hit);
        Self::join(ends, hits, None)
    }

    /// The Initiator's and the Responder's time until both can send, however many packets that takes.
    pub fn whole_exchange(&mut self) -> [Duration; 2] {
        self.now = self.now + Duration::from_millis(1);
        let (now, responder) = (self.now, self.hits[RESPONDER]);
        let (mut times, mut in_flight) = ([Duration::ZERO; 2], Vec::new());
        self.ends[INITIATOR].connect(now, responder).expect("the peer is known");
        for host in [INITIATOR, RESPONDER].into_iter().cycle() {
            let start = Clock::now();
            in_flight = self.turn(host, &in_flight);
            times[host] += start.elapsed();
            if in_flight.is_empty() {
                break;
            }
        }
        assert!((0..2).all(|host| self.ends[host].status(self.hits[1 - host]).is_some()));
        self.ends[INITIATOR].close(now, responder).expect("it is connected");
        self.take_turns::<3>();
        times
    }

    fn join(mut ends: [Endpoint; 2], hits: [Hit; 2], compat: Option<Compat>) -> Self {
        let now = Instant::ZERO;
        ends[INITIATOR].set_network(now, At(address(1)));
        ends[RESPONDER].set_network(now, At(address(200)));
        let mut peer = PeerConfig::default();
        peer.compat = compat;
        if compat.is_some() {
            ends[RESPONDER]
                .set_peer(now, hits[INITIATOR], peer.clone())
                .expect("the peer is valid");
        }
        peer.addresses.push((address(200), UDP_PORT).into());
        ends[INITIATOR].set_peer(now, hits[RESPONDER], peer).expect("the peer is valid");
        let tunnels = hits.map(|hit| Tunnel::new(hit, Options::default()));
        Self { ends, tunnels, hits, now, moves: 0 }
    }

    /// One base exchange, and its CLOSE.
    pub fn exchange(&mut self) -> Stages {
        let (t, _) = self.connect();
        let (now, responder) = (self.now, self.hits[RESPONDER]);
        self.ends[INITIATOR].close(now, responder).expect("it is connected");
        let ([_, close, _], _) = self.take_turns();
        Stages { t, close }
    }

    /// Returns T1 to T4, and I1, R1, I2 and R2 as UDP payloads.
    pub fn connect(&mut self) -> ([Duration; 4], Vec<Vec<u8>>) {
        // So that the Responder's limit for one source is never reached.
        self.now = self.now + Duration::from_millis(1);
        let (now, responder) = (self.now, self.hits[RESPONDER]);
        self.ends[INITIATOR].connect(now, responder).expect("the peer is known");
        let ([_, times @ ..], packets) = self.take_turns::<5>();
        let status = self.ends[INITIATOR].status(responder).expect("the exchange succeeds");
        // The Initiator's first ESP ends R2-SENT.
        let arrival = Path::new(
            Transport::Udp,
            Some(address(200)),
            (status.path.local.expect("it has an address"), UDP_PORT).into(),
        );
        self.ends[RESPONDER].record_received(now, Received::new(status.outbound_spi, 0, arrival));
        self.turn(RESPONDER, &[]);
        assert_eq!(self.ends[RESPONDER].state(self.hits[INITIATOR]), State::Established);
        (times, packets)
    }

    /// Moves a connected Initiator. Returns the time to make the first UPDATE, and to take each of the three.
    pub fn update(&mut self) -> [Duration; 4] {
        self.moves = (self.moves + 1) % 100;
        let (start, new) = (Clock::now(), address(self.moves + 1));
        self.ends[INITIATOR].set_network(self.now, At(new));
        let noticing = start.elapsed();
        let (mut times, _) = self.take_turns::<4>();
        let seen = self.ends[RESPONDER].status(self.hits[INITIATOR]).expect("it is connected");
        assert_eq!(seen.path.remote.ip(), new);
        times[0] += noticing;
        times
    }

    /// The hosts take turns, the Initiator first, until neither has more to send.
    fn take_turns<const TURNS: usize>(&mut self) -> ([Duration; TURNS], Vec<Vec<u8>>) {
        let (mut in_flight, mut packets) = (Vec::new(), Vec::new());
        let times = std::array::from_fn(|turn| {
            let start = Clock::now();
            in_flight = self.turn(turn % 2, &in_flight);
            let time = start.elapsed();
            packets.extend(in_flight.iter().map(|(_, payload)| payload.clone()));
            time
        });
        assert_eq!(
            (packets.len(), in_flight.len()),
            (TURNS - 1, 0),
            "each turn but the last sends one packet"
        );
        (times, packets)
    }

    /// Returns the HIP packets that the host sends. Its time includes setting up the ESP keys.
    fn turn(&mut self, host: usize, arrivals: &[(Path, Vec<u8>)]) -> Vec<(Path, Vec<u8>)> {
        let (endpoint, mut sent) = (&mut self.ends[host], Queues::default());
        for (path, payload) in arrivals {
            let source = (path.local.expect("it has an address"), UDP_PORT).into();
            let arrival = Path::new(Transport::Udp, Some(path.remote.ip()), source);
            endpoint.handle_datagram(self.now, arrival, payload).expect("the packet is good");
        }
        while endpoint.poll_timeout().is_some_and(|at| at <= self.now) {
            endpoint.handle_timeout(self.now);
        }
        while self.tunnels[host]
            .poll_event(self.now, endpoint, &mut sent)
            .expect("the suite is built in")
            .is_some()
        {}
        sent.datagrams.retain(|(_, payload)| UdpPayload::classify(payload) == UdpPayload::Control);
        sent.datagrams
    }
}
