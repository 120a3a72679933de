//! The kernel's addresses and routes, and the data plane's threads with their sockets.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hip_config::Config;
use hip_control::protocol::{Confinement, Host};
use hip_linux::netlink::Monitor;
use hip_linux::timer::{Alarm, ResumeWatch};
use hip_linux::{BYPASS_MARK, KernelNetwork};
use hip_node::{Datagram, Input, Nat64Prefix, Network, TunnelChange};
use hip_tunnel::Counters;
use hip_tunnel::filter::Flow;
use hip_websocket::{Links, Sender};
use hip_wire::{Event, Instant, Network as _, Service};
use socket2::Socket;

#[cfg(feature = "nat64")]
use super::routers::Routers;
use crate::dataplane::{DataPlane, RelaySockets};

pub(crate) struct LinuxNetwork {
    dataplane: DataPlane,
    /// From the last scan.
    snapshot: KernelNetwork,
    monitor: Monitor,
    alarm: Alarm,
    resume_watch: ResumeWatch,
    nat64: Option<Nat64Prefix>,
    process: Process,
}

/// What is settled when the daemon starts.
pub(crate) struct Process {
    pub(crate) config_path: PathBuf,
    pub(crate) confinement: Confinement,
    /// The index of hip0, or zero.
    pub(crate) interface: u32,
    pub(crate) warnings: Vec<String>,
    /// `None` without CAP_NET_RAW, or without IPv6.
    #[cfg(feature = "nat64")]
    pub(crate) routers: Option<Routers>,
}

impl Process {
    async fn router_advertisement(&self) -> Option<Vec<u8>> {
        #[cfg(feature = "nat64")]
        if let Some(routers) = &self.routers {
            return routers.receive().await;
        }
        std::future::pending().await
    }
}

impl LinuxNetwork {
    /// `monitor` must be older than the daemon's first look at the network, so that no change is missed.
    pub(crate) fn new(
        config: &Config,
        dataplane: DataPlane,
        monitor: Monitor,
        process: Process,
    ) -> Result<Self> {
        let snapshot =
            KernelNetwork::read(config).context("cannot read the addresses and routes")?;
        let (alarm, resume_watch) = (Alarm::new()?, ResumeWatch::new()?);
        Ok(Self { dataplane, snapshot, monitor, alarm, resume_watch, nat64: None, process })
    }
}

impl Network for LinuxNetwork {
    type Snapshot = KernelNetwork;
    type Prepared = Option<RelaySockets>;

    fn scan(&mut self, config: &Config) -> io::Result<KernelNetwork> {
        self.snapshot = KernelNetwork::read(config)?;
        Ok(self.snapshot.clone())
    }

    async fn receive(&mut self, deadline: Option<Instant>) -> Option<Input> {
        tokio::select! {
            rung = self.alarm.wait_until(deadline) => rung.context("the timer failed").err().map(Input::Failed),
            Some(packet) = self.dataplane.control_packets.receive() => Some(Input::Datagram(packet)),
            Some(notice) = self.dataplane.notices.recv() => Some(notice),
            _ = self.monitor.changed() => Some(Input::Changed),
            message = self.process.router_advertisement() => message.map(Input::RouterAdvertisement),
            () = self.resume_watch.resumed() => Some(Input::Resumed),
        }
    }

    fn try_receive(&mut self) -> Option<Datagram> {
        self.dataplane.control_packets.try_receive()
    }

    fn try_receive_notice(&mut self) -> Option<Input> {
        self.dataplane.notices.try_recv().ok()
    }

    fn handle_event(&mut self, event: Event, is_stranger: bool) {
        let path = match &event {
            // With one uplink, a flood of I1s from strangers costs no route lookups.
            Event::Transmit(_) if is_stranger && !self.snapshot.inventory().is_multihomed() => None,
            Event::Transmit(transmit) => Some(transmit.path),
            Event::PathChanged { path, .. } => *path,
            _ => None,
        };
        let path = path.filter(|path| !Sender::carries(path));
        let path = path.map(|path| self.nat64.map_or(path, |prefix| prefix.outgoing(path)));
        let is_data = matches!(event, Event::PathChanged { .. });
        let interface = path.map_or(0, |path| self.snapshot.forced_interface(path, is_data));
        self.dataplane.handle_event(event, interface);
    }

    fn change(&mut self, change: TunnelChange) {
        self.dataplane.change(change, self.process.interface);
    }

    fn flush(&mut self) {
        self.dataplane.wake();
    }

    async fn sync(&mut self) -> (Counters, Vec<Input>) {
        let Some(snapshot) = self.dataplane.sync().await else { return Default::default() };
        // Earlier reports may still be in the channel.
        let notices = &mut self.dataplane.notices;
        let earlier = (0..notices.len()).map_while(|_| notices.try_recv().ok());
        (snapshot.counters, earlier.chain([Input::Traffic(snapshot.reports)]).collect())
    }

    async fn flows(&mut self) -> Vec<Flow> {
        self.dataplane.flows().await
    }

    fn prepare(&mut self, config: &mut Config) -> Result<Option<RelaySockets>> {
        open_relay(config)
    }

    fn commit(&mut self, relay: Option<RelaySockets>) {
        relay.into_iter().for_each(|sockets| self.dataplane.open_relay(sockets));
    }

    fn websockets(&self) -> Links {
        self.dataplane.websockets.clone()
    }

    fn set_nat64_prefix(&mut self, prefix: Option<Nat64Prefix>) {
        self.nat64 = prefix;
        self.dataplane.set_nat64_prefix(prefix);
    }

    #[cfg(feature = "nat64")]
    fn solicit_routers(&mut self, source: Option<std::net::Ipv6Addr>) {
        let interface = source.and_then(|source| self.snapshot.interface_of(source.into()));
        if let Some(Err(error)) = self.process.routers.as_mut().map(|it| it.solicit(interface)) {
            tracing::debug!("cannot send a router solicitation: {error}");
        }
    }

    fn describe(&self, host: &mut Host) {
        (host.threads, host.addresses) = (self.dataplane.threads(), self.snapshot.addresses());
        host.config.clone_from(&self.process.config_path);
        host.confinement.clone_from(&self.process.confinement);
        host.warnings.extend(self.process.warnings.iter().cloned());
    }

    fn bypass_tunnel(socket: &Socket) -> io::Result<()> {
        socket.set_mark(BYPASS_MARK)
    }

    fn routed_name_servers() -> Vec<IpAddr> {
        hip_linux::routed_name_servers().unwrap_or_default()
    }
}

/// Opens the relay's ports if they are wanted and not open yet, and enters them in `config`.
pub(crate) fn open_relay(config: &mut Config) -> Result<Option<RelaySockets>> {
    if !config.protocol.serve.contains(&Service::Relay) || !config.protocol.relay_ports.is_empty() {
        return Ok(None);
    }
    let sockets = RelaySockets::open(config)?;
    config.protocol.relay_ports = sockets.ports();
    Ok(Some(sockets))
}
