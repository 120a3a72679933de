//! Where a thread's tunnel writes: the sockets, the TUN device and the other threads.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use hip_node::{Input, Nat64Prefix};
use hip_tunnel::{Counters, Drops, Egress, Handoff, Output, SocketMatch, Unsealed};
use hip_websocket::{Links, Sender as WebSocketSender};
use hip_wire::{Hint, Path, Transmit};
use tokio::sync::mpsc::Sender;

use super::helpers::Helpers;
use super::pipeline::Pipeline;
use super::pool::WorkerPool;
use super::send_queue::SendQueue;
use super::sockets::{Kind, RelaySockets, Sockets};
use super::tun::Tun;
use crate::kernel::socket_table::SocketTable;

pub(super) struct KernelOutput {
    sockets: Sockets,
    send_queue: SendQueue,
    pipeline: Pipeline<SendQueue>,
    websockets: WebSocketSender,
    tun: Option<Tun>,
    socket_table: Option<SocketTable>,
    nat64: Option<Nat64Prefix>,
    pool: WorkerPool,
    notices: Sender<Input>,
    drops: Drops,
    /// Why the TUN device last refused a packet.
    tun_error: Option<io::Error>,
}

impl KernelOutput {
    pub(super) fn new(
        sockets: Sockets,
        links: Links,
        tun: Option<Tun>,
        pool: WorkerPool,
        helpers: Helpers,
        notices: Sender<Input>,
    ) -> Self {
        let (send_queue, drops) = (SendQueue::default(), Drops::default());
        let websockets = WebSocketSender::new(links);
        Self {
            sockets,
            send_queue,
            pipeline: Pipeline::new(helpers),
            websockets,
            tun,
            socket_table: None,
            nat64: None,
            pool,
            notices,
            drops,
            tun_error: None,
        }
    }

    pub(super) fn sockets(&self) -> &Sockets {
        &self.sockets
    }

    pub(super) fn add_relay(&mut self, sockets: RelaySockets) {
        self.sockets.add_relay(sockets);
    }

    /// It is known at compile time that a build without the feature has none.
    #[inline]
    pub(super) fn nat64(&self) -> Option<Nat64Prefix> {
        self.nat64.filter(|_| cfg!(feature = "nat64"))
    }

    pub(super) fn set_nat64_prefix(&mut self, prefix: Option<Nat64Prefix>) {
        self.nat64 = prefix;
    }

    pub(super) fn tun(&self) -> Option<&Tun> {
        self.tun.as_ref()
    }

    /// Reads a frame from the TUN device, if one is waiting.
    pub(super) fn read_tun<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        match self.tun.as_ref().map(|tun| tun.read(buffer)).transpose() {
            Err(error) if error.raw_os_error() == Some(libc::EBADFD) => {
                Err(io::Error::other("its interface was deleted"))
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(_) => {
                self.drops.count("malformed");
                Ok(Some(&[]))
            }
            frame => frame,
        }
    }

    pub(super) fn take_tun_error(&mut self) -> Option<io::Error> {
        self.tun_error.take()
    }

    /// Without a socket table, only the answers to IPv4 packets arrive as IPv4.
    pub(super) fn open_socket_table(&mut self, interface: u32) {
        self.socket_table = self.socket_table.take().or_else(|| SocketTable::open(interface).ok());
    }

    pub(super) fn pipeline(&mut self) -> &mut Pipeline<SendQueue> {
        &mut self.pipeline
    }

    /// Sends what is queued, or gives it to the helpers.
    pub(super) fn flush(&mut self) {
        let Self { send_queue, pipeline, sockets, drops, .. } = self;
        if !send_queue.is_empty() {
            pipeline.push(send_queue, |queue| queue.flush(sockets, drops));
        }
        (0..self.websockets.flush()).for_each(|_| self.drops.count("websocket_queue"));
    }

    /// Sends what the helpers have finished.
    pub(super) fn advance(&mut self) {
        self.pipeline.advance(|queue| queue.flush(&mut self.sockets, &mut self.drops));
    }

    /// Sends everything.
    pub(super) fn drain(&mut self) {
        self.flush();
        self.pipeline.drain(|queue| queue.flush(&mut self.sockets, &mut self.drops));
    }

    /// Makes room in the queue, and returns the way that the sockets know.
    #[inline]
    fn prepare(&mut self, mut egress: Egress, len: usize) -> Egress {
        if !self.send_queue.has_room(len) {
            self.flush();
        }
        if let Some(prefix) = self.nat64() {
            egress.path = prefix.outgoing(egress.path);
        }
        egress
    }

    pub(super) fn add_counters(&self, counters: &mut Counters) {
        counters.outbound_drops += &self.drops;
        counters.udp_offload = self.sockets.has_gso();
    }
}

impl Output for KernelOutput {
    fn send_control(&mut self, mut transmit: Transmit, interface: u32) {
        if WebSocketSender::carries(&transmit.path) {
            return self.websockets.send_control(&transmit);
        }
        self.drain();
        if let Some(prefix) = self.nat64() {
            transmit.path = prefix.outgoing(transmit.path);
        }
        let peer = transmit.peer;
        let Err(error) = self.sockets.send_control(&transmit, interface) else { return };
        tracing::debug!(%peer, "cannot send a HIP packet: {error}");
        self.drops.count("send_failed");
        if error.kind() != ErrorKind::WouldBlock && transmit.may_fragment {
            let is_prohibited = error.raw_os_error() == Some(libc::EPERM);
            let hint = if is_prohibited { Hint::Prohibited } else { Hint::NoRoute };
            self.notices.try_send(Input::Hint(peer, hint)).ok();
        }
    }

    #[inline]
    fn send_esp(
        &mut self,
        egress: Egress,
        traffic_class: u8,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), hip_esp::Error>,
    ) -> Result<(), hip_esp::Error> {
        if WebSocketSender::carries(&egress.path) {
            return self.websockets.send_esp(&egress.path, len, write);
        }
        let egress = self.prepare(egress, len);
        self.send_queue.push(egress, traffic_class, len, self.sockets.has_gso(), write)
    }

    #[inline]
    fn seal_esp(
        &mut self,
        egress: Egress,
        traffic_class: u8,
        payload: Unsealed<'_, impl FnOnce(&mut [u8])>,
    ) -> Result<(), hip_esp::Error> {
        let len = payload.sealed_len();
        if !self.pipeline.is_on() || WebSocketSender::carries(&egress.path) {
            return self.send_esp(egress, traffic_class, len, |packet| payload.seal(packet));
        }
        let egress = self.prepare(egress, len);
        self.send_queue.push_deferred(egress, traffic_class, self.sockets.has_gso(), payload)
    }

    fn deliver(&mut self, parts: &[&[u8]]) -> bool {
        let Some(tun) = &self.tun else { return true };
        tun.write(parts).map_err(|error| self.tun_error = Some(error)).is_ok()
    }

    fn send_icmp(&mut self, path: Path, message: &[u8]) {
        if !WebSocketSender::carries(&path) {
            self.sockets.send_one(Kind::Icmp, path.into(), message).ok();
        }
    }

    fn hand_off(&mut self, shard: usize, handoff: Handoff) -> bool {
        self.pool.hand_off(shard, handoff)
    }

    fn find_socket(&mut self, protocol: u8, local: SocketAddr, remote: SocketAddr) -> SocketMatch {
        self.socket_table
            .as_mut()
            .map_or(SocketMatch::None, |table| table.find(protocol, local, remote))
    }
}
