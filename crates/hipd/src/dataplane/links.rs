//! The installed security associations, and the traffic on them that is still to be reported.

use std::collections::HashMap;
use std::mem;
use std::net::IpAddr;

use hip_esp::{Opener, Sealer};
use hip_wire::{Hit, Path, Received};

use super::{Report, Traffic};

#[derive(Default)]
pub(super) struct Links {
    pub(super) outbound: HashMap<Hit, Outbound>,
    pub(super) inbound: HashMap<u32, Inbound>,
    pub(super) unreported: Unreported,
}

pub(super) struct Outbound {
    spi: u32,
    pub(super) sealer: Sealer,
    /// `None` while the peer cannot be reached.
    pub(super) path: Option<Path>,
    pub(super) traffic: Option<Traffic>,
}

pub(super) struct Inbound {
    pub(super) peer: Hit,
    pub(super) opener: Opener,
    /// `Some` of no packets stands for dummies alone.
    pub(super) traffic: Option<Traffic>,
    pub(super) is_unused: bool,
}

/// Which associations have traffic to report, so that idle ones cost nothing.
#[derive(Default)]
pub(super) struct Unreported {
    pub(super) senders: Vec<Hit>,
    pub(super) receivers: Vec<u32>,
    /// From associations that have been removed.
    leftovers: Vec<Report>,
    /// The control plane is waiting for this traffic.
    pub(super) is_urgent: bool,
}

impl Unreported {
    pub(super) fn is_empty(&self) -> bool {
        self.senders.is_empty() && self.receivers.is_empty() && self.leftovers.is_empty()
    }
}

impl Links {
    pub(super) fn install_inbound(&mut self, peer: Hit, spi: u32, opener: Opener) {
        self.inbound.insert(spi, Inbound { peer, opener, traffic: None, is_unused: true });
    }

    pub(super) fn remove_inbound(&mut self, spi: u32) {
        self.unreported
            .leftovers
            .extend(self.inbound.remove(&spi).and_then(|mut sa| sa.take_report(spi)));
    }

    pub(super) fn install_outbound(&mut self, peer: Hit, spi: u32, sealer: Sealer) {
        let (path, traffic) =
            self.outbound.remove(&peer).map_or((None, None), |old| (old.path, old.traffic));
        self.outbound.insert(peer, Outbound { spi, sealer, path, traffic });
    }

    pub(super) fn remove_outbound(&mut self, peer: Hit) {
        let traffic = self.outbound.remove(&peer).and_then(|link| link.traffic);
        self.unreported.leftovers.extend(traffic.map(|traffic| Report::Sent(peer, traffic)));
    }

    /// The peer to which we send this SPI at this address.
    pub(super) fn find_peer(&self, spi: u32, remote: IpAddr) -> Option<Hit> {
        let mut links = self.outbound.iter();
        links
            .find(|(_, link)| {
                link.spi == spi && link.path.is_some_and(|path| path.remote.ip() == remote)
            })
            .map(|(&peer, _)| peer)
    }

    /// What was sent comes first, so that what was received counts as its answer.
    pub(super) fn take_reports(&mut self) -> Vec<Report> {
        let mut reports = mem::take(&mut self.unreported.leftovers);
        for peer in self.unreported.senders.drain(..) {
            let traffic = self.outbound.get_mut(&peer).and_then(|link| link.traffic.take());
            reports.extend(traffic.map(|traffic| Report::Sent(peer, traffic)));
        }
        for spi in self.unreported.receivers.drain(..) {
            reports.extend(self.inbound.get_mut(&spi).and_then(|sa| sa.take_report(spi)));
        }
        self.unreported.is_urgent = false;
        reports
    }
}

impl Inbound {
    fn take_report(&mut self, spi: u32) -> Option<Report> {
        let traffic = self.traffic.take()?;
        Some(Report::Received(self.peer, traffic, Received::new(spi, traffic.bytes)))
    }
}
