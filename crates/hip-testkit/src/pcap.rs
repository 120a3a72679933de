//! Reads and writes the HIP and ESP packets of a classic little-endian Ethernet capture.

use std::net::{IpAddr, SocketAddr};

use etherparse::defrag::IpDefragPool;
use etherparse::{NetSlice, PacketBuilder, SlicedPacket, UdpSlice};
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL, Path, Transport, UDP_PORT, UdpPayload};

use crate::sim::Datagram;

pub struct Captured {
    /// Counts from one.
    pub frame: usize,
    /// As the receiver sees it.
    pub path: Path,
    pub is_control: bool,
    /// The payload of the UDP datagram or IP packet.
    pub payload: Vec<u8>,
}

impl Captured {
    /// A control packet without UDP's marker.
    pub fn hip(&self) -> &[u8] {
        &self.payload[if self.path.transport == Transport::Udp { 4 } else { 0 }..]
    }
}

/// Every whole frame. A capture that is still being written may end in part of one.
pub fn frames(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = file.get(24..).unwrap_or_default();
    std::iter::from_fn(move || {
        let len = u32::from_le_bytes(rest.get(8..12)?.try_into().unwrap()) as usize;
        rest.split_off(..16 + len).map(|record| &record[16..])
    })
}

pub fn read(file: &[u8]) -> Vec<Captured> {
    let mut fragments = IpDefragPool::<(), ()>::new();
    let dissect = |(index, frame)| {
        let packet = SlicedPacket::from_ethernet(frame).ok()?;
        let (source, destination, ip) = match packet.net.as_ref()? {
            NetSlice::Ipv4(v4) => (
                v4.header().source_addr().into(),
                v4.header().destination_addr().into(),
                v4.payload(),
            ),
            NetSlice::Ipv6(v6) => (
                v6.header().source_addr().into(),
                v6.header().destination_addr().into(),
                v6.payload(),
            ),
            _ => return None,
        };
        let (protocol, payload) = if ip.fragmented {
            let whole = fragments.process_sliced_packet(&packet, (), ()).ok()??;
            (whole.ip_number.0, whole.payload)
        } else {
            (ip.ip_number.0, ip.payload.to_vec())
        };
        let (transport, port, is_control, payload) = match protocol {
            HIP_PROTOCOL | ESP_PROTOCOL => (Transport::Raw, 0, protocol == HIP_PROTOCOL, payload),
            17 => {
                let udp = UdpSlice::from_slice(&payload).ok()?;
                // Ours, or one of a relay's.
                let ports = [udp.source_port(), udp.destination_port()];
                ports.iter().find(|port| (UDP_PORT..11_000).contains(port))?;
                let is_control = UdpPayload::classify(udp.payload()) == UdpPayload::Control;
                (Transport::Udp, udp.source_port(), is_control, udp.payload().to_vec())
            }
            _ => return None,
        };
        let path = Path::new(transport, Some(destination), SocketAddr::new(source, port));
        Some(Captured { frame: index + 1, path, is_control, payload })
    };
    frames(file).enumerate().filter_map(dissect).collect()
}

/// A simulated datagram as it would cross a link.
pub fn frame(datagram: &Datagram) -> Vec<u8> {
    let Datagram { source, destination, payload, .. } = datagram;
    let link = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ip = match (source.ip(), destination.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => link.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => link.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("{source} cannot send to {destination}"),
    };
    let mut frame = Vec::new();
    if datagram.transport == Transport::Udp {
        ip.udp(source.port(), destination.port()).write(&mut frame, payload).unwrap();
    } else {
        let protocol = if datagram.is_control { HIP_PROTOCOL } else { ESP_PROTOCOL };
        ip.write(&mut frame, protocol.into(), payload).unwrap();
    }
    frame
}

/// A capture of these frames, a millisecond apart.
pub fn write(frames: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 262_144, 1].map(u32::to_le_bytes).concat();
    for (millis, frame) in (0..).zip(frames) {
        let len = frame.as_ref().len() as u32;
        file.extend([millis / 1000, millis % 1000 * 1000, len, len].map(u32::to_le_bytes).concat());
        file.extend(frame.as_ref());
    }
    file
}
