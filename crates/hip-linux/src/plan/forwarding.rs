//! Forwarding for a gateway on a host that is no router.
//!
//! It is turned on link by link, so the host's own switch still tells whether someone else wants a
//! router. Each such link gets a routing rule that drops all that is not for the tunnel. That rule is
//! also the record from which a later hipd, or `hipctl cleanup`, knows what to turn off.

use hip_config::ordered;

use super::priority::FORWARDING_PRIORITY;
use super::{Inputs, is_own_rule};
use crate::{Inventory, sysctl};

/// The links on which we have turned forwarding on: for IPv6, and for IPv4. Each list is sorted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Forwarding([Vec<String>; 2]);

type Read<'a> = &'a dyn Fn(&str) -> Option<u32>;

impl Forwarding {
    /// Adds the links that the kernel's routing rules name.
    pub(crate) fn learn(&mut self, inventory: &Inventory) {
        for rule in inventory.rules() {
            if is_own_rule(rule) && rule.priority == FORWARDING_PRIORITY {
                self.0[usize::from(rule.is_ipv4)].extend(rule.selector.input_link.clone());
            }
        }
        self.0 = std::mem::take(&mut self.0).map(ordered::distinct);
    }

    pub(super) fn links(&self, is_ipv4: bool) -> &[String] {
        &self.0[usize::from(is_ipv4)]
    }

    pub(super) fn plan(inputs: &Inputs<'_>) -> Self {
        let Inputs { inventory, sysctl: read, .. } = *inputs;
        Self([false, true].map(|is_ipv4| {
            let ours = inputs.forwarding.links(is_ipv4);
            if !is_needed(inputs, is_ipv4) || is_router(read, is_ipv4, ours) {
                return Vec::new();
            }
            let is_ours_to_open = |name: &String| {
                ours.binary_search(name).is_ok()
                    || read(&link_switch(read, is_ipv4, name)) == Some(0)
                    || !has_link_switches(read, is_ipv4)
            };
            let links = inventory.links().filter(|link| link.is_plain());
            ordered::distinct(links.map(|link| link.name.clone()).filter(is_ours_to_open))
        }))
    }

    /// The sysctls that turn it on, which must follow the rules. Each key has its value.
    pub(crate) fn to_enable(&self, inputs: &Inputs<'_>) -> Vec<(String, u32)> {
        let (read, mut all) = (inputs.sysctl, Vec::new());
        for is_ipv4 in [true, false].into_iter().filter(|&is_ipv4| is_needed(inputs, is_ipv4)) {
            let links = self.links(is_ipv4);
            if !has_link_switches(read, is_ipv4) && read(&host_switch(is_ipv4)) == Some(0) {
                // A router ignores advertisements unless told otherwise, and would lose its default route.
                let keys = links.iter().map(|link| sysctl::of_link(false, link, "accept_ra"));
                all.extend(keys.filter(|key| read(key) == Some(1)).map(|key| (key, 2)));
            }
            let tunnel = (!is_router(read, is_ipv4, links)).then_some(&inputs.settings.interface);
            let keys = links.iter().chain(tunnel).map(|link| link_switch(read, is_ipv4, link));
            all.extend(keys.map(|key| (key, 1)));
        }
        all
    }

    /// The sysctls to set to zero on the way to `next`, before the rules go.
    pub(crate) fn to_disable(&self, next: &Self, read: Read<'_>) -> Vec<String> {
        let of_version = |is_ipv4| {
            let (before, after) = (self.links(is_ipv4), next.links(is_ipv4));
            let is_shared = !has_link_switches(read, is_ipv4) && !after.is_empty();
            let may_disable = !is_router(read, is_ipv4, before) && !is_shared;
            let closed =
                before.iter().filter(move |link| may_disable && after.binary_search(link).is_err());
            closed.map(move |link| link_switch(read, is_ipv4, link))
        };
        [true, false].into_iter().flat_map(of_version).collect()
    }
}

/// Whether the kernel forwards what comes in by a link.
pub fn is_forwarding(link: &str, is_ipv4: bool) -> bool {
    let is_on = |key: String| sysctl::read(&key).is_some_and(|value| value != 0);
    is_on(link_switch(&sysctl::read, is_ipv4, link)) || (!is_ipv4 && is_on(host_switch(is_ipv4)))
}

fn is_needed(inputs: &Inputs<'_>, is_ipv4: bool) -> bool {
    let mut pool = inputs.settings.gateway.iter().flat_map(|gateway| &gateway.pool);
    inputs.settings.tunnel.is_some() && pool.any(|network| network.addr().is_ipv4() == is_ipv4)
}

/// Whether someone else has turned forwarding on for the whole host.
fn is_router(read: Read<'_>, is_ipv4: bool, ours: &[String]) -> bool {
    read(&host_switch(is_ipv4)).is_some_and(|value| value != 0)
        && (has_link_switches(read, is_ipv4) || ours.is_empty())
}

fn host_switch(is_ipv4: bool) -> String {
    sysctl::of_link(is_ipv4, "all", "forwarding")
}

/// Before Linux 6.17, IPv6 has only the switch for the whole host.
fn has_link_switches(read: Read<'_>, is_ipv4: bool) -> bool {
    is_ipv4 || read(&sysctl::of_link(false, "all", "force_forwarding")).is_some()
}

fn link_switch(read: Read<'_>, is_ipv4: bool, link: &str) -> String {
    match (has_link_switches(read, is_ipv4), is_ipv4) {
        (true, true) => sysctl::of_link(true, link, "forwarding"),
        (true, false) => sysctl::of_link(false, link, "force_forwarding"),
        (false, _) => host_switch(is_ipv4),
    }
}
