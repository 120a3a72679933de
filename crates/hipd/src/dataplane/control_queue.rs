//! The HIP packets that wait for the control plane.
//!
//! Anyone can send I1s, so they wait apart, and a flood of them takes no room from a peer's packets.

use hip_node::Datagram;
use hip_wire::codec::packet::{self, PacketType};
use hip_wire::{Path, Transport};
use tokio::sync::mpsc::{self, Receiver, Sender};

const MAX_PACKETS: usize = 1024;
/// An I1 takes little time and room. So many span a wait for the processor under the fastest flood.
const MAX_I1S: usize = 4096;
/// An I1 with a relay's parameters is shorter than this.
const MAX_I1_LEN: usize = 256;
/// On UDP, four zero bytes come before the header.
const MARKER_LEN: usize = 4;
/// Where the header has the packet's type.
const TYPE_OFFSET: usize = 2;

#[derive(Clone)]
pub(super) struct ControlSender {
    i1s: Sender<Datagram>,
    others: Sender<Datagram>,
}

pub(crate) struct ControlReceiver {
    i1s: Receiver<Datagram>,
    others: Receiver<Datagram>,
}

pub(super) fn channel() -> (ControlSender, ControlReceiver) {
    let (i1s, others) = (mpsc::channel(MAX_I1S), mpsc::channel(MAX_PACKETS));
    (
        ControlSender { i1s: i1s.0, others: others.0 },
        ControlReceiver { i1s: i1s.1, others: others.1 },
    )
}

impl ControlSender {
    /// Returns whether there was room.
    pub(super) fn send(&self, path: Path, bytes: &[u8]) -> bool {
        let header = if path.transport == Transport::Udp { MARKER_LEN } else { 0 };
        let is_i1 = bytes.get(header + TYPE_OFFSET) == Some(&PacketType::I1.0);
        let queue = if is_i1 && bytes.len() <= MAX_I1_LEN { &self.i1s } else { &self.others };
        let Ok(slot) = queue.try_reserve() else { return false };
        let payload = bytes[..bytes.len().min(MARKER_LEN + packet::MAX_LEN)].to_vec();
        slot.send(Datagram { path, payload });
        true
    }
}

impl ControlReceiver {
    /// Takes from either queue at random, so that neither starves.
    pub(crate) async fn receive(&mut self) -> Option<Datagram> {
        tokio::select! {
            packet = self.others.recv() => packet,
            i1 = self.i1s.recv() => i1,
        }
    }

    /// Exchanges that are under way go before new ones.
    pub(crate) fn try_receive(&mut self) -> Option<Datagram> {
        self.others.try_recv().or_else(|_| self.i1s.try_recv()).ok()
    }
}

#[cfg(test)]
mod tests {
    use hip_testkit::flood::{hit, i1};
    use hip_wire::codec::packet::Builder;

    use super::*;

    #[test]
    fn a_packet_overtakes_the_i1s_that_have_filled_their_queue() {
        let update = Builder::new(PacketType::UPDATE, hit(1), hit(2)).finish().unwrap();
        let (i1, update) = (i1(hit(1), hit(2)), [&[0; MARKER_LEN], &update[..]].concat());
        for (transport, start) in [(Transport::Udp, 0), (Transport::Raw, MARKER_LEN)] {
            let (sender, mut receiver) = channel();
            let path = Path::new(transport, None, "192.0.2.1:10500".parse().unwrap());
            assert_eq!(
                (0..2 * MAX_I1S).filter(|_| sender.send(path, &i1[start..])).count(),
                MAX_I1S
            );
            assert!(sender.send(path, &update[start..]));
            assert_eq!(receiver.try_receive().unwrap().payload, update[start..]);
        }
    }
}
