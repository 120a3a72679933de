//! The TUN device, with or without its offloads.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};

use etherparse::Ipv6HeaderSlice;
use hip_wire::Hit;
use tun_rs::SyncDevice;

use super::alias::Aliases;
use super::offload::{Device, Merging, VIRTIO_HEADER_LEN};

/// The virtio header, an IPv6 header and the longest payload.
pub(super) const MAX_FRAME_LEN: usize = VIRTIO_HEADER_LEN + 40 + 65_535;

pub(crate) struct Tun {
    device: SyncDevice,
    has_virtio_header: bool,
    merging: Merging,
    pub(super) aliases: Option<Aliases>,
}

impl Tun {
    pub(crate) fn new(device: SyncDevice) -> Self {
        let merging = Merging { tcp: device.tcp_gso(), udp: device.udp_gso() };
        Self { has_virtio_header: device.tcp_gso(), merging, device, aliases: None }
    }

    pub(super) fn merges_writes(&self) -> bool {
        self.merging.tcp
    }

    /// Reads a frame: a virtio header, blank if the device has none, and then a packet.
    pub(super) fn read<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let start = if self.has_virtio_header { 0 } else { VIRTIO_HEADER_LEN };
        let len = self.device.recv(&mut buffer[start..])?;
        Ok(&buffer[..(start + len).min(buffer.len())])
    }

    pub(super) fn write_ipv4(&self, packet: &[u8]) {
        let parts = [IoSlice::new(&[0; VIRTIO_HEADER_LEN]), IoSlice::new(packet)];
        self.device.send_vectored(&parts[usize::from(!self.has_virtio_header)..]).ok();
    }
}

impl Device for Tun {
    fn merging(&mut self) -> &mut Merging {
        &mut self.merging
    }

    fn write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<()> {
        let start = usize::from(!self.has_virtio_header);
        let write = |parts: &[IoSlice<'_>]| self.device.send_vectored(&parts[start..]).map(drop);
        match &mut self.aliases {
            Some(aliases) if is_from_hit(&parts[1]) => aliases.deliver(parts, write),
            _ => write(parts),
        }
    }
}

fn is_from_hit(header: &[u8]) -> bool {
    Ipv6HeaderSlice::from_slice(header).is_ok_and(|ip| Hit::is_hit(ip.source_addr().into()))
}

impl AsFd for Tun {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}
