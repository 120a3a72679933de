//! BEET mode (RFC 7402 Appendix B): the IPv6 header with the two HITs is dropped by the sender and
//! made anew by the receiver, so a packet can claim no other HITs than those of its association.

use etherparse::Ipv6HeaderSlice;
use hip_wire::Hit;

use crate::Error;

/// The length of the header that does not travel.
pub const HEADER_LEN: usize = 40;
const HOP_LIMIT: u8 = 64;

/// An application's packet, taken apart for sealing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outgoing<'a> {
    /// Its destination.
    pub peer: Hit,
    /// The protocol of `payload`, which may begin with extension headers.
    pub next_header: u8,
    /// Its DSCP and ECN bits.
    pub traffic_class: u8,
    /// All that follows the fixed header.
    pub payload: &'a [u8],
}

/// Takes apart an IPv6 packet, which must go from `own` to a HIT.
#[inline]
pub fn strip(packet: &[u8], own: Hit) -> Result<Outgoing<'_>, Error> {
    let header = Ipv6HeaderSlice::from_slice(packet).map_err(|_| Error::NotIpv6)?;
    let peer = Hit::try_from(header.destination_addr()).map_err(|_| Error::NotForHit)?;
    if header.source() != own.octets() {
        return Err(Error::ForeignSource);
    }
    let payload = packet
        .get(HEADER_LEN..HEADER_LEN + usize::from(header.payload_length()))
        .ok_or(Error::NotIpv6)?;
    Ok(Outgoing {
        peer,
        next_header: header.next_header().0,
        traffic_class: header.traffic_class(),
        payload,
    })
}

/// The header to put before an opened payload.
#[inline]
pub fn header(
    source: Hit,
    destination: Hit,
    next_header: u8,
    payload_len: u16,
    traffic_class: u8,
) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    let [high, low] = payload_len.to_be_bytes();
    header[..8].copy_from_slice(&[
        0x60 | traffic_class >> 4,
        traffic_class << 4,
        0,
        0,
        high,
        low,
        next_header,
        HOP_LIMIT,
    ]);
    header[8..24].copy_from_slice(&source.octets());
    header[24..].copy_from_slice(&destination.octets());
    header
}
