//! The flows that are open in the kernel, and what each subscriber has sent and received on them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use crate::Flow;
use hip_control::protocol::{OpenPath, SubscriberStatus};
use hip_linux::nftables::Count;
use hip_wire::Hit;

use crate::kernel::filter::Key;

/// The sender and the receiver, each with whether it is a client.
type Hosts = [(Hit, bool); 2];

#[derive(Default)]
pub(super) struct Ledger {
    /// With the kernel's count when we last read it. Hosts behind one NAT may choose the same SPI, and
    /// so share an element. Each is then charged for all of it.
    flows: BTreeMap<(Key, Hosts), Count>,
    accounts: BTreeMap<Hit, Account>,
}

#[derive(Default)]
struct Account {
    sent: Count,
    received: Count,
    flows: usize,
}

fn hosts(flow: Flow) -> Hosts {
    [flow.sender, flow.receiver].map(|party| (party.hit, party.is_client))
}

fn clients(flow: Flow) -> impl Iterator<Item = Hit> {
    hosts(flow).into_iter().filter_map(|(hit, is_client)| is_client.then_some(hit))
}

fn sharing(key: Key) -> RangeInclusive<(Key, Hosts)> {
    (key, [(Hit::NULL, false); 2])..=(key, [(Hit::from_octets([0xff; 16]), true); 2])
}

impl Ledger {
    pub(super) fn keys(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.flows.keys().map(|&(key, _)| key).collect();
        keys.dedup();
        keys
    }

    /// Gives the element to add to the kernel, if any, and the subscribers who had no flow before.
    pub(super) fn open(&mut self, flow: Flow) -> (Option<Key>, Vec<Hit>) {
        let key = Key::of(flow);
        let shared = self.flows.range(sharing(key)).next().map(|(_, &count)| count);
        self.flows.insert((key, hosts(flow)), shared.unwrap_or_default());
        let is_first = |&hit: &Hit| {
            let account = self.accounts.entry(hit).or_default();
            account.flows += 1;
            account.flows == 1
        };
        (shared.is_none().then_some(key), clients(flow).filter(is_first).collect())
    }

    /// Gives the element to remove, if any, and the subscribers who now have no flow.
    pub(super) fn close(&mut self, flow: Flow) -> (Option<Key>, Vec<Hit>) {
        let key = Key::of(flow);
        self.flows.remove(&(key, hosts(flow)));
        let is_unused = self.flows.range(sharing(key)).next().is_none();
        let was_last = |&hit: &Hit| {
            let account = self.accounts.entry(hit).or_default();
            account.flows = account.flows.saturating_sub(1);
            account.flows == 0
        };
        (is_unused.then_some(key), clients(flow).filter(was_last).collect())
    }

    /// Takes the kernel's count, and gives `note` each flow that has carried something since the last.
    pub(super) fn charge(&mut self, key: Key, count: Count, mut note: impl FnMut(Flow)) {
        let grown =
            self.flows.range_mut(sharing(key)).filter(|(_, old)| count.packets > old.packets);
        for (&(_, hosts), counted) in grown {
            let before = std::mem::replace(counted, count);
            for (side, (hit, _)) in
                hosts.into_iter().enumerate().filter(|&(_, (_, is_client))| is_client)
            {
                let account = self.accounts.entry(hit).or_default();
                let sum = if side == 0 { &mut account.sent } else { &mut account.received };
                sum.packets += count.packets - before.packets;
                sum.bytes += count.bytes.saturating_sub(before.bytes);
            }
            note(key.between(hosts));
        }
    }

    /// For new tables, which count from zero.
    pub(super) fn restart_counts(&mut self) {
        self.flows.values_mut().for_each(|counted| *counted = Count::default());
    }

    /// The list thus bounds the accounts.
    pub(super) fn forget_unless(&mut self, is_listed: impl Fn(Hit) -> bool) {
        self.accounts.retain(|&hit, account| account.flows > 0 || is_listed(hit));
    }

    /// What each subscriber has sent and received.
    pub(super) fn totals(&self) -> impl Iterator<Item = (Hit, [Count; 2])> {
        self.accounts.iter().map(|(&hit, account)| (hit, [account.sent, account.received]))
    }

    /// How many subscribers may send.
    pub(super) fn present(&self) -> usize {
        let senders = self.flows.keys().map(|&(_, [sender, _])| sender);
        senders.filter(|&(_, is_client)| is_client).collect::<HashSet<_>>().len()
    }

    pub(super) fn subscribers(&self) -> Vec<SubscriberStatus> {
        let mut paths: HashMap<Hit, Vec<OpenPath>> = HashMap::new();
        let flows = self.flows.keys().map(|&(key, hosts)| key.between(hosts));
        for Flow { sender, receiver, .. } in flows.filter(|flow| flow.sender.is_client) {
            let path = OpenPath {
                address: sender.address,
                peer: receiver.hit.to_string(),
                peer_address: receiver.address,
            };
            let known = paths.entry(sender.hit).or_default();
            if !known.contains(&path) {
                known.push(path);
            }
        }
        let describe = |(hit, Account { sent, received, .. }): (&Hit, &Account)| SubscriberStatus {
            hit: hit.to_string(),
            paths: paths.remove(hit).unwrap_or_default(),
            tx_packets: sent.packets,
            tx_bytes: sent.bytes,
            rx_packets: received.packets,
            rx_bytes: received.bytes,
        };
        self.accounts.iter().map(describe).collect()
    }
}
