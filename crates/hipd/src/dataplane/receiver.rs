//! Reads a socket in batches, or a WebSocket's message, and sorts the datagrams into HIP, ESP and ICMP.

use hip_syscalls::{Incoming, MAX_BATCH};
use hip_tunnel::{Drops, Tunnel};
use hip_websocket::Message;
use hip_wire::{Instant, Path, UdpPayload};

use super::control_queue::ControlSender;
use super::datagrams::Datagrams;
use super::helpers::Helpers;
use super::output::KernelOutput;
use super::pipeline::Pipeline;
use super::sockets::Kind;

/// A read aims at this many bytes, so that they stay in the cache and other sources get their turn.
const BYTES_PER_READ: usize = 256 * 1024;
/// Each message that a read has room for takes time to prepare, which a lone packet should not wait for.
const MESSAGES_AFTER_ONE: usize = 4;

pub(super) struct SocketReader {
    datagrams: Datagrams,
    pipeline: Pipeline<Datagrams>,
    found: Vec<Incoming>,
    /// For each socket, how many messages its next read has room for.
    most: Vec<usize>,
    sorter: Sorter,
}

/// What one turn of a socket or of the TUN device has brought.
pub(super) struct Read {
    pub(super) packets: usize,
    pub(super) bytes: usize,
    pub(super) has_more: bool,
}

struct Sorter {
    control_packets: ControlSender,
    drops: Drops,
}

impl SocketReader {
    pub(super) fn new(control_packets: ControlSender, helpers: Helpers) -> Self {
        Self {
            datagrams: Datagrams::default(),
            pipeline: Pipeline::new(helpers),
            found: Vec::new(),
            most: Vec::new(),
            sorter: Sorter { control_packets, drops: Drops::default() },
        }
    }

    pub(super) fn drops(&self) -> &Drops {
        &self.sorter.drops
    }

    pub(super) fn pipeline(&mut self) -> &mut Pipeline<Datagrams> {
        &mut self.pipeline
    }

    /// Reads one batch.
    pub(super) fn read(
        &mut self,
        now: Instant,
        index: usize,
        tunnel: &mut Tunnel,
        out: &mut KernelOutput,
    ) -> Option<Read> {
        let Self { datagrams, pipeline, found, sorter, most } = self;
        most.resize(out.sockets().all().len(), MESSAGES_AFTER_ONE);
        let (socket, most) = (&out.sockets().all()[index], &mut most[index]);
        let has_more = datagrams.read(socket, *most, out.nat64(), found).ok()?;
        let bytes: usize = found.iter().map(|message| message.len).sum();
        *most = match found.len() {
            1 => MESSAGES_AFTER_ONE,
            count => (count * BYTES_PER_READ / bytes.max(1)).clamp(2, MAX_BATCH),
        };
        let packets = datagrams.messages.iter().map(|message| message.packets().len()).sum();
        if pipeline.is_on() {
            datagrams.defer(tunnel);
        }
        pipeline.push(datagrams, |it| sorter.sort(now, it, tunnel, out));
        Some(Read { packets, bytes, has_more })
    }

    /// Delivers what the helpers have finished.
    pub(super) fn advance(&mut self, now: Instant, tunnel: &mut Tunnel, out: &mut KernelOutput) {
        self.pipeline.advance(|it| self.sorter.sort(now, it, tunnel, out));
    }

    /// Delivers all that has been read.
    pub(super) fn drain(&mut self, now: Instant, tunnel: &mut Tunnel, out: &mut KernelOutput) {
        self.pipeline.drain(|it| self.sorter.sort(now, it, tunnel, out));
    }

    /// Takes a WebSocket's message, whose packets are as they would be in UDP.
    pub(super) fn read_message(
        &mut self,
        now: Instant,
        mut message: Message,
        tunnel: &mut Tunnel,
        out: &mut KernelOutput,
    ) {
        let mut cursor = message.cursor();
        let mut batch = tunnel.batch(now, &mut message.bytes, out);
        while let Some((path, range)) = cursor.next(batch.buffer()) {
            let bytes = &batch.buffer()[range.clone()];
            match UdpPayload::classify(bytes) {
                UdpPayload::Esp => _ = batch.receive(&path.into(), range),
                UdpPayload::Control => self.sorter.pass_on(path, bytes),
                _ => {}
            }
        }
    }
}

impl Sorter {
    fn sort(
        &mut self,
        now: Instant,
        all: &mut Datagrams,
        tunnel: &mut Tunnel,
        out: &mut KernelOutput,
    ) {
        let nat64 = out.nat64();
        for message in all.messages.iter().filter(|message| message.kind == Kind::Icmp) {
            let before_nat64 = |ip| nat64.map_or(ip, |it| it.original((ip, 0).into()).ip());
            let bytes = &all.buffer[message.payload.clone()];
            tunnel.receive_icmp(now, message.arrival.path, bytes, before_nat64, out);
        }
        let mut batch = tunnel.batch(now, &mut all.buffer, out);
        for message in &all.messages {
            if message.payload.is_empty() {
                self.drops.count("malformed");
            }
            for range in message.packets() {
                let bytes = &batch.buffer()[range.clone()];
                match message.classify(bytes) {
                    Some(UdpPayload::Esp) => {
                        _ = batch.receive_deferred(&message.arrival, range, &mut all.deferred)
                    }
                    Some(UdpPayload::Control) => self.pass_on(message.arrival.path, bytes),
                    _ => {}
                }
            }
        }
        drop(batch);
        all.clear();
    }

    fn pass_on(&mut self, path: Path, bytes: &[u8]) {
        if !self.control_packets.send(path, bytes) {
            self.drops.count("busy");
        }
    }
}
