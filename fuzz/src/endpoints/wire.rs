//! What lies in wait for the packets in flight.

use std::net::IpAddr;

use hip_testkit::sim::Datagram;
use hip_wire::codec::packet::PacketType;

use super::edit::Edit;
use super::wall::Wall;

#[derive(Default)]
pub(super) struct Wire {
    pub(super) traps: Vec<Trap>,
    pub(super) mtu: Option<usize>,
    pub(super) black_hole: Option<IpAddr>,
    pub(super) wall: Option<Wall>,
    /// The packet comes from the input, and not from an endpoint.
    pub(super) is_replaying: bool,
}

/// Lets some packets of a kind pass, and then edits the next few. With no edits, it drops them.
pub(super) struct Trap {
    /// `None` for ESP.
    pub(super) kind: Option<PacketType>,
    pub(super) spared: usize,
    pub(super) victims: usize,
    pub(super) edits: Vec<Edit>,
}

impl Wire {
    pub(super) fn passes(&mut self, datagram: &mut Datagram) -> bool {
        let kind = datagram.kind();
        assert!(self.is_replaying || kind.is_some() == datagram.is_control, "sent {datagram:?}");
        let mut is_lost = self.mtu.is_some_and(|mtu| datagram.ip_len() > mtu)
            || [datagram.source, datagram.destination]
                .iter()
                .any(|end| Some(end.ip()) == self.black_hole);
        for trap in self.traps.iter_mut().filter(|trap| trap.kind == kind && trap.victims > 0) {
            if trap.spared > 0 {
                trap.spared -= 1;
                continue;
            }
            trap.victims -= 1;
            trap.edits.iter().for_each(|edit| edit.apply(datagram));
            is_lost |= trap.edits.is_empty();
        }
        !is_lost && self.wall.as_mut().is_none_or(|wall| wall.passes(datagram))
    }
}
