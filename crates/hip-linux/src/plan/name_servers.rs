//! This host's own DNS queries to routed addresses.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use super::Inputs;
use super::sets::{ROUTED, TABLE, set_name};
use crate::nftables::{Change, Field, Nftables, Rule, from_octets};

const SET: &str = "name_servers";
const CAPACITY: u32 = 16;
const TIMEOUT: Duration = Duration::from_secs(30);
const DNS_PORT: u16 = 53;
const DNS_OVER_TLS_PORT: u16 = 853;
/// No rule reads this bit. A changed mark makes the kernel route a packet again.
const ROUTE_AGAIN_MARK: u32 = 0x0200_0000;

/// The routed name servers that this host's programs have lately asked.
pub fn routed_name_servers() -> io::Result<Vec<IpAddr>> {
    let (mut nftables, mut servers) = (Nftables::open()?, Vec::new());
    for is_ipv4 in [true, false] {
        let elements =
            nftables.set_elements(TABLE.family as u8, TABLE.name, &set_name(SET, is_ipv4))?;
        servers
            .extend(elements.iter().filter_map(|it| from_octets(&it.get(1)?.get(1)?.into_bytes())));
    }
    Ok(servers)
}

pub(super) fn sets() -> [Change; 2] {
    [true, false]
        .map(|is_ipv4| TABLE.recent_addresses(&set_name(SET, is_ipv4), is_ipv4, CAPACITY, TIMEOUT))
}

/// For the output hook.
pub(super) fn rules(inputs: &Inputs<'_>) -> Vec<Rule> {
    let mut rules = Vec::new();
    for is_ipv4 in [true, false] {
        let destination = Field::destination(is_ipv4);
        let query = |protocol, port: u16| {
            let to_port =
                Rule::default().protocol(protocol).is(Field::DESTINATION_PORT, &port.to_be_bytes());
            let unmarked = to_port.family(is_ipv4).is(Field::MARK, &[0; 4]);
            unmarked.is_in(&[destination], &set_name(ROUTED, is_ipv4))
        };
        let plain = query(libc::IPPROTO_UDP, DNS_PORT);
        let all = [plain.clone(), query(libc::IPPROTO_TCP, DNS_OVER_TLS_PORT)];
        rules.extend(all.map(|rule| rule.remember(destination, &set_name(SET, is_ipv4))));
        // systemd-resolved and dnsmasq can send a link's queries by that link, where they would be
        // dropped. Routed again, they enter the tunnel, unless the socket is bound to the device.
        let uplinks = inputs.inventory.links().filter(|link| link.is_uplink);
        rules.extend(uplinks.map(|link| {
            plain.clone().to_link(&link.name).set_mark(ROUTE_AGAIN_MARK, ROUTE_AGAIN_MARK)
        }));
    }
    rules
}
