//! Router advertisements, and the NAT64 prefixes in them.

use std::net::{IpAddr, Ipv4Addr};

use hip_wire::Hit;

pub(crate) fn run(message: &[u8]) {
    let inner = Ipv4Addr::new(203, 0, 113, 2);
    for (prefix, _) in hip_node::advertised_prefixes(message).into_iter().flatten() {
        let outer = prefix.embed(inner).unwrap();
        assert_eq!(prefix.extract(outer), Some(inner));
        assert!(!outer.is_multicast() && !outer.is_unicast_link_local());
        assert!(!Hit::is_hit(IpAddr::V6(outer)));
    }
}
