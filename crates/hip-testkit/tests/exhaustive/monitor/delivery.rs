//! The fate of each message of the applications.

use hip_esp::beet;
use hip_wire::Hit;

use super::keys::Key;
use super::{Verdict, ensure};

/// The protocol number for experiments (RFC 3692).
const TEST_DATA: u8 = 253;
/// The IPv6 and ICMP headers before the packet that an error quotes.
const QUOTE_OFFSET: usize = 48;
/// A tunnel's queue for a peer with no path drops what exceeds this.
const MAX_QUEUED: usize = 64;

/// By sender and number, which are a message's first three bytes.
#[derive(Default)]
pub(crate) struct Delivery([Vec<Fate>; 2]);

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Queued,
    Sealed(Key),
    Delivered,
    /// It was rejected, or may have been dropped for a full queue or a reboot.
    Gone,
}

impl Delivery {
    /// An IP packet with a payload of `len` bytes.
    pub(crate) fn new_message(&mut self, [from, to]: [Hit; 2], host: usize, len: usize) -> Vec<u8> {
        let fates = &mut self.0[host];
        let [high, low] = (fates.len() as u16).to_be_bytes();
        let is_full = fates.iter().filter(|&&fate| fate == Fate::Queued).count() >= MAX_QUEUED;
        fates.push(if is_full { Fate::Gone } else { Fate::Queued });
        let mut packet = beet::header(from, to, TEST_DATA, len as u16, 0).to_vec();
        packet.extend([host as u8, high, low]);
        packet.resize(beet::HEADER_LEN + len, 0);
        packet
    }

    /// For an ICMP error of the host's own tunnel.
    pub(crate) fn rejected(&mut self, error: &[u8]) {
        *self.fate(&error[QUOTE_OFFSET + beet::HEADER_LEN..]) = Fate::Gone;
    }

    pub(crate) fn has_latest_arrived(&self, from: usize) -> bool {
        self.0[from].last() == Some(&Fate::Delivered)
    }

    pub(super) fn is_queued_at(&self, host: usize) -> bool {
        self.0[host].contains(&Fate::Queued)
    }

    pub(super) fn reboot(&mut self, host: usize) {
        self.0[host]
            .iter_mut()
            .filter(|fate| **fate == Fate::Queued)
            .for_each(|it| *it = Fate::Gone);
    }

    pub(super) fn sealed(&mut self, message: &[u8], key: Key) {
        *self.fate(message) = Fate::Sealed(key);
    }

    /// `key` is the receiver's for the peer `from`.
    pub(super) fn delivered(&mut self, [from, to]: [Hit; 2], key: Key, packet: &[u8]) -> Verdict {
        let is_from_peer = packet[8..24] == from.octets() && packet[24..40] == to.octets();
        ensure!(is_from_peer, Delivery, "delivers the peer's data under another HIT");
        let fate = std::mem::replace(self.fate(&packet[beet::HEADER_LEN..]), Fate::Delivered);
        ensure!(fate != Fate::Delivered, Delivery, "delivers a message twice");
        ensure!(fate == Fate::Sealed(key), Delivery, "delivers what the peer's key did not seal");
        Ok(())
    }

    fn fate(&mut self, message: &[u8]) -> &mut Fate {
        &mut self.0[usize::from(message[0])][usize::from(message[1]) << 8 | usize::from(message[2])]
    }
}
