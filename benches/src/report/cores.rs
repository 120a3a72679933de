//! One peer's traffic through one daemon, with the far end's work taken out.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use etherparse::PacketBuilder;
use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm};
use hip_testkit::SeededRandom;
use hip_testkit::lab::{self, Host, TIMEOUT};
use hip_tunnel::{Options, Queues, Tunnel};
use hip_wire::{
    Chacha20, Config, Endpoint, Hit, Path, PeerConfig, State, Transport, UDP_PORT, UdpPayload,
};
use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};

use crate::Plan;
use crate::figure::Report;

pub(crate) const ROWS: [[&str; 2]; 2] =
    [["ChaCha20, sealing", "ChaCha20, opening"], ["AES-GCM, sealing", "AES-GCM, opening"]];
/// The far end's setting for each pair of rows. The daemon prefers ChaCha20.
const SUITES: [Chacha20; 2] = [Chacha20::Prefer, Chacha20::Off];
pub(crate) const THREADS: [&str; 2] = ["threads = 1", "threads = 'auto'"];
const DAEMON: ([u8; 4], u16) = ([192, 0, 2, 1], UDP_PORT);
const PORT: u16 = 4000;
/// What fills hip0's MTU, and the ESP packet that it becomes.
const DATA_LEN: usize = 1398;
const ESP_LEN: usize = 1440;
/// The packets of one segmented send.
const RUN: usize = 45;
/// The packets that may be on their way. Every queue has room for them.
const WINDOW: usize = 2048;
const PAUSE: Duration = Duration::from_micros(500);
/// What has not arrived after so long a silence is lost.
const LOSS_TIMEOUT: Duration = Duration::from_millis(200);

/// A peer that seals ahead of time, and opens nothing but short packets.
struct FarEnd {
    socket: UdpSocket,
    endpoint: Endpoint,
    tunnel: Tunnel,
    start: Instant,
}

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "Segmented UDP between one daemon and a peer that seals ahead of time and opens nothing. \
                  The peer and the application are one thread, which shares the cores with the daemon.";
    report.figure("cores", "One peer on several cores", "Mbit/s", method);
    let runs = if plan.is_quick { 500 } else { 16_000 };
    let all = SUITES.into_iter().zip(ROWS).flat_map(|suite| THREADS.map(|it| (suite, it)));
    for ((suite, [sealing, opening]), threads) in (0..plan.rounds).flat_map(|_| all.clone()) {
        let (mut host, site) = lab::two_hosts();
        host.start(&format!("accept = 'any'\n{threads}\ncrypto.chacha20 = 'prefer'"));
        let mut far = FarEnd::connect(&site, host.hit, suite)?;
        let application = open(&host, host.at_hit(PORT), DATA_LEN)?;
        report.add("cores", opening, threads, [far.send(host.hit, &application, runs)?]);
        report.add("cores", sealing, threads, [far.receive(&application, runs)?]);
    }
    Ok(())
}

fn open(host: &Host, address: SocketAddr, segment_len: usize) -> Result<UdpSocket> {
    let socket = host.enter(|| UdpSocket::bind(address))?;
    setsockopt(&socket, sockopt::UdpGsoSegment, &(segment_len as i32))?;
    setsockopt(&socket, sockopt::UdpGroSegment, &true)?;
    setsockopt(&socket, sockopt::RcvBufForce, &(8 << 20)).ok();
    Ok(socket)
}

/// Copies only the start of what has come, and returns the whole length.
fn read_start(socket: &UdpSocket, start: &mut [u8]) -> Option<usize> {
    recv(socket.as_raw_fd(), start, MsgFlags::MSG_TRUNC | MsgFlags::MSG_DONTWAIT).ok()
}

/// Returns the Mbit/s after the first quarter, which is a warm-up. `receive` gives the number of the next
/// packet that has come, and how many came with it.
fn transfer(
    runs: usize,
    mut send: impl FnMut(usize) -> std::io::Result<usize>,
    mut receive: impl FnMut() -> Option<(u32, usize)>,
) -> Result<f64> {
    let (mut sent, mut received, mut lost, mut last_number) = (0, 0, 0, 0);
    let (mut progress, mut warm) = (Instant::now(), None);
    while received + lost < runs * RUN {
        while let Some((number, packets)) = receive() {
            ensure!(number > last_number, "packet {number} came after {last_number}");
            (received, last_number, progress) = (received + packets, number, Instant::now());
        }
        if received >= runs * RUN / 4 {
            warm.get_or_insert((progress, received));
        }
        if progress.elapsed() > LOSS_TIMEOUT {
            (lost, progress) = ((sent * RUN).saturating_sub(received), Instant::now());
        }
        let allowed = runs.min((received + lost + WINDOW) / RUN);
        (sent..allowed).try_for_each(|run| send(run).map(drop))?;
        sent = sent.max(allowed);
        std::thread::sleep(PAUSE);
    }
    ensure!(received > runs * RUN / 2, "only {received} packets came");
    let (start, before) = warm.expect("more than a quarter came");
    Ok(((received - before) * DATA_LEN * 8) as f64 / (progress - start).as_secs_f64() / 1e6)
}

impl FarEnd {
    fn connect(site: &Host, daemon: Hit, chacha20: Chacha20) -> Result<Self> {
        let mut config = Config::default();
        config.chacha20 = chacha20;
        let mut random = SeededRandom::new(1);
        let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random)?;
        let mut this = Self {
            socket: open(site, ([192, 0, 2, 2], UDP_PORT).into(), ESP_LEN)?,
            tunnel: Tunnel::new(identity.hit(), Options::default()),
            endpoint: Endpoint::new(config, DefaultProvider, identity, random)?,
            start: Instant::now(),
        };
        this.socket.connect(SocketAddr::from(DAEMON))?;
        this.endpoint.set_peer(this.now(), daemon, PeerConfig::at(SocketAddr::from(DAEMON)))?;
        this.endpoint.connect(this.now(), daemon)?;
        while this.endpoint.state(daemon) != State::Established || this.tunnel.inbound_sas() == 0 {
            ensure!(this.start.elapsed() < TIMEOUT, "the exchange does not end");
            std::thread::sleep(PAUSE);
            this.serve();
        }
        Ok(this)
    }

    fn now(&self) -> hip_wire::Instant {
        hip_wire::Instant::ZERO + self.start.elapsed()
    }

    /// Keeps the association alive until a run of full packets comes, and returns as `transfer` asks.
    fn serve(&mut self) -> Option<(u32, usize)> {
        let (mut packet, mut out) = ([0; 1500], Queues::default());
        let path = Path::new(Transport::Udp, None, DAEMON.into());
        loop {
            let (now, len) = (self.now(), read_start(&self.socket, &mut packet));
            match (len, UdpPayload::classify(&packet)) {
                (Some(len @ ESP_LEN..), UdpPayload::Esp) => {
                    let number = u32::from_be_bytes([packet[4], packet[5], packet[6], packet[7]]);
                    return Some((number, len / ESP_LEN));
                }
                (Some(len), UdpPayload::Esp) => {
                    self.tunnel.receive(now, path, &mut packet[..len], &mut out).ok();
                }
                (Some(len), _) => {
                    self.endpoint.handle_datagram(now, path, packet.get(..len)?).ok();
                }
                (None, _) => self.endpoint.handle_timeout(now),
            }
            while self.tunnel.poll_event(now, &mut self.endpoint, &mut out).ok()?.is_some() {}
            out.datagrams.drain(..).for_each(|(_, payload)| _ = self.socket.send(&payload));
            len?;
        }
    }

    /// The daemon opens.
    fn send(&mut self, daemon: Hit, application: &UdpSocket, runs: usize) -> Result<f64> {
        let (own, now) = (self.endpoint.hit(), self.now());
        let (mut sealed, mut out) = (Vec::with_capacity(runs * RUN * ESP_LEN), Queues::default());
        let (mut data, mut packet) = ([0; DATA_LEN], Vec::new());
        for number in 1..=(runs * RUN) as u32 {
            data[..4].copy_from_slice(&number.to_be_bytes());
            packet.clear();
            let headers = PacketBuilder::ipv6(own.octets(), daemon.octets(), 64).udp(PORT, PORT);
            headers.write(&mut packet, &data)?;
            self.tunnel.send(now, &packet, &mut out);
            out.datagrams.drain(..).for_each(|(_, esp)| sealed.extend(esp));
        }
        ensure!(sealed.len() == runs * RUN * ESP_LEN, "the tunnel did not seal every packet");
        let send = |run| self.socket.send(&sealed[run * RUN * ESP_LEN..][..RUN * ESP_LEN]);
        transfer(runs, send, || {
            let mut number = [0; 4];
            let len = read_start(application, &mut number)?;
            Some((u32::from_be_bytes(number), len / DATA_LEN))
        })
    }

    /// The daemon seals.
    fn receive(&mut self, application: &UdpSocket, runs: usize) -> Result<f64> {
        let target = (std::net::Ipv6Addr::from(self.endpoint.hit()), PORT);
        let data = vec![0; RUN * DATA_LEN];
        transfer(runs, |_| application.send_to(&data, target), || self.serve())
    }
}
