//! Dividing the peers among several tunnels, so that threads share no keys and take no lock.
//!
//! The caller steers nearly every packet to its shard. The rest are passed on in a [`Handoff`].

use alloc::vec::Vec;
use core::net::IpAddr;

use hip_wire::{Event, Hint, Hit, Path};

/// One tunnel's place among several. A peer belongs to the shard that the last bits of its HIT name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    index: usize,
    count: usize,
}

/// Work that one shard has for another.
#[derive(Debug)]
pub struct Handoff(pub(crate) Work);

#[derive(Debug)]
pub(crate) enum Work {
    /// A frame for an alias or an ordinary address, whose peer the caller cannot know.
    Frame(Vec<u8>),
    /// ESP for the relay, or ESP that came in one batch with another peer's.
    Esp { path: Path, traffic_class: u8, packet: Vec<u8> },
    /// An ICMP error about ESP that some shard has sent.
    Hint { spi: u32, remote: IpAddr, hint: Hint },
}

impl Shard {
    /// The index of the shard that runs the relay.
    pub const FIRST: usize = 0;
    /// The place of a tunnel that has all peers.
    pub const ONLY: Self = Self { index: Self::FIRST, count: 1 };

    /// The places of `count` tunnels, which must be a power of two.
    #[cfg(feature = "shards")]
    pub fn all(count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(move |index| Self { index, count })
    }

    /// Its number, from zero.
    pub fn index(self) -> usize {
        self.index
    }

    /// How many shards there are.
    pub fn count(self) -> usize {
        self.count
    }

    /// The index of the shard that has a peer.
    pub fn owner_of(self, peer: Hit) -> usize {
        self.owner_of_spi(peer.octets()[15].into())
    }

    /// The index of the shard that needs an event, if any does.
    pub fn owner_of_event(self, event: &Event) -> Option<usize> {
        match *event {
            Event::Transmit(ref transmit) if transmit.path.relay_port.is_none() => {
                Some(self.owner_of(transmit.peer))
            }
            Event::Transmit(_) | Event::Relay(_) => Some(Self::FIRST),
            Event::InstallInbound { peer, .. }
            | Event::RemoveInbound { peer, .. }
            | Event::InstallOutbound { peer, .. }
            | Event::PathChanged { peer, .. }
            | Event::Credit { peer, .. }
            | Event::SendDummy { peer, .. }
            | Event::Failed { peer, .. }
            | Event::Closed { peer, .. } => Some(self.owner_of(peer)),
            _ => None,
        }
    }

    /// An inbound SPI ends in the same bits as its peer's HIT.
    pub(crate) fn owner_of_spi(self, spi: u32) -> usize {
        spi as usize & (self.count - 1)
    }

    #[inline]
    pub(crate) fn is_other(self, index: usize) -> bool {
        cfg!(feature = "shards") && index != self.index
    }
}
