//! Sealed packets on their way out, gathered so that few system calls carry many.

use std::io;

use hip_esp::{Deferred, Error};
use hip_syscalls::{MAX_BATCH, Outgoing};
use hip_tunnel::{Drops, Egress, Unsealed};
use hip_wire::{Path, Transport};

use super::helpers::Job;
use super::sockets::{Kind, Sockets};

/// The most bytes in one UDP segmentation offload: 64 KiB less the headers.
pub(crate) const MAX_RUN_LEN: usize = 65_400;
/// The most segments that every kernel takes.
const MAX_RUN_PACKETS: usize = 64;
/// Room for one packet of the greatest length, and no more, so that it stays in the cache.
const BUFFER_LEN: usize = 66 * 1024;

pub(super) struct SendQueue {
    buffer: Vec<u8>,
    runs: Vec<Run>,
    deferred: Deferred,
}

/// Packets that lie side by side and share a path. All but the last have the same length.
#[derive(Clone, Copy)]
struct Run {
    egress: Egress,
    traffic_class: u8,
    start: usize,
    len: usize,
    packet_len: usize,
    packets: usize,
}

impl Default for SendQueue {
    fn default() -> Self {
        Self { buffer: vec![0; BUFFER_LEN], runs: Vec::new(), deferred: Deferred::default() }
    }
}

impl Job for SendQueue {
    fn parts(&mut self) -> (&mut Deferred, &mut [u8]) {
        (&mut self.deferred, &mut self.buffer)
    }
}

impl SendQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    #[inline]
    pub(super) fn has_room(&self, len: usize) -> bool {
        self.end() + len <= BUFFER_LEN && self.runs.len() < MAX_BATCH
    }

    /// Has `write` put an ESP packet straight into the queue.
    #[inline]
    pub(super) fn push(
        &mut self,
        egress: Egress,
        traffic_class: u8,
        len: usize,
        has_gso: bool,
        write: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let start = self.end();
        write(self.buffer.get_mut(start..start + len).ok_or(Error::BufferTooSmall)?)?;
        self.append(egress, traffic_class, len, has_gso);
        Ok(())
    }

    /// Adds a packet whose encryption any thread may do before the flush.
    #[inline]
    pub(super) fn push_deferred(
        &mut self,
        egress: Egress,
        traffic_class: u8,
        has_gso: bool,
        payload: Unsealed<'_, impl FnOnce(&mut [u8])>,
    ) -> Result<(), Error> {
        let (start, len) = (self.end(), payload.sealed_len());
        payload.seal_deferred(&mut self.buffer, start, &mut self.deferred)?;
        self.append(egress, traffic_class, len, has_gso);
        Ok(())
    }

    #[inline]
    fn append(&mut self, egress: Egress, traffic_class: u8, len: usize, has_gso: bool) {
        let start = self.end();
        let may_extend = has_gso && egress.path.transport == Transport::Udp;
        match self.runs.last_mut() {
            Some(run)
                if may_extend
                    && (run.egress, run.traffic_class) == (egress, traffic_class)
                    && run.has_room(len) =>
            {
                run.len += len;
                run.packets += 1;
            }
            _ => self.runs.push(Run {
                egress,
                traffic_class,
                start,
                len,
                packet_len: len,
                packets: 1,
            }),
        }
    }

    /// Sends everything. What the kernel has no room for is dropped, as a router would.
    pub(super) fn flush(&mut self, sockets: &mut Sockets, drops: &mut Drops) {
        // Nothing leaves but through here, so nothing leaves as plaintext.
        self.deferred.run(&mut self.buffer);
        self.deferred.clear();
        for mut runs in self.runs.chunk_by(|a, b| a.egress.path == b.egress.path) {
            while let [first, rest @ ..] = runs {
                match send(
                    sockets,
                    &first.egress.path,
                    runs.iter().map(|run| run.message(&self.buffer)),
                ) {
                    Ok(sent) => runs = runs.get(sent.max(1)..).unwrap_or_default(),
                    Err(error) => {
                        if !resend_singly(sockets, first, &self.buffer, &error) {
                            (0..first.packets).for_each(|_| drops.count("send_failed"));
                        }
                        runs = rest;
                    }
                }
            }
        }
        self.runs.clear();
    }

    #[inline]
    fn end(&self) -> usize {
        self.runs.last().map_or(0, |run| run.start + run.len)
    }
}

impl Run {
    #[inline]
    fn has_room(&self, len: usize) -> bool {
        let all_full = self.len == self.packets * self.packet_len;
        all_full
            && len <= self.packet_len
            && self.packets < MAX_RUN_PACKETS
            && self.len + len <= MAX_RUN_LEN
    }

    fn message<'a>(&self, buffer: &'a [u8]) -> Outgoing<'a> {
        Outgoing {
            destination: self.egress.path.remote,
            source: self.egress.path.local,
            interface: self.egress.interface,
            traffic_class: self.traffic_class,
            segment_len: (self.packets > 1).then_some(self.packet_len as u16),
            payload: &buffer[self.start..][..self.len],
        }
    }
}

fn send<'a>(
    sockets: &Sockets,
    path: &Path,
    messages: impl Iterator<Item = Outgoing<'a>>,
) -> io::Result<usize> {
    let kind = if path.transport == Transport::Udp { Kind::Udp } else { Kind::Esp };
    hip_syscalls::send_batch(sockets.find(kind, path)?, messages)
}

/// Segmentation can pass detection and still fail, by the driver or the route. Returns whether the
/// run's packets went one by one.
fn resend_singly(sockets: &mut Sockets, run: &Run, buffer: &[u8], error: &io::Error) -> bool {
    if run.packets == 1
        || !matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE))
    {
        return false;
    }
    let whole = run.message(buffer);
    let singles = whole.payload.chunks(run.packet_len).map(|payload| Outgoing {
        payload,
        segment_len: None,
        ..whole
    });
    let sent = send(sockets, &run.egress.path, singles).is_ok();
    // An error that single packets get too, or one about size, says nothing against the offload.
    if sent && error.raw_os_error() != Some(libc::EMSGSIZE) && sockets.disable_gso() {
        tracing::warn!(
            "UDP segmentation offload failed ({error}), and is now off; `[offload] udp = false` avoids it"
        );
    }
    sent
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::time::Duration;

    use hip_config::Config;
    use hip_esp::{Opener, Sealer};
    use hip_wire::{EspSuite, SaKeys, Secret};

    use super::*;

    /// Sends payloads of these lengths over loopback, and returns whether the offload is still on.
    fn deliver(lengths: &[usize], prepare: impl FnOnce(&Sockets)) -> bool {
        let keys =
            || SaKeys::new(256, EspSuite::AES128_GCM, Secret::new(&[1; 20]), Secret::new(&[]));
        let (mut sealer, mut opener) = (Sealer::new(keys()).unwrap(), Opener::new(keys()).unwrap());
        let receiver = UdpSocket::bind("127.0.0.1:0").unwrap();
        receiver.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let config = Config {
            listen: vec![[127, 0, 0, 1].into()],
            port: 0,
            raw_ip: false,
            ..Config::default()
        };
        let mut sockets = Sockets::open(&config, 1, &mut Vec::new()).unwrap().remove(0);
        prepare(&sockets);

        let (mut queue, mut drops) = (SendQueue::default(), Drops::default());
        let path = Path::new(Transport::Udp, None, receiver.local_addr().unwrap());
        for (index, &len) in lengths.iter().enumerate() {
            let sealed = sealer.seal_to_vec(&vec![index as u8; len], 253).unwrap();
            if !queue.has_room(sealed.len()) {
                queue.flush(&mut sockets, &mut drops);
            }
            let write = |packet: &mut [u8]| {
                packet.copy_from_slice(&sealed);
                Ok(())
            };
            queue.push(path.into(), 0, sealed.len(), sockets.has_gso(), write).unwrap();
        }
        queue.flush(&mut sockets, &mut drops);
        for (index, &len) in lengths.iter().enumerate() {
            let mut packet = [0; 2000];
            let received = receiver.recv(&mut packet).unwrap();
            let opened = opener.open(&mut packet[..received]).unwrap();
            assert_eq!(packet[opened.payload], vec![index as u8; len]);
        }
        sockets.has_gso()
    }

    #[test]
    fn packets_of_mixed_lengths_arrive_apart_and_in_order() {
        assert!(deliver(
            &[&[1400; 50][..], &[300, 300, 100, 300, 1400, 0], &[40; 20]].concat(),
            |_| {}
        ));
    }

    #[test]
    fn a_refused_offload_loses_nothing_and_is_turned_off() {
        // Without checksums the kernel answers a segmented send with EINVAL.
        let disable_checksums = |sockets: &Sockets| {
            hip_syscalls::set_option(&sockets.all()[0], libc::SOL_SOCKET, libc::SO_NO_CHECK, 1)
                .unwrap()
        };
        assert!(!deliver(&[1400; 60], disable_checksums));
    }
}
