//! Finding the longest prefix that holds an address.

use core::net::IpAddr;

use ipnet::IpNet;
use litemap::LiteMap;

use crate::Table;

/// A value for each of some networks.
#[derive(Clone, PartialEq)]
pub struct PrefixMap<T> {
    values: Table<IpNet, T>,
    /// How many networks have each prefix length: for IPv6, and for IPv4.
    lengths: [LiteMap<u8, usize>; 2],
}

impl<T> Default for PrefixMap<T> {
    fn default() -> Self {
        Self { values: Table::new(), lengths: Default::default() }
    }
}

impl<T: Copy> PrefixMap<T> {
    /// Whether it has no network.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Gives a network its value. `None` removes the network.
    pub fn set(&mut self, network: IpNet, value: Option<T>) {
        let before = match value {
            Some(value) => self.values.insert(network, value),
            None => self.values.remove(&network),
        };
        let lengths = &mut self.lengths[usize::from(network.addr().is_ipv4())];
        let count = lengths.entry(network.prefix_len()).or_default();
        *count = *count + usize::from(value.is_some()) - usize::from(before.is_some());
        lengths.retain(|_, count| *count > 0);
    }

    /// The value of the longest prefix that holds the address.
    #[inline]
    pub fn get(&self, address: IpAddr) -> Option<T> {
        let lengths = self.lengths[usize::from(address.is_ipv4())].keys().rev();
        let mut networks = lengths.filter_map(|&len| IpNet::new(address, len).ok());
        networks.find_map(|network| self.values.get(&network.trunc()).copied())
    }
}
