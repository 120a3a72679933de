//! The TUN device, with or without its offloads.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};

use hip_tunnel::{Coalescing, MAX_PARTS, VIRTIO_HEADER_LEN};
use tun_rs::SyncDevice;

pub(crate) struct Tun {
    device: SyncDevice,
    has_virtio_header: bool,
}

impl Tun {
    pub(crate) fn new(device: SyncDevice) -> Self {
        Self { has_virtio_header: device.tcp_gso(), device }
    }

    pub(super) fn coalescing(&self) -> Coalescing {
        Coalescing { tcp: self.device.tcp_gso(), udp: self.device.udp_gso() }
    }

    /// Reads a frame: a virtio header, blank if the device has none, and then a packet.
    pub(super) fn read<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let start = if self.has_virtio_header { 0 } else { VIRTIO_HEADER_LEN };
        let len = self.device.recv(&mut buffer[start..])?;
        Ok(&buffer[..(start + len).min(buffer.len())])
    }

    /// The first part is a virtio header.
    pub(super) fn write(&self, parts: &[&[u8]]) -> io::Result<()> {
        let parts = &parts[usize::from(!self.has_virtio_header)..];
        let mut slices = [IoSlice::new(&[]); MAX_PARTS];
        slices.iter_mut().zip(parts).for_each(|(slice, part)| *slice = IoSlice::new(part));
        self.device.send_vectored(&slices[..parts.len()]).map(drop)
    }
}

impl AsFd for Tun {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}
