//! What is known of two hosts: their SPIs, and the addresses at which both have answered.

use std::net::IpAddr;
use std::time::Duration;

use hip_wire::codec::param::EspInfo;
use hip_wire::{Hit, Instant};

use crate::challenge;

const MAX_WAYS: usize = 8;
const MAX_SPIS: usize = 3;
/// Longer than a rekey may take.
const SPI_OVERLAP: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Party {
    pub hit: Hit,
    pub address: IpAddr,
    /// Whether it is on the clients' side, and so must be a subscriber.
    pub is_client: bool,
}

/// ESP in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub sender: Party,
    pub receiver: Party,
    pub spi: u32,
}

/// Arrays have the host with the lesser HIT first. Arguments have a packet's sender first.
#[derive(Default)]
pub(crate) struct Pair {
    ends: [End; 2],
    ways: Vec<Way>,
    /// Challenges up to this time have served on ways that are gone, and open nothing again.
    spent_until: Instant,
    /// The nonce of the CLOSE that each host has sent.
    closing: [Option<Box<[u8]>>; 2],
}

#[derive(Default)]
struct End {
    /// On which it receives, newest first, each with when it goes.
    spis: Vec<(u32, Option<Instant>)>,
    /// The latest challenge whose answer has named an SPI.
    proven_at: Instant,
    /// Signed, but perhaps long ago.
    claim: Option<EspInfo>,
}

struct Way {
    parties: [Party; 2],
    /// When the latest challenge was posed that each has answered here.
    answered: [Option<Instant>; 2],
    last_active: Instant,
}

/// The parties in the pair's order, and the sender's place in it.
pub(crate) fn ordered([sender, receiver]: [Party; 2]) -> ([Party; 2], usize) {
    if sender.hit < receiver.hit { ([sender, receiver], 0) } else { ([receiver, sender], 1) }
}

impl Pair {
    pub(crate) fn new(spent_until: Instant) -> Self {
        Self { spent_until, ..Self::default() }
    }

    /// The latest challenge that has been answered.
    pub(crate) fn latest_proof(&self) -> Instant {
        self.ways.iter().flat_map(|way| way.answered).flatten().fold(self.spent_until, Instant::max)
    }

    pub(crate) fn flows(&self) -> Vec<Flow> {
        let mut flows = Vec::new();
        for Way { parties, .. } in self.ways.iter().filter(|way| way.is_open()) {
            for (side, end) in self.ends.iter().enumerate() {
                let (receiver, sender) = (parties[side], parties[1 - side]);
                flows.extend(end.spis.iter().map(|&(spi, _)| Flow { sender, receiver, spi }));
            }
        }
        flows
    }

    pub(crate) fn is_open(&self) -> bool {
        self.ways.iter().any(Way::is_open)
    }

    pub(crate) fn is_open_between(&self, parties: [Party; 2]) -> bool {
        self.way(parties).is_some_and(Way::is_open)
    }

    pub(crate) fn is_forgettable(&self, now: Instant) -> bool {
        self.ways.is_empty() && now - self.spent_until > challenge::LIFETIME
    }

    /// Whether the receiver has nothing left to prove here.
    pub(crate) fn knows_receiver(&self, parties: [Party; 2]) -> bool {
        let receiver = 1 - ordered(parties).1;
        self.ends[receiver].claim.is_none()
            && self.way(parties).is_some_and(|way| way.answered[receiver].is_some())
    }

    /// Takes a signed ESP_INFO, with the time of the challenge that its packet answers.
    pub(crate) fn learn(
        &mut self,
        now: Instant,
        parties: [Party; 2],
        info: EspInfo,
        proof: Option<Instant>,
    ) {
        let side = ordered(parties).1;
        let spent =
            self.way(parties).and_then(|way| way.answered[side]).max(Some(self.spent_until));
        let Some(posed_at) = proof.filter(|_| proof > spent) else {
            return self.ends[side].follow(now, info);
        };
        let way = self.way_for(now, parties);
        (way.answered[side], way.last_active) = (Some(posed_at), now);
        self.closing = [None, None];
        let end = &mut self.ends[side];
        if posed_at > end.proven_at {
            end.proven_at = posed_at;
            if !end.knows(info.old_spi) {
                // What succeeds it must not be what goes first.
                end.spis.retain(|&(spi, _)| spi != info.new_spi);
            }
            [info.old_spi, info.new_spi].into_iter().for_each(|spi| end.adopt(now, spi));
            if let Some(claim) = end.claim.take().filter(|claim| end.knows(claim.old_spi)) {
                end.adopt(now, claim.new_spi);
            }
        }
    }

    pub(crate) fn note_close(&mut self, parties: [Party; 2], nonce: &[u8]) {
        self.closing[ordered(parties).1] = Some(nonce.into());
    }

    /// CLOSE alone ends nothing. It may be one of an earlier association, which the peer ignores.
    pub(crate) fn note_close_ack(&mut self, parties: [Party; 2], nonce: &[u8]) {
        if self.closing[1 - ordered(parties).1].as_deref() == Some(nonce) {
            self.remove_ways(|_| true);
        }
    }

    pub(crate) fn note_traffic(&mut self, now: Instant, parties: [Party; 2]) {
        let (parties, _) = ordered(parties);
        self.ways
            .iter_mut()
            .filter(|way| way.parties == parties)
            .for_each(|way| way.last_active = now);
    }

    pub(crate) fn expire(
        &mut self,
        now: Instant,
        idle: Duration,
        is_admitted: impl Fn([Party; 2]) -> bool,
    ) {
        self.remove_ways(|way| {
            let limit = if way.is_open() { idle } else { challenge::LIFETIME };
            now - way.last_active >= limit || !is_admitted(way.parties)
        });
        for end in &mut self.ends {
            end.spis.retain(|&(_, goes_at)| goes_at.is_none_or(|at| at > now));
        }
    }

    fn way(&self, parties: [Party; 2]) -> Option<&Way> {
        self.ways.iter().find(|way| way.parties == ordered(parties).0)
    }

    fn way_for(&mut self, now: Instant, parties: [Party; 2]) -> &mut Way {
        let (parties, _) = ordered(parties);
        let position =
            self.ways.iter().position(|way| way.parties == parties).unwrap_or_else(|| {
                let least_needed =
                    self.ways.iter().min_by_key(|way| (way.is_open(), way.last_active));
                if let Some(old) =
                    least_needed.map(|way| way.parties).filter(|_| self.ways.len() >= MAX_WAYS)
                {
                    self.remove_ways(|way| way.parties == old);
                }
                self.ways.reserve_exact(1);
                self.ways.push(Way { parties, answered: [None; 2], last_active: now });
                self.ways.len() - 1
            });
        &mut self.ways[position]
    }

    fn remove_ways(&mut self, is_over: impl Fn(&Way) -> bool) {
        for way in self.ways.extract_if(.., |way| is_over(way)) {
            self.spent_until =
                way.answered.into_iter().flatten().fold(self.spent_until, Instant::max);
        }
        if self.ways.is_empty() {
            *self = Self::new(self.spent_until);
        }
    }
}

impl Way {
    fn is_open(&self) -> bool {
        self.answered.iter().all(Option::is_some)
    }
}

impl End {
    fn knows(&self, spi: u32) -> bool {
        self.spis.iter().any(|&(known, _)| known == spi)
    }

    /// A rekey needs no challenge: SPIs are random, so one that names ours is of this association.
    fn follow(&mut self, now: Instant, info: EspInfo) {
        if self.knows(info.old_spi) {
            self.adopt(now, info.new_spi);
        } else if !self.knows(info.new_spi) {
            self.claim = Some(info);
        }
    }

    fn adopt(&mut self, now: Instant, spi: u32) {
        // Zero stands for none, and would let HIP packets in UDP pass as ESP.
        if spi == 0 || self.knows(spi) {
            return;
        }
        self.spis.truncate(MAX_SPIS - 1);
        for (_, goes_at) in &mut self.spis {
            goes_at.get_or_insert(now + SPI_OVERLAP);
        }
        self.spis.reserve_exact(1);
        self.spis.insert(0, (spi, None));
    }
}
