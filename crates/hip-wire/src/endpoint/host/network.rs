//! The local addresses and routes, as the caller last gave them.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use crate::{Network, Path, Source, Transport, placeholder};

pub(crate) const ETHERNET_MTU: u16 = 1500;

/// Each association compares the counters with its own copies, and so catches up in its turn.
#[derive(Default)]
pub(crate) struct LocalNetwork {
    network: Option<Box<dyn Network>>,
    epoch: u64,
    resumes: u64,
}

impl LocalNetwork {
    pub(crate) fn set(&mut self, network: Box<dyn Network>) {
        self.network = Some(network);
        self.epoch += 1;
    }

    pub(crate) fn record_resume(&mut self) {
        self.resumes += 1;
    }

    pub(crate) fn is_unknown(&self) -> bool {
        self.network.is_none()
    }

    /// How often the network has changed.
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// How often the host has resumed from sleep.
    pub(crate) fn resumes(&self) -> u64 {
        self.resumes
    }

    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        self.network.as_ref().map_or_else(Vec::new, |network| network.addresses())
    }

    pub(crate) fn sources(&self, remote: SocketAddr) -> Vec<Source> {
        if placeholder::is_any(remote.ip()) {
            let source = Source::new(placeholder::LOCAL, i16::MIN);
            return Vec::from_iter(placeholder::is_reachable(remote.ip()).then_some(source));
        }
        self.network.as_ref().map_or_else(Vec::new, |network| network.sources(remote))
    }

    /// The `local` of a new path, if there can be one. Without a network it is left open.
    pub(crate) fn source_for(&self, remote: SocketAddr) -> Option<Option<IpAddr>> {
        match self.network {
            Some(_) => self.sources(remote).first().map(|source| Some(source.address)),
            None => Some(None),
        }
    }

    /// A new path to `remote`, if there is a route.
    pub(crate) fn path_to(&self, transport: Transport, remote: SocketAddr) -> Option<Path> {
        Some(Path::new(transport, self.source_for(remote)?, remote))
    }

    /// Whether `other` is an address of ours on another uplink than the one that `path` leaves by.
    pub(crate) fn is_other_uplink(&self, path: Path, other: Option<IpAddr>) -> bool {
        let (Some(network), Some(own), Some(other)) = (&self.network, path.local, other) else {
            return false;
        };
        ![own, other].contains(&placeholder::LOCAL) && !network.is_same_uplink(own, other)
    }

    /// `None` if nothing can be sent on the path.
    pub(crate) fn first_hop_mtu(&self, path: Path) -> Option<u16> {
        if placeholder::is_any(path.remote.ip()) {
            // A relay may send the packets on over UDP.
            return placeholder::is_reachable(path.remote.ip()).then_some(ETHERNET_MTU);
        }
        let Some(network) = &self.network else { return Some(ETHERNET_MTU) };
        network.first_hop_mtu(path.local.or_else(|| self.source_for(path.remote)?)?, path.remote)
    }
}
