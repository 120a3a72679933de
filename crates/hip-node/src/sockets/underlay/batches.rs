//! Where the tunnel writes: runs of datagrams for the sockets underneath, and packets for the stack.

use std::io::ErrorKind;

use hip_tunnel::{Egress, Output};
use hip_websocket::Sender;
use hip_wire::{Path, Transmit};

use super::Underlay;
use crate::sockets::stack::Packets;

/// What one UDP datagram over IPv4 can hold, which is also the limit for a run.
const MAX_RUN_LEN: usize = 65_507;

pub(crate) struct Batches {
    pub(crate) underlay: Underlay,
    pub(crate) delivered: Packets,
    /// Datagrams that can leave in one call: they have one path, and all but the last have one length.
    run: Vec<u8>,
    path_and_len: Option<(Path, usize)>,
    has_failed: bool,
    websockets: Sender,
}

impl Batches {
    pub(crate) fn new(underlay: Underlay, websockets: Sender) -> Self {
        let (delivered, run) = Default::default();
        Self { underlay, delivered, run, path_and_len: None, has_failed: false, websockets }
    }

    /// Sends what is left. Returns whether any sending since the last call failed in a way that may
    /// mean a move.
    pub(crate) fn flush(&mut self) -> bool {
        self.send_run();
        self.websockets.flush();
        std::mem::take(&mut self.has_failed)
    }

    fn send_run(&mut self) {
        if let Some((path, len)) = self.path_and_len.take() {
            self.has_failed |= !send(&self.underlay, path, &self.run, len);
            self.run.clear();
        }
    }
}

/// A full buffer loses the datagrams, as a router's would. That is no failure.
fn send(underlay: &Underlay, path: Path, contents: &[u8], segment_len: usize) -> bool {
    let error = underlay.send(path, contents, segment_len.max(1)).err();
    error.is_none_or(|error| error.kind() == ErrorKind::WouldBlock)
}

impl Output for Batches {
    fn send_control(&mut self, transmit: Transmit, _: u32) {
        if Sender::carries(&transmit.path) {
            return self.websockets.send_control(&transmit);
        }
        let Transmit { path, payload, .. } = transmit;
        self.send_run();
        self.has_failed |= !send(&self.underlay, path, &payload, payload.len());
    }

    fn send_esp(
        &mut self,
        Egress { path, .. }: Egress,
        _: u8,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), hip_esp::Error>,
    ) -> Result<(), hip_esp::Error> {
        if Sender::carries(&path) {
            return self.websockets.send_esp(&path, len, write);
        }
        let continues = self.path_and_len.is_some_and(|(run_path, segment_len)| {
            run_path == path
                && len <= segment_len
                && self.run.len().is_multiple_of(segment_len)
                && self.run.len() + len <= MAX_RUN_LEN
        });
        if !continues {
            self.send_run();
            self.path_and_len = Some((path, len));
        }
        let start = self.run.len();
        self.run.resize(start + len, 0);
        write(&mut self.run[start..]).inspect_err(|_| self.run.truncate(start))
    }

    fn deliver(&mut self, parts: &[&[u8]]) -> bool {
        self.delivered.push(&parts[1..]);
        true
    }
}
