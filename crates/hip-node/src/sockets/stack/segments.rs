//! The segments of one connection, on their way to and from smoltcp's socket.

use std::net::SocketAddr;

use hip_wire::Instant;
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use super::buffers::{Buffers, MappedSocket};
use super::header::Header;
use super::interface::{Ack, Interface, MTU, tcp_packet};
use super::recovery::{DUPLICATE_THRESHOLD, Recovery, Remedy, Report, Segment};

pub(super) struct Segments {
    pub(super) socket: MappedSocket,
    pub(super) is_nodelay: bool,
    /// The application has closed the sending half.
    pub(super) is_closing: bool,
    local: SocketAddr,
    remote: SocketAddr,
    recovery: Recovery,
    last_sent: Ack,
    /// RCV.NXT, which smoltcp does not show.
    expected: TcpSeqNumber,
}

impl Segments {
    pub(super) fn new(mut socket: MappedSocket, local: SocketAddr, remote: SocketAddr) -> Self {
        // One ACK answers a whole batch anyway.
        socket.change(|socket| socket.set_ack_delay(None));
        let (is_nodelay, is_closing, recovery, last_sent, expected) = Default::default();
        Self { socket, is_nodelay, is_closing, local, remote, recovery, last_sent, expected }
    }

    pub(super) fn last_sent(&self) -> Ack {
        self.last_sent
    }

    pub(super) fn receive(
        &mut self,
        now: Instant,
        packet: &[u8],
        segment: &TcpPacket<&[u8]>,
        interface: &mut Interface,
    ) {
        interface.set_address(self.local.ip());
        let was_sending = self.socket.get().send_queue() > 0;
        if !self.take_ack(now, segment, interface) {
            self.pass_on(now, packet, segment, interface);
        }
        // With nothing left to send, smoltcp would go on probing a closed window, and after our FIN
        // without a pause. Only an open window stops that.
        let socket = self.socket.get();
        if was_sending && socket.send_queue() == 0 && socket.is_open() && segment.window_len() == 0
        {
            for window in [1, 0] {
                let ack = Ack { seq: self.expected, ack: segment.ack_number(), window };
                self.feed_ack(now, ack, interface);
            }
        }
    }

    fn pass_on(
        &mut self,
        now: Instant,
        packet: &[u8],
        segment: &TcpPacket<&[u8]>,
        interface: &mut Interface,
    ) {
        let queued = self.socket.get().send_queue();
        if segment.fin() && segment.ack() && !segment.syn() && !segment.rst() {
            self.feed_data_then_fin(now, segment, interface);
        } else {
            self.feed(now, packet, interface);
        }
        self.recovery.advance(now, queued.saturating_sub(self.socket.get().send_queue()));
        if segment.syn() {
            self.recovery.note_syn(segment);
        }
        // These take a number and no room in the buffer, so only the answer shows what is expected next.
        if segment.syn() || segment.fin() {
            self.send_from_socket(now, interface);
        }
    }

    /// Tells smoltcp what the segment acknowledges, and returns whether there was no more to it.
    ///
    /// After a timeout, smoltcp's ACKs have an old sequence number, and it ignores those of a peer that
    /// does the same. They count here, or two such ends would wait for each other for ever.
    fn take_ack(
        &mut self,
        now: Instant,
        segment: &TcpPacket<&[u8]>,
        interface: &mut Interface,
    ) -> bool {
        let lead = segment.seq_number().0.wrapping_sub(self.expected.0);
        let is_near = lead.unsigned_abs() as usize <= Buffers::LARGE.receive;
        if !is_near || !segment.ack() || segment.syn() || segment.rst() {
            return false;
        }
        let Some(report) = self.recovery.receive(now, segment) else { return false };
        let is_told = report.start + report.acknowledged == segment.ack_number();
        self.tell(now, report, interface);
        is_told && lead >= 0 && segment.segment_len() == 0
    }

    fn tell(&mut self, now: Instant, report: Report, interface: &mut Interface) {
        let Report { window, start, acknowledged, steps, duplicates } = report;
        let last = Ack { seq: self.expected, ack: start + acknowledged, window };
        for left in (0..steps).rev() {
            let ack = last.ack - left * (acknowledged / steps);
            self.feed_ack(now, Ack { ack, ..last }, interface);
        }
        (0..duplicates).for_each(|_| self.feed_duplicates(now, last, 1, interface));
    }

    /// A change of the window makes smoltcp count duplicates from zero.
    fn feed_duplicates(&mut self, now: Instant, ack: Ack, count: usize, interface: &mut Interface) {
        let window = ack.window.checked_add(1).unwrap_or(u16::MAX - 1);
        self.feed_ack(now, Ack { window, ..ack }, interface);
        (0..=count).for_each(|_| self.feed_ack(now, ack, interface));
    }

    fn feed_ack(&mut self, now: Instant, ack: Ack, interface: &mut Interface) {
        self.feed(now, &ack.packet(self.remote, self.local), interface);
    }

    /// smoltcp would take the FIN even where the data before it does not fit into the window.
    fn feed_data_then_fin(
        &mut self,
        now: Instant,
        segment: &TcpPacket<&[u8]>,
        interface: &mut Interface,
    ) {
        let (seq, payload) = (segment.seq_number(), segment.payload());
        let data = Ack { seq, ..Ack::of(segment) }.segment(self.remote, self.local);
        let fin = TcpRepr { control: TcpControl::Fin, seq_number: seq + payload.len(), ..data };
        let data = (!payload.is_empty()).then_some(TcpRepr { payload, ..data });
        for part in data.into_iter().chain([fin]) {
            self.feed(now, &tcp_packet(self.remote, self.local, &part), interface);
        }
    }

    fn feed(&mut self, now: Instant, packet: &[u8], interface: &mut Interface) {
        let (unread, replies) = (self.socket.get().recv_queue(), interface.outbox.len());
        self.socket.with_set(|sockets| interface.receive(now, packet, sockets));
        self.expected += self.socket.get().recv_queue().saturating_sub(unread);
        if let Some(reply) = interface.outbox.get(replies) {
            self.note_sent(now, reply);
        }
    }

    /// Puts the next segment into the outbox. Returns `false` if there is nothing to do.
    pub(super) fn send(&mut self, now: Instant, interface: &mut Interface) -> bool {
        interface.set_address(self.local.ip());
        if self.send_from_socket(now, interface) {
            return true;
        }
        if !self.socket.get().is_open() {
            return false;
        }
        match self.recovery.next_remedy(now) {
            Some(Remedy::Cut(report)) => {
                let ack = Ack { seq: self.expected, ack: report.start, window: report.window };
                self.feed_duplicates(now, ack, DUPLICATE_THRESHOLD, interface);
                self.send_from_socket(now, interface);
                self.tell(now, report, interface);
            }
            Some(Remedy::Repeat(Segment { seq, payload, is_fin })) => {
                let control = if is_fin { TcpControl::Fin } else { TcpControl::Psh };
                let header = Ack { seq, ..self.last_sent }.segment(self.local, self.remote);
                let segment = TcpRepr { control, payload: &payload, ..header };
                interface.outbox.push(&[&tcp_packet(self.local, self.remote, &segment)]);
            }
            None => return false,
        }
        true
    }

    fn send_from_socket(&mut self, now: Instant, interface: &mut Interface) -> bool {
        // Without Nagle's algorithm, or once closed, smoltcp fills each sliver of its congestion window
        // with a segment, and these multiply (RFC 9293 §3.8.6.2.1). So both wait for the last of the data.
        self.socket.change(|socket| {
            let is_at_end = socket.send_queue() < self.recovery.in_flight() + MTU;
            socket.set_nagle_enabled(!(self.is_nodelay && is_at_end));
            if self.is_closing && is_at_end {
                socket.close();
            }
        });
        let index = interface.outbox.len();
        self.socket.with_set(|sockets| interface.transmit(now, sockets));
        interface.outbox.get(index).map(|packet| self.note_sent(now, packet)).is_some()
    }

    fn note_sent(&mut self, now: Instant, packet: &[u8]) {
        let Some(ip) = Header::parse(packet) else { return };
        let segment = TcpPacket::new_unchecked(ip.payload);
        if !segment.rst() {
            (self.last_sent, self.expected) = (Ack::of(&segment), segment.ack_number());
            self.recovery.note_sent(now, &segment);
        }
    }

    /// When there is something to send next.
    pub(super) fn deadline(
        &mut self,
        now: Instant,
        is_unacknowledged: bool,
        interface: &mut Interface,
    ) -> Option<Instant> {
        let own = self.socket.with_set(|sockets| interface.delay(now, sockets));
        own.map(|delay| now + delay)
            .into_iter()
            .chain(self.recovery.schedule(now, is_unacknowledged))
            .min()
    }
}
