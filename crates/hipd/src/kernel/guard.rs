//! The nftables table that keeps HITs off every interface but hip0 and lo.
//!
//! Without it Linux delivers a plain packet that merely claims a peer's HIT, and may pick our HIT
//! as the source of ordinary IPv6. The table stays when hipd exits, since both remain wrong.

use std::io;
use std::net::Ipv6Addr;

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
const SOURCE_OFFSET: u32 = 8;
const DESTINATION_OFFSET: u32 = 24;

type Rule = Vec<(&'static str, Expressions)>;

/// Replaces the table in one transaction.
pub(crate) fn install(interface: &str) -> io::Result<()> {
    // A kernel without the reject module can still drop; applications then wait for a timeout.
    commit(ruleset(interface, true)).or_else(|_| commit(ruleset(interface, false)))
}

/// A firewall script that flushes the ruleset takes our table with it.
pub(crate) fn is_installed() -> bool {
    let query = NfTablesMessage::GetTable(TableMessage {
        attributes: vec![TableAttribute::Name(TABLE.into())],
    });
    let query =
        NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::IPv6, 0, 0), query);
    Netlink::open(NETLINK_NETFILTER)
        .and_then(|mut netlink| netlink.request([(query, NLM_F_ACK)]))
        .is_ok()
}

fn ruleset(interface: &str, can_reject: bool) -> Vec<NfTablesMessage> {
    let table = || TableMessage { attributes: vec![TableAttribute::Name(TABLE.into())] };
    let mut messages = vec![
        NfTablesMessage::NewTable(table()),
        NfTablesMessage::DeleteTable(table()),
        NfTablesMessage::NewTable(table()),
    ];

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
        messages.push(chain(name, hook));
        for trusted in [interface, "lo"] {
            let is_trusted = meta_equals(interface_key, [trusted.as_bytes(), &[0]].concat());
            messages.push(rule(name, [is_trusted, verdict(libc::NF_ACCEPT)].concat()));
        }
        for prefix in [Hit::PREFIX, Hit::PREFIX_V1] {
            for offset in [SOURCE_OFFSET, DESTINATION_OFFSET] {
                messages.extend(endings.iter().map(|ending| {
                    rule(name, [address_in(offset, prefix), ending.clone()].concat())
                }));
            }
        }
    }
    messages
}

fn commit(messages: Vec<NfTablesMessage>) -> io::Result<()> {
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
        (
            NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::IPv6, 0, 0), message),
            flags | NLM_F_ACK,
        )
    });
    let batch = [boundary(ControlMessage::BatchBegin)]
        .into_iter()
        .chain(changes)
        .chain([boundary(ControlMessage::BatchEnd)]);
    Netlink::open(NETLINK_NETFILTER)?.request(batch).map(drop)
}

fn chain(name: &str, hook: InetHookNumber) -> NfTablesMessage {
    let attributes = vec![
        ChainAttribute::Table(TABLE.into()),
        ChainAttribute::Name(name.into()),
        ChainAttribute::Hook(vec![
            Hook::Number(HookNumber::Inet(hook)),
            Hook::Priority(PRIORITY as u32),
        ]),
        ChainAttribute::Type("filter".into()),
    ];
    NfTablesMessage::NewChain(ChainMessage { attributes })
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

/// Compares the first four bytes of an address, which hold all of a HIT prefix.
fn address_in(offset: u32, prefix: Ipv6Addr) -> Rule {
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
        Bitwise::Mask(DataAttribute::Value(
            (u32::MAX << (32 - Hit::PREFIX_LEN)).to_be_bytes().into(),
        )),
        Bitwise::Xor(DataAttribute::Value(vec![0; 4])),
    ];
    vec![
        ("payload", Expressions::Payload(load)),
        ("bitwise", Expressions::Bitwise(mask)),
        equals(prefix.octets()[..4].into()),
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
