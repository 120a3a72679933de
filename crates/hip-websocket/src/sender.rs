//! One thread's packets on their way to the WebSockets, gathered so that a run takes one lock.

use std::net::IpAddr;

use hip_wire::{Path, Transmit, placeholder};

use crate::links::Links;
use crate::message::{self, HEADER_LEN, MAX_MESSAGE_LEN};
use crate::queue::Batch;

pub struct Sender {
    links: Links,
    to: IpAddr,
    batch: Batch,
    dropped: usize,
}

impl Sender {
    pub fn new(links: Links) -> Self {
        Self { links, to: placeholder::LOCAL, batch: Batch::default(), dropped: 0 }
    }

    /// Whether the packets on this path are for us, and not for a socket.
    #[inline]
    pub fn carries(path: &Path) -> bool {
        cfg!(feature = "client") && placeholder::is_any(path.remote.ip())
    }

    pub fn send_control(&mut self, Transmit { path, payload, .. }: &Transmit) {
        if let Some(packet) = self.reserve(path, payload.len(), true) {
            packet.copy_from_slice(payload);
        }
    }

    /// Has `write` put an ESP packet of `len` bytes into the next message, and returns its error.
    pub fn send_esp<E>(
        &mut self,
        path: &Path,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.reserve(path, len, false).map_or(Ok(()), write).inspect_err(|_| {
            self.batch.bytes.truncate(self.batch.bytes.len() - HEADER_LEN - len);
            self.batch.packets -= 1;
        })
    }

    /// Queues what is left. Returns how many packets have been dropped since the last call.
    #[inline]
    pub fn flush(&mut self) -> usize {
        if cfg!(feature = "client") && self.batch.packets > 0 {
            self.send_batch();
        }
        std::mem::take(&mut self.dropped)
    }

    fn reserve(&mut self, path: &Path, len: usize, is_control: bool) -> Option<&mut [u8]> {
        if !(1..=MAX_MESSAGE_LEN - HEADER_LEN).contains(&len) {
            self.dropped += 1;
            return None;
        }
        let continues =
            self.to == path.remote.ip() && self.batch.has_room(is_control, 1, HEADER_LEN + len);
        if !continues && self.batch.packets > 0 {
            self.send_batch();
        }
        (self.to, self.batch.is_control) = (path.remote.ip(), is_control);
        let Batch { bytes, packets, .. } = &mut self.batch;
        *packets += 1;
        bytes.extend_from_slice(&message::header(path, len as u16));
        let start = bytes.len();
        bytes.resize(start + len, 0);
        Some(&mut bytes[start..])
    }

    fn send_batch(&mut self) {
        let link = self.links.get(self.to);
        self.dropped += link.map_or(self.batch.packets, |link| link.send(&self.batch));
        self.batch.bytes.clear();
        self.batch.packets = 0;
    }
}
