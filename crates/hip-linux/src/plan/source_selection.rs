//! Keeping Linux from choosing our HIT as the source of ordinary IPv6.
//!
//! RFC 6724 §5 ranks scope and deprecation above the outgoing link. So on a link whose own addresses
//! are link-local or deprecated, the HIT would win.

use hip_config::ordered;

use super::Inputs;
use crate::inventory::Link;
use crate::rtnetlink::Address;
use crate::sysctl;

#[derive(Default)]
pub(super) struct SourceSelection {
    /// If ours are deprecated, the host's other global address is chosen, as it is without hipd.
    pub(super) deprecates_inner_addresses: bool,
    /// If the host has no such address, these sysctls confine the choice to the outgoing link.
    pub(super) sysctls: Vec<String>,
}

impl SourceSelection {
    pub(super) fn plan(inputs: &Inputs<'_>) -> Self {
        let inventory = inputs.inventory;
        let is_fit = |address: &Address| address.ip().is_ipv6() && address.is_preferred();
        let leads_afar = |network: ipnet::IpNet| match network {
            ipnet::IpNet::V6(v6) => !v6.addr().is_unicast_link_local() && !v6.addr().is_multicast(),
            ipnet::IpNet::V4(_) => false,
        };
        let routes = inventory.foreign_routes().filter(|(route, _)| leads_afar(route.network));
        let mut exposed: Vec<&Link> = routes.map(|(_, link)| link).collect();
        ordered::sort_by_key(&mut exposed, |link| link.index);
        exposed.dedup_by_key(|link| link.index);
        exposed.retain(|link| !inventory.addresses_on(link.index).any(is_fit));
        if exposed.is_empty() {
            return Self::default();
        }
        // A stopped daemon could not restore a sysctl later.
        let is_stopped = inputs.settings.tunnel.is_none();
        if is_stopped || inventory.outer_addresses().any(|(address, _)| is_fit(address)) {
            return Self { deprecates_inner_addresses: true, sysctls: Vec::new() };
        }
        let key = |link: &Link| sysctl::of_link(false, &link.name, "use_oif_addrs_only");
        Self { deprecates_inner_addresses: false, sysctls: exposed.into_iter().map(key).collect() }
    }
}
