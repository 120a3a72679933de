//! What one of another program's nftables rules means for our traffic. The attributes' numbers are
//! those of linux/netfilter/nf_tables.h.

use super::{Traffic, text};
use crate::netlink::Attributes;
use crate::nftables::octets;

#[derive(Default)]
pub(super) struct Summary {
    pub(super) is_unconditional: bool,
    pub(super) accepts: bool,
    pub(super) drops: bool,
    /// The chains that it may lead to.
    pub(super) targets: Vec<String>,
    pub(super) names_interface: bool,
    pub(super) names_port: bool,
}

impl Summary {
    /// `elements` gives those of a set.
    pub(super) fn new(
        expressions: &Attributes,
        traffic: &Traffic<'_>,
        mut elements: impl FnMut(&str) -> Vec<Attributes>,
    ) -> Self {
        let mut this = Self { is_unconditional: true, ..Self::default() };
        let (mut interface, mut port) = (Field::default(), Field::default());
        let (mut holds_protocol, mut is_other_protocol) = (false, false);
        for expression in expressions.all(1) {
            let (kind, data) = (text(&expression, 1), expression.get(2).unwrap_or_default());
            let number = |kind| data.get(kind).map_or(-1, |value| value.to_number() as i32);
            let value =
                |kind| data.get(kind).and_then(|it| it.get(1)).unwrap_or_default().into_bytes();
            match &*kind {
                "counter" | "log" => {}
                "reject" => this.drops = true,
                "target" => this.drops |= text(&data, 1) == "REJECT",
                "immediate" => this.add_verdict(data.get(2).unwrap_or_default()),
                "match" if text(&data, 1) == "comment" => {}
                _ => this.is_unconditional = false,
            }
            if holds_protocol && kind == "cmp" && number(2) == libc::NFT_CMP_EQ {
                is_other_protocol |= value(3) != [traffic.port.protocol_number()];
            }
            holds_protocol = kind == "meta" && number(2) == libc::NFT_META_L4PROTO;
            let fields = [&mut interface, &mut port];
            match &*kind {
                "meta" | "payload" | "ct" => {
                    let is_at = |base, offsets: &[i32]| {
                        kind == "payload" && number(2) == base && offsets.contains(&number(3))
                    };
                    interface.load(if kind == "meta" && number(2) == libc::NFT_META_IIFNAME {
                        vec![traffic.interface.bytes().chain([0; libc::IFNAMSIZ]).collect()]
                    } else if is_at(libc::NFT_PAYLOAD_NETWORK_HEADER, &[8, 12]) {
                        let sources =
                            traffic.sources.iter().filter(|it| it.is_ipv4() == (number(3) == 12));
                        sources.copied().map(octets).collect()
                    } else {
                        Vec::new()
                    });
                    let is_port = is_at(libc::NFT_PAYLOAD_TRANSPORT_HEADER, &[2]);
                    port.load(
                        is_port
                            .then(|| traffic.port.number().to_be_bytes().into())
                            .into_iter()
                            .collect(),
                    );
                }
                "bitwise" => fields.into_iter().for_each(|field| field.mask(&value(4))),
                "cmp" => fields.into_iter().for_each(|field| field.compare(number(2), &value(3))),
                "range" if number(2) == libc::NFT_RANGE_EQ => {
                    for field in fields {
                        field.compare(libc::NFT_CMP_GTE, &value(3));
                        field.compare(libc::NFT_CMP_LTE, &value(4));
                    }
                }
                // Only a verdict map, or a set that can hold one of our values, is worth reading.
                "lookup"
                    if number(3) == 0 || fields.iter().any(|field| !field.values.is_empty()) =>
                {
                    let all = elements(&text(&data, 1));
                    fields.into_iter().for_each(|field| field.look_up(&all));
                    let verdicts = all.iter().filter_map(|element| element.get(2)?.get(2)?.get(2));
                    this.targets.extend(verdicts.map(|chain| chain.to_text()));
                }
                // iptables' matches hold their ports in the host's byte order.
                "match" if [traffic.port.protocol(), "multiport"].contains(&&*text(&data, 1)) => {
                    let info = data.get(3).unwrap_or_default().into_bytes();
                    this.names_port |=
                        info.chunks(2).any(|word| word == traffic.port.number().to_ne_bytes());
                }
                _ => {}
            }
        }
        this.names_interface = interface.has_matched();
        this.names_port = (this.names_port || port.has_matched()) && !is_other_protocol;
        this
    }

    fn add_verdict(&mut self, data: Attributes) {
        let Some(verdict) = data.get(2) else { return };
        let code = verdict.get(1).map(|code| code.to_number());
        self.accepts |= code == Some(libc::NF_ACCEPT as u64);
        self.drops |= code == Some(libc::NF_DROP as u64);
        self.targets.extend(verdict.get(2).map(|chain| chain.to_text()));
    }
}

/// Follows a rule's comparisons of one property of our packets.
#[derive(Default)]
struct Field {
    /// Those of our values that have passed so far, if the register holds this property.
    values: Vec<Vec<u8>>,
    is_compared: bool,
    matched_earlier: bool,
}

impl Field {
    fn load(&mut self, values: Vec<Vec<u8>>) {
        *self = Self { values, is_compared: false, matched_earlier: self.has_matched() };
    }

    fn has_matched(&self) -> bool {
        self.matched_earlier || (self.is_compared && !self.values.is_empty())
    }

    fn mask(&mut self, mask: &[u8]) {
        let bytes = self.values.iter_mut().flat_map(|value| value.iter_mut().zip(mask));
        bytes.for_each(|(byte, mask)| *byte &= mask);
    }

    /// A shorter operand is a prefix, or a name with a wildcard. A rule for all but some other value
    /// does not name ours.
    fn compare(&mut self, operator: i32, operand: &[u8]) {
        self.is_compared = true;
        self.values.retain(|value| {
            let order = value.iter().take(operand.len()).cmp(operand);
            match operator {
                libc::NFT_CMP_EQ => order.is_eq(),
                libc::NFT_CMP_GTE => order.is_ge(),
                libc::NFT_CMP_LTE => order.is_le(),
                _ => false,
            }
        });
    }

    /// In a set of intervals, an element with a flag ends the interval that the one before it begins.
    fn look_up(&mut self, elements: &[Attributes]) {
        let bound = |element: &Attributes| {
            let is_end = element.get(3).is_some_and(|flags| flags.to_number() != 0);
            Some((element.get(1)?.get(1)?.into_bytes(), !is_end))
        };
        let bounds: Vec<_> = elements.iter().filter_map(bound).collect();
        let has_intervals = bounds.iter().any(|(_, is_start)| !is_start);
        self.is_compared = true;
        self.values.retain(|value| {
            let below = bounds.iter().filter(|(key, _)| value.iter().take(key.len()).ge(key)).max();
            below.is_some_and(|(key, is_start)| {
                *is_start && (has_intervals || value.starts_with(key))
            })
        });
    }
}
