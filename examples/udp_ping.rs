//! Pings a HIT over a plain UDP socket, with no async runtime, no TUN device and no root: a base
//! exchange, an ICMPv6 echo in ESP, and CLOSE.
//!
//! `cargo run --example udp_ping KEY_FILE HIT ADDRESS:PORT`

use std::error::Error;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::process::ExitCode;
use std::time::Duration;

use etherparse::{IcmpEchoHeader, Icmpv6Type, PacketBuilder};
use hip_crypto::{DefaultProvider, Identity, SystemRandom};
use hip_tunnel::{Options, Queues, Tunnel};
use hip_wire::{CloseReason, Config, Endpoint, Event, Hit, Instant, Path, PeerConfig, UdpPayload};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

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
    tunnel: Tunnel,
    queues: Queues,
    socket: UdpSocket,
    start: std::time::Instant,
    peer: Hit,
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
            tunnel: Tunnel::new(endpoint.hit(), Options::default()),
            queues: Queues::default(),
            endpoint,
            socket,
            start: std::time::Instant::now(),
            peer,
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

    /// Acts on the events, sends the datagrams, and returns whether all is over.
    fn drain(&mut self) -> Result<bool> {
        let mut is_over = false;
        while let Some(event) =
            self.tunnel.poll_event(self.now(), &mut self.endpoint, &mut self.queues)?
        {
            match event {
                Event::Established { peer, .. } => {
                    println!("connected to {peer}");
                    self.next_echo = Some(self.now());
                }
                Event::Failed { failure, .. } => return Err(failure.into()),
                Event::Closed { reason, .. } => {
                    self.next_echo = None;
                    is_over = reason != CloseReason::Requested;
                }
                Event::CloseFinished { acknowledged, .. } => {
                    println!("closed{}", if acknowledged { "" } else { ", with no answer" });
                    is_over = true;
                }
                _ => {}
            }
        }
        for (path, payload) in self.queues.datagrams.drain(..) {
            self.socket.send_to(&payload, path.remote)?;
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
        self.tunnel.receive(now, path, datagram, &mut self.queues).ok();

        let reply = echo(Icmpv6Type::EchoReply(ECHO), self.peer, self.endpoint.hit())?;
        if self.queues.packets.pop() == Some(reply) && self.next_echo.take().is_some() {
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
        let request = echo(Icmpv6Type::EchoRequest(ECHO), self.endpoint.hit(), self.peer)?;
        self.tunnel.send(now, &request, &mut self.queues);
        Ok(())
    }
}

/// An IPv6 packet between two HITs.
fn echo(kind: Icmpv6Type, from: Hit, to: Hit) -> Result<Vec<u8>> {
    let mut packet = Vec::new();
    PacketBuilder::ipv6(from.octets(), to.octets(), 64)
        .icmpv6(kind)
        .write(&mut packet, ECHO_DATA)?;
    Ok(packet)
}
