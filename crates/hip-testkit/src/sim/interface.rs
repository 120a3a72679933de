//! A simulated host's network interface and IP stack, to which its tunnel writes.

use std::net::{IpAddr, SocketAddr};

use hip_esp::Error;
use hip_tunnel::{Egress, Output};
use hip_wire::{Instant, Path, Transmit, Transport, UDP_PORT};

use super::Datagram;
use super::uplinks::Uplinks;

/// Lives for one call of the tunnel.
pub(super) struct Interface<'a> {
    pub(super) now: Instant,
    pub(super) uplinks: &'a Uplinks,
    pub(super) outbox: &'a mut Vec<Datagram>,
    pub(super) inbox: &'a mut Vec<Vec<u8>>,
}

impl Interface<'_> {
    /// As a kernel would, this refuses a source address that the host no longer has.
    fn source_for(&self, path: Path) -> Option<IpAddr> {
        let addresses = self.uplinks.0.iter().map(|source| source.address);
        let mut usable = addresses.filter(|address| address.is_ipv4() == path.remote.is_ipv4());
        usable.find(|&address| path.local.is_none_or(|wanted| wanted == address))
    }

    fn emit(&mut self, path: Path, is_control: bool, payload: Vec<u8>) {
        let Some(source) = self.source_for(path) else { return };
        let port =
            if path.transport == Transport::Udp { path.relay_port.unwrap_or(UDP_PORT) } else { 0 };
        self.outbox.push(Datagram {
            sent_at: self.now,
            transport: path.transport,
            source: SocketAddr::new(source, port),
            destination: path.remote,
            is_control,
            payload,
        });
    }
}

impl Output for Interface<'_> {
    fn send_control(&mut self, mut transmit: Transmit, _: u32) {
        if let Some(source) = self.source_for(transmit.path) {
            transmit.set_source(source);
            self.emit(transmit.path, true, transmit.payload);
        }
    }

    fn send_esp(
        &mut self,
        egress: Egress,
        _: u8,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut packet = vec![0; len];
        write(&mut packet).map(|()| self.emit(egress.path, false, packet))
    }

    fn deliver(&mut self, parts: &[&[u8]]) -> bool {
        self.inbox.push(parts[1..].concat());
        true
    }
}
