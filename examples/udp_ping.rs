//! Pings a HIT over a plain UDP socket, with no async runtime, no TUN device and no root: a base
//! exchange, an ICMPv6 echo in ESP, and CLOSE.
//!
//! `cargo run --example udp_ping KEY_FILE HIT ADDRESS:PORT`

use std::collections::BTreeMap;
use std::error::Error;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::process::ExitCode;
use std::time::Duration;

use etherparse::{IcmpEchoHeader, Icmpv6Header, Icmpv6Type};
use hip_crypto::{DefaultProvider, Identity, SystemRandom};
use hip_esp::{DUMMY, Opener, Sealer};
use hip_wire::{
    CloseReason, Config, Endpoint, Event, Hit, Instant, Path, PeerConfig, Received, Sent,
    UdpPayload,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ICMPV6: u8 = 58;
const ECHO: IcmpEchoHeader = IcmpEchoHeader { id: 1, seq: 1 };
const ECHO_DATA: &[u8] = b"hello over HIP";
const ECHO_TRIES: u32 = 10;

fn main() -> ExitCode {
    let Err(error) = Ping::new().and_then(Ping::run) else { return ExitCode::SUCCESS };
    eprintln!("udp_ping: {error}");
    ExitCode::FAILURE
}

struct Ping {
    endpoint: Endpoint,
    socket: UdpSocket,
    start: std::time::Instant,
    peer: Hit,
    /// Where ESP goes, and what seals it.
    path: Option<Path>,
    sealer: Option<Sealer>,
    /// By SPI.
    openers: BTreeMap<u32, Opener>,
    next_echo: Option<Instant>,
    echoes_sent: u32,
    is_answered: bool,
}

impl Ping {
    fn new() -> Result<Self> {
        let arguments: Vec<_> = std::env::args_os().skip(1).collect();
        let [key_file, peer, address] = &arguments[..] else {
            return Err("usage: udp_ping KEY_FILE HIT ADDRESS:PORT".into());
        };
        let bad_key = |error: &dyn Error| format!("cannot use {}: {error}", key_file.display());
        let pem = std::fs::read_to_string(key_file).map_err(|error| bad_key(&error))?;
        let identity = Identity::from_pem(&pem).map_err(|error| bad_key(&error))?;
        let peer: Hit = peer.to_string_lossy().parse()?;
        let address: SocketAddr = address.to_string_lossy().parse()?;

        let any: IpAddr = match address {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((any, 0))?;
        let mut config = Config::default();
        config.port = socket.local_addr()?.port();
        let mut endpoint = Endpoint::new(config, DefaultProvider, identity, SystemRandom::new()?)?;
        endpoint.set_peer(Instant::ZERO, peer, PeerConfig::at(address))?;
        Ok(Self {
            endpoint,
            socket,
            start: std::time::Instant::now(),
            peer,
            path: None,
            sealer: None,
            openers: BTreeMap::new(),
            next_echo: None,
            echoes_sent: 0,
            is_answered: false,
        })
    }

    fn now(&self) -> Instant {
        Instant::ZERO + self.start.elapsed()
    }

    /// The driving loop: drain the events, wait for a datagram or a deadline, and feed it in.
    fn run(mut self) -> Result<()> {
        self.endpoint.connect(self.now(), self.peer)?;
        let mut buffer = [0; 4096];
        while !self.drain()? {
            let now = self.now();
            let deadline = self.endpoint.poll_timeout().into_iter().chain(self.next_echo).min();
            if deadline.is_some_and(|at| at <= now) {
                self.endpoint.handle_timeout(now);
                self.echo_if_due(now)?;
                continue;
            }
            self.socket.set_read_timeout(deadline.map(|at| at - now))?;
            match self.socket.recv_from(&mut buffer) {
                Ok((len, from)) => self.receive(from, &mut buffer[..len])?,
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted => {}
                    _ => return Err(error.into()),
                },
            }
        }
        if self.is_answered { Ok(()) } else { Err("the echo was not answered".into()) }
    }

    /// Acts on the events in their order, and returns whether all is over.
    fn drain(&mut self) -> Result<bool> {
        let mut is_over = false;
        while let Some(event) = self.endpoint.poll_event() {
            match event {
                Event::Transmit(packet) => {
                    self.socket.send_to(&packet.payload, packet.path.remote)?;
                }
                Event::InstallInbound { keys, .. } => {
                    self.openers.insert(keys.spi, Opener::new(keys)?);
                }
                Event::RemoveInbound { spi, .. } => drop(self.openers.remove(&spi)),
                Event::InstallOutbound { keys, .. } => self.sealer = Some(Sealer::new(keys)?),
                // To wait until a new path is verified is simpler than to count `Event::Credit`.
                Event::PathChanged { path, is_verified, .. } => {
                    self.path = path.filter(|_| is_verified);
                }
                Event::SendDummy { .. } => self.send(DUMMY, &[])?,
                Event::Established { peer, .. } => {
                    println!("connected to {peer}");
                    self.next_echo = Some(self.now());
                }
                Event::Failed { failure, .. } => return Err(failure.into()),
                Event::Closed { reason, .. } => {
                    (self.sealer, self.next_echo) = (None, None);
                    is_over = reason != CloseReason::Requested;
                }
                Event::CloseFinished { acknowledged, .. } => {
                    println!("closed{}", if acknowledged { "" } else { ", with no answer" });
                    is_over = true;
                }
                _ => {}
            }
        }
        Ok(is_over)
    }

    /// Anyone can send a datagram, so a bad one is dropped and ends nothing.
    fn receive(&mut self, from: SocketAddr, datagram: &mut [u8]) -> Result<()> {
        let (now, path) = (self.now(), Path::udp(from));
        if UdpPayload::classify(datagram) == UdpPayload::Control {
            if let Err(reason) = self.endpoint.handle_datagram(now, path, datagram) {
                eprintln!("dropped a packet from {from}: {reason}");
            }
            return Ok(());
        }
        let Some(spi) = hip_esp::spi(datagram) else { return Ok(()) };
        let Some(opener) = self.openers.get_mut(&spi) else { return Ok(()) };
        let Ok(opened) = opener.open(datagram) else { return Ok(()) };
        let payload = &datagram[opened.payload];
        self.endpoint.record_received(now, Received::new(spi, payload.len() as u64, path));

        let reply = echo(Icmpv6Type::EchoReply(ECHO), self.peer, self.endpoint.hit())?;
        if (opened.next_header, payload) == (ICMPV6, &reply) && self.next_echo.take().is_some() {
            println!("reply from {}", self.peer);
            self.is_answered = true;
            self.endpoint.close(now, self.peer)?;
        }
        Ok(())
    }

    fn echo_if_due(&mut self, now: Instant) -> Result<()> {
        if self.next_echo.take_if(|at| *at <= now).is_none() {
            return Ok(());
        }
        if self.echoes_sent == ECHO_TRIES {
            return Ok(self.endpoint.close(now, self.peer)?);
        }
        self.echoes_sent += 1;
        self.next_echo = Some(now + Duration::from_secs(1));
        self.send(ICMPV6, &echo(Icmpv6Type::EchoRequest(ECHO), self.endpoint.hit(), self.peer)?)
    }

    /// No IPv6 header travels: the peer makes one from the two HITs.
    fn send(&mut self, protocol: u8, payload: &[u8]) -> Result<()> {
        let (Some(sealer), Some(path)) = (&mut self.sealer, self.path) else { return Ok(()) };
        let packet = sealer.seal_to_vec(payload, protocol)?;
        self.socket.send_to(&packet, path.remote)?;
        if protocol != DUMMY {
            let ip_len = u16::try_from(path.overhead() + packet.len())?;
            self.endpoint
                .record_sent(self.now(), Sent::new(self.peer, payload.len() as u64, ip_len));
        }
        Ok(())
    }
}

/// Checksums cover the HITs, not the addresses that the packet travels between.
fn echo(kind: Icmpv6Type, from: Hit, to: Hit) -> Result<Vec<u8>> {
    let header = Icmpv6Header::with_checksum(kind, from.octets(), to.octets(), ECHO_DATA)?;
    Ok([&header.to_bytes(), ECHO_DATA].concat())
}
