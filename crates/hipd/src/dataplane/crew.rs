//! The data plane's threads, and which of them has each peer.
//!
//! The kernel steers nearly every packet to its thread. The rest are passed on in a [`Parcel`].

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use hip_wire::{Hint, Hit, Path};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::sockets::Kind;

/// Each may be 64 KiB.
const MAX_PARCELS: usize = 256;
/// This one also has HIP packets, ICMP and the relay.
pub(super) const FIRST: usize = 0;

pub(super) enum Parcel {
    /// For an alias or an ordinary address, whose peer the kernel cannot know.
    Frame(Vec<u8>),
    /// For the relay, or joined by the kernel with another peer's from the same relay.
    Esp { kind: Kind, path: Path, traffic_class: u8, packet: Vec<u8> },
    /// An ICMP error about ESP that some thread has sent.
    Hint { spi: u32, remote: std::net::IpAddr, hint: Hint },
}

#[derive(Clone)]
pub(super) struct Crew(Arc<[(SyncSender<Parcel>, EventFd)]>);

impl Crew {
    /// `threads` is a power of two.
    pub(super) fn new(threads: usize) -> nix::Result<(Self, Vec<Receiver<Parcel>>)> {
        let (mut members, mut receivers) = (Vec::new(), Vec::new());
        for _ in 0..threads {
            let (sender, receiver) = mpsc::sync_channel(MAX_PARCELS);
            members.push((
                sender,
                EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?,
            ));
            receivers.push(receiver);
        }
        Ok((Self(members.into()), receivers))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn owner_of(&self, peer: Hit) -> usize {
        self.owner_of_spi(peer.octets()[15].into())
    }

    /// For an inbound SPI, which ends as its peer's HIT does.
    pub(super) fn owner_of_spi(&self, spi: u32) -> usize {
        spi as usize & (self.len() - 1)
    }

    pub(super) fn doorbell(&self, thread: usize) -> &EventFd {
        &self.0[thread].1
    }

    /// Returns whether there was room.
    pub(super) fn pass(&self, thread: usize, parcel: Parcel) -> bool {
        self.0[thread].0.try_send(parcel).is_ok() && self.doorbell(thread).write(1).is_ok()
    }
}
