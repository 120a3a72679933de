//! Sealed packets on their way out, gathered so that few system calls carry many.

use std::io;
use std::net::SocketAddr;

use hip_esp::Sealer;
use hip_syscalls::{MAX_BATCH, Outgoing};
use hip_wire::{Path, Transport};

use super::sockets::{Kind, Sockets};
use super::{Drops, Way};

/// The most bytes in one UDP segmentation offload: 64 KiB less the headers.
pub(crate) const MAX_RUN_LEN: usize = 65_400;
/// The most segments that every kernel takes.
const MAX_RUN_PACKETS: usize = 64;
/// Room for one packet of the greatest length, and no more, so that it stays in the cache.
const BUFFER_LEN: usize = 66 * 1024;

pub(super) struct SendQueue {
    buffer: Vec<u8>,
    runs: Vec<Run>,
}

/// Packets that lie side by side and share a path. All but the last have the same length.
#[derive(Clone, Copy)]
struct Run {
    way: Way,
    traffic_class: u8,
    start: usize,
    len: usize,
    packet_len: usize,
    packets: usize,
}

/// Where a sealed packet is to go.
pub(super) struct Outlet<'a> {
    pub(super) sockets: &'a mut Sockets,
    pub(super) drops: &'a mut Drops,
    pub(super) way: Way,
    pub(super) traffic_class: u8,
}

impl SendQueue {
    pub(super) fn new() -> Self {
        Self { buffer: vec![0; BUFFER_LEN], runs: Vec::with_capacity(MAX_BATCH) }
    }

    /// Has `fill` write a payload straight into the queue, and seals it there.
    #[inline]
    pub(super) fn seal(
        &mut self,
        outlet: &mut Outlet<'_>,
        sealer: &mut Sealer,
        next_header: u8,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        self.push(outlet, sealer.layout().sealed_len(payload_len), |packet| {
            fill(&mut packet[sealer.layout().header_len()..][..payload_len]);
            sealer.seal(packet, payload_len, next_header).map(drop).map_err(hip_esp::Error::label)
        });
    }

    /// Takes a packet that another host has sealed.
    pub(super) fn copy(&mut self, outlet: &mut Outlet<'_>, sealed: &[u8]) {
        self.push(outlet, sealed.len(), |packet| {
            packet.copy_from_slice(sealed);
            Ok(())
        });
    }

    #[inline]
    fn push(
        &mut self,
        outlet: &mut Outlet<'_>,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), &'static str>,
    ) {
        if self.end() + len > BUFFER_LEN || self.runs.len() >= MAX_BATCH {
            self.flush(outlet.sockets, outlet.drops);
        }
        let start = self.end();
        if let Err(reason) =
            self.buffer.get_mut(start..start + len).ok_or("too_large").and_then(write)
        {
            return outlet.drops.count(reason);
        }

        let Outlet { way, traffic_class, .. } = *outlet;
        let may_join = outlet.sockets.segments_udp && way.path.transport == Transport::Udp;
        match self.runs.last_mut() {
            Some(run)
                if may_join
                    && (run.way, run.traffic_class) == (way, traffic_class)
                    && run.has_room(len) =>
            {
                run.len += len;
                run.packets += 1;
            }
            _ => {
                self.runs.push(Run { way, traffic_class, start, len, packet_len: len, packets: 1 })
            }
        }
    }

    /// Has the packet just sealed for `usual` go to `other` as well, if it has at most `max_len` bytes.
    #[cold]
    pub(super) fn repeat_last(&mut self, usual: SocketAddr, other: SocketAddr, max_len: usize) {
        let Some(&run) =
            self.runs.last().filter(|run| run.way.path.remote == usual && other != usual)
        else {
            return;
        };
        let offset = (run.packets - 1) * run.packet_len;
        let mut copy = Run {
            start: run.start + offset,
            len: run.len - offset,
            packet_len: run.len - offset,
            packets: 1,
            ..run
        };
        copy.way.path.remote = other;
        self.runs.extend(Some(copy).filter(|copy| copy.len <= max_len));
    }

    /// Sends everything. What the kernel has no room for is dropped, as a router would.
    pub(super) fn flush(&mut self, sockets: &mut Sockets, drops: &mut Drops) {
        for mut runs in self.runs.chunk_by(|a, b| a.way.path == b.way.path) {
            while let [first, rest @ ..] = runs {
                match send(
                    sockets,
                    &first.way.path,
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
            destination: self.way.path.remote,
            source: self.way.path.local,
            interface: self.way.interface,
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
    let sent = send(sockets, &run.way.path, singles).is_ok();
    // An error that single packets get too, or one about size, says nothing against the offload.
    if sent
        && error.raw_os_error() != Some(libc::EMSGSIZE)
        && std::mem::take(&mut sockets.segments_udp)
    {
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
    use hip_esp::Opener;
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

        let (mut queue, mut drops) = (SendQueue::new(), Drops::default());
        let path = Path::new(Transport::Udp, None, receiver.local_addr().unwrap());
        let mut outlet = Outlet {
            sockets: &mut sockets,
            drops: &mut drops,
            way: Way { path, interface: 0 },
            traffic_class: 0,
        };
        for (index, &len) in lengths.iter().enumerate() {
            queue.seal(&mut outlet, &mut sealer, 253, len, |payload| payload.fill(index as u8));
        }
        queue.flush(&mut sockets, &mut drops);
        for (index, &len) in lengths.iter().enumerate() {
            let mut packet = [0; 2000];
            let received = receiver.recv(&mut packet).unwrap();
            let opened = opener.open(&mut packet[..received]).unwrap();
            assert_eq!(packet[opened.payload], vec![index as u8; len]);
        }
        sockets.segments_udp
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
