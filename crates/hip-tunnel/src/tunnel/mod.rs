//! The tunnel's public interface, which leads each event, packet and datagram to its part.

mod events;
mod receive;
mod send;
mod shared;

use alloc::sync::Arc;
use alloc::vec::Vec;
#[cfg(feature = "icmp")]
use core::net::IpAddr;
use core::time::Duration;

use hip_esp::Error;
use hip_wire::{DataRelay, Endpoint, Event, Hit, Instant, Path, UDP_PORT};

pub use self::receive::Batch;
use self::receive::Receiver;
use self::send::Sender;
use self::shared::Shared;
use crate::device::Device;
use crate::filter::{Filter, Flow};
use crate::icmp::{Icmp, Quoted};
use crate::notices::{Notice, Notices};
use crate::offload::{Coalescing, Frame};
use crate::probe::{self, Probe};
use crate::routes::Routes;
use crate::sa::SaTable;
use crate::shard::{Handoff, Shard, Work};
use crate::{Arrival, Counters, Output, OwnHits, Policy, Rejection, Report, RouteChange};

/// What [`Event::PathChanged`] allows a path that is watched. It adds to a failover's gap.
const WATCHED_REPORT_DELAY: Duration = Duration::from_millis(25);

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
    /// Traffic on a path that it watches is summed for 25 ms at most.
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
    shared: Shared,
    sender: Sender,
    receiver: Receiver,
    report_delay: Duration,
    report_at: Option<Instant>,
}

impl Tunnel {
    /// A tunnel with no keys, routes, rules or aliases.
    pub fn new(own: impl Into<OwnHits>, options: Options) -> Self {
        Self {
            shared: Shared {
                own: own.into(),
                port: options.port,
                shard: options.shard,
                sas: SaTable::new(),
                routes: Routes::default(),
                filter: Filter::default(),
                device: Device::new(options.coalescing),
                icmp: Icmp::new(options.port),
                relay: DataRelay::default(),
                notices: Notices::default(),
                counters: Counters::default(),
            },
            sender: Sender::new(options.max_pending_bytes),
            receiver: Receiver::new(),
            report_delay: options.report_delay,
            report_at: None,
        }
    }

    /// Replaces the `allow` rules, for running associations too.
    #[cfg(feature = "filter")]
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        self.shared.sas.set_policy(&policy);
        self.shared.filter.set_policy(policy);
    }

    /// The flows that we have opened, and whose replies pass only for that reason.
    #[cfg(feature = "filter")]
    pub fn flows(&mut self, now: Instant) -> Vec<Flow> {
        self.shared.filter.flows(now)
    }

    /// Takes the [flows](Self::flows) of the tunnels that this one replaces.
    #[cfg(feature = "filter")]
    pub fn restore_flows(&mut self, now: Instant, flows: &[Flow]) {
        let Shared { shard, filter, .. } = &mut self.shared;
        let own = flows.iter().filter(|flow| !shard.is_other(shard.owner_of(flow.peer)));
        own.for_each(|&flow| filter.restore(now, flow));
    }

    /// Changes which peer an ordinary address lies behind.
    #[cfg(feature = "routes")]
    pub fn route(&mut self, change: RouteChange) {
        self.shared.routes.apply(change);
    }

    /// Replaces the IPv4 aliases. Running flows keep their IP version.
    #[cfg(feature = "aliases")]
    pub fn set_aliases(&mut self, table: Option<crate::AliasTable>) {
        let aliases = table.map(|table| crate::alias::Aliases::new(self.shared.own, table));
        self.shared.device.set_aliases(aliases);
    }

    /// Tells a shard that the host is a relay, so that it hands unknown ESP to the first shard.
    #[cfg(feature = "shards")]
    pub fn expect_relaying(&mut self) {
        self.receiver.expect_relaying();
    }

    /// The totals since the start.
    pub fn counters(&mut self, now: Instant) -> Counters {
        let mut counters = self.shared.counters.clone();
        counters.quotas_left.extend(self.shared.relay.quotas_left(now));
        counters.relayed_by_client.extend(self.shared.relay.relayed_bytes());
        counters.tun_offload = self.coalescing().tcp;
        counters
    }

    /// What is coalesced now. The tunnel stops that if the IP stack refuses the result.
    pub fn coalescing(&self) -> Coalescing {
        self.shared.device.coalescing()
    }

    /// How many inbound SAs are installed. A peer has two during a rekey.
    pub fn inbound_sas(&self) -> usize {
        self.shared.sas.inbound_len()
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
            Some(Notice::Probe(..) | Notice::Message(..) | Notice::NewFlow) => {}
            None => return false,
        }
        true
    }

    /// Acts on an event of the endpoint, and gives it back unless it was for the tunnel alone.
    ///
    /// Events must come in their order, so that keys are in place before the packet that invites their
    /// use goes out. `interface` becomes the [`interface`](crate::Egress::interface) of the event's path. The error is
    /// for keys of a suite that hip-esp was built without.
    pub fn handle_event(
        &mut self,
        now: Instant,
        event: Event,
        interface: u32,
        out: &mut impl Output,
    ) -> Result<Option<Event>, Error> {
        events::handle(&mut self.shared.context(now, out), &mut self.sender, event, interface)
    }

    /// Sends up to 1200 bytes if there is an association, and starts none. They meet no rule, and may be
    /// lost. The peer gets [`Notice::Message`].
    pub fn send_message(&mut self, now: Instant, peer: Hit, bytes: &[u8], out: &mut impl Output) {
        send::send_dummy(&mut self.shared.context(now, out), peer, &crate::message::payload(bytes));
    }

    /// Sends a probe if there is an association, and starts none. The peer gets [`Notice::Probe`].
    #[cfg(feature = "icmp")]
    pub fn send_probe(&mut self, now: Instant, peer: Hit, probe: &Probe, out: &mut impl Output) {
        send::send_dummy(&mut self.shared.context(now, out), peer, &probe::payload(probe));
    }

    /// Drops the packets that wait for a peer, and answers each with an ICMP error.
    pub fn reject(&mut self, now: Instant, peer: Hit, rejection: Rejection, out: &mut impl Output) {
        self.sender.reject(&mut self.shared.context(now, out), peer, rejection);
    }

    /// When [`poll_notice`](Self::poll_notice) has something next. It may be `now`.
    pub fn poll_timeout(&mut self, now: Instant) -> Option<Instant> {
        let Shared { sas, notices, filter, .. } = &mut self.shared;
        if notices.is_empty() && filter.take_new_flow() {
            notices.push(Notice::NewFlow);
        }
        let most = if sas.is_report_watched() { WATCHED_REPORT_DELAY } else { Duration::MAX };
        let latest = now + self.report_delay.min(most);
        self.report_at = sas.has_reports().then(|| self.report_at.unwrap_or(latest).min(latest));
        let is_urgent = !notices.is_empty() || (self.report_at.is_some() && sas.is_report_urgent());
        if is_urgent { Some(now) } else { self.report_at }
    }

    /// The next message for the endpoint. Traffic that is not fetched in time just adds up.
    pub fn poll_notice(&mut self, now: Instant) -> Option<Notice> {
        self.poll_timeout(now).filter(|&at| at <= now)?;
        // The first packet under new keys can be what establishes the association that an answer needs.
        let is_report_first = cfg!(any(feature = "icmp", feature = "messages"))
            && self.shared.notices.is_next_from_peer()
            && self.shared.sas.is_report_urgent();
        let notice = if is_report_first { None } else { self.shared.notices.pop() };
        notice.or_else(|| {
            let is_early = self.report_at.take_if(|at| *at <= now).is_none();
            Some(Notice::Traffic(self.shared.sas.take_reports(is_early)))
        })
    }

    /// The traffic that has not been reported yet, whether that is due or not.
    pub fn take_reports(&mut self) -> Vec<Report> {
        self.shared.sas.take_reports(true)
    }

    /// Takes an IP packet from an application.
    pub fn send(&mut self, now: Instant, packet: &[u8], out: &mut impl Output) {
        self.sender.translate_and_send(&mut self.shared.context(now, out), Frame::plain(packet));
    }

    /// Like [`send`](Self::send), for a packet behind a virtio header. It may stand for many segments.
    #[cfg(feature = "offload")]
    #[inline]
    pub fn send_offloaded(&mut self, now: Instant, frame: &[u8], out: &mut impl Output) {
        if let Some(frame) = Frame::parse(frame) {
            self.sender.translate_and_send(&mut self.shared.context(now, out), frame);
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
        self.receiver.batch(self.shared.context(now, out), &mut self.sender, buffer, false)
    }

    /// Leaves the decryption of the ESP packet at `range` to `deferred`, if the packet is for this tunnel
    /// and its suite allows that. Either way, give it to [`Batch::receive_deferred`] later.
    #[cfg(feature = "deferred")]
    #[inline]
    pub fn defer(
        &self,
        path: &Path,
        buffer: &mut [u8],
        range: core::ops::Range<usize>,
        deferred: &mut hip_esp::Deferred,
    ) {
        if !self.shared.may_relay(path)
            && let Some(spi) = buffer.get(range.clone()).and_then(hip_esp::spi)
            && let Some(opener) = self.shared.sas.opener(spi)
        {
            opener.defer(buffer, range, deferred);
        }
    }

    /// Takes an ICMP message from the network. Anyone can forge one, so it only ever becomes a hint.
    ///
    /// `before_nat64` gives the IPv4 address for which an address stands, and any other as it is.
    #[cfg(feature = "icmp")]
    pub fn receive_icmp(
        &mut self,
        now: Instant,
        path: Path,
        message: &[u8],
        before_nat64: impl FnOnce(IpAddr) -> IpAddr,
        out: &mut impl Output,
    ) {
        match self.shared.icmp.receive(now, path, message) {
            Some((hint, Quoted::Control { sender, receiver }))
                if sender == self.shared.own.facing(receiver) =>
            {
                self.shared.notices.push(Notice::Hint(receiver, hint));
            }
            Some((hint, Quoted::Esp { spi, remote: quoted })) => {
                // The association knows the IPv4 address, and reckons with the shorter header.
                let remote = before_nat64(quoted);
                let hint = match hint {
                    hip_wire::Hint::TooBig(mtu) if remote != quoted => {
                        hip_wire::Hint::TooBig(mtu.saturating_sub(20))
                    }
                    hint => hint,
                };
                for index in 0..self.shared.shard.count() {
                    let work = Work::Hint { spi, remote, hint };
                    if self.shared.shard.is_other(index) {
                        self.shared.context(now, out).hand_off(index, work);
                    } else {
                        self.handle_handoff(now, Handoff(work), out);
                    }
                }
            }
            _ => {}
        }
    }

    /// Answers a HIP packet that the endpoint has dropped with [`WrongHit`](hip_wire::DropReason::WrongHit).
    #[cfg(feature = "icmp")]
    pub fn report_wrong_hit(
        &mut self,
        now: Instant,
        path: Path,
        payload: &[u8],
        out: &mut impl Output,
    ) {
        self.shared.icmp.report_wrong_hit(now, path, payload, out);
    }

    /// Does the work that another shard has given to [`Output::hand_off`].
    pub fn handle_handoff(&mut self, now: Instant, handoff: Handoff, out: &mut impl Output) {
        match handoff.0 {
            Work::Frame(frame) => {
                if let Some(frame) = Frame::parse(&frame) {
                    self.sender.translate_and_send(&mut self.shared.context(now, out), frame);
                }
            }
            Work::Esp { path, traffic_class, mut packet } => {
                let range = 0..packet.len();
                let cx = self.shared.context(now, out);
                let mut batch = self.receiver.batch(cx, &mut self.sender, &mut packet, true);
                batch.receive(&Arrival { path, traffic_class }, range).ok();
            }
            Work::Hint { spi, remote, hint } => {
                if let Some(peer) = self.shared.sas.find_peer(spi, remote) {
                    self.shared.notices.push(Notice::Hint(peer, hint));
                }
            }
        }
    }
}
