//! TCP and UDP at our HIT, and TCP to the networks behind peers, without I/O. It takes packets from the
//! tunnel, which has authenticated their source, and gives it packets to send.

mod buffers;
mod connection;
mod datagrams;
mod flight;
mod header;
mod interface;
mod packets;
mod ports;
mod quota;
mod recovery;
mod schedule;
mod segments;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use hip_wire::{Hit, Instant};
use lru::LruCache;
use smoltcp::wire::{
    Icmpv4Message, Icmpv4Packet, Icmpv6Message, Icmpv6Packet, IpProtocol, TcpPacket, UdpPacket,
};
use tokio::sync::Notify;

use self::buffers::Buffers;
use self::connection::Connection;
use self::datagrams::Inbox;
pub(super) use self::datagrams::udp_packet;
use self::header::Header;
use self::interface::{Ack, Interface};
pub(super) use self::packets::Packets;
use self::ports::{Ephemeral, Ports};
use self::quota::Quota;
use self::schedule::Schedule;
use crate::Address;

const STREAMS_PER_PEER: usize = 1024;
const LARGE_BUFFERS_PER_PEER: usize = 16;
const BACKLOG_PER_PEER: usize = 128;
const MAX_TIME_WAIT: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Bounds the packets and the connections of one call of [`Stack::transmit`].
const WORK_PER_TURN: usize = 64;

/// What names a connection. For a host behind a peer, `remote` has that peer's HIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub(super) remote: Address,
    pub(super) port: u16,
}

/// The addresses in a connection's packets: two HITs, or a lease and a host behind the peer.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Ends {
    pub(super) local: IpAddr,
    pub(super) remote: IpAddr,
}

pub(super) struct Stack {
    interface: Interface,
    connections: HashMap<Key, Entry>,
    /// The connections with hosts behind peers, by the remote end and our port.
    routed: HashMap<(SocketAddr, u16), Key>,
    schedule: Schedule,
    /// All that is kept of a connection in TIME-WAIT. It needs no timer, since a SYN may replace it.
    final_acks: LruCache<Key, Ack>,
    ephemeral: Ephemeral,
    listeners: Ports<VecDeque<Key>>,
    inboxes: Ports<Inbox>,
    /// The connections that peers have opened, and those of them that are not accepted yet.
    streams: Quota,
    backlog: Quota,
    /// The connections of either direction that have large buffers.
    large_buffers: Quota,
    is_stopped: bool,
}

struct Entry {
    connection: Connection,
    owner: Owner,
    is_inbound: bool,
    buffers: Buffers,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// A peer is opening it.
    Handshake,
    Listener,
    Application,
    Nobody,
}

pub(super) fn stopped() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, crate::Stopped)
}

fn hit(address: IpAddr) -> Option<Hit> {
    let IpAddr::V6(address) = address else { return None };
    Hit::try_from(address).ok()
}

/// What the node's task calls.
impl Stack {
    pub(super) fn new(own: Hit, seed: u64) -> Self {
        let mut final_acks = LruCache::unbounded();
        final_acks.resize(MAX_TIME_WAIT);
        Self {
            interface: Interface::new(own, seed),
            connections: HashMap::new(),
            routed: HashMap::new(),
            schedule: Schedule::default(),
            final_acks,
            ephemeral: Ephemeral(seed as u16),
            listeners: Ports::new((seed >> 16) as u16),
            inboxes: Ports::new((seed >> 32) as u16),
            streams: Quota::new(STREAMS_PER_PEER),
            backlog: Quota::new(BACKLOG_PER_PEER),
            large_buffers: Quota::new(LARGE_BUFFERS_PER_PEER),
            is_stopped: false,
        }
    }

    /// Returns `None` for a packet that it cannot read.
    pub(super) fn receive(&mut self, now: Instant, packet: &[u8]) -> Option<()> {
        let ip = Header::parse(packet)?;
        match ip.protocol {
            IpProtocol::Tcp => {
                let segment = TcpPacket::new_checked(ip.payload).ok()?;
                let key = self.key(ip.source, segment.src_port(), segment.dst_port())?;
                self.receive_tcp(now, key, packet, &segment);
            }
            IpProtocol::Udp => {
                let (hit, datagram) = (hit(ip.source)?, UdpPacket::new_checked(ip.payload).ok()?);
                let inbox = self.inboxes.queue_for_arrival(datagram.dst_port())?;
                inbox.push(datagram.payload(), Address { hit, port: datagram.src_port() });
            }
            IpProtocol::Icmpv6 => {
                let message = Icmpv6Packet::new_checked(ip.payload).ok()?;
                match message.msg_type() {
                    Icmpv6Message::EchoRequest => {
                        self.interface.receive_without_socket(now, packet)
                    }
                    Icmpv6Message::DstUnreachable => self.receive_denial(&ip, message.payload())?,
                    _ => {}
                }
            }
            IpProtocol::Icmp => {
                let message = Icmpv4Packet::new_checked(ip.payload).ok()?;
                if message.msg_type() == Icmpv4Message::DstUnreachable {
                    self.receive_denial(&ip, message.data())?;
                }
            }
            _ => {}
        }
        Some(())
    }

    /// A host behind a peer has a key only if we have opened a connection to it.
    fn key(&self, remote: IpAddr, remote_port: u16, port: u16) -> Option<Key> {
        match hit(remote) {
            Some(hit) => Some(Key { remote: Address { hit, port: remote_port }, port }),
            None => self.routed.get(&((remote, remote_port).into(), port)).copied(),
        }
    }

    fn receive_tcp(&mut self, now: Instant, key: Key, packet: &[u8], segment: &TcpPacket<&[u8]>) {
        let (peer, is_syn) = (key.remote.hit, segment.syn() && !segment.ack());
        if is_syn && self.listeners.contains(key.port) && !self.connections.contains_key(&key) {
            // As with a kernel's full backlog, the peer repeats a SYN that finds no room.
            let buffers = self.buffers_for(peer);
            let has_room = self.streams.has_room(peer, 1) && self.backlog.has_room(peer, 1);
            let Some(connection) =
                has_room.then(|| Connection::accept(key, self.hits(peer), buffers)).flatten()
            else {
                return;
            };
            self.streams.take(peer, 1);
            self.backlog.take(peer, 1);
            self.insert(
                key,
                Entry { connection, owner: Owner::Handshake, is_inbound: true, buffers },
            );
        }
        let Some(entry) = self.connections.get_mut(&key).filter(|it| !it.connection.is_finished())
        else {
            match self.final_acks.peek(&key).filter(|_| !is_syn) {
                Some(ack) if segment.segment_len() > 0 => {
                    let answer = ack.packet(self.interface.own(key.port).into(), key.remote.into());
                    self.interface.outbox.push(&[&answer])
                }
                Some(_) => {}
                None => self.interface.receive_without_socket(now, packet),
            }
            return;
        };
        entry.connection.receive(now, packet, segment, &mut self.interface);
        self.schedule.wake(key);
        let is_open = !entry.connection.is_opening() && !entry.connection.has_failed();
        if entry.owner == Owner::Handshake && is_open {
            match self.listeners.queue_for_arrival(key.port) {
                Some(queue) => {
                    queue.push_back(key);
                    entry.owner = Owner::Listener;
                }
                None => self.reject(key),
            }
        }
    }

    /// Rules, a firewall or a router have turned down the packet that they quote.
    fn receive_denial(&mut self, error: &Header<'_>, quoted: &[u8]) -> Option<()> {
        let ip = Header::parse(quoted).filter(|ip| ip.protocol == IpProtocol::Tcp)?;
        let ports = TcpPacket::new_unchecked(ip.payload.get(..4)?);
        let key = self.key(ip.destination, ports.dst_port(), ports.src_port())?;
        let connection = &mut self.connections.get_mut(&key)?.connection;
        let is_on_path = hit(error.source) == hit(ip.destination)
            && error.destination == connection.ends().local;
        if is_on_path && connection.is_opening() {
            let message = format!("{} does not allow the connection", connection.remote());
            connection.abort(ErrorKind::ConnectionRefused, message);
            self.schedule.wake(key);
        }
        Some(())
    }

    /// Replaces `packets` with those of one turn. [`Stack::deadline`] tells when the next is due.
    pub(super) fn transmit(&mut self, now: Instant, packets: &mut Packets) {
        let limit = self.interface.outbox.len() + WORK_PER_TURN;
        for _ in 0..WORK_PER_TURN {
            let has_room = self.interface.outbox.len() < limit;
            let Some(key) = self.schedule.first_due(now).filter(|_| has_room) else { break };
            self.take_turn(now, key);
        }
        packets.clear();
        std::mem::swap(packets, &mut self.interface.outbox);
    }

    fn take_turn(&mut self, now: Instant, key: Key) {
        let Some(entry) = self.connections.get_mut(&key) else {
            return self.schedule.set(key, None);
        };
        self.schedule.set(key, entry.connection.transmit(now, &mut self.interface));
        if !entry.connection.is_finished() {
            return;
        }
        if let Some(ack) = entry.connection.final_ack() {
            self.final_acks.put(key, ack);
        }
        if matches!(entry.owner, Owner::Handshake | Owner::Nobody) {
            if entry.is_inbound {
                self.streams.give_back(key.remote.hit, 1);
            }
            if entry.buffers == Buffers::LARGE {
                self.large_buffers.give_back(key.remote.hit, 1);
            }
            self.routed.remove(&(entry.connection.remote(), key.port));
            self.hand_over(key, Owner::Nobody);
            self.connections.remove(&key);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.schedule.deadline()
    }

    pub(super) fn has_work(&self) -> bool {
        self.schedule.has_due() || !self.interface.outbox.is_empty()
    }

    /// A base exchange with this peer has failed.
    pub(super) fn note_outage(&mut self, peer: Hit, cause: &str, is_refusal: bool) {
        self.for_each(|hit| hit == peer, |connection| connection.note_outage(cause, is_refusal));
    }

    /// The resets are in the very next turn, which is the last in which the peer can be reached.
    pub(super) fn reset(&mut self, now: Instant, is_chosen: impl Fn(Hit) -> bool, cause: &str) {
        let abort = |it: &mut Connection| it.abort(ErrorKind::ConnectionAborted, cause.to_owned());
        for key in self.for_each(is_chosen, abort) {
            self.take_turn(now, key);
        }
    }

    /// Resets the connections from a lease that we no longer have.
    pub(super) fn retain_leases(&mut self, is_held: impl Fn(Hit, IpAddr) -> bool) {
        for &key in self.routed.values() {
            let Some(Entry { connection, .. }) = self.connections.get_mut(&key) else { continue };
            if !is_held(key.remote.hit, connection.ends().local) {
                connection.abort(ErrorKind::ConnectionAborted, "our lease has ended".into());
                self.schedule.wake(key);
            }
        }
    }

    /// Closes every socket, as the end of a process does.
    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
        self.listeners.all().into_iter().for_each(|port| self.unlisten(port));
        self.inboxes.all().into_iter().for_each(|port| self.unbind(port));
        self.for_each(|_| true, Connection::release);
    }

    /// Whether it has stopped, and the peers have acknowledged all that was written.
    pub(super) fn is_drained(&self) -> bool {
        let mut entries = self.connections.values();
        self.is_stopped && !self.has_work() && !entries.any(|it| it.connection.is_unacknowledged())
    }

    fn for_each(
        &mut self,
        is_chosen: impl Fn(Hit) -> bool,
        action: impl Fn(&mut Connection),
    ) -> Vec<Key> {
        let chosen = self.connections.iter_mut().filter(|(key, _)| is_chosen(key.remote.hit));
        let act = |(&key, entry): (&Key, &mut Entry)| {
            action(&mut entry.connection);
            self.schedule.wake(key);
            key
        };
        chosen.map(act).collect()
    }

    fn hits(&self, peer: Hit) -> Ends {
        let [local, remote] = [self.interface.own(0).hit, peer].map(|it| Ipv6Addr::from(it).into());
        Ends { local, remote }
    }

    fn buffers_for(&self, peer: Hit) -> Buffers {
        if self.large_buffers.has_room(peer, 1) { Buffers::LARGE } else { Buffers::SMALL }
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        if entry.buffers == Buffers::LARGE {
            self.large_buffers.take(key.remote.hit, 1);
        }
        self.final_acks.pop(&key);
        self.connections.insert(key, entry);
        self.schedule.wake(key);
    }

    fn hand_over(&mut self, key: Key, owner: Owner) -> Option<&mut Connection> {
        let entry = self.connections.get_mut(&key)?;
        if matches!(std::mem::replace(&mut entry.owner, owner), Owner::Handshake | Owner::Listener)
        {
            self.backlog.give_back(key.remote.hit, 1);
        }
        Some(&mut entry.connection)
    }

    /// For a connection whose listener has gone.
    fn reject(&mut self, key: Key) {
        if let Some(connection) = self.hand_over(key, Owner::Nobody) {
            connection.abort(ErrorKind::ConnectionAborted, String::new());
            self.schedule.wake(key);
        }
    }
}

/// What the sockets call.
impl Stack {
    fn ensure_running(&self) -> io::Result<()> {
        if self.is_stopped { Err(stopped()) } else { Ok(()) }
    }

    pub(super) fn listen(&mut self, port: u16) -> io::Result<(u16, Arc<Notify>)> {
        self.ensure_running()?;
        self.listeners.bind(port, VecDeque::new())
    }

    pub(super) fn unlisten(&mut self, port: u16) {
        self.listeners.unbind(port).into_iter().flatten().for_each(|key| self.reject(key));
    }

    pub(super) fn accept(&mut self, port: u16) -> io::Result<Option<Key>> {
        let key = self.listeners.queue(port).ok_or_else(stopped)?.pop_front();
        Ok(key.inspect(|&key| _ = self.hand_over(key, Owner::Application)))
    }

    pub(super) fn connect(&mut self, remote: Address) -> io::Result<Key> {
        self.connect_between(remote, self.hits(remote.hit))
    }

    pub(super) fn connect_between(&mut self, remote: Address, ends: Ends) -> io::Result<Key> {
        self.ensure_running()?;
        let destination = SocketAddr::new(ends.remote, remote.port);
        let port = self.ephemeral.find(|port| {
            !self.listeners.contains(port)
                && !self.connections.contains_key(&Key { remote, port })
                && !self.routed.contains_key(&(destination, port))
        })?;
        let key = Key { remote, port };
        let buffers = self.buffers_for(remote.hit);
        let connection = Connection::connect(key, ends, buffers, &mut self.interface)?;
        self.insert(
            key,
            Entry { connection, owner: Owner::Application, is_inbound: false, buffers },
        );
        if hit(ends.remote).is_none() {
            self.routed.insert((destination, port), key);
        }
        Ok(key)
    }

    /// `None` while something is unacknowledged.
    pub(super) fn delivery(&self, key: Key) -> Option<io::Result<()>> {
        let Some(Entry { connection, .. }) = self.connections.get(&key) else {
            return Some(Err(stopped()));
        };
        (!connection.is_unacknowledged()).then(|| connection.check())
    }

    pub(super) fn abort(&mut self, key: Key) {
        if let Some(Entry { connection, .. }) = self.connections.get_mut(&key) {
            connection.abort(ErrorKind::ConnectionAborted, "the stream has been reset".into());
            self.schedule.wake(key);
        }
    }

    pub(super) fn release(&mut self, key: Key) {
        if let Some(connection) = self.hand_over(key, Owner::Nobody) {
            connection.release();
            self.schedule.wake(key);
        }
    }

    /// Gives the connection a turn if `operation` has done something.
    fn poll<T>(
        &mut self,
        key: Key,
        operation: impl FnOnce(&mut Connection) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.ensure_running()?;
        let outcome =
            operation(&mut self.connections.get_mut(&key).ok_or_else(stopped)?.connection);
        if outcome.is_ready() {
            self.schedule.wake(key);
        }
        outcome
    }

    pub(super) fn poll_connected(&mut self, key: Key, waker: &Waker) -> Poll<io::Result<()>> {
        self.poll(key, |connection| connection.poll_connected(waker))
    }

    pub(super) fn poll_read(
        &mut self,
        key: Key,
        waker: &Waker,
        take: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<io::Result<()>> {
        self.poll(key, |connection| connection.poll_read(waker, take))
    }

    pub(super) fn poll_write(
        &mut self,
        key: Key,
        waker: &Waker,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(key, |connection| connection.poll_write(waker, data))
    }

    pub(super) fn poll_shutdown(&mut self, key: Key) -> Poll<io::Result<()>> {
        self.poll(key, |connection| Poll::Ready(connection.shut_down()))
    }

    pub(super) fn set_nodelay(&mut self, key: Key, nodelay: bool) {
        if let Some(entry) = self.connections.get_mut(&key) {
            entry.connection.set_nodelay(nodelay);
            self.schedule.wake(key);
        }
    }

    pub(super) fn set_keepalive(&mut self, key: Key, interval: Option<Duration>) {
        if let Some(entry) = self.connections.get_mut(&key) {
            entry.connection.set_keepalive(interval);
            self.schedule.wake(key);
        }
    }

    pub(super) fn bind(&mut self, port: u16) -> io::Result<(u16, Arc<Notify>)> {
        self.ensure_running()?;
        self.inboxes.bind(port, Inbox::new())
    }

    pub(super) fn unbind(&mut self, port: u16) {
        self.inboxes.unbind(port);
    }

    pub(super) fn next_datagram(&mut self, port: u16) -> io::Result<Option<(Vec<u8>, Address)>> {
        Ok(self.inboxes.queue(port).ok_or_else(stopped)?.pop())
    }

    /// Returns whether there was room. The next turn makes some.
    pub(super) fn send_datagram(&mut self, packet: &[u8]) -> io::Result<bool> {
        self.ensure_running()?;
        let outbox = &mut self.interface.outbox;
        Ok((outbox.len() < WORK_PER_TURN).then(|| outbox.push(&[packet])).is_some())
    }
}
