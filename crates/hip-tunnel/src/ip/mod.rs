//! Checksums, lengths and fragments of IP packets.

mod checksum;
pub mod fragment;
#[cfg(feature = "std")]
mod reassembly;

use etherparse::LaxIpSlice;
use hip_wire::{ESP_PROTOCOL, HIP_PROTOCOL};

pub use self::checksum::Sum;
#[cfg(feature = "std")]
pub use self::reassembly::Reassembly;

pub const HOP_BY_HOP: u8 = 0;
pub const ICMP: u8 = 1;
pub const IPV4_IN_IP: u8 = 4;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const IPV6_IN_IP: u8 = 41;
pub const ROUTING: u8 = 43;
pub const FRAGMENT: u8 = 44;
pub const AUTHENTICATION: u8 = 51;
pub const ICMPV6: u8 = 58;
pub const DESTINATION_OPTIONS: u8 = 60;

/// Where TCP's flags lie in its header.
pub const TCP_FLAGS: usize = 13;
pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;
pub const ECE: u8 = 0x40;
pub const CWR: u8 = 0x80;

/// Without options.
pub const IPV4_HEADER_LEN: usize = 20;
pub const IPV6_HEADER_LEN: usize = 40;
pub const MIN_IPV6_MTU: usize = 1280;

/// Whether a packet is HIP or ESP, on raw IP or from this UDP port.
pub(crate) fn is_hip_or_esp(packet: &[u8], port: u16) -> bool {
    LaxIpSlice::from_slice(packet).is_ok_and(|(ip, _)| match ip.payload().ip_number.0 {
        HIP_PROTOCOL | ESP_PROTOCOL => true,
        UDP => ip.payload().payload.starts_with(&port.to_be_bytes()),
        _ => false,
    })
}

/// Writes a packet's length into its header, which must be whole, and updates IPv4's checksum.
#[inline]
pub fn set_length(header: &mut [u8], packet_len: usize) {
    if header[0] >> 4 == 6 {
        return header[4..6]
            .copy_from_slice(&((packet_len - IPV6_HEADER_LEN) as u16).to_be_bytes());
    }
    header[2..4].copy_from_slice(&(packet_len as u16).to_be_bytes());
    header[10..12].fill(0);
    let [a, b] = Sum::default().add(&header[..usize::from(header[0] & 0x0f) * 4]).partial();
    header[10..12].copy_from_slice(&[!a, !b]);
}
