//! A load generator. It sends only from a host of the lab, at a fixed rate and for a bounded time.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hip_syscalls::{MAX_BATCH, Outgoing};
use hip_wire::codec::packet::Packet;
use hip_wire::{Hit, UDP_PORT};
use nix::sys::socket::{setsockopt, sockopt};

use super::{Host, TIMEOUT, many_addresses};
use crate::flood::{self, FakeInitiator};

const SOURCES: u32 = 1 << 17;
/// Of a flood that solves puzzles, one packet in so many is an I1 that fetches a new one.
const FETCH_SHARE: u64 = 50;
/// It gives up harder puzzles, since it shares the cores with its victim.
const TRIES: u32 = 2048;
const MAX_STORED: usize = 256;
const SLOT_LEN: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// With a new HIT each, as are the next.
    I1sFromOneSource,
    I1s,
    /// With a puzzle that was handed to another address.
    UnsolvedI2s,
    /// With a solved puzzle and a wrong MAC.
    SolvedI2s,
    /// Half of it with this SPI, and half with unknown ones.
    Esp(u32),
}

/// Ends when dropped, and after [`TIMEOUT`] at the latest.
pub struct Flood {
    stopping: Arc<AtomicBool>,
    sender: Option<JoinHandle<()>>,
}

struct Sender {
    socket: UdpSocket,
    kind: Kind,
    victim: (Hit, SocketAddr),
    intruder: FakeInitiator,
    /// I2s, each with the source that its puzzle is for. The latest comes first.
    stored: VecDeque<(IpAddr, Vec<u8>)>,
    random: fastrand::Rng,
}

impl Flood {
    /// `site` must have been given [`super::host_many_addresses`].
    pub fn start(site: &Host, victim: &Host, address: IpAddr, kind: Kind, per_second: u64) -> Self {
        assert!(site.loopback.is_none(), "a flood needs a namespace of its own");
        let socket = site.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        setsockopt(&socket, sockopt::Ipv4PacketInfo, &true).unwrap();
        socket.set_nonblocking(true).unwrap();
        let mut sender = Sender {
            socket,
            kind,
            victim: (victim.hit, (address, UDP_PORT).into()),
            intruder: FakeInitiator::new(0),
            stored: VecDeque::new(),
            random: fastrand::Rng::with_seed(1),
        };
        let stopping = Arc::new(AtomicBool::new(false));
        let (stop, start) = (stopping.clone(), Instant::now());
        let run = move || {
            let (mut sent, mut buffer) = (0, vec![0; MAX_BATCH * SLOT_LEN]);
            while !stop.load(Relaxed) && start.elapsed() < TIMEOUT {
                let due = start.elapsed().as_micros() as u64 * per_second / 1_000_000;
                let end = due.min(sent + MAX_BATCH as u64);
                sender.send(sent..end);
                sender.take_r1s(&mut buffer);
                sent = end;
                if end == due {
                    thread::sleep(Duration::from_micros(500));
                }
            }
        };
        Self { stopping, sender: Some(thread::spawn(run)) }
    }
}

impl Drop for Flood {
    fn drop(&mut self) {
        self.stopping.store(true, Relaxed);
        let outcome = self.sender.take().map(JoinHandle::join);
        assert!(thread::panicking() || matches!(outcome, Some(Ok(()))), "the flood failed");
    }
}

impl Sender {
    fn send(&mut self, numbers: std::ops::Range<u64>) {
        let packets: Vec<_> = numbers.map(|number| self.packet(number)).collect();
        let messages = packets.iter().map(|(source, payload)| Outgoing {
            destination: self.victim.1,
            source: Some(*source),
            interface: 0,
            traffic_class: 0,
            segment_len: None,
            payload,
        });
        // What the kernel does not take shows in the victim's counters.
        hip_syscalls::send_batch(&self.socket, messages).ok();
    }

    fn packet(&mut self, number: u64) -> (IpAddr, Vec<u8>) {
        let (anywhere, victim) = (many_addresses(self.random.u32(..SOURCES)), self.victim.0);
        match self.kind {
            Kind::I1sFromOneSource => (many_addresses(1), flood::i1(flood::hit(number), victim)),
            Kind::I1s => (anywhere, flood::i1(flood::hit(number), victim)),
            Kind::UnsolvedI2s if !self.stored.is_empty() => (anywhere, self.stored[0].1.clone()),
            Kind::SolvedI2s if !self.stored.is_empty() && !number.is_multiple_of(FETCH_SHARE) => {
                self.stored[self.random.usize(..self.stored.len())].clone()
            }
            Kind::UnsolvedI2s | Kind::SolvedI2s => {
                (anywhere, flood::i1(self.intruder.hit(), victim))
            }
            Kind::Esp(spi) => {
                let mut junk = vec![0; 1400];
                self.random.fill(&mut junk[..64]);
                if number.is_multiple_of(2) {
                    // With a sequence number ahead of the window, so that the ICV must be checked.
                    junk[..5].copy_from_slice(&[&spi.to_be_bytes()[..], &[0x70]].concat());
                }
                (anywhere, junk)
            }
        }
    }

    fn take_r1s(&mut self, buffer: &mut [u8]) {
        let mut arrivals = Vec::new();
        hip_syscalls::receive_batch(&self.socket, buffer, SLOT_LEN, &mut arrivals).ok();
        for arrival in arrivals {
            let r1 = buffer[arrival.start..][..arrival.len].get(4..).map(Packet::parse);
            let r1 = r1.and_then(Result::ok).filter(|r1| r1.receiver() == self.intruder.hit());
            let i2 = r1.and_then(|r1| self.intruder.bad_i2(&r1, TRIES));
            if let Some(entry) = arrival.destination.zip(i2) {
                self.stored.truncate(MAX_STORED - 1);
                self.stored.push_front(entry);
            }
        }
    }
}
