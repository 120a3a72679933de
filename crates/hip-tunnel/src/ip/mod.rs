//! Checksums, lengths and fragments of IP packets.

mod checksum;
pub mod fragment;
mod reassembly;

pub use self::checksum::Sum;
pub use self::reassembly::Reassembly;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;

/// Without options.
pub const IPV4_HEADER_LEN: usize = 20;
pub const IPV6_HEADER_LEN: usize = 40;

/// Writes a packet's length into its header, which must be whole, and mends IPv4's checksum.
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
