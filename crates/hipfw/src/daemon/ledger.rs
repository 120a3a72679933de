//! The flows that are open in the kernel, and what each subscriber has sent and received on them.

use std::collections::{BTreeMap, HashMap};

use hip_control::protocol::{OpenPath, SubscriberStatus};
use hip_service::nftables::Count;
use hip_wire::Hit;
use hipfw::Flow;

use crate::kernel::filter::{self, Key};

#[derive(Default)]
pub(super) struct Ledger {
    elements: HashMap<Key, Element>,
    accounts: BTreeMap<Hit, Account>,
}

#[derive(Default)]
struct Element {
    /// Hosts behind one NAT may choose the same SPI. The first is charged for all.
    flows: Vec<Flow>,
    /// The kernel's count when we last read it.
    counted: Count,
}

#[derive(Default)]
struct Account {
    sent: Count,
    received: Count,
    flows: usize,
}

fn clients(flow: Flow) -> impl Iterator<Item = Hit> {
    [flow.sender, flow.receiver].into_iter().filter(|party| party.is_client).map(|party| party.hit)
}

impl Ledger {
    pub(super) fn keys(&self) -> Vec<Key> {
        self.elements.keys().cloned().collect()
    }

    /// Gives the element to add to the kernel, if any, and the subscribers who had no flow before.
    pub(super) fn open(&mut self, flow: Flow) -> (Option<Key>, Vec<Hit>) {
        let flows = &mut self.elements.entry(filter::key(flow)).or_default().flows;
        flows.push(flow);
        let is_first = |&hit: &Hit| {
            let account = self.accounts.entry(hit).or_default();
            account.flows += 1;
            account.flows == 1
        };
        ((flows.len() == 1).then(|| filter::key(flow)), clients(flow).filter(is_first).collect())
    }

    /// Gives the element to remove, if any, and the subscribers who now have no flow.
    pub(super) fn close(&mut self, flow: Flow) -> (Option<Key>, Vec<Hit>) {
        let key = filter::key(flow);
        let mut element = self.elements.remove(&key).unwrap_or_default();
        element.flows.retain(|&other| other != flow);
        let is_shared = !element.flows.is_empty();
        self.elements.extend(is_shared.then(|| (key.clone(), element)));
        let was_last = |&hit: &Hit| {
            let account = self.accounts.entry(hit).or_default();
            account.flows = account.flows.saturating_sub(1);
            account.flows == 0
        };
        ((!is_shared).then_some(key), clients(flow).filter(was_last).collect())
    }

    /// Takes the kernel's counts, and gives the flows that have carried something since the last.
    pub(super) fn charge(&mut self, counts: HashMap<Key, Count>) -> Vec<Flow> {
        let mut active = Vec::new();
        for (key, count) in counts {
            let element =
                self.elements.get_mut(&key).filter(|old| count.packets > old.counted.packets);
            let Some(Element { flows, counted }) = element else { continue };
            let before = std::mem::replace(counted, count);
            let add = |sum: &mut Count| {
                sum.packets += count.packets - before.packets;
                sum.bytes += count.bytes.saturating_sub(before.bytes);
            };
            for &Flow { sender, receiver, .. } in flows.iter().take(1) {
                if sender.is_client {
                    add(&mut self.accounts.entry(sender.hit).or_default().sent);
                }
                if receiver.is_client {
                    add(&mut self.accounts.entry(receiver.hit).or_default().received);
                }
            }
            active.extend(&*flows);
        }
        active
    }

    /// For new tables, which count from zero.
    pub(super) fn restart_counts(&mut self) {
        self.elements.values_mut().for_each(|element| element.counted = Count::default());
    }

    /// The list thus bounds the accounts.
    pub(super) fn forget_unless(&mut self, is_listed: impl Fn(Hit) -> bool) {
        self.accounts.retain(|&hit, account| account.flows > 0 || is_listed(hit));
    }

    pub(super) fn subscribers(&self) -> Vec<SubscriberStatus> {
        let mut paths: HashMap<Hit, Vec<OpenPath>> = HashMap::new();
        let flows = self.elements.values().flat_map(|element| &element.flows);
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
