//! The nftables table that keeps HITs off every interface but hip0 and lo.
//!
//! Without it Linux delivers a plain packet that merely claims a peer's HIT, and may pick our HIT
//! as the source of ordinary IPv6. The table stays when hipd exits, since both remain wrong.
//! An IPv4 table does the same for the aliases, while they are in use.

use std::io;

use hip_control::config::AliasRange;
use hip_wire::Hit;
use netlink_packet_core::{DefaultNla, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE};
use netlink_packet_netfilter::nftables::{
    Bitwise, ChainAttribute, ChainMessage, Cmp, DataAttribute, ExpressionAttribute, Expressions,
    Hook, HookNumber, Immediate, InetHookNumber, ListAttribute, Meta, MetaKey, NfTablesMessage,
    Operator, Payload, Register, RuleAttribute, RuleMessage, TableAttribute, TableMessage, Verdict,
    VerdictAttribute,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterProtoFamily};
use netlink_sys::protocols::NETLINK_NETFILTER;

use super::netlink::Netlink;

const TABLE: &str = "hipd";
/// Before connection tracking, so that forgeries leave no trace there.
const PRIORITY: i32 = -300;
/// Of the source and the destination in each IP header.
const IPV6_OFFSETS: [u32; 2] = [8, 24];
const IPV4_OFFSETS: [u32; 2] = [12, 16];

type Rule = Vec<(&'static str, Expressions)>;

/// Replaces the table in one transaction.
pub(crate) fn install(interface: &str) -> io::Result<()> {
    // A kernel without the reject module can still drop; applications then wait for a timeout.
    let attempt = |can_reject| commit(NetfilterProtoFamily::IPv6, ruleset(interface, can_reject));
    attempt(true).or_else(|_| attempt(false))
}

/// A firewall script that flushes the ruleset takes our table with it.
pub(crate) fn is_installed() -> bool {
    has_table(NetfilterProtoFamily::IPv6)
}

pub(super) fn covers_aliases() -> bool {
    has_table(NetfilterProtoFamily::IPv4)
}

pub(super) fn cover_aliases(interface: &str, range: AliasRange) -> io::Result<()> {
    let mut messages = empty_table();
    messages.extend(chain("inbound", InetHookNumber::PreRouting, MetaKey::Iifname, interface));
    messages.extend(IPV4_OFFSETS.map(|offset| {
        let is_alias = word_in(offset, range.network.octets(), range.mask());
        rule("inbound", [is_alias, verdict(libc::NF_DROP)].concat())
    }));
    commit(NetfilterProtoFamily::IPv4, messages)
}

pub(super) fn uncover_aliases() {
    if covers_aliases() {
        commit(NetfilterProtoFamily::IPv4, vec![NfTablesMessage::DeleteTable(table())]).ok();
    }
}

fn has_table(family: NetfilterProtoFamily) -> bool {
    let query = NfTablesMessage::GetTable(table());
    let query = NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), query);
    Netlink::open(NETLINK_NETFILTER)
        .and_then(|mut netlink| netlink.request([(query, NLM_F_ACK)]))
        .is_ok()
}

fn table() -> TableMessage {
    TableMessage { attributes: vec![TableAttribute::Name(TABLE.into())] }
}

fn empty_table() -> Vec<NfTablesMessage> {
    vec![
        NfTablesMessage::NewTable(table()),
        NfTablesMessage::DeleteTable(table()),
        NfTablesMessage::NewTable(table()),
    ]
}

fn ruleset(interface: &str, can_reject: bool) -> Vec<NfTablesMessage> {
    let mut messages = empty_table();
    let drop = vec![verdict(libc::NF_DROP)];
    // A reset fails a TCP connect at once, which an ICMP error does only at the second try.
    let reset = [
        meta_equals(MetaKey::L4Proto, vec![libc::IPPROTO_TCP as u8]),
        reject(libc::NFT_REJECT_TCP_RST),
    ]
    .concat();
    let refusals =
        if can_reject { vec![reset, reject(libc::NFT_REJECT_ICMP_UNREACH)] } else { drop.clone() };
    let chains = [
        ("inbound", InetHookNumber::PreRouting, MetaKey::Iifname, drop),
        ("outbound", InetHookNumber::LocalOut, MetaKey::Oifname, refusals),
    ];
    for (name, hook, interface_key, endings) in chains {
        messages.extend(chain(name, hook, interface_key, interface));
        // The first four bytes of an address hold all of a HIT prefix.
        for [a, b, c, d, ..] in [Hit::PREFIX.octets(), Hit::PREFIX_V1.octets()] {
            for offset in IPV6_OFFSETS {
                let is_hit = word_in(offset, [a, b, c, d], u32::MAX << (32 - Hit::PREFIX_LEN));
                let rules = endings.iter().map(|ending| [&is_hit[..], ending].concat());
                messages.extend(rules.map(|parts| rule(name, parts)));
            }
        }
    }
    messages
}

fn commit(family: NetfilterProtoFamily, messages: Vec<NfTablesMessage>) -> io::Result<()> {
    let boundary = |message: ControlMessage| {
        let header = NetfilterHeader::new(
            NetfilterProtoFamily::Unspec,
            0,
            libc::NFNL_SUBSYS_NFTABLES as u16,
        );
        (NetfilterMessage::new(header, message), 0)
    };
    let changes = messages.into_iter().map(|message| {
        let flags = match message {
            NfTablesMessage::DeleteTable(_) => 0,
            NfTablesMessage::NewRule(_) => NLM_F_CREATE | NLM_F_APPEND,
            _ => NLM_F_CREATE,
        };
        (NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), message), flags | NLM_F_ACK)
    });
    let batch = [boundary(ControlMessage::BatchBegin)]
        .into_iter()
        .chain(changes)
        .chain([boundary(ControlMessage::BatchEnd)]);
    Netlink::open(NETLINK_NETFILTER)?.request(batch).map(drop)
}

/// A chain that begins by accepting all on `interface` and on loopback.
fn chain(name: &str, hook: InetHookNumber, key: MetaKey, interface: &str) -> [NfTablesMessage; 3] {
    let attributes = vec![
        ChainAttribute::Table(TABLE.into()),
        ChainAttribute::Name(name.into()),
        ChainAttribute::Hook(vec![
            Hook::Number(HookNumber::Inet(hook)),
            Hook::Priority(PRIORITY as u32),
        ]),
        ChainAttribute::Type("filter".into()),
    ];
    let trust = |interface: &str| {
        let is_trusted = meta_equals(key, [interface.as_bytes(), &[0]].concat());
        rule(name, [is_trusted, verdict(libc::NF_ACCEPT)].concat())
    };
    [NfTablesMessage::NewChain(ChainMessage { attributes }), trust(interface), trust("lo")]
}

fn rule(chain: &str, rule: Rule) -> NfTablesMessage {
    let element = |(name, data): (&str, _)| {
        ListAttribute::Element(vec![
            ExpressionAttribute::Name(name.into()),
            ExpressionAttribute::Data(data),
        ])
    };
    let attributes = vec![
        RuleAttribute::Table(TABLE.into()),
        RuleAttribute::Chain(chain.into()),
        RuleAttribute::Expressions(rule.into_iter().map(element).collect()),
    ];
    NfTablesMessage::NewRule(RuleMessage { attributes })
}

fn meta_equals(key: MetaKey, value: Vec<u8>) -> Rule {
    vec![
        (
            "meta",
            Expressions::Meta(vec![Meta::DestinationRegister(Register::Reg1), Meta::Key(key)]),
        ),
        equals(value),
    ]
}

fn word_in(offset: u32, prefix: [u8; 4], mask: u32) -> Rule {
    let load = vec![
        Payload::DestinationRegister(Register::Reg1),
        Payload::Base(libc::NFT_PAYLOAD_NETWORK_HEADER as u32),
        Payload::Offset(offset),
        Payload::Len(4),
    ];
    let mask = vec![
        Bitwise::SourceRegister(Register::Reg1),
        Bitwise::DestinationRegister(Register::Reg1),
        Bitwise::Length(4),
        Bitwise::Mask(DataAttribute::Value(mask.to_be_bytes().into())),
        Bitwise::Xor(DataAttribute::Value(vec![0; 4])),
    ];
    vec![
        ("payload", Expressions::Payload(load)),
        ("bitwise", Expressions::Bitwise(mask)),
        equals(prefix.into()),
    ]
}

fn equals(value: Vec<u8>) -> (&'static str, Expressions) {
    let data = Cmp::Data(DataAttribute::Value(value));
    (
        "cmp",
        Expressions::Cmp(vec![Cmp::SourceRegister(Register::Reg1), Cmp::Op(Operator::Equal), data]),
    )
}

fn verdict(code: i32) -> Rule {
    let data = DataAttribute::Verdict(vec![VerdictAttribute::Code(Verdict::Other(code as u32))]);
    vec![(
        "immediate",
        Expressions::Immediate(vec![
            Immediate::DestinationRegister(Register::Verdict),
            Immediate::Data(data),
        ]),
    )]
}

fn reject(kind: i32) -> Rule {
    const TYPE: u16 = 1;
    const ICMP_CODE: u16 = 2;
    const NO_ROUTE: u8 = 0;
    let attributes = vec![
        DefaultNla::new(TYPE, kind.to_be_bytes().into()),
        DefaultNla::new(ICMP_CODE, vec![NO_ROUTE]),
    ];
    vec![("reject", Expressions::Other { expression_type: "reject".into(), attributes })]
}
