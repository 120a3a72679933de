//! The bounded table of host pairs, and the changes to the flows between them.

use std::collections::BTreeMap;

use hip_wire::{DropReason, Hit, Instant};

use crate::admission::Standing;
use crate::flow::{Flow, Party};
use crate::pair::{Pair, ordered};

const MAX_PAIRS: usize = 8192;
/// Two flows for each association, and twice as many during a rekey.
const MAX_FLOWS_PER_SUBSCRIBER: usize = 256;
/// Of all hosts that are enrolling together.
const MAX_ENROLLING_FLOWS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Open(Flow),
    Close(Flow),
}

#[derive(Default)]
pub(crate) struct Pairs {
    all: BTreeMap<[Hit; 2], Box<Pair>>,
    /// The latest challenge that an evicted pair had answered. New pairs accept only later ones.
    replay_floor: Instant,
    flows: Flows,
}

#[derive(Default)]
struct Flows {
    counts: BTreeMap<Hit, usize>,
    enrolling: usize,
    changes: Vec<Change>,
}

fn key(parties: [Party; 2]) -> [Hit; 2] {
    ordered(parties).0.map(|party| party.hit)
}

fn clients(parties: [Party; 2]) -> impl Iterator<Item = Hit> {
    parties.into_iter().filter(|party| party.is_client).map(|party| party.hit)
}

impl Pairs {
    pub(crate) fn get(&self, parties: [Party; 2]) -> Option<&Pair> {
        self.all.get(&key(parties)).map(Box::as_ref)
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = Hit> {
        self.all.keys().flatten().copied()
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn enrolling_flows(&self) -> usize {
        self.flows.enrolling
    }

    /// Creates the pair if need be. Fails if the limits allow it no further path.
    pub(crate) fn reserve(
        &mut self,
        parties: [Party; 2],
        standing: Standing,
    ) -> Result<(), DropReason> {
        let pair = self.get(parties);
        if pair.is_some_and(|pair| pair.is_open_between(parties)) {
            return Ok(());
        }
        let is_at_limit = |hit| {
            self.flows.counts.get(&hit).is_some_and(|&count| count >= MAX_FLOWS_PER_SUBSCRIBER)
        };
        let is_full =
            standing == Standing::Enrolling && self.flows.enrolling >= MAX_ENROLLING_FLOWS;
        if is_full || clients(parties).any(is_at_limit) {
            return Err(DropReason::Busy);
        }
        if pair.is_none() && self.all.len() >= MAX_PAIRS {
            let closed = self.all.values().filter(|pair| !pair.is_open());
            self.replay_floor =
                closed.map(|pair| pair.latest_proof()).fold(self.replay_floor, Instant::max);
            self.all.retain(|_, pair| pair.is_open());
            (self.all.len() < MAX_PAIRS).then_some(()).ok_or(DropReason::Busy)?;
        }
        self.all.entry(key(parties)).or_insert_with(|| Pair::new(self.replay_floor).into());
        Ok(())
    }

    pub(crate) fn change(&mut self, parties: [Party; 2], change: impl FnOnce(&mut Pair)) {
        if let Some(pair) = self.all.get_mut(&key(parties)) {
            self.flows.track(pair, change);
        }
    }

    pub(crate) fn change_all(&mut self, now: Instant, change: impl Fn(&mut Pair)) {
        self.all.retain(|_, pair| {
            self.flows.track(pair, &change);
            !pair.is_expired(now)
        });
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.flows.changes)
    }
}

impl Flows {
    fn track(&mut self, pair: &mut Pair, change: impl FnOnce(&mut Pair)) {
        let before = pair.flows();
        change(pair);
        let after = pair.flows();
        for &flow in after.iter().filter(|flow| !before.contains(flow)) {
            clients([flow.sender, flow.receiver])
                .for_each(|hit| *self.counts.entry(hit).or_default() += 1);
            self.enrolling += usize::from(flow.is_enrolling);
            self.changes.push(Change::Open(flow));
        }
        for &flow in before.iter().filter(|flow| !after.contains(flow)) {
            for hit in clients([flow.sender, flow.receiver]) {
                let left = self.counts.remove(&hit).filter(|&count| count > 1);
                self.counts.extend(left.map(|count| (hit, count - 1)));
            }
            self.enrolling -= usize::from(flow.is_enrolling);
            self.changes.push(Change::Close(flow));
        }
    }
}
