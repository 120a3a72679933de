//! The chains of our two tables: `inet hipfw` for what is routed, `bridge hipfw` for what is bridged.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use hip_config::{FirewallConfig, Ports, Rate};
use hip_linux::nftables::{Change, Field, Hook, Rule, Set, Table};
use ipnet::IpNet;
use libc::{IPPROTO_ESP, IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_TCP, IPPROTO_UDP};

use super::links::Links;
use super::log::{Direction, GROUP};
use super::{FROM_CLIENT, TRUSTED};

pub(super) const ROUTED: Table = Table { family: libc::NFPROTO_INET, name: "hipfw" };
pub(super) const BRIDGED: Table = Table { family: libc::NFPROTO_BRIDGE, name: "hipfw" };

const IPV4_ADDRESS: u32 = 7;
const IPV6_ADDRESS: u32 = 8;
const PROTOCOL: u32 = 12;
/// nft has no type for an SPI; this one shows its bytes in their order.
const SPI: u32 = IPV4_ADDRESS;
/// The subscribers', and then those of hosts that are enrolling.
pub(super) const FLOWS: [Set; 4] = [
    Set { name: "esp4", types: &[IPV4_ADDRESS, IPV4_ADDRESS, SPI], key_len: 12, timeout: None },
    Set { name: "esp6", types: &[IPV6_ADDRESS, IPV6_ADDRESS, SPI], key_len: 36, timeout: None },
    Set {
        name: "enrolling4",
        types: &[IPV4_ADDRESS, IPV4_ADDRESS, SPI],
        key_len: 12,
        timeout: None,
    },
    Set {
        name: "enrolling6",
        types: &[IPV6_ADDRESS, IPV6_ADDRESS, SPI],
        key_len: 36,
        timeout: None,
    },
];
/// For all such hosts and both directions together. A join takes a few packets before the host is listed.
const ENROLLING_PER_SECOND: u32 = 50;
/// The kernel counts a run of TCP segments as one packet of up to this size, which must fit at any rate.
const LEGACY_BURST: u32 = 64 << 10;

/// The chains that have a counter.
pub(super) const NOT_ADMITTED: &str = "legacy";
pub(super) const OVER_RATE: &str = "over_rate";
pub(super) const TO_DMZ: &str = "to_dmz";
pub(super) const FROM_DMZ: &str = "from_dmz";

const HIP: i32 = hip_wire::HIP_PROTOCOL as i32;
const AFTER_UDP: Field = Field::Transport(8, 4);
const ICMP_TYPE: Field = Field::Transport(0, 1);
const LINK_LOCAL: IpNet =
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0)), 10);
const ALL_DHCP_SERVERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 1, 2);

/// ESP passes only while its protocol is in here. So if hipfw is killed, ESP soon stops passing.
pub(super) fn carriers(timeout: Duration) -> Set {
    Set { name: "carriers", types: &[PROTOCOL], key_len: 1, timeout: Some(timeout) }
}

/// Ahead of the usual filters, and for a bridge ahead of br_netfilter.
fn hook(number: i32) -> Option<Hook> {
    Some(Hook { kind: "filter", number, priority: -250 })
}

fn rule() -> Rule {
    Rule::default()
}

fn marked(rule: Rule, mask: u32, bits: u32) -> Rule {
    rule.is_masked(Field::MARK, &mask.to_ne_bytes(), &bits.to_ne_bytes())
}

fn from(names: &[String]) -> impl Iterator<Item = Rule> {
    names.iter().map(|name| rule().from_link(name))
}

/// The table's sets must be there.
pub(super) fn chains(table: Table, config: &FirewallConfig, links: &Links) -> Vec<Change> {
    let bridges = if table == ROUTED { &links.bridges[..] } else { &[] };
    let toward = || links.clients.iter().chain(bridges).map(|name| rule().to_link(name));
    let from_clients = || {
        let unmarked = from(bridges).map(|rule| marked(rule, TRUSTED, 0));
        let by_mark = (table == ROUTED).then(|| marked(rule(), FROM_CLIENT, FROM_CLIENT));
        from(&links.clients).chain(unmarked).chain(by_mark)
    };
    let rate = config.dmz.as_ref().and_then(|dmz| dmz.rate);
    let filtered = |direction: Direction, first: Vec<Rule>| {
        let dmz = config.dmz.iter().filter_map(|dmz| match direction {
            Direction::Outward => Some(rule().to_link(&dmz.interface).goto(TO_DMZ)),
            Direction::Inward => Some(rule().from_link(&dmz.interface).goto(FROM_DMZ)),
            Direction::Between => None,
        });
        // Subscribers may use the same link, and must be told apart before a rate applies.
        let (open_dmz, limited_dmz) = dmz.partition(|_| rate.is_none());
        let autoconfiguration =
            if table == BRIDGED { autoconfiguration(direction) } else { Vec::new() };
        let last = vec![rule().goto(NOT_ADMITTED)];
        let rules = [
            first,
            open_dmz,
            vec![rule().jump("admitted")],
            control(config.port, direction),
            autoconfiguration,
            limited_dmz,
            last,
        ];
        table.chain(direction.name(), None, rules.concat())
    };
    let outward = toward().map(|rule| rule.goto(Direction::Between.name()));
    let trust = |rule: Rule| rule.set_mark(FROM_CLIENT | TRUSTED, TRUSTED);

    // With br_netfilter, what the bridge table has passed comes by the inet table too.
    let (mut forward, input, own): (Vec<Rule>, Vec<Rule>, _) = if table == BRIDGED {
        let distrust =
            from(&links.clients).map(|rule| rule.set_mark(FROM_CLIENT | TRUSTED, FROM_CLIENT));
        let forward = from(&links.clients).chain(from(&links.other_ports)).map(trust);
        (
            forward.collect(),
            distrust.chain(from(&links.other_ports).map(trust)).collect(),
            Vec::new(),
        )
    } else {
        let within = bridges.iter().map(|name| rule().from_link(name).to_link(name));
        let forward = within.map(|rule| marked(rule, FROM_CLIENT | TRUSTED, TRUSTED).accept());
        // A NAT would take a packet that we send on to a client for a new flow, and change its port.
        let ours = toward().map(|rule| marked(rule, TRUSTED, TRUSTED).no_tracking());
        let own = [
            table.chain("local", None, local(&config.allow)),
            table.chain("output", hook(libc::NF_INET_LOCAL_OUT), ours.collect()),
        ];
        (forward.collect(), from_clients().map(|rule| rule.goto("local")).collect(), own.concat())
    };
    forward.extend(from_clients().map(|rule| rule.goto(Direction::Outward.name())));
    forward.extend(toward().map(|rule| rule.goto(Direction::Inward.name())));
    [
        table.chain(NOT_ADMITTED, None, vec![rule().count().drop()]),
        table.chain(OVER_RATE, None, vec![rule().count().drop()]),
        table.chain(TO_DMZ, None, dmz(config.port, rate)),
        table.chain(FROM_DMZ, None, dmz(config.port, rate)),
        table.chain("enrolling", None, vec![rule().at_most(ENROLLING_PER_SECOND).accept()]),
        table.chain("admitted", None, esp(config.port)),
        filtered(Direction::Between, Vec::new()),
        filtered(Direction::Outward, outward.collect()),
        filtered(Direction::Inward, Vec::new()),
        own,
        table.chain("forward", hook(libc::NF_INET_FORWARD), forward),
        table.chain("input", hook(libc::NF_INET_LOCAL_IN), input),
    ]
    .concat()
}

fn in_udp(rule: Rule, port: u16) -> [Rule; 2] {
    [Field::DESTINATION_PORT, Field::SOURCE_PORT]
        .map(|field| rule.clone().protocol(IPPROTO_UDP).is(field, &port.to_be_bytes()))
}

/// One direction of the clients' traffic with the DMZ. All share one bucket, since a client can take
/// as many addresses as it likes.
fn dmz(port: u16, rate: Option<Rate>) -> Vec<Rule> {
    let Some(rate) = rate else { return vec![rule().count().accept()] };
    // If a subscriber's unknown ESP passed here, it would never send the probe that admits it.
    let esp = in_udp(rule(), port).into_iter().chain([rule().protocol(IPPROTO_ESP)]);
    let within_rate = rule().at_most_bytes(rate.bits_per_second / 8, LEGACY_BURST);
    let rest = [within_rate.count().accept(), rule().goto(OVER_RATE)];
    esp.map(|rule| rule.goto(NOT_ADMITTED)).chain(rest).collect()
}

fn esp(port: u16) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (index, set) in FLOWS.into_iter().enumerate() {
        let (is_ipv4, is_enrolling) = (index % 2 == 0, index >= 2);
        let [to_port, from_port] = in_udp(rule().version(is_ipv4), port);
        let raw = rule().version(is_ipv4).protocol(IPPROTO_ESP);
        for (rule, spi) in
            [(to_port, AFTER_UDP), (from_port, AFTER_UDP), (raw, Field::Transport(0, 4))]
        {
            let key = [Field::source(is_ipv4), Field::destination(is_ipv4), spi];
            let is_alive = rule.is_in(&[Field::PROTOCOL], carriers(Duration::ZERO).name);
            let is_open = is_alive.is_in(&key, set.name);
            rules.push(if is_enrolling { is_open.goto("enrolling") } else { is_open.accept() });
        }
    }
    rules
}

/// Only the first fragment says what it is, so we get them all.
fn control(port: u16, direction: Direction) -> Vec<Rule> {
    let in_udp = in_udp(rule(), port).map(|rule| rule.is(AFTER_UDP, &[0; 4]));
    let others = [
        rule().protocol(HIP),
        rule().version(true).protocol(IPPROTO_UDP).has_any_bit(Field::Network(6, 2), &[0x3f, 0xff]),
        rule().version(false).protocol(IPPROTO_UDP).has_ipv6_fragment_header(),
    ];
    in_udp.into_iter().chain(others).map(|rule| rule.log(GROUP, direction.name()).drop()).collect()
}

fn icmpv6(first: u8, last: u8) -> Rule {
    rule().version(false).protocol(IPPROTO_ICMPV6).is_between(ICMP_TYPE, &[first]..=&[last])
}

fn dhcp(is_ipv4: bool, port: u16) -> Rule {
    rule().version(is_ipv4).protocol(IPPROTO_UDP).is(Field::DESTINATION_PORT, &port.to_be_bytes())
}

/// What must cross a bridge for a client to get an address. No client may act as a router or a server.
///
/// What a router beyond the bridge would forward is limited, or it would be a tunnel to the Internet.
fn autoconfiguration(direction: Direction) -> Vec<Rule> {
    const HOP_LIMIT: Field = Field::Network(7, 1);
    const ROUTABLE_PER_SECOND: u32 = 50;
    let on_link = |rule: Rule| rule.is(HOP_LIMIT, &[255]);
    let listening = |rule: Rule| rule.is(HOP_LIMIT, &[1]);
    let to_link_local = |rule: Rule| rule.is_within(Field::destination(false), LINK_LOCAL);
    let to_link_group = |rule: Rule| rule.is(Field::Network(24, 2), &[0xff, 0x02]);
    let is_short = |rule: Rule| rule.is_between(Field::Network(4, 2), &[0, 0]..=&[0, 64]);
    let neighbours = || on_link(icmpv6(135, 136));
    let mut rules = vec![rule().ether_type(libc::ETH_P_ARP)];
    rules.extend(match direction {
        Direction::Between => vec![is_short(neighbours())],
        Direction::Outward => vec![
            to_link_group(neighbours()),
            to_link_local(neighbours()),
            is_short(neighbours()).at_most(ROUTABLE_PER_SECOND),
            to_link_group(icmpv6(133, 133)),
            listening(icmpv6(131, 132)),
            listening(icmpv6(143, 143)),
            dhcp(true, 67).is(Field::destination(true), &[255; 4]),
            dhcp(false, 547).is(Field::destination(false), &ALL_DHCP_SERVERS.octets()),
        ],
        Direction::Inward => vec![
            on_link(icmpv6(134, 136)),
            listening(icmpv6(130, 130)),
            dhcp(true, 68)
                .is(Field::SOURCE_PORT, &67u16.to_be_bytes())
                .at_most(ROUTABLE_PER_SECOND),
            to_link_local(dhcp(false, 546)),
        ],
    });
    rules.into_iter().map(Rule::accept).collect()
}

/// What clients may send to the router itself.
fn local(allowed: &[Ports]) -> Vec<Rule> {
    let mut rules = vec![
        dhcp(true, 67),
        dhcp(false, 547),
        icmpv6(131, 133),
        icmpv6(135, 136),
        icmpv6(143, 143),
    ];
    for ports in allowed {
        let (protocol, range) = match ports {
            Ports::Tcp(range) => (IPPROTO_TCP, range),
            Ports::Udp(range) => (IPPROTO_UDP, range),
            &Ports::Protocol(number) => {
                rules.push(rule().protocol(number.into()));
                continue;
            }
            Ports::Icmp => {
                rules.extend([rule().protocol(IPPROTO_ICMP), icmpv6(1, 129)]);
                continue;
            }
        };
        let [first, last] = [range.start(), range.end()].map(|port| port.to_be_bytes());
        rules.push(rule().protocol(protocol).is_between(Field::DESTINATION_PORT, &first..=&last));
    }
    rules.into_iter().map(Rule::accept).chain([rule().goto(NOT_ADMITTED)]).collect()
}
