//! Rules, built from their expressions in the order in which nft would write them.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::netlink::Attributes;

const LIST_ELEMENT: u16 = 1;
const VERDICT_REGISTER: u32 = libc::NFT_REG_VERDICT as u32;
/// Holds 16 bytes, and runs on into the next.
const REGISTER: u32 = libc::NFT_REG_1 as u32;
const NAME_LEN: usize = libc::IFNAMSIZ;

/// Something that can be read from a packet. Ranges are an offset and a length.
#[derive(Clone, Copy)]
pub enum Field {
    Meta(i32),
    /// An `NFT_CT_` constant. A rule that reads one does not match an untracked packet.
    Connection(i32),
    Network(u32, u32),
    Transport(u32, u32),
}

/// Which end of a tracked connection has sent a packet.
#[derive(Clone, Copy)]
pub enum Direction {
    Original,
    Reply,
}

impl Field {
    pub const CONNECTION_MARK: Self = Self::Connection(libc::NFT_CT_MARK);
    pub const MARK: Self = Self::Meta(libc::NFT_META_MARK);
    pub const SOURCE_PORT: Self = Self::Transport(0, 2);
    pub const DESTINATION_PORT: Self = Self::Transport(2, 2);
    pub const PROTOCOL: Self = Self::Meta(libc::NFT_META_L4PROTO);

    pub fn source(is_ipv4: bool) -> Self {
        if is_ipv4 { Self::Network(12, 4) } else { Self::Network(8, 16) }
    }

    pub fn destination(is_ipv4: bool) -> Self {
        if is_ipv4 { Self::Network(16, 4) } else { Self::Network(24, 16) }
    }
}

#[derive(Clone, Default)]
pub struct Rule(pub(super) Attributes);

fn new() -> Attributes {
    Attributes::default()
}

pub(super) fn data(value: &[u8]) -> Attributes {
    new().bytes(1, value)
}

pub(super) fn expression(name: &str, attributes: Attributes) -> Attributes {
    new().text(1, name).nested(2, attributes)
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(v4) => v4.octets().into(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}

pub fn from_octets(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// What a rule matches.
impl Rule {
    pub fn from_link(self, name: &str) -> Self {
        self.is(Field::Meta(libc::NFT_META_IIFNAME), &padded(name))
    }

    pub fn to_link(self, name: &str) -> Self {
        self.is(Field::Meta(libc::NFT_META_OIFNAME), &padded(name))
    }

    /// For a packet after routing: this host has sent it, and has not forwarded it.
    pub fn is_local(self) -> Self {
        self.is(Field::Meta(libc::NFT_META_IIF), &[0; 4])
    }

    pub fn ether_type(self, kind: i32) -> Self {
        self.is(Field::Meta(libc::NFT_META_PROTOCOL), &(kind as u16).to_be_bytes())
    }

    /// For a packet that came from a link. Others have no EtherType yet.
    pub fn version(self, is_ipv4: bool) -> Self {
        self.ether_type(if is_ipv4 { libc::ETH_P_IP } else { libc::ETH_P_IPV6 })
    }

    /// For any packet, in an inet table.
    pub fn family(self, is_ipv4: bool) -> Self {
        let family = if is_ipv4 { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 };
        self.is(Field::Meta(libc::NFT_META_NFPROTO), &[family as u8])
    }

    pub fn protocol(self, number: i32) -> Self {
        self.is(Field::PROTOCOL, &[number as u8])
    }

    pub fn is(self, field: Field, value: &[u8]) -> Self {
        self.load(field, REGISTER).compare(libc::NFT_CMP_EQ, value)
    }

    pub fn is_between(self, field: Field, range: RangeInclusive<&[u8]>) -> Self {
        let loaded = self.load(field, REGISTER);
        loaded.compare(libc::NFT_CMP_GTE, range.start()).compare(libc::NFT_CMP_LTE, range.end())
    }

    pub fn is_masked(self, field: Field, mask: &[u8], value: &[u8]) -> Self {
        let masked = self.load(field, REGISTER).bitwise(mask, &vec![0; mask.len()]);
        masked.compare(libc::NFT_CMP_EQ, value)
    }

    pub fn has_any_bit(self, field: Field, mask: &[u8]) -> Self {
        let zero = vec![0; mask.len()];
        self.load(field, REGISTER).bitwise(mask, &zero).compare(libc::NFT_CMP_NEQ, &zero)
    }

    pub fn is_within(self, field: Field, network: IpNet) -> Self {
        self.is_masked(field, &octets(network.netmask()), &octets(network.network()))
    }

    /// Looks the fields up together. Each takes whole words of four bytes.
    pub fn is_in(self, fields: &[Field], set: &str) -> Self {
        let (mut rule, mut register) = (self, libc::NFT_REG32_00 as u32);
        for &field in fields {
            rule = rule.load(field, register);
            register += match field {
                Field::Meta(_) | Field::Connection(_) => 1,
                Field::Network(_, len) | Field::Transport(_, len) => len.div_ceil(4),
            };
        }
        rule.with("lookup", new().text(1, set).number(2, REGISTER))
    }

    pub fn is_not_in(self, field: Field, set: &str) -> Self {
        let inverted =
            new().text(1, set).number(2, REGISTER).number(5, libc::NFT_LOOKUP_F_INV as u32);
        self.load(field, REGISTER).with("lookup", inverted)
    }

    pub fn is_syn(self) -> Self {
        const SYN: u8 = 0x02;
        self.protocol(libc::IPPROTO_TCP).has_any_bit(Field::Transport(13, 1), &[SYN])
    }

    /// Of a connection that has been answered, or an ICMP error about one.
    pub fn is_established(self) -> Self {
        const ESTABLISHED_OR_RELATED: u32 = 0b110;
        self.has_any_bit(
            Field::Connection(libc::NFT_CT_STATE),
            &ESTABLISHED_OR_RELATED.to_ne_bytes(),
        )
    }

    /// Caused by a tracked connection, as an ICMP error is.
    pub fn is_related(self) -> Self {
        const RELATED: u32 = 0b100;
        self.has_any_bit(Field::Connection(libc::NFT_CT_STATE), &RELATED.to_ne_bytes())
    }

    /// Of a connection that has not been answered.
    pub fn is_new(self) -> Self {
        const NEW: u32 = 0b1000;
        self.has_any_bit(Field::Connection(libc::NFT_CT_STATE), &NEW.to_ne_bytes())
    }

    pub fn direction(self, direction: Direction) -> Self {
        self.is(Field::Connection(libc::NFT_CT_DIRECTION), &[direction as u8])
    }

    /// Matches so many packets a second, and as many in a burst.
    pub fn at_most(self, per_second: u32) -> Self {
        self.limit(libc::NFT_LIMIT_PKTS, per_second.into(), per_second)
    }

    /// Matches so many bytes a second. After a pause, it matches a second's worth and `burst` at once.
    pub fn at_most_bytes(self, per_second: u64, burst: u32) -> Self {
        self.limit(libc::NFT_LIMIT_PKT_BYTES, per_second, burst)
    }

    pub fn has_ipv6_fragment_header(self) -> Self {
        const IS_PRESENT: u32 = 1;
        let header = new().number(1, REGISTER).bytes(2, &[libc::IPPROTO_FRAGMENT as u8]);
        self.with("exthdr", header.number(3, 0).number(4, 1).number(5, IS_PRESENT))
            .compare(libc::NFT_CMP_EQ, &[1])
    }
}

/// What a rule does.
impl Rule {
    pub fn accept(self) -> Self {
        self.verdict(new().number(1, libc::NF_ACCEPT as u32))
    }

    pub fn drop(self) -> Self {
        self.verdict(new().number(1, libc::NF_DROP as u32))
    }

    pub fn jump(self, chain: &str) -> Self {
        self.verdict(new().number(1, libc::NFT_JUMP as u32).text(2, chain))
    }

    pub fn goto(self, chain: &str) -> Self {
        self.verdict(new().number(1, libc::NFT_GOTO as u32).text(2, chain))
    }

    /// With ICMP, the code says that there is no route.
    pub fn reject(self, kind: i32) -> Self {
        self.with("reject", new().number(1, kind as u32).bytes(2, &[0]))
    }

    pub fn count(self) -> Self {
        self.with("counter", new())
    }

    pub fn log(self, group: u16, prefix: &str) -> Self {
        self.with("log", new().bytes(1, &group.to_be_bytes()).text(2, prefix))
    }

    /// Changes only the bits of the mark that are in `mask`.
    pub fn set_mark(self, mask: u32, bits: u32) -> Self {
        let marked =
            self.load(Field::MARK, REGISTER).bitwise(&(!mask).to_ne_bytes(), &bits.to_ne_bytes());
        marked.with("meta", new().number(2, libc::NFT_META_MARK as u32).number(3, REGISTER))
    }

    pub fn add_connection_mark(self, bits: u32) -> Self {
        let loaded = self.load(Field::CONNECTION_MARK, REGISTER);
        let marked = loaded.bitwise(&(!bits).to_ne_bytes(), &bits.to_ne_bytes());
        marked.with("ct", new().number(2, libc::NFT_CT_MARK as u32).number(4, REGISTER))
    }

    /// Enters the field's value in a set, or renews its timeout there.
    pub fn remember(self, field: Field, set: &str) -> Self {
        let update = new().text(1, set).number(3, libc::NFT_DYNSET_OP_UPDATE as u32);
        self.load(field, REGISTER).with("dynset", update.number(4, REGISTER))
    }

    pub fn no_tracking(self) -> Self {
        self.with("notrack", new())
    }

    pub fn masquerade(self) -> Self {
        self.with("masq", new())
    }

    pub fn masquerade_to(self, ports: RangeInclusive<u16>) -> Self {
        const HAS_PORTS: u32 = 2;
        const SECOND_REGISTER: u32 = libc::NFT_REG_2 as u32;
        let last = new().number(1, SECOND_REGISTER).nested(2, data(&ports.end().to_be_bytes()));
        let loaded = self.constant(&ports.start().to_be_bytes()).with("immediate", last);
        loaded
            .with("masq", new().number(1, HAS_PORTS).number(2, REGISTER).number(3, SECOND_REGISTER))
    }

    pub fn set_source(self, address: IpAddr) -> Self {
        let family = if address.is_ipv4() { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 };
        let nat = new().number(1, libc::NFT_NAT_SNAT as u32).number(2, family as u32);
        self.constant(&octets(address)).with("nat", nat.number(3, REGISTER))
    }

    /// Moves the destination into `network`, and keeps its host part.
    pub fn map_destination(self, network: IpNet) -> Self {
        let is_ipv4 = network.addr().is_ipv4();
        let family = if is_ipv4 { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 };
        let nat = new().number(1, libc::NFT_NAT_DNAT as u32).number(2, family as u32);
        self.load(Field::destination(is_ipv4), REGISTER)
            .bitwise(&octets(network.hostmask()), &octets(network.network()))
            .with("nat", nat.number(3, REGISTER))
    }

    /// Lowers the segment size that a SYN offers; the kernel never raises it.
    pub fn clamp_segments(self, len: u16) -> Self {
        const MAX_SEGMENT_SIZE: u8 = 2;
        const TCP_OPTION: u32 = 1;
        let option = new().bytes(2, &[MAX_SEGMENT_SIZE]).number(3, 2).number(4, 2);
        self.is_syn()
            .constant(&len.to_be_bytes())
            .with("exthdr", option.number(6, TCP_OPTION).number(7, REGISTER))
    }
}

impl Rule {
    fn with(self, name: &str, attributes: Attributes) -> Self {
        Self(self.0.nested(LIST_ELEMENT, expression(name, attributes)))
    }

    fn load(self, field: Field, register: u32) -> Self {
        let destination = new().number(1, register);
        let (base, offset, len) = match field {
            Field::Meta(key) => return self.with("meta", destination.number(2, key as u32)),
            Field::Connection(key) => return self.with("ct", destination.number(2, key as u32)),
            Field::Network(offset, len) => (libc::NFT_PAYLOAD_NETWORK_HEADER, offset, len),
            Field::Transport(offset, len) => (libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, len),
        };
        self.with("payload", destination.number(2, base as u32).number(3, offset).number(4, len))
    }

    fn limit(self, kind: i32, per_second: u64, burst: u32) -> Self {
        let rate = new().bytes(1, &per_second.to_be_bytes()).bytes(2, &1u64.to_be_bytes());
        self.with("limit", rate.number(3, burst).number(4, kind as u32))
    }

    fn constant(self, value: &[u8]) -> Self {
        self.with("immediate", new().number(1, REGISTER).nested(2, data(value)))
    }

    fn compare(self, operator: i32, value: &[u8]) -> Self {
        self.with(
            "cmp",
            new().number(1, REGISTER).number(2, operator as u32).nested(3, data(value)),
        )
    }

    fn bitwise(self, and: &[u8], xor: &[u8]) -> Self {
        let registers = new().number(1, REGISTER).number(2, REGISTER).number(3, and.len() as u32);
        self.with("bitwise", registers.nested(4, data(and)).nested(5, data(xor)))
    }

    fn verdict(self, verdict: Attributes) -> Self {
        self.with(
            "immediate",
            new().number(1, VERDICT_REGISTER).nested(2, new().nested(2, verdict)),
        )
    }
}

fn padded(name: &str) -> Vec<u8> {
    name.bytes().chain(std::iter::repeat(0)).take(NAME_LEN).collect()
}
