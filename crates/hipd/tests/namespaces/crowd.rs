//! One real daemon with a thousand peers, which are endpoints behind a single socket.

use std::collections::{HashMap, HashSet};
use std::net::UdpSocket;
use std::time::Duration;

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm};
use hip_testkit::SeededRandom;
use hip_testkit::lab::{PATIENCE, two_hosts, wait_for};
use hip_wire::packet::Packet;
use hip_wire::{Accept, Endpoint, Event, Hit, Instant, Path, Transport, UdpPayload};

const PEERS: usize = 1000;

struct Crowd {
    socket: UdpSocket,
    endpoints: HashMap<Hit, Endpoint>,
}

impl Crowd {
    fn new(socket: UdpSocket) -> Self {
        let mut config = hip_testkit::sim::config();
        config.accept = Accept::Any;
        let endpoint = |seed| {
            let mut random = SeededRandom::new(seed);
            let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random).unwrap();
            (
                identity.hit(),
                Endpoint::new(config.clone(), DefaultProvider, identity, random).unwrap(),
            )
        };
        hip_sys::set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, 16 << 20).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        Self { socket, endpoints: (1 << 32..).take(PEERS).map(endpoint).collect() }
    }

    /// Answers until `is_done` has held for every endpoint. Their clocks stand still, so nothing of
    /// theirs is ever sent again: the daemon must do that.
    fn serve_until(&mut self, is_done: impl Fn(&Event) -> bool) {
        let (mut done, mut datagram, start) =
            (HashSet::new(), [0; 2100], std::time::Instant::now());
        while done.len() < PEERS {
            assert!(start.elapsed() < PATIENCE, "only {} are done", done.len());
            let Ok((len, source)) = self.socket.recv_from(&mut datagram) else { continue };
            if UdpPayload::classify(&datagram[..len]) != UdpPayload::Control {
                continue;
            }
            let hit = Packet::parse(&datagram[4..len]).unwrap().receiver();
            let endpoint = self.endpoints.get_mut(&hit).unwrap();
            endpoint
                .handle_datagram(
                    Instant::ZERO,
                    Path::new(Transport::Udp, None, source),
                    &datagram[..len],
                )
                .ok();
            while let Some(event) = endpoint.poll_event() {
                done.extend(is_done(&event).then_some(hit));
                if let Event::Transmit(transmit) = event {
                    self.socket.send_to(&transmit.payload, transmit.path.remote).unwrap();
                }
            }
        }
    }
}

privileged! {
    fn a_host_with_a_thousand_associations_moves_and_starves_none() {
        let (mut mobile, host) = two_hosts();
        mobile.sh("ip -6 address flush dev eth0");
        let mut crowd = Crowd::new(host.enter(|| UdpSocket::bind("192.0.2.2:10500").unwrap()));
        let peer = |(number, hit)| format!("[[peer]]\nname = 'p{number}'\nhit = '{hit}'\naddresses = '192.0.2.2'\npersistent = true\n");
        mobile.start(&crowd.endpoints.keys().enumerate().map(peer).collect::<String>());
        crowd.serve_until(|event| matches!(event, Event::Established { .. }));
        wait_for("every association", || mobile.metric("hipd_associations") == PEERS as u64);

        mobile.sh("ip address del 192.0.2.1/24 dev eth0; ip address add 192.0.2.3/24 dev eth0");
        crowd.serve_until(|event| matches!(event, Event::Moved { .. }));
        assert_eq!([mobile.metric("moves_total"), mobile.metric("result=\"established\"")], [PEERS as u64; 2]);
    }
}
