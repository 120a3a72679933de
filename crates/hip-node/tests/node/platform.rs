//! A platform with no privileges: one UDP socket on loopback, and channels in place of a TUN device.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use anyhow::{Result, ensure};
use hip_config::Config;
use hip_control::clock::now;
use hip_control::protocol::Host;
use hip_node::{Assigned, Datagram, Device, HostNetworks, Input, Network, TunnelChange};
use hip_tunnel::{Counters, Queues, Tunnel};
use hip_wire::{Event, Instant, Path, Source, Transport, UdpPayload};
use tokio::net::UdpSocket;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

const LOCALHOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub(crate) struct Loopback {
    pub(crate) socket: UdpSocket,
    /// While this is set, no packet leaves or arrives.
    pub(crate) is_cut: Rc<Cell<bool>>,
    pub(crate) tunnel: Tunnel,
    pub(crate) queues: Queues,
    pub(crate) from_applications: UnboundedReceiver<Vec<u8>>,
    pub(crate) to_applications: UnboundedSender<Vec<u8>>,
}

pub(crate) struct OneAddress;

impl hip_wire::Network for OneAddress {
    fn addresses(&self) -> Vec<IpAddr> {
        vec![LOCALHOST]
    }

    fn sources(&self, _: SocketAddr) -> Vec<Source> {
        vec![Source::new(LOCALHOST, 0)]
    }

    fn first_hop_mtu(&self, _: IpAddr, _: SocketAddr) -> Option<u16> {
        Some(1500)
    }
}

impl Network for Loopback {
    type Snapshot = OneAddress;
    type Prepared = ();

    fn scan(&mut self, _: &Config) -> io::Result<OneAddress> {
        Ok(OneAddress)
    }

    async fn receive(&mut self, deadline: Option<Instant>) -> Option<Input> {
        if let Some(notice) = self.tunnel.poll_notice(now()) {
            return Some(notice.into());
        }
        let deadline = deadline.into_iter().chain(self.tunnel.poll_timeout(now())).min();
        let wait = deadline.map(|at| at - now());
        let mut buffer = [0; 2048];
        tokio::select! {
            () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
            Some(packet) = self.from_applications.recv() => {
                self.tunnel.send(now(), &packet, &mut self.queues)
            }
            Ok((len, remote)) = self.socket.recv_from(&mut buffer) => {
                if self.is_cut.get() {
                    return None;
                }
                let path = Path::new(Transport::Udp, Some(LOCALHOST), remote);
                let payload = &mut buffer[..len];
                if UdpPayload::classify(payload) == UdpPayload::Control {
                    return Some(Input::Datagram(Datagram { path, payload: payload.to_vec() }));
                }
                self.tunnel.receive(now(), path, payload, &mut self.queues).ok();
            }
        }
        None
    }

    fn try_receive(&mut self) -> Option<Datagram> {
        None
    }

    fn handle_event(&mut self, event: Event, _: bool) {
        self.tunnel.handle_event(now(), event, 0, &mut self.queues).unwrap();
    }

    fn change(&mut self, change: TunnelChange) {
        change.apply(now(), &mut self.tunnel, &mut self.queues);
    }

    fn flush(&mut self) {
        for (path, payload) in self.queues.datagrams.drain(..).filter(|_| !self.is_cut.get()) {
            socket2::SockRef::from(&self.socket).send_to(&payload, &path.remote.into()).unwrap();
        }
        self.queues.packets.drain(..).for_each(|packet| _ = self.to_applications.send(packet));
    }

    async fn sync(&mut self) -> (Counters, Vec<Input>) {
        (self.tunnel.counters(now()), vec![Input::Traffic(self.tunnel.take_reports())])
    }

    fn prepare(&mut self, _: &mut Config) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self, (): ()) {}

    fn describe(&self, _: &mut Host) {}

    fn bypass_tunnel(_: &socket2::Socket) -> io::Result<()> {
        Ok(())
    }
}

/// A device that needs no set-up, and that can be told to refuse a new config.
#[derive(Default)]
pub(crate) struct MemoryDevice {
    pub(crate) is_broken: Rc<Cell<bool>>,
    networks: HostNetworks,
}

impl Device for MemoryDevice {
    fn reconfigure(&mut self, _: &Config, _: Assigned<'_>) -> Result<()> {
        ensure!(!self.is_broken.get(), "the device is broken");
        Ok(())
    }

    fn reconcile(&mut self, _: Assigned<'_>) -> bool {
        true
    }

    async fn changed(&mut self) {
        std::future::pending().await
    }

    fn networks(&self) -> &HostNetworks {
        &self.networks
    }

    fn forget_connections(&mut self, _: &dyn Fn(IpAddr) -> bool) {}

    fn describe(&self, _: &mut Host) {}
}
