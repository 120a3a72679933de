//! The kernel state that the settings ask for, as a value. Nothing here changes the kernel.
//!
//! Two layers keep routed traffic out of the plain network, and each holds without the other: routing
//! rules lead it to hip0 or to the sink, and nftables drops it on any other link.

mod coverage;
mod filter;
mod forwarding;
mod guard;
mod name_servers;
mod priority;
mod routing;
mod sets;
mod source_selection;
pub(crate) mod stopped;

use std::net::IpAddr;

use hip_wire::Hit;
use ipnet::IpNet;

pub use self::coverage::{Coverage, known_networks, local_networks};
pub(crate) use self::filter::{ARRIVED_IN_CLEAR, SENT_IN_CLEAR};
pub(crate) use self::forwarding::Forwarding;
pub use self::forwarding::is_forwarding;
pub use self::name_servers::routed_name_servers;
pub(crate) use self::priority::is_own_rule;
use self::source_selection::SourceSelection;
use crate::nftables::{Change, Hook, Rule as FilterRule, Table};
use crate::rtnetlink::{Address, Route, Rule};
use crate::{BYPASS_MARK, Inventory, SINK, Settings, TABLE_NAME, sysctl};

pub(crate) const HIT_NETWORKS: [IpNet; 2] = [
    IpNet::new_assert(IpAddr::V6(Hit::PREFIX), Hit::PREFIX_LEN),
    IpNet::new_assert(IpAddr::V6(Hit::PREFIX_V1), Hit::PREFIX_LEN),
];

/// For HITs, for aliases, for routed networks, and for ARP from those.
pub(crate) const TABLES: [Table; 4] = [
    Table { family: libc::NFPROTO_IPV6, name: TABLE_NAME },
    Table { family: libc::NFPROTO_IPV4, name: TABLE_NAME },
    Table { family: libc::NFPROTO_INET, name: TABLE_NAME },
    Table { family: libc::NFPROTO_ARP, name: TABLE_NAME },
];

const ARP_INPUT: Hook = Hook { kind: "filter", number: libc::NF_ARP_IN, priority: 0 };

/// Marks the replies of a connection that came in clear, so that they go round the tunnel.
const REPLY_MARK: u32 = 0x0800_0000;

/// The default value is a host on which hipd has never run.
#[derive(Default)]
pub(crate) struct Plan {
    /// The contents of each of [`TABLES`]. An empty one is not wanted.
    pub(crate) tables: [Vec<Change>; TABLES.len()],
    /// The addresses of hip0.
    pub(crate) addresses: Vec<Address>,
    pub(crate) routes: Vec<Route>,
    /// In the order in which to add them.
    pub(crate) rules: Vec<Rule>,
    pub(crate) forwarding: Forwarding,
    /// Each key with its value.
    pub(crate) sysctls: Vec<(String, u32)>,
    /// The sysctls that are on only while they are needed.
    pub(crate) temporary_sysctls: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

/// The parts of nftables that a kernel may lack, and without which nothing leaks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Features {
    pub(crate) reject: bool,
    pub(crate) nat: bool,
    pub(crate) arp: bool,
}

/// The inputs from which a plan is computed.
pub(crate) struct Inputs<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) inventory: &'a Inventory,
    pub(crate) coverage: &'a Coverage,
    pub(crate) sysctl: &'a dyn Fn(&str) -> Option<u32>,
    /// Where we have turned forwarding on so far.
    pub(crate) forwarding: &'a Forwarding,
    pub(crate) features: Features,
}

impl Plan {
    pub(crate) fn new(inputs: &Inputs<'_>) -> Self {
        let (forwarding, sources) = (Forwarding::plan(inputs), SourceSelection::plan(inputs));
        let mut plan = Self {
            tables: [
                guard::for_hits(inputs),
                guard::for_aliases(inputs),
                filter::for_routes(inputs, &forwarding),
                Vec::new(),
            ],
            addresses: routing::addresses(inputs, sources.deprecates_inner_addresses),
            routes: routing::routes(inputs),
            rules: routing::rules(inputs, &forwarding),
            sysctls: Vec::new(),
            temporary_sysctls: sources.sysctls,
            warnings: inputs.coverage.warnings().to_vec(),
            forwarding,
        };
        for link in [&inputs.settings.interface, SINK] {
            if inputs.inventory.link_named(link).is_some() {
                plan.sysctls.push((sysctl::of_link(false, link, "disable_ipv6"), 0));
            }
        }
        if inputs.settings.tunnel.is_some() {
            // Masquerading towards a HIT must choose ours, even if that is deprecated.
            let key = sysctl::of_link(false, &inputs.settings.interface, "use_oif_addrs_only");
            plan.sysctls.push((key, 1));
        }
        plan.allow_for_strict_reverse_paths(inputs);
        plan
    }

    /// A strict check (RFC 3704 §2.2) would expect a routed source on hip0, unless it sees our mark.
    fn allow_for_strict_reverse_paths(&mut self, inputs: &Inputs<'_>) {
        let Inputs { settings, inventory, coverage, .. } = inputs;
        let routes_ipv4 = settings.routes().any(|(to, peer)| to.addr().is_ipv4() && peer.is_some());
        let mode = |link: &str| (inputs.sysctl)(&sysctl::of_link(true, link, "rp_filter"));
        for link in inventory.links().filter(|link| routes_ipv4 && link.is_plain()) {
            if mode("all").max(mode(&link.name)) != Some(1) {
                continue;
            }
            self.sysctls.push((sysctl::of_link(true, &link.name, "src_valid_mark"), 1));
            let mut shared = coverage.shared_networks().iter();
            if inputs.features.arp {
                // The sender of an ARP request is checked too, and a router's address may be routed.
                let mark = FilterRule::default().set_mark(BYPASS_MARK, BYPASS_MARK);
                self.tables[3] = TABLES[3].chain("inbound", Some(ARP_INPUT), vec![mark]);
            } else if shared
                .any(|shared| shared.link == link.name && shared.network.addr().is_ipv4())
            {
                self.warnings.push(format!(
                    "strict reverse-path filtering keeps {0} from answering ARP for routed addresses; \
                     set net.ipv4.conf.{0}.rp_filter=2",
                    link.name
                ));
            }
        }
    }
}

impl Features {
    pub(crate) const ALL: Self = Self { reject: true, nat: true, arp: true };

    /// The sets to try, from the most complete to the least.
    pub(crate) fn subsets() -> impl Iterator<Item = Self> {
        (0..8).map(|gone| Self { arp: gone & 1 == 0, reject: gone & 2 == 0, nat: gone & 4 == 0 })
    }

    /// Rules that reject what `rule` matches, or drop it if the kernel cannot reject.
    fn refuse(self, rule: FilterRule, table: Table) -> Vec<FilterRule> {
        if !self.reject {
            return vec![rule.drop()];
        }
        let icmp = match table.family {
            libc::NFPROTO_INET => libc::NFT_REJECT_ICMPX_UNREACH,
            _ => libc::NFT_REJECT_ICMP_UNREACH,
        };
        // A reset fails a TCP connect at once, which an ICMP error does only at the second try.
        let reset = rule.clone().protocol(libc::IPPROTO_TCP).reject(libc::NFT_REJECT_TCP_RST);
        vec![reset, rule.reject(icmp)]
    }
}
