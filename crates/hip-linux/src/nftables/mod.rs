//! nftables by netlink, so that the daemons need neither the nft program nor a C library. The
//! attributes' numbers are those of linux/netfilter/nf_tables.h.

mod rule;

use std::io;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use netlink_packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP};
use netlink_sys::protocols::NETLINK_NETFILTER;

pub use self::rule::{Direction, Field, Rule, from_octets, octets};
use self::rule::{data, expression};
use crate::netlink::{Attributes, Message, Netlink};

/// The list of elements must fit in one attribute.
const ELEMENTS_PER_MESSAGE: usize = 256;

/// A message with its flags. Those that are committed together take effect at once, or not at all.
pub type Change = (Message, u16);

#[derive(Clone, Copy, PartialEq)]
pub struct Table {
    /// An `NFPROTO_` constant.
    pub family: i32,
    pub name: &'static str,
}

#[derive(Clone, Copy)]
pub struct Hook {
    pub kind: &'static str,
    /// An `NF_INET_` constant. Those for bridges have the same values.
    pub number: i32,
    pub priority: i32,
}

#[derive(Clone, Copy)]
pub struct Set {
    pub name: &'static str,
    /// nft's types of the key's parts, which serve only for display.
    pub types: &'static [u32],
    pub key_len: u32,
    /// How long an element stays. Without it, each element has a counter.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
}

impl Table {
    /// Makes the table, and leaves one that exists as it is.
    pub fn create(self) -> Change {
        (self.message(libc::NFT_MSG_NEWTABLE, |table| table), NLM_F_CREATE)
    }

    /// It is no error if the table does not exist.
    pub fn delete(self) -> Vec<Change> {
        vec![self.create(), (self.message(libc::NFT_MSG_DELTABLE, |table| table), 0)]
    }

    pub fn recreate(self) -> Vec<Change> {
        [self.delete(), vec![self.create()]].concat()
    }

    /// Any chain that its rules lead to must come first.
    pub fn chain(self, name: &str, hook: Option<Hook>, rules: Vec<Rule>) -> Vec<Change> {
        let chain = self.message(libc::NFT_MSG_NEWCHAIN, |table| match hook {
            None => table.text(3, name),
            Some(Hook { kind, number, priority }) => {
                let hook =
                    Attributes::default().number(1, number as u32).number(2, priority as u32);
                table.text(3, name).nested(4, hook).text(7, kind)
            }
        });
        let rules = rules.into_iter().map(|Rule(expressions)| {
            let rule = self
                .message(libc::NFT_MSG_NEWRULE, |table| table.text(2, name).nested(4, expressions));
            (rule, NLM_F_CREATE | NLM_F_APPEND)
        });
        [(chain, NLM_F_CREATE)].into_iter().chain(rules).collect()
    }

    pub fn set(self, set: Set) -> Change {
        let key_type = set.types.iter().fold(0, |all, part| all << 6 | part);
        let message = self.message(libc::NFT_MSG_NEWSET, |table| {
            let common =
                table.text(2, set.name).number(4, key_type).number(5, set.key_len).number(10, 0);
            match set.timeout {
                Some(timeout) => common
                    .number(3, libc::NFT_SET_TIMEOUT as u32)
                    .bytes(11, &(timeout.as_millis() as u64).to_be_bytes()),
                None => common.nested(17, expression("counter", Attributes::default())),
            }
        });
        (message, NLM_F_CREATE)
    }

    /// A set of addresses of one IP version. The ranges must not overlap.
    pub fn address_set(
        self,
        name: &str,
        is_ipv4: bool,
        ranges: &[RangeInclusive<IpAddr>],
    ) -> Vec<Change> {
        let (key_type, key_len) = if is_ipv4 { (7, 4) } else { (8, 16) };
        let set = self.message(libc::NFT_MSG_NEWSET, |table| {
            let flagged = table.text(2, name).number(3, libc::NFT_SET_INTERVAL as u32);
            flagged.number(4, key_type).number(5, key_len).number(10, 0)
        });
        let key = |address| Attributes::default().nested(1, data(&octets(address)));
        // A range ends with an element for the first address after it, if there is one.
        let bounds = |list: Attributes, range: &RangeInclusive<IpAddr>| {
            let after: Option<IpAddr> = match *range.end() {
                IpAddr::V4(v4) => v4.to_bits().checked_add(1).map(|bits| bits.to_be_bytes().into()),
                IpAddr::V6(v6) => v6.to_bits().checked_add(1).map(|bits| bits.to_be_bytes().into()),
            };
            let end =
                after.map(|after| key(after).number(3, libc::NFT_SET_ELEM_INTERVAL_END as u32));
            [key(*range.start())].into_iter().chain(end).fold(list, |list, one| list.nested(1, one))
        };
        let elements = ranges.chunks(ELEMENTS_PER_MESSAGE).map(|ranges| {
            let list = ranges.iter().fold(Attributes::default(), bounds);
            self.message(libc::NFT_MSG_NEWSETELEM, |table| table.text(2, name).nested(3, list))
        });
        [set].into_iter().chain(elements).map(|message| (message, NLM_F_CREATE)).collect()
    }

    /// A set of addresses of one IP version that rules fill. Each stays for `timeout` after its last packet.
    pub fn recent_addresses(
        self,
        name: &str,
        is_ipv4: bool,
        capacity: u32,
        timeout: Duration,
    ) -> Change {
        let (key_type, key_len) = if is_ipv4 { (7, 4) } else { (8, 16) };
        let set = self.message(libc::NFT_MSG_NEWSET, |table| {
            let flagged =
                table.text(2, name).number(3, (libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL) as u32);
            let keyed = flagged.number(4, key_type).number(5, key_len).number(10, 0);
            let bounded = keyed.nested(9, Attributes::default().number(1, capacity));
            bounded.bytes(11, &(timeout.as_millis() as u64).to_be_bytes())
        });
        (set, NLM_F_CREATE)
    }

    pub fn add_elements(self, set: Set, keys: &[Vec<u8>]) -> Vec<Change> {
        self.elements(libc::NFT_MSG_NEWSETELEM, set, keys).map(|add| (add, NLM_F_CREATE)).collect()
    }

    /// Fails if an element is not in the set.
    pub fn remove_elements(self, set: Set, keys: &[Vec<u8>]) -> Vec<Change> {
        self.elements(libc::NFT_MSG_DELSETELEM, set, keys).map(|remove| (remove, 0)).collect()
    }

    pub fn clear(self, set: Set) -> Change {
        (self.message(libc::NFT_MSG_DELSETELEM, |table| table.text(2, set.name)), 0)
    }

    fn elements(self, kind: i32, set: Set, keys: &[Vec<u8>]) -> impl Iterator<Item = Message> {
        keys.chunks(ELEMENTS_PER_MESSAGE).map(move |keys| {
            let element = |key: &Vec<u8>| Attributes::default().nested(1, data(key));
            let list =
                keys.iter().fold(Attributes::default(), |list, key| list.nested(1, element(key)));
            self.message(kind, |table| table.text(2, set.name).nested(3, list))
        })
    }

    /// Each kind of message has the table's name as its first attribute.
    fn message(self, kind: i32, fill: impl FnOnce(Attributes) -> Attributes) -> Message {
        Message {
            kind: (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16,
            family: self.family as u8,
            resource: 0,
            attributes: fill(Attributes::default().text(1, self.name)),
        }
    }
}

pub struct Nftables(Netlink);

impl Nftables {
    pub fn open() -> io::Result<Self> {
        Netlink::open(NETLINK_NETFILTER).map(Self)
    }

    pub fn port(&self) -> io::Result<u32> {
        self.0.port()
    }

    pub fn commit(&mut self, mut changes: Vec<Change>) -> io::Result<()> {
        // Errors come back anyway, and an answer to each change could overflow the socket.
        let Some((_, last_flags)) = changes.last_mut() else { return Ok(()) };
        *last_flags |= NLM_F_ACK;
        let [begin, end] = [libc::NFNL_MSG_BATCH_BEGIN, libc::NFNL_MSG_BATCH_END].map(|kind| {
            let (kind, resource) = (kind as u16, libc::NFNL_SUBSYS_NFTABLES as u16);
            [(Message { kind, family: 0, resource, attributes: Attributes::default() }, 0)]
        });
        self.0.request(begin.into_iter().chain(changes).chain(end)).map(drop)
    }

    pub fn has(&mut self, table: Table) -> bool {
        self.0.request([(table.message(libc::NFT_MSG_GETTABLE, |table| table), NLM_F_ACK)]).is_ok()
    }

    /// Folds the chains (`NFT_MSG_GETCHAIN`) or the rules (`NFT_MSG_GETRULE`) of all tables.
    pub fn dump<V: Default>(
        &mut self,
        kind: i32,
        add: impl FnMut(&mut V, Message),
    ) -> io::Result<V> {
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16;
        self.0
            .dump(Message { kind, family: 0, resource: 0, attributes: Attributes::default() }, add)
    }

    /// The elements of a set in any program's table.
    pub fn set_elements(
        &mut self,
        family: u8,
        table: &str,
        set: &str,
    ) -> io::Result<Vec<Attributes>> {
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETSETELEM) as u16;
        let attributes = Attributes::default().text(1, table).text(2, set);
        self.0.dump(Message { kind, family, resource: 0, attributes }, |all: &mut Vec<_>, reply| {
            all.extend(reply.attributes.get(3).unwrap_or_default().all(1));
        })
    }

    /// For each rule of a table: its chain, and its count if it has a counter.
    pub fn rules(&mut self, table: Table) -> io::Result<Vec<(String, Option<Count>)>> {
        let query = table.message(libc::NFT_MSG_GETRULE, |table| table);
        let count = |rule: &Attributes| rule.get(4)?.all(1).find_map(read_counter);
        let read = |Message { attributes, .. }| {
            (attributes.get(2).unwrap_or_default().to_text(), count(&attributes))
        };
        Ok(self.0.request([(query, NLM_F_DUMP)])?.into_iter().map(read).collect())
    }

    /// Gives `take` the key and the count of a set's elements: all of them, or the one with `key`.
    pub fn counts(
        &mut self,
        table: Table,
        set: Set,
        key: Option<Vec<u8>>,
        mut take: impl FnMut(&[u8], Count),
    ) -> io::Result<()> {
        let query = match key {
            Some(key) => table
                .elements(libc::NFT_MSG_GETSETELEM, set, &[key])
                .next()
                .map(|get| (get, NLM_F_ACK)),
            None => Some((
                table.message(libc::NFT_MSG_GETSETELEM, |table| table.text(2, set.name)),
                NLM_F_DUMP,
            )),
        };
        let read = |element: Attributes| {
            Some((element.get(1)?.get(1)?.into_bytes(), read_counter(element.get(7)?)?))
        };
        for list in self.0.request(query)?.into_iter().filter_map(|reply| reply.attributes.get(3)) {
            list.all(1).filter_map(read).for_each(|(key, count)| take(&key, count));
        }
        Ok(())
    }
}

fn read_counter(expression: Attributes) -> Option<Count> {
    let values = expression
        .get(2)
        .filter(|_| expression.get(1).is_some_and(|name| name.to_text() == "counter"))?;
    Some(Count { bytes: values.get(1)?.to_number(), packets: values.get(2)?.to_number() })
}

/// How many rules these changes make.
pub fn count_rules(changes: &[Change]) -> usize {
    changes
        .iter()
        .filter(|(message, _)| i32::from(message.kind & 0xff) == libc::NFT_MSG_NEWRULE)
        .count()
}
