//! Simulated members of a real hub's network.
//!
//! Each has its own identity, address, endpoint, tunnel and replica, with the default settings and the real
//! clock. They share one thread and one socket, and get no ICMP.

use std::collections::BTreeSet;
use std::io::{IoSlice, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm};
use hip_node::simulation::Replicas;
use hip_testkit::SeededRandom;
use hip_testkit::lab::Host;
use hip_tunnel::{Notice, Options, Queues, Tunnel};
use hip_wire::{
    Config, Endpoint, Event, Hit, Instant, Path, PeerConfig, Service, Transport, UDP_PORT,
    UdpPayload,
};
use nix::libc::{in_addr, in_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, sendmsg, setsockopt,
    sockopt,
};

/// Of [`hip_testkit::lab::host_many_addresses`].
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const IP_AND_UDP_LEN: usize = 28;
/// A real member never waits for another's turn, so answers come before new work.
const DATAGRAMS_PER_TIMER: usize = 16;

/// What can be seen of one member while it runs.
#[derive(Default)]
pub(crate) struct Tally {
    /// Of its directory.
    pub(crate) serial: AtomicU64,
    /// In both directions, with the IP headers.
    pub(crate) bytes: AtomicU64,
    /// The number of the last association in which it was registered, from 1.
    pub(crate) registered_in: AtomicU64,
}

pub(crate) struct Crowd {
    pub(crate) tallies: Arc<[Tally]>,
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

pub(crate) struct Member {
    endpoint: Endpoint,
    tunnel: Tunnel,
    associations: u64,
    deadline: Option<Instant>,
}

struct Runner {
    socket: UdpSocket,
    hub: Hit,
    members: Vec<Member>,
    replicas: Replicas,
    tallies: Arc<[Tally]>,
    timers: BTreeSet<(Instant, usize)>,
    queues: Queues,
}

impl Member {
    pub(crate) fn new(seed: u64) -> Result<Self> {
        let mut random = SeededRandom::new(seed + (1 << 32));
        let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random)?;
        let tunnel = Tunnel::new(identity.hit(), Options::default());
        let endpoint = Endpoint::new(Config::default(), DefaultProvider, identity, random)?;
        Ok(Self { endpoint, tunnel, associations: 0, deadline: None })
    }

    pub(crate) fn hit(&self) -> Hit {
        self.endpoint.hit()
    }
}

impl Crowd {
    /// All call the hub at once, from `site`.
    pub(crate) fn start(
        site: &Host,
        (hub, address): (Hit, SocketAddr),
        mut members: Vec<Member>,
        replicas: Replicas,
    ) -> Result<Self> {
        let socket = site.enter(|| UdpSocket::bind(("0.0.0.0", UDP_PORT)))?;
        setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
        setsockopt(&socket, sockopt::RcvBufForce, &(32 << 20)).ok();
        socket.set_read_timeout(Some(Duration::from_millis(2)))?;
        let mut peer = PeerConfig::at(address);
        peer.register = Some(Service::Relay);
        for member in &mut members {
            member.endpoint.set_peer(Instant::ZERO, hub, peer.clone())?;
            member.deadline = Some(Instant::ZERO);
        }
        let tallies: Arc<[Tally]> = members.iter().map(|_| Tally::default()).collect();
        let timers = (0..members.len()).map(|index| (Instant::ZERO, index)).collect();
        let (queues, stopping) = (Queues::default(), Arc::new(AtomicBool::new(false)));
        let mut runner =
            Runner { socket, hub, members, replicas, tallies: tallies.clone(), timers, queues };
        let stop = stopping.clone();
        let thread = Some(std::thread::spawn(move || runner.run(&stop)));
        Ok(Self { tallies, stopping, thread })
    }

    pub(crate) fn each(&self, field: fn(&Tally) -> &AtomicU64) -> impl Iterator<Item = u64> {
        self.tallies.iter().map(move |tally| field(tally).load(Relaxed))
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.stopping.store(true, Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

impl Runner {
    fn run(&mut self, stopping: &AtomicBool) {
        let start = std::time::Instant::now();
        let now = || Instant::ZERO + start.elapsed();
        while !stopping.load(Relaxed) {
            let due = self.timers.first().filter(|(at, _)| *at <= now()).map(|&(_, index)| index);
            if let Some(index) = due {
                self.members[index].endpoint.handle_timeout(now());
                self.advance(now(), index);
            }
            match due {
                Some(_) => {
                    let more = |_: &usize| self.receive(&now, MsgFlags::MSG_DONTWAIT).is_some();
                    (0..DATAGRAMS_PER_TIMER).take_while(more).for_each(drop)
                }
                None => _ = self.receive(&now, MsgFlags::empty()),
            }
        }
    }

    fn receive(&mut self, now: &dyn Fn() -> Instant, flags: MsgFlags) -> Option<()> {
        let (mut buffer, mut control) = ([0; 2100], nix::cmsg_space!(in_pktinfo));
        let (mut parts, socket) = ([IoSliceMut::new(&mut buffer)], self.socket.as_raw_fd());
        let message = recvmsg::<SockaddrIn>(socket, &mut parts, Some(&mut control), flags).ok()?;
        let ControlMessageOwned::Ipv4PacketInfo(info) = message.cmsgs().ok()?.next()? else {
            return None;
        };
        let index = u32::from_be(info.ipi_addr.s_addr).wrapping_sub(FIRST_ADDRESS) as usize;
        let (len, source) = (message.bytes, SocketAddrV4::from(message.address?));
        let (path, payload) = (Path::new(Transport::Udp, None, source.into()), &mut buffer[..len]);
        let Member { endpoint, tunnel, .. } = self.members.get_mut(index)?;
        self.tallies[index].bytes.fetch_add((IP_AND_UDP_LEN + len) as u64, Relaxed);
        match UdpPayload::classify(payload) {
            UdpPayload::Esp => _ = tunnel.receive(now(), path, payload, &mut self.queues),
            _ => _ = endpoint.handle_datagram(now(), path, payload),
        }
        self.advance(now(), index);
        Some(())
    }

    /// Does for one member what hipd's control loop does after an input.
    fn advance(&mut self, now: Instant, index: usize) {
        let Self { hub, replicas, queues, .. } = self;
        let Member { endpoint, tunnel, associations, deadline } = &mut self.members[index];
        loop {
            let mut messages = replicas.handle_timeout(now, index);
            while let Some(event) = endpoint.poll_event() {
                if let Ok(Some(Event::Established { .. })) =
                    tunnel.handle_event(now, event, 0, queues)
                {
                    *associations += 1;
                    messages.extend(replicas.handle_established(now, index));
                }
            }
            let notice = tunnel.poll_notice(now);
            match &notice {
                Some(Notice::Message(_, bytes)) => {
                    messages.extend(replicas.handle_message(now, index, bytes))
                }
                Some(Notice::Traffic(all)) => all.iter().for_each(|it| it.record(now, endpoint)),
                _ => {}
            }
            messages.iter().for_each(|message| tunnel.send_message(now, *hub, message, queues));
            if notice.is_none() {
                break;
            }
        }
        let tally = &self.tallies[index];
        tally.serial.store(replicas.serial(index), Relaxed);
        if endpoint.registration(*hub).is_some_and(|it| it.expires.is_some()) {
            tally.registered_in.store(*associations, Relaxed);
        }
        for (path, payload) in queues.datagrams.drain(..) {
            tally.bytes.fetch_add((IP_AND_UDP_LEN + payload.len()) as u64, Relaxed);
            send(&self.socket, index, path.remote, &payload);
        }
        deadline.map(|at| self.timers.remove(&(at, index)));
        let deadlines =
            [endpoint.poll_timeout(), tunnel.poll_timeout(now), replicas.deadline(index)];
        *deadline = deadlines.into_iter().flatten().min();
        self.timers.extend(deadline.map(|at| (at, index)));
    }
}

/// A datagram that cannot be sent is lost, like any other.
fn send(socket: &UdpSocket, member: usize, to: SocketAddr, payload: &[u8]) {
    let SocketAddr::V4(to) = to else { return };
    let source = in_addr { s_addr: (FIRST_ADDRESS + member as u32).to_be() };
    let info = in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: source, ipi_addr: source };
    let (parts, control) = ([IoSlice::new(payload)], [ControlMessage::Ipv4PacketInfo(&info)]);
    let to = SockaddrIn::from(to);
    sendmsg(socket.as_raw_fd(), &parts, &control, MsgFlags::empty(), Some(&to)).ok();
}
