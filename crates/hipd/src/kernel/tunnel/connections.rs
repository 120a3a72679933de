//! The kernel's tracked connections. The constants are those of linux/netfilter/nfnetlink_conntrack.h.

use std::io;
use std::net::IpAddr;

use hip_service::netlink::Netlink;
use hip_service::nftables::{Attributes, Message, octets};
use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use netlink_sys::protocols::NETLINK_NETFILTER;

const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const ADDRESSES: u16 = 1;

/// Otherwise a flow would keep a lease that has gone, and its next holder would get the answers.
pub(crate) fn forget_connections_of(lost: &[IpAddr]) -> io::Result<()> {
    let lost: Vec<Vec<u8>> = lost.iter().copied().map(octets).collect();
    if lost.is_empty() {
        return Ok(());
    }
    let mut netlink = Netlink::open(NETLINK_NETFILTER)?;
    let query = Message { kind: GET, family: 0, resource: 0, attributes: Attributes::default() };
    for connection in netlink.request([(query, NLM_F_DUMP)])? {
        let tuples =
            [ORIGINAL, REPLY].map(|kind| connection.attributes.get(kind).unwrap_or_default());
        let lists = tuples.iter().filter_map(|tuple| tuple.get(ADDRESSES));
        let mut addresses = lists.flat_map(|list| (1..=4).filter_map(move |kind| list.get(kind)));
        if addresses.any(|address| lost.contains(&address.into_bytes())) {
            let attributes = Attributes::default().nested(ORIGINAL, tuples[0].clone());
            // It may have ended meanwhile.
            netlink.request([(Message { kind: DELETE, attributes, ..connection }, NLM_F_ACK)]).ok();
        }
    }
    Ok(())
}
