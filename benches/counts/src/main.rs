//! The work whose instructions `scripts/counts.py` counts.
//!
//! Each line of output ends a stretch of work. It has the stretch's name, and how many packets or
//! exchanges were in it.

mod host;

use std::time::Duration;

use etherparse::{PacketBuilder, TcpOptionElement};
use hip_tunnel::VIRTIO_HEADER_LEN;
use hip_wire::{Accept, Chacha20, Config, Difficulty, Instant, PeerConfig, PostQuantum, State};

use crate::host::Host;

const IPV6_HEADER_LEN: u16 = 40;
/// With timestamps, as Linux sends it.
const TCP_HEADER_LEN: u16 = 32;

fn main() {
    for (cipher, chacha20) in [("AES-GCM", Chacha20::Off), ("ChaCha20", Chacha20::Prefer)] {
        let mut pair = Pair::new(chacha20, PostQuantum::Off);
        pair.connect(None);
        pair.transfer(&format!("{cipher}, 64 bytes"), 64, 1, 512);
        pair.transfer(&format!("{cipher}, 1400 bytes"), 1400, 45, 16);
    }
    for (keys, setting) in [("classical", PostQuantum::Off), ("hybrid", PostQuantum::Require)] {
        let mut pair = Pair::new(Chacha20::Off, setting);
        // The first exchange also signs an R1 and builds tables, which later ones share.
        for name in [None].into_iter().chain([Some(keys); 8]) {
            pair.connect(name);
            pair.close();
        }
    }
}

fn end_stretch(name: &str, units: usize) {
    println!("{name}\t{units}");
}

/// What has run since the last stretch is left out.
fn begin_stretch() {
    end_stretch("", 0);
}

struct Pair {
    initiator: Host,
    responder: Host,
    now: Instant,
}

impl Pair {
    fn new(chacha20: Chacha20, post_quantum: PostQuantum) -> Self {
        let mut config = Config::default();
        (config.chacha20, config.post_quantum) = (chacha20, post_quantum);
        (config.accept, config.puzzle_difficulty) = (Accept::Any, Difficulty::Fixed(0));
        let [mut initiator, responder] = [1, 2].map(|number| Host::new(number, config.clone()));
        let (now, peer) = (Instant::ZERO, PeerConfig::at(responder.address));
        initiator.endpoint.set_peer(now, responder.endpoint.hit(), peer).unwrap();
        Self { initiator, responder, now }
    }

    /// With a name, it is counted for each role.
    fn connect(&mut self, name: Option<&str>) {
        let label = |role| name.map_or(String::new(), |name| format!("{name}, {role}"));
        let labels = ["Initiator", "Responder"].map(label);
        let hit = self.responder.endpoint.hit();
        self.now = self.now + Duration::from_millis(100);
        begin_stretch();
        self.initiator.endpoint.connect(self.now, hit).unwrap();
        self.take_turns(labels.each_ref().map(String::as_str));
        labels.iter().for_each(|label| end_stretch(label, 1));
        assert_eq!(self.initiator.endpoint.state(hit), State::Established);
    }

    fn close(&mut self) {
        self.initiator.endpoint.close(self.now, self.responder.endpoint.hit()).unwrap();
        self.take_turns(["", ""]);
    }

    fn take_turns(&mut self, labels: [&str; 2]) {
        loop {
            self.initiator.take_turn(self.now, &mut self.responder);
            end_stretch(labels[0], 0);
            self.responder.take_turn(self.now, &mut self.initiator);
            end_stretch(labels[1], 0);
            if !self.responder.out.has_sent() {
                return;
            }
        }
    }

    /// Sends frames that each stand for `segments` TCP segments, and receives each as one batch.
    fn transfer(&mut self, name: &str, segment_len: u16, segments: usize, frames: usize) {
        let frame = self.frame(segment_len, segments);
        let (seal, open) = (format!("{name}, seal"), format!("{name}, open"));
        let Self { initiator: sender, responder: receiver, now } = self;
        let arrival = receiver.path_from(sender).into();
        // The first round lets the lists grow.
        for (seal, open) in [("", ""), (&seal, &open)] {
            begin_stretch();
            for _ in 0..frames {
                sender.tunnel.send_offloaded(*now, &frame, &mut sender.out);
            }
            end_stretch(seal, frames * segments);
            for ranges in sender.out.ranges.chunks(segments) {
                let mut batch = receiver.tunnel.batch(*now, &mut sender.out.esp, &mut receiver.out);
                ranges.iter().for_each(|range| batch.receive(&arrival, range.clone()).unwrap());
            }
            end_stretch(open, frames * segments);
            assert_eq!(sender.out.ranges.drain(..).count(), frames * segments);
            let delivered = std::mem::take(&mut receiver.out.delivered);
            assert_eq!(delivered, frames * frame.len(), "each frame arrives in one piece");
        }
    }

    /// What the TUN device hands over, with the checksum left to the tunnel.
    fn frame(&self, segment_len: u16, segments: usize) -> Vec<u8> {
        const NEEDS_CHECKSUM: u8 = 1;
        const GSO_TCPV6: u8 = 4;
        const TCP_CHECKSUM_OFFSET: u16 = 16;

        let mut frame = vec![NEEDS_CHECKSUM, if segments > 1 { GSO_TCPV6 } else { 0 }];
        let headers_len = IPV6_HEADER_LEN + TCP_HEADER_LEN;
        let fields = [headers_len, segment_len, IPV6_HEADER_LEN, TCP_CHECKSUM_OFFSET];
        frame.extend(fields.map(u16::to_ne_bytes).as_flattened());
        assert_eq!(frame.len(), VIRTIO_HEADER_LEN);

        let [source, destination] =
            [&self.initiator, &self.responder].map(|host| host.endpoint.hit().octets());
        let tcp = PacketBuilder::ipv6(source, destination, 64).tcp(9000, 22, 1, 1000).ack(1);
        let tcp = tcp.options(&[TcpOptionElement::Timestamp(1, 2)]).unwrap();
        tcp.write(&mut frame, &vec![7; usize::from(segment_len) * segments]).unwrap();
        frame
    }
}
