//! The state of two hosts: their SPIs, and the paths on which both have answered a challenge.

use std::time::Duration;

use hip_wire::Instant;
use hip_wire::codec::param::EspInfo;

use crate::admission::Standing;
use crate::{Flow, Party, challenge};

const MAX_PATHS: usize = 8;
const MAX_SPIS: usize = 3;
/// Longer than a rekey may take.
const SPI_OVERLAP: Duration = Duration::from_secs(30);
/// As long as a hub lets a stranger stay.
const ENROLMENT_TIME: Duration = Duration::from_secs(30);

/// Arrays have the host with the lesser HIT first. Arguments have a packet's sender first.
#[derive(Default)]
pub(crate) struct Pair {
    hosts: [HostState; 2],
    paths: Vec<Path>,
    /// Challenges up to this time were used on paths that are gone. An answer to one is a replay.
    replay_floor: Instant,
    /// The nonce of the CLOSE that each host has sent.
    closing: [Option<Box<[u8]>>; 2],
}

#[derive(Default)]
struct HostState {
    /// The SPIs on which it receives, newest first, each with the time at which it expires.
    spis: Vec<(u32, Option<Instant>)>,
    /// The latest challenge whose answer has named an SPI.
    proven_at: Instant,
    /// An ESP_INFO that is signed but answers no challenge, so it may be a replay.
    unproven: Option<EspInfo>,
}

struct Path {
    parties: [Party; 2],
    /// For each host, when the latest challenge was issued that it has answered on this path.
    answered: [Option<Instant>; 2],
    last_active: Instant,
    /// When it closes, unless its client is a subscriber by then.
    limited_until: Option<Instant>,
}

/// The parties in the pair's order, and the sender's place in it.
pub(crate) fn ordered([sender, receiver]: [Party; 2]) -> ([Party; 2], usize) {
    if sender.hit < receiver.hit { ([sender, receiver], 0) } else { ([receiver, sender], 1) }
}

impl Pair {
    pub(crate) fn new(replay_floor: Instant) -> Self {
        Self { replay_floor, ..Self::default() }
    }

    /// The latest challenge that has been answered.
    pub(crate) fn latest_proof(&self) -> Instant {
        self.paths
            .iter()
            .flat_map(|path| path.answered)
            .flatten()
            .fold(self.replay_floor, Instant::max)
    }

    pub(crate) fn flows(&self) -> Vec<Flow> {
        let mut flows = Vec::new();
        for Path { parties, limited_until, .. } in self.paths.iter().filter(|path| path.is_open()) {
            let is_enrolling = limited_until.is_some();
            for (side, host) in self.hosts.iter().enumerate() {
                let (receiver, sender) = (parties[side], parties[1 - side]);
                flows.extend(host.spis.iter().map(|&(spi, _)| Flow {
                    sender,
                    receiver,
                    spi,
                    is_enrolling,
                }));
            }
        }
        flows
    }

    pub(crate) fn is_open(&self) -> bool {
        self.paths.iter().any(Path::is_open)
    }

    pub(crate) fn is_open_between(&self, parties: [Party; 2]) -> bool {
        self.path(parties).is_some_and(Path::is_open)
    }

    pub(crate) fn is_expired(&self, now: Instant) -> bool {
        self.paths.is_empty() && now - self.replay_floor > challenge::LIFETIME
    }

    /// Whether the receiver needs no further challenge on this path.
    pub(crate) fn is_receiver_verified(&self, parties: [Party; 2]) -> bool {
        let receiver = 1 - ordered(parties).1;
        self.hosts[receiver].unproven.is_none()
            && self.path(parties).is_some_and(|path| path.answered[receiver].is_some())
    }

    /// Takes a signed ESP_INFO, with the time of the challenge that its packet answers.
    pub(crate) fn learn(
        &mut self,
        now: Instant,
        parties: [Party; 2],
        standing: Standing,
        info: EspInfo,
        proof: Option<Instant>,
    ) {
        let side = ordered(parties).1;
        let floor =
            self.path(parties).and_then(|path| path.answered[side]).max(Some(self.replay_floor));
        let Some(issued_at) = proof.filter(|_| proof > floor) else {
            return self.hosts[side].learn_unchallenged(now, info);
        };
        let path = self.path_for(now, parties);
        (path.answered[side], path.last_active) = (Some(issued_at), now);
        path.set_standing(now, standing);
        self.closing = [None, None];
        let host = &mut self.hosts[side];
        if issued_at > host.proven_at {
            host.proven_at = issued_at;
            if !host.has_spi(info.old_spi) {
                // The new SPI must be added after the old one, or it would expire first.
                host.spis.retain(|&(spi, _)| spi != info.new_spi);
            }
            [info.old_spi, info.new_spi].into_iter().for_each(|spi| host.add_spi(now, spi));
            if let Some(unproven) =
                host.unproven.take().filter(|unproven| host.has_spi(unproven.old_spi))
            {
                host.add_spi(now, unproven.new_spi);
            }
        }
    }

    pub(crate) fn note_close(&mut self, parties: [Party; 2], nonce: &[u8]) {
        self.closing[ordered(parties).1] = Some(nonce.into());
    }

    /// Only CLOSE_ACK closes the paths. A CLOSE may be replayed from an earlier association.
    pub(crate) fn note_close_ack(&mut self, parties: [Party; 2], nonce: &[u8]) {
        if self.closing[1 - ordered(parties).1].as_deref() == Some(nonce) {
            self.remove_paths(|_| true);
        }
    }

    pub(crate) fn note_traffic(&mut self, now: Instant, parties: [Party; 2]) {
        let (parties, _) = ordered(parties);
        self.paths
            .iter_mut()
            .filter(|path| path.parties == parties)
            .for_each(|path| path.last_active = now);
    }

    pub(crate) fn expire(
        &mut self,
        now: Instant,
        idle: Duration,
        standing: impl Fn([Party; 2]) -> Option<Standing>,
    ) {
        for path in &mut self.paths {
            match standing(path.parties) {
                Some(standing) => path.set_standing(now, standing),
                None => path.limited_until = Some(now),
            }
        }
        self.remove_paths(|path| {
            let limit = if path.is_open() { idle } else { challenge::LIFETIME };
            now - path.last_active >= limit || path.limited_until.is_some_and(|end| end <= now)
        });
        for host in &mut self.hosts {
            host.spis.retain(|&(_, expires)| expires.is_none_or(|at| at > now));
        }
    }

    fn path(&self, parties: [Party; 2]) -> Option<&Path> {
        self.paths.iter().find(|path| path.parties == ordered(parties).0)
    }

    fn path_for(&mut self, now: Instant, parties: [Party; 2]) -> &mut Path {
        let (parties, _) = ordered(parties);
        let position =
            self.paths.iter().position(|path| path.parties == parties).unwrap_or_else(|| {
                let victim =
                    self.paths.iter().min_by_key(|path| (path.is_open(), path.last_active));
                if let Some(old) =
                    victim.map(|path| path.parties).filter(|_| self.paths.len() >= MAX_PATHS)
                {
                    self.remove_paths(|path| path.parties == old);
                }
                self.paths.reserve_exact(1);
                self.paths.push(Path {
                    parties,
                    answered: [None; 2],
                    last_active: now,
                    limited_until: None,
                });
                self.paths.len() - 1
            });
        &mut self.paths[position]
    }

    fn remove_paths(&mut self, is_over: impl Fn(&Path) -> bool) {
        for path in self.paths.extract_if(.., |path| is_over(path)) {
            self.replay_floor =
                path.answered.into_iter().flatten().fold(self.replay_floor, Instant::max);
        }
        if self.paths.is_empty() {
            *self = Self::new(self.replay_floor);
        }
    }
}

impl Path {
    fn set_standing(&mut self, now: Instant, standing: Standing) {
        let end = self.limited_until.unwrap_or(now + ENROLMENT_TIME);
        self.limited_until = (standing == Standing::Enrolling).then_some(end);
    }

    fn is_open(&self) -> bool {
        self.answered.iter().all(Option::is_some)
    }
}

impl HostState {
    fn has_spi(&self, spi: u32) -> bool {
        self.spis.iter().any(|&(known, _)| known == spi)
    }

    /// A rekey needs no challenge: SPIs are random, so one that names ours is of this association.
    fn learn_unchallenged(&mut self, now: Instant, info: EspInfo) {
        if self.has_spi(info.old_spi) {
            self.add_spi(now, info.new_spi);
        } else if !self.has_spi(info.new_spi) {
            self.unproven = Some(info);
        }
    }

    fn add_spi(&mut self, now: Instant, spi: u32) {
        // Zero stands for none, and would let HIP packets in UDP pass as ESP.
        if spi == 0 || self.has_spi(spi) {
            return;
        }
        self.spis.truncate(MAX_SPIS - 1);
        for (_, expires) in &mut self.spis {
            expires.get_or_insert(now + SPI_OVERLAP);
        }
        self.spis.reserve_exact(1);
        self.spis.insert(0, (spi, None));
    }
}
