//! A simulated host's addresses. Each has a route to every address of its family.

use std::net::{IpAddr, SocketAddr};

use hip_wire::{Network, Source};

#[derive(Clone)]
pub struct Uplinks(pub Vec<Source>);

impl Network for Uplinks {
    fn addresses(&self) -> Vec<IpAddr> {
        self.0.iter().map(|source| source.address).collect()
    }

    fn sources(&self, remote: SocketAddr) -> Vec<Source> {
        let mut sources: Vec<_> = self
            .0
            .iter()
            .copied()
            .filter(|source| source.address.is_ipv4() == remote.is_ipv4())
            .collect();
        sources.sort_by_key(|source| -source.preference);
        sources
    }

    fn first_hop_mtu(&self, local: IpAddr, remote: SocketAddr) -> Option<u16> {
        self.sources(remote).iter().any(|source| source.address == local).then_some(1500)
    }
}
