//! The flows that are open in the kernel, and what each subscriber has sent and received on them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use hip_control::protocol::{OpenPath, SubscriberStatus};
use hip_linux::nftables::Count;
use hip_wire::Hit;

use crate::Flow;
use crate::kernel::filter::Key;

/// The sender and the receiver, each with whether it is a client.
type Hosts = [(Hit, bool); 2];

#[derive(Default)]
pub(super) struct FlowTable {
    /// With the kernel's count when we last read it. Hosts behind one NAT may choose the same SPI, and
    /// so share an element. All its traffic then counts for each of them.
    flows: BTreeMap<(Key, Hosts), Count>,
    usage: BTreeMap<Hit, Usage>,
}

#[derive(Default)]
struct Usage {
    sent: Count,
    received: Count,
    flows: usize,
}

fn hosts(flow: Flow) -> Hosts {
    [flow.sender, flow.receiver].map(|party| (party.hit, party.is_client))
}

fn subscribers(flow: Flow) -> impl Iterator<Item = Hit> {
    let clients = hosts(flow).into_iter().filter_map(|(hit, is_client)| is_client.then_some(hit));
    clients.filter(move |_| !flow.is_enrolling)
}

fn sharing(key: Key) -> RangeInclusive<(Key, Hosts)> {
    (key, [(Hit::NULL, false); 2])..=(key, [(Hit::from_octets([0xff; 16]), true); 2])
}

impl FlowTable {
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
            let usage = self.usage.entry(hit).or_default();
            usage.flows += 1;
            usage.flows == 1
        };
        (shared.is_none().then_some(key), subscribers(flow).filter(is_first).collect())
    }

    /// Gives the element to remove, if any, and the subscribers who now have no flow.
    pub(super) fn close(&mut self, flow: Flow) -> (Option<Key>, Vec<Hit>) {
        let key = Key::of(flow);
        self.flows.remove(&(key, hosts(flow)));
        let is_unused = self.flows.range(sharing(key)).next().is_none();
        let was_last = |&hit: &Hit| {
            let usage = self.usage.entry(hit).or_default();
            usage.flows = usage.flows.saturating_sub(1);
            usage.flows == 0
        };
        (is_unused.then_some(key), subscribers(flow).filter(was_last).collect())
    }

    /// Takes the kernel's count, and gives `note` each flow that has carried something since the last.
    pub(super) fn update_counter(&mut self, key: Key, count: Count, mut note: impl FnMut(Flow)) {
        let grown =
            self.flows.range_mut(sharing(key)).filter(|(_, old)| count.packets > old.packets);
        for (&(_, hosts), counted) in grown {
            let before = std::mem::replace(counted, count);
            for (side, (hit, _)) in
                hosts.into_iter().enumerate().filter(|&(_, (_, is_client))| is_client)
            {
                let usage = self.usage.entry(hit).or_default();
                let sum = if side == 0 { &mut usage.sent } else { &mut usage.received };
                sum.packets += count.packets - before.packets;
                sum.bytes += count.bytes.saturating_sub(before.bytes);
            }
            note(key.between(hosts));
        }
    }

    /// Call it when the kernel's tables are replaced, since new ones count from zero.
    pub(super) fn reset_counters(&mut self) {
        self.flows.values_mut().for_each(|counted| *counted = Count::default());
    }

    /// Keeps the usage of hosts that are listed or have a flow, which bounds the table.
    pub(super) fn retain_usage(&mut self, is_listed: impl Fn(Hit) -> bool) {
        self.usage.retain(|&hit, usage| usage.flows > 0 || is_listed(hit));
    }

    /// What each subscriber has sent and received.
    pub(super) fn totals(&self) -> impl Iterator<Item = (Hit, [Count; 2])> {
        self.usage.iter().map(|(&hit, usage)| (hit, [usage.sent, usage.received]))
    }

    /// How many subscribers may send.
    pub(super) fn present(&self) -> usize {
        let senders =
            self.flows.keys().filter(|(key, _)| !key.is_enrolling).map(|&(_, [sender, _])| sender);
        senders.filter(|&(_, is_client)| is_client).collect::<HashSet<_>>().len()
    }

    pub(super) fn subscribers(&self) -> Vec<SubscriberStatus> {
        let mut paths: HashMap<Hit, Vec<OpenPath>> = HashMap::new();
        let flows = self.flows.keys().map(|&(key, hosts)| key.between(hosts));
        for Flow { sender, receiver, .. } in
            flows.filter(|flow| flow.sender.is_client && !flow.is_enrolling)
        {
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
        let describe = |(hit, Usage { sent, received, .. }): (&Hit, &Usage)| SubscriberStatus {
            hit: hit.to_string(),
            paths: paths.remove(hit).unwrap_or_default(),
            tx_packets: sent.packets,
            tx_bytes: sent.bytes,
            rx_packets: received.packets,
            rx_bytes: received.bytes,
        };
        self.usage.iter().map(describe).collect()
    }
}
