//! The data plane's loop, and the commands that it takes.

use std::io;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use hip_config::identity::OwnHits;
use hip_wire::{DataRelay, Hint, Hit, Transmit};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use tokio::sync::mpsc::Sender;

use super::alias::{AliasTable, Aliases};
use super::allow::Filter;
use super::crew::{Crew, Parcel};
use super::inbound::ReceiveBuffers;
use super::links::{Links, Outbound};
use super::pacing::Pacing;
use super::routes::Routes;
use super::send_queue::SendQueue;
use super::sockets::Sockets;
use super::tun::{MAX_FRAME_LEN, Tun};
use super::waiting::{FOR_ASSOCIATION, FOR_REKEY, Waiting};
use super::{Command, ControlPacket, Counters, Notice, Order, Snapshot};
use crate::kernel::socket_table::SocketTable;
use hip_control::clock::{self, Budget};

/// Traffic is summed for this long before the control plane hears of it.
const REPORT_DELAY: Duration = Duration::from_millis(200);
const COMMANDS_PER_TURN: usize = 64;
const DOORBELL: u64 = u64::MAX;
const TUN: u64 = u64::MAX - 1;

pub(super) struct Worker {
    pub(super) own: OwnHits,
    pub(super) crew: Crew,
    /// Our place in the crew.
    pub(super) number: usize,
    pub(super) crew_relays: bool,
    pub(super) pacing: Pacing,
    pub(super) sockets: Sockets,
    pub(super) tun: Option<Tun>,
    pub(super) links: Links,
    pub(super) routes: Routes,
    pub(super) filter: Filter,
    pub(super) relay: DataRelay,
    pub(super) waiting: Waiting,
    pub(super) waiting_for_rekey: Waiting,
    pub(super) send_queue: SendQueue,
    pub(super) counters: Counters,
    pub(super) notices: Sender<Notice>,
    pub(super) control_packets: Sender<ControlPacket>,
    pub(super) icmp_sent: Budget,
    pub(super) icmp_heeded: Budget,
    pub(super) newcomers: Budget,
    pub(super) denials_sent: Budget,
    pub(super) fragment_id: u32,
    report_at: Option<Instant>,
}

impl Worker {
    pub(super) fn new(
        own: OwnHits,
        (crew, number): (Crew, usize),
        sockets: Sockets,
        tun: Option<Tun>,
        notices: Sender<Notice>,
        control_packets: Sender<ControlPacket>,
    ) -> Self {
        Self {
            own,
            crew,
            number,
            crew_relays: false,
            pacing: Pacing::new(),
            sockets,
            tun,
            links: Links::default(),
            routes: Routes::default(),
            filter: Filter::default(),
            relay: DataRelay::default(),
            waiting: Waiting::new(FOR_ASSOCIATION),
            waiting_for_rekey: Waiting::new(FOR_REKEY),
            send_queue: SendQueue::new(),
            counters: Counters::default(),
            notices,
            control_packets,
            icmp_sent: Budget::per_second(20),
            icmp_heeded: Budget::per_second(100),
            newcomers: Budget::per_second(100),
            denials_sent: Budget::per_second(100),
            fragment_id: 0,
            report_at: None,
        }
    }

    /// Gives each ready source one bounded turn in each round, until the control plane goes.
    pub(super) fn run(
        mut self,
        orders: &Receiver<Order>,
        parcels: &Receiver<Parcel>,
    ) -> io::Result<()> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let readable = |token| EpollEvent::new(EpollFlags::EPOLLIN, token);
        epoll.add(self.crew.doorbell(self.number), readable(DOORBELL))?;
        if let Some(tun) = &self.tun {
            epoll.add(tun, readable(TUN))?;
        }

        let (mut frame, mut buffers) = (vec![0; MAX_FRAME_LEN], ReceiveBuffers::new());
        let mut ready = [EpollEvent::empty(); 16];
        let mut watched = 0;
        loop {
            // A reload may add a relay's.
            for socket in &self.sockets.all()[watched..] {
                epoll.add(socket, readable(watched as u64))?;
                watched += 1;
            }
            let count = match epoll.wait(&mut ready, self.report_if_due()) {
                Err(Errno::EINTR) => continue,
                count => count?,
            };
            self.links.now = clock::now();
            self.filter.now = self.links.now;
            for event in &ready[..count] {
                match event.data() {
                    DOORBELL if !self.take_orders(orders) => return Ok(()),
                    DOORBELL => self.take_parcels(parcels, &mut buffers),
                    TUN => _ = self.read_tun(&mut frame)?,
                    index => self.read_socket(index as usize, &mut buffers),
                }
                self.send_queue.flush(&mut self.sockets, &mut self.counters.outbound_drops);
            }
            if let Some(nap) = self.pacing.take_nap() {
                // The answers to what has just come go out first.
                let has_more = self.read_tun(&mut frame)?;
                self.send_queue.flush(&mut self.sockets, &mut self.counters.outbound_drops);
                if !has_more {
                    std::thread::sleep(nap);
                }
            }
        }
    }

    /// Returns how long to sleep: for ever, when there is nothing to report.
    fn report_if_due(&mut self) -> EpollTimeout {
        if self.links.unreported.is_empty() {
            self.report_at = None;
            return EpollTimeout::NONE;
        }
        let now = Instant::now();
        let report_at = *self.report_at.get_or_insert(now + REPORT_DELAY);
        // When the channel is full the sums simply grow, and we try again.
        if (self.links.unreported.is_urgent || report_at <= now)
            && let Ok(slot) = self.notices.try_reserve()
        {
            slot.send(Notice::Traffic(self.links.take_reports(now < report_at)));
            if self.links.unreported.is_empty() {
                self.report_at = None;
                return EpollTimeout::NONE;
            }
        }
        (report_at.saturating_duration_since(now).as_millis() as u16 + 1).into()
    }

    /// Returns whether the control plane is still there.
    fn take_orders(&mut self, orders: &Receiver<Order>) -> bool {
        self.crew.doorbell(self.number).read().ok();
        for _ in 0..COMMANDS_PER_TURN {
            match orders.try_recv() {
                Ok(Order::Command(command)) => self.obey(command),
                Ok(Order::SetAliases(table, interface)) => self.set_aliases(table, interface),
                Ok(Order::Route(change)) => self.routes.apply(change),
                Ok(Order::SetPolicy(policy)) => {
                    self.links.apply(&policy);
                    self.filter.set_policy(policy);
                }
                Ok(Order::ExpectRelaying) => self.crew_relays = true,
                Ok(Order::Sync(reply)) => _ = reply.send(self.snapshot()),
                Err(error) => return error == TryRecvError::Empty,
            }
        }
        self.crew.doorbell(self.number).write(1).is_ok()
    }

    fn take_parcels(&mut self, parcels: &Receiver<Parcel>, buffers: &mut ReceiveBuffers) {
        for _ in 0..COMMANDS_PER_TURN {
            match parcels.try_recv() {
                Ok(Parcel::Frame(frame)) => self.send_either_version(&frame),
                Ok(Parcel::Esp { kind, path, traffic_class, mut packet }) => {
                    self.receive_parcel((kind, path, traffic_class), &mut packet, buffers)
                }
                Ok(Parcel::Hint { spi, remote, hint }) => self.heed_esp_hint(spi, remote, hint),
                Err(_) => return,
            }
        }
        self.crew.doorbell(self.number).write(1).ok();
    }

    fn set_aliases(&mut self, table: Option<AliasTable>, interface: u32) {
        let Some(tun) = &mut self.tun else { return };
        let new =
            table.map(|table| Aliases::new(self.own, table, SocketTable::open(interface).ok()));
        tun.aliases = match (new, tun.aliases.take()) {
            (Some(new), Some(old)) => Some(new.keep_flows_of(old)),
            (new, _) => new,
        };
    }

    fn snapshot(&mut self) -> Snapshot {
        let counters = Counters {
            quotas_left: self.relay.quotas_left(clock::now()).collect(),
            tun_offload: self.tun.as_ref().is_some_and(Tun::merges_writes),
            udp_offload: self.sockets.segments_udp,
            ..self.counters.clone()
        };
        Snapshot { counters, reports: self.links.take_reports(true) }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Transmit(transmit, interface) => self.transmit(transmit, interface),
            Command::InstallInbound { peer, spi, opener, usage } => {
                self.links.install_inbound(peer, spi, (opener, usage), self.filter.rules_for(peer))
            }
            Command::RemoveInbound { spi } => self.links.remove_inbound(spi),
            Command::InstallOutbound { peer, spi, sealer, usage } => {
                self.links.install_outbound(
                    peer,
                    spi,
                    (sealer, usage),
                    self.filter.rules_for(peer),
                );
                self.retry_after_rekey(peer);
            }
            Command::SetPath { peer, way, is_verified, mtu } => {
                self.open_way(peer, |link| link.set_way(way, is_verified, mtu))
            }
            Command::Credit { peer, bytes } => self.open_way(peer, |link| link.add_credit(bytes)),
            Command::RemoveOutbound { peer } => {
                self.links.remove_outbound(peer);
                // What waited for the old association must now ask for a new one.
                self.retry_waiting(peer);
                self.retry_after_rekey(peer);
            }
            Command::SendDummy { peer } => self.send_dummy(peer),
            Command::Reject { peer, rejection } => {
                for frame in self.waiting.take(peer) {
                    self.reject(&frame, rejection);
                }
            }
            Command::OpenRelay(sockets) => self.sockets.add_relay(sockets),
            Command::Relay(rules) => self.relay.update(clock::now(), rules),
            Command::ReportWrongHit(packet) => self.report_wrong_hit(&packet),
        }
    }

    /// Changes a link, and tries again what waits for it.
    fn open_way(&mut self, peer: Hit, change: impl FnOnce(&mut Outbound)) {
        let Some(link) = self.links.outbound.get_mut(&peer) else { return };
        change(link);
        if link.way.is_some() {
            self.retry_waiting(peer);
        }
    }

    fn retry_waiting(&mut self, peer: Hit) {
        for frame in self.waiting.take(peer) {
            self.send_frame(&frame);
        }
    }

    fn retry_after_rekey(&mut self, peer: Hit) {
        for frame in self.waiting_for_rekey.take(peer) {
            self.send_frame(&frame);
        }
    }

    fn transmit(&mut self, transmit: Transmit, interface: u32) {
        self.send_queue.flush(&mut self.sockets, &mut self.counters.outbound_drops);
        let peer = transmit.peer;
        let Err(error) = self.sockets.send_control(&transmit, interface) else { return };
        tracing::debug!(%peer, "cannot send a HIP packet: {error}");
        self.counters.outbound_drops.count("send_failed");
        if error.kind() != io::ErrorKind::WouldBlock && transmit.may_fragment {
            let hint = if error.raw_os_error() == Some(libc::EPERM) {
                Hint::Prohibited
            } else {
                Hint::NoRoute
            };
            self.notices.try_send(Notice::Hint(peer, hint)).ok();
        }
    }
}
