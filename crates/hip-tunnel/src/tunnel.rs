//! The tunnel: it leads each event, packet and datagram through the parts.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use hip_esp::{DUMMY, Error, beet};
use hip_wire::{
    DataRelay, DropReason, Endpoint, Event, Hit, Instant, Path, RateLimiter, Transport, UDP_PORT,
};

use crate::device::Device;
use crate::filter::{Denial, Filter, quoted_destination};
use crate::icmp::{Icmp, Quoted};
use crate::ip::{IPV4_IN_IP, IPV6_IN_IP, is_hip_or_esp};
use crate::notices::{Notice, Notices};
use crate::offload::{Coalescing, Decrypted, Frame, InnerHeader};
use crate::pending::{self, PendingQueue};
use crate::probe::{self, Probe};
use crate::routes::Routes;
use crate::sa::{Blocked, OutboundSa, Plaintext, SaTable};
use crate::shard::{Handoff, Shard, Work};
use crate::{Arrival, Counters, Egress, Output, OwnHits, Policy, Rejection, Report, RouteChange};

/// The settings of a [`Tunnel`]. The defaults suit a single thread with a plain IP device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The host's UDP port, by which it knows its own packets in ICMP errors and routing loops.
    pub port: u16,
    /// Which of the peers this tunnel has.
    pub shard: Shard,
    /// What the IP stack takes in one piece. It needs the feature `offload`.
    pub coalescing: Coalescing,
    /// How long traffic is summed before the endpoint hears of it, unless it is waiting for it.
    pub report_delay: Duration,
    /// Lowers the bytes that may wait for an association (1 MiB) and for new keys (4 MiB).
    pub max_pending_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            port: UDP_PORT,
            shard: Shard::ONLY,
            coalescing: Coalescing::NONE,
            report_delay: Duration::ZERO,
            max_pending_bytes: usize::MAX,
        }
    }
}

/// The data path of one host, or of one [`Shard`] of its peers.
pub struct Tunnel {
    own: OwnHits,
    options: Options,
    sas: SaTable,
    awaiting_path: PendingQueue,
    awaiting_keys: PendingQueue,
    routes: Routes,
    filter: Filter,
    /// Bounds the answers to probes, and to packets that the filter has denied.
    answers: RateLimiter,
    device: Device,
    icmp: Icmp,
    relay: DataRelay,
    /// The first shard is a relay, so ESP with an unknown SPI may be for that.
    host_relays: bool,
    notices: Notices,
    report_at: Option<Instant>,
    counters: Counters,
}

impl Tunnel {
    /// A tunnel with no keys, routes, rules or aliases.
    pub fn new(own: impl Into<OwnHits>, options: Options) -> Self {
        Self {
            own: own.into(),
            options,
            sas: SaTable::new(),
            awaiting_path: PendingQueue::new(pending::FOR_PATH, options.max_pending_bytes),
            awaiting_keys: PendingQueue::new(pending::FOR_KEYS, options.max_pending_bytes),
            routes: Routes::default(),
            filter: Filter::default(),
            answers: RateLimiter::per_second(100),
            device: Device::new(options.coalescing),
            icmp: Icmp::new(options.port),
            relay: DataRelay::default(),
            host_relays: false,
            notices: Notices::default(),
            report_at: None,
            counters: Counters::default(),
        }
    }

    /// Replaces the `allow` rules, for running associations too.
    #[cfg(feature = "filter")]
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        self.sas.set_policy(&policy);
        self.filter.set_policy(policy);
    }

    /// Changes which peer an ordinary address lies behind.
    #[cfg(feature = "routes")]
    pub fn route(&mut self, change: RouteChange) {
        self.routes.apply(change);
    }

    /// Replaces the IPv4 aliases. Running flows keep their IP version.
    #[cfg(feature = "aliases")]
    pub fn set_aliases(&mut self, table: Option<crate::AliasTable>) {
        self.device.set_aliases(table.map(|table| crate::alias::Aliases::new(self.own, table)));
    }

    /// Tells a shard that the host is a relay, so that it hands unknown ESP to the first shard.
    #[cfg(feature = "shards")]
    pub fn expect_relaying(&mut self) {
        self.host_relays = true;
    }

    /// The totals since the start.
    pub fn counters(&mut self, now: Instant) -> Counters {
        let quotas_left = self.relay.quotas_left(now).collect();
        let relayed_by_client = self.relay.relayed_bytes().collect();
        Counters {
            quotas_left,
            relayed_by_client,
            tun_offload: self.coalescing().tcp,
            ..self.counters.clone()
        }
    }

    /// What is coalesced now. The tunnel stops that if the IP stack refuses the result.
    pub fn coalescing(&self) -> Coalescing {
        self.device.coalescing()
    }

    /// How many inbound SAs are installed. A peer has two during a rekey.
    pub fn inbound_sas(&self) -> usize {
        self.sas.inbound_len()
    }

    /// Exchanges events and notices with an endpoint on the same thread, and returns the next event
    /// that is of interest to the caller. Call it until it returns `None`.
    pub fn poll_event(
        &mut self,
        now: Instant,
        endpoint: &mut Endpoint,
        out: &mut impl Output,
    ) -> Result<Option<Event>, Error> {
        loop {
            while let Some(event) = endpoint.poll_event() {
                if let Some(event) = self.handle_event(now, event, 0, out)? {
                    return Ok(Some(event));
                }
            }
            if !self.notify(now, endpoint, out) {
                return Ok(None);
            }
        }
    }

    /// Gives the endpoint the next [`Notice`], and returns whether there was one.
    pub fn notify(&mut self, now: Instant, endpoint: &mut Endpoint, out: &mut impl Output) -> bool {
        match self.poll_notice(now) {
            Some(Notice::Demand(peer)) => {
                if let Err(error) = endpoint.connect_on_demand(now, peer) {
                    self.reject(now, peer, error.into(), out);
                }
            }
            Some(Notice::Traffic(reports)) => {
                reports.iter().for_each(|report| report.record(now, endpoint))
            }
            Some(Notice::Hint(peer, hint)) => endpoint.handle_hint(now, peer, hint),
            Some(Notice::Probe(..)) => {}
            None => return false,
        }
        true
    }

    /// Acts on an event of the endpoint, and gives it back unless it was for the tunnel alone.
    ///
    /// Events must come in their order, so that keys are in place before the packet that invites their
    /// use goes out. `interface` becomes the [`Egress::interface`] of the event's path. The error is
    /// for keys of a suite that hip-esp was built without.
    pub fn handle_event(
        &mut self,
        now: Instant,
        event: Event,
        interface: u32,
        out: &mut impl Output,
    ) -> Result<Option<Event>, Error> {
        match event {
            Event::Transmit(transmit) => out.send_control(transmit, interface),
            Event::InstallInbound { peer, keys, .. } => {
                self.sas.install_inbound(peer, keys, self.filter.rules_for(peer))?
            }
            Event::RemoveInbound { spi, .. } => self.sas.remove_inbound(spi),
            Event::InstallOutbound { peer, keys, .. } => {
                self.sas.install_outbound(peer, keys, self.filter.rules_for(peer))?;
                let frames = self.awaiting_keys.take(peer);
                self.send_frames(now, frames, out);
            }
            Event::SendDummy { peer, .. } => self.send_dummy(now, peer, &[], out),
            Event::Relay(rules) if cfg!(feature = "relay") => self.relay.update(now, rules),
            event => {
                self.follow_association(now, &event, interface, out);
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn follow_association(
        &mut self,
        now: Instant,
        event: &Event,
        interface: u32,
        out: &mut impl Output,
    ) {
        match *event {
            Event::PathChanged { peer, path, is_verified, mtu, .. } => {
                let egress = path.map(|path| Egress { path, interface });
                self.update_path(now, peer, |sa| sa.set_path(egress, is_verified, mtu), out);
            }
            Event::Credit { peer, bytes, .. } => {
                self.update_path(now, peer, |sa| sa.add_credit(bytes), out)
            }
            Event::Failed { peer, .. } => self.reject(now, peer, Rejection::Unreachable, out),
            Event::Closed { peer, .. } => {
                self.sas.remove_outbound(peer);
                // What waited for the old association must now ask for a new one.
                for frames in [self.awaiting_path.take(peer), self.awaiting_keys.take(peer)] {
                    self.send_frames(now, frames, out);
                }
            }
            _ => {}
        }
    }

    /// Changes a peer's path, and tries again what waits for it.
    fn update_path(
        &mut self,
        now: Instant,
        peer: Hit,
        change: impl FnOnce(&mut OutboundSa),
        out: &mut impl Output,
    ) {
        let Some(sa) = self.sas.outbound(peer) else { return };
        change(sa);
        if sa.has_path() {
            let frames = self.awaiting_path.take(peer);
            self.send_frames(now, frames, out);
        }
    }

    /// Sends a probe if there is an association, and starts none. The peer gets [`Notice::Probe`].
    #[cfg(feature = "icmp")]
    pub fn send_probe(&mut self, now: Instant, peer: Hit, probe: &Probe, out: &mut impl Output) {
        self.send_dummy(now, peer, &probe::payload(probe), out);
    }

    fn send_dummy(&mut self, now: Instant, peer: Hit, payload: &[u8], out: &mut impl Output) {
        if let Some(sa) = self.sas.outbound(peer) {
            sa.send_dummy(now, payload, out, &mut self.counters.outbound_drops);
        }
    }

    /// Drops the packets that wait for a peer, and answers each with an ICMP error.
    pub fn reject(&mut self, now: Instant, peer: Hit, rejection: Rejection, out: &mut impl Output) {
        for frame in self.awaiting_path.take(peer).iter().filter_map(|frame| Frame::parse(frame)) {
            self.reject_packet(now, frame.packet, rejection, out);
        }
    }

    /// When [`poll_notice`](Self::poll_notice) has something next. It may be `now`.
    pub fn poll_timeout(&mut self, now: Instant) -> Option<Instant> {
        self.report_at = self
            .sas
            .has_reports()
            .then(|| self.report_at.unwrap_or(now + self.options.report_delay));
        let is_urgent =
            !self.notices.is_empty() || (self.report_at.is_some() && self.sas.is_report_urgent());
        if is_urgent { Some(now) } else { self.report_at }
    }

    /// The next message for the endpoint. Traffic that is not fetched in time just adds up.
    pub fn poll_notice(&mut self, now: Instant) -> Option<Notice> {
        self.poll_timeout(now).filter(|&at| at <= now)?;
        self.notices.pop().or_else(|| {
            let is_early = self.report_at.take_if(|at| *at <= now).is_none();
            Some(Notice::Traffic(self.sas.take_reports(is_early)))
        })
    }

    /// The traffic that has not been reported yet, whether that is due or not.
    pub fn take_reports(&mut self) -> Vec<Report> {
        self.sas.take_reports(true)
    }

    /// Takes an IP packet from an application.
    pub fn send(&mut self, now: Instant, packet: &[u8], out: &mut impl Output) {
        self.translate_and_send(now, Frame::plain(packet), out);
    }

    /// Like [`send`](Self::send), for a packet behind a virtio header. It may stand for many segments.
    #[cfg(feature = "offload")]
    #[inline]
    pub fn send_offloaded(&mut self, now: Instant, frame: &[u8], out: &mut impl Output) {
        if let Some(frame) = Frame::parse(frame) {
            self.translate_and_send(now, frame, out);
        }
    }

    #[inline]
    fn translate_and_send(&mut self, now: Instant, frame: Frame<'_>, out: &mut impl Output) {
        #[cfg(feature = "aliases")]
        if let Some(aliases) = self.device.aliases()
            && self.routes.lookup(frame.packet).is_none()
        {
            let shard = self.options.shard;
            let owner = aliases.destination(frame.packet).map(|peer| shard.owner_of(peer));
            if let Some(owner) = owner.filter(|&owner| shard.is_other(owner)) {
                return self.hand_off(owner, Work::Frame(frame.to_vec()), out);
            }
            match aliases.translate_sent(now, frame) {
                None => {}
                Some(Ok(frames)) => return self.send_frames(now, frames, out),
                Some(Err(error)) => {
                    self.counters.outbound_drops.count(error.label);
                    return error
                        .answer
                        .iter()
                        .for_each(|answer| self.device.write(now, answer, out));
                }
            }
        }
        self.send_frame(now, frame, out);
    }

    fn send_frames(&mut self, now: Instant, frames: Vec<Vec<u8>>, out: &mut impl Output) {
        for frame in frames.iter().filter_map(|frame| Frame::parse(frame)) {
            self.send_frame(now, frame, out);
        }
    }

    fn send_frame(&mut self, now: Instant, frame: Frame<'_>, out: &mut impl Output) {
        let packet = frame.packet;
        let error = match beet::strip(packet, self.own.source_for(packet)) {
            Ok(stripped) => return self.seal(now, frame, &Plaintext::beet(frame, &stripped), out),
            Err(Error::ForeignSource) => {
                return self.reject_packet(now, packet, Rejection::ForeignSource, out);
            }
            Err(error) => error,
        };
        match self.routes.lookup(packet) {
            Some((peer, header)) => self.send_routed(now, frame, peer, &header, out),
            None if cfg!(feature = "routes") && is_hip_or_esp(packet, self.options.port) => {
                self.counters.outbound_drops.count("routing_loop")
            }
            // Most of these are the IP stack's own multicast.
            None => self.counters.outbound_drops.count(error.label()),
        }
    }

    fn send_routed(
        &mut self,
        now: Instant,
        frame: Frame<'_>,
        peer: Hit,
        header: &InnerHeader,
        out: &mut impl Output,
    ) {
        let owner = self.options.shard.owner_of(peer);
        if peer == Hit::NULL {
            self.reject_packet(now, frame.packet, Rejection::Unreachable, out);
        } else if self.options.shard.is_other(owner) {
            self.hand_off(owner, Work::Frame(frame.to_vec()), out);
        } else if !self.routes.is_routable(header.source) {
            // Without a lease the IP stack takes our HIT for the source. An exchange may bring one.
            if self.sas.outbound(peer).is_none() {
                self.notices.push(Notice::Demand(peer));
            }
            self.reject_packet(now, frame.packet, Rejection::ForeignSource, out);
        } else {
            self.seal(now, frame, &Plaintext::tunnel_mode(frame, peer, header), out);
        }
    }

    #[inline]
    fn seal(
        &mut self,
        now: Instant,
        frame: Frame<'_>,
        packet: &Plaintext<'_>,
        out: &mut impl Output,
    ) {
        let (peer, drops) = (packet.peer, &mut self.counters.outbound_drops);
        match self.sas.seal(now, packet, out, drops) {
            Ok(rules) => {
                self.filter.note_sent(now, peer, rules, packet.next_header, packet.payload)
            }
            Err(Blocked::NoPath)
                if self.awaiting_path.has_room(peer, frame)
                    && (self.awaiting_path.has(peer)
                        || self.notices.push(Notice::Demand(peer))) =>
            {
                self.awaiting_path.push(peer, frame)
            }
            Err(Blocked::NoKeys) if self.awaiting_keys.has_room(peer, frame) => {
                self.awaiting_keys.push(peer, frame)
            }
            Err(Blocked::NoPath | Blocked::NoKeys) => drops.count("queue_full"),
            Err(Blocked::Malformed) => drops.count("malformed"),
            Err(Blocked::TooBig(mtu)) => {
                self.reject_packet(now, frame.packet, Rejection::TooBig(mtu), out)
            }
        }
    }

    /// Drops a packet, and tells the application so that it does not hang.
    fn reject_packet(
        &mut self,
        now: Instant,
        packet: &[u8],
        rejection: Rejection,
        out: &mut impl Output,
    ) {
        self.counters.outbound_drops.count(rejection.label());
        if cfg!(feature = "icmp")
            && let Some(answer) = rejection.answer(packet, self.own.source_for(packet))
        {
            self.device.write(now, &answer, out);
        }
    }

    /// Takes an ESP packet from the network, and opens it in place.
    ///
    /// Anyone can send one, so an error ends nothing. It is the label under which the drop was counted.
    pub fn receive(
        &mut self,
        now: Instant,
        arrival: impl Into<Arrival>,
        packet: &mut [u8],
        out: &mut impl Output,
    ) -> Result<(), &'static str> {
        let range = 0..packet.len();
        self.batch(now, packet, out).receive(&arrival.into(), range)
    }

    /// Begins to receive several ESP packets that lie in one buffer, so that they can be coalesced.
    pub fn batch<'a, O: Output>(
        &'a mut self,
        now: Instant,
        buffer: &'a mut [u8],
        out: &'a mut O,
    ) -> Batch<'a, O> {
        Batch { tunnel: self, now, buffer, out, is_handoff: false }
    }

    /// Returns whether the packet was for a client of our relay, and so is dealt with.
    #[inline]
    fn forward(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        packet: &[u8],
        out: &mut impl Output,
    ) -> Result<bool, &'static str> {
        let path = &arrival.path;
        let may_relay = cfg!(feature = "relay")
            && path.transport == Transport::Udp
            && (path.relay_port.is_some() || !self.relay.is_empty());
        let Some(spi) = hip_esp::spi(packet).filter(|_| may_relay) else { return Ok(false) };
        match self.relay.route(now, *path, spi, packet.len()) {
            Ok(onward) => {
                self.counters.relayed.count(packet.len());
                let sent = out.copy_esp(onward.into(), arrival.traffic_class, packet);
                sent.unwrap_or_else(|error| self.counters.outbound_drops.count(error.label()));
            }
            Err(DropReason::NoPermission) if path.relay_port.is_none() => return Ok(false),
            Err(reason) => return Err(reason.label()),
        }
        Ok(true)
    }

    /// Returns what is for an application, or the label of the drop. `packet` lies at `offset` in its buffer.
    #[inline]
    fn open(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        (packet, offset): (&mut [u8], usize),
        is_handoff: bool,
        out: &mut impl Output,
    ) -> Result<Option<Decrypted>, &'static str> {
        if Hit::is_hit(arrival.path.remote.ip()) {
            return Err("bad_address");
        }
        let spi = hip_esp::spi(packet).ok_or("malformed")?;
        let Some((sa, opened)) =
            self.sas.open(now, spi, arrival.path, packet).map_err(Error::label)?
        else {
            return self
                .handle_unknown_spi(now, arrival, (spi, packet), is_handoff, out)
                .map(|()| None);
        };
        let (peer, next_header, start) =
            (sa.peer(), opened.next_header, offset + opened.payload.start);
        let mut payload = &mut packet[opened.payload];
        let header = match next_header {
            DUMMY => {
                if cfg!(feature = "icmp")
                    && let Some(probe) = probe::parse(payload)
                    && self.answers.allows(now)
                {
                    self.notices.push(Notice::Probe(peer, probe));
                }
                return Ok(None);
            }
            IPV4_IN_IP | IPV6_IN_IP => {
                let header = self.routes.admit(peer, next_header, payload)?;
                payload = &mut payload[..header.len];
                // A rule for a port must not let a peer speak for the flows of others.
                let quoted = sa.rules().and_then(|_| quoted_destination(next_header, payload));
                if quoted.is_some_and(|address| self.routes.owner(address) != Some(peer)) {
                    return Err("not_allowed");
                }
                Some(header)
            }
            _ => None,
        };
        if let Err(denial) = self.filter.admit(now, peer, sa.rules(), next_header, payload) {
            if denial == Denial::Closed {
                self.send_prohibited(now, peer, next_header, payload, out);
            }
            return Err("not_allowed");
        }
        if let Some(header) = header {
            header.take_ecn(payload, arrival.traffic_class).ok_or("congested")?;
            sa.count(header.len);
            return Ok(Some(Decrypted::tunnel_mode([peer, self.own.hit], &header, payload, start)));
        }
        sa.count(beet::HEADER_LEN + payload.len());
        Ok(Some(Decrypted {
            source: peer,
            destination: self.own.facing(peer),
            next_header,
            // With one IP header, a congestion mark from the path is the packet's own.
            traffic_class: arrival.traffic_class,
            payload: start..start + payload.len(),
            inner_header_len: 0,
        }))
    }

    /// Hands the packet to the shard that may have its keys, or else to the relay's.
    #[cold]
    fn handle_unknown_spi(
        &mut self,
        now: Instant,
        &Arrival { path, traffic_class }: &Arrival,
        (spi, packet): (u32, &[u8]),
        is_handoff: bool,
        out: &mut impl Output,
    ) -> Result<(), &'static str> {
        let shard = self.options.shard;
        let owner = (!is_handoff).then(|| shard.owner_of_spi(spi));
        let relay = (self.host_relays && path.transport == Transport::Udp).then_some(Shard::FIRST);
        let Some(other) = owner.into_iter().chain(relay).find(|&index| shard.is_other(index))
        else {
            self.icmp.report_unknown_spi(now, path, packet, out);
            return Err("unknown_spi");
        };
        self.hand_off(other, Work::Esp { path, traffic_class, packet: packet.to_vec() }, out);
        Ok(())
    }

    /// Answers a packet that the rules keep out, so that the peer's application does not hang.
    #[cold]
    fn send_prohibited(
        &mut self,
        now: Instant,
        peer: Hit,
        next_header: u8,
        payload: &[u8],
        out: &mut impl Output,
    ) {
        if !cfg!(feature = "icmp") || !self.answers.allows(now) {
            return;
        }
        let own = self.own.facing(peer);
        let header = beet::header(peer, own, next_header, payload.len() as u16, 0);
        let has_header = [IPV4_IN_IP, IPV6_IN_IP].contains(&next_header);
        let packet = [if has_header { &[] } else { &header[..] }, payload].concat();
        if let Some(answer) = Rejection::Prohibited.answer(&packet, own) {
            self.send_frame(now, Frame::plain(&answer), out);
        }
    }

    /// Takes an ICMP message from the network. Anyone can forge one, so it only ever becomes a hint.
    #[cfg(feature = "icmp")]
    pub fn receive_icmp(
        &mut self,
        now: Instant,
        path: Path,
        message: &[u8],
        out: &mut impl Output,
    ) {
        match self.icmp.receive(now, path, message) {
            Some((hint, Quoted::Control { sender, receiver }))
                if sender == self.own.facing(receiver) =>
            {
                self.notices.push(Notice::Hint(receiver, hint));
            }
            Some((hint, Quoted::Esp { spi, remote })) => {
                for index in 0..self.options.shard.count() {
                    let work = Work::Hint { spi, remote, hint };
                    if self.options.shard.is_other(index) {
                        self.hand_off(index, work, out);
                    } else {
                        self.handle_handoff(now, Handoff(work), out);
                    }
                }
            }
            _ => {}
        }
    }

    /// Answers a HIP packet that the endpoint has dropped with [`DropReason::WrongHit`].
    #[cfg(feature = "icmp")]
    pub fn report_wrong_hit(
        &mut self,
        now: Instant,
        path: Path,
        payload: &[u8],
        out: &mut impl Output,
    ) {
        self.icmp.report_wrong_hit(now, path, payload, out);
    }

    /// Does the work that another shard has given to [`Output::hand_off`].
    pub fn handle_handoff(&mut self, now: Instant, handoff: Handoff, out: &mut impl Output) {
        match handoff.0 {
            Work::Frame(frame) => {
                if let Some(frame) = Frame::parse(&frame) {
                    self.translate_and_send(now, frame, out);
                }
            }
            Work::Esp { path, traffic_class, mut packet } => {
                let range = 0..packet.len();
                Batch { tunnel: self, now, buffer: &mut packet, out, is_handoff: true }
                    .receive(&Arrival { path, traffic_class }, range)
                    .ok();
            }
            Work::Hint { spi, remote, hint } => {
                if let Some(peer) = self.sas.find_peer(spi, remote) {
                    self.notices.push(Notice::Hint(peer, hint));
                }
            }
        }
    }

    #[cold]
    fn hand_off(&mut self, shard: usize, work: Work, out: &mut impl Output) {
        if !out.hand_off(shard, Handoff(work)) {
            self.counters.outbound_drops.count("queue_full");
        }
    }
}

/// ESP packets in one buffer, from [`Tunnel::batch`]. Dropping it delivers the last of them.
pub struct Batch<'a, O: Output> {
    tunnel: &'a mut Tunnel,
    now: Instant,
    buffer: &'a mut [u8],
    out: &'a mut O,
    is_handoff: bool,
}

impl<O: Output> Batch<'_, O> {
    /// The buffer, in which the packets that were received are now opened.
    #[inline]
    pub fn buffer(&self) -> &[u8] {
        self.buffer
    }

    /// Takes the ESP packet at `range`, which must lie in the buffer and overlap no earlier one.
    #[inline]
    pub fn receive(&mut self, arrival: &Arrival, range: Range<usize>) -> Result<(), &'static str> {
        let (tunnel, now, offset) = (&mut *self.tunnel, self.now, range.start);
        let packet = &mut self.buffer[range];
        let opened = match tunnel.forward(now, arrival, packet, self.out) {
            Ok(false) => tunnel.open(now, arrival, (packet, offset), self.is_handoff, self.out),
            forwarded => forwarded.map(|_| None),
        };
        let drops = &mut tunnel.counters.inbound_drops;
        if let Some(packet) = opened.inspect_err(|label| drops.count(label))? {
            tunnel.device.push(now, packet, self.buffer, self.out, drops);
        }
        Ok(())
    }
}

impl<O: Output> Drop for Batch<'_, O> {
    fn drop(&mut self) {
        let drops = &mut self.tunnel.counters.inbound_drops;
        self.tunnel.device.flush(self.now, self.buffer, self.out, drops);
    }
}
