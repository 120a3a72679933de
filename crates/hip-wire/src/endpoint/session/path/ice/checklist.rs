//! The pairs of addresses to check, best first (RFC 8445 §6.1.2).

use alloc::vec::Vec;
use core::time::Duration;

use crate::endpoint::Role;
use crate::endpoint::rtt::Rtt;
use crate::{CandidateKind, Instant, Path};

const MAX_PAIRS: usize = 40;
/// The peer may begin a round a little before we do.
const HEAD_START: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Checklist(Vec<Pair>);

#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub(super) path: Path,
    /// `RELAYED` if either end is, and otherwise the kind of the peer's end.
    pub(super) kind: CandidateKind,
    /// It passes a relay's control port, which takes only checks that have RELAY_FIRST.
    pub(super) is_relay_first: bool,
    priority: u64,
    pub(super) state: PairState,
    heard_at: Option<Instant>,
    /// It is due another check, and stays valid meanwhile.
    needs_refresh: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PairState {
    Waiting,
    /// The peer's check came this way, or data may soon need it, so it goes ahead of the others.
    Triggered,
    InProgress,
    Valid,
    Failed,
}

impl Pair {
    pub(super) fn new(path: Path, kind: CandidateKind, role: Role, own: u32, peer: u32) -> Self {
        let (controlling, controlled) =
            if role == Role::Initiator { (own, peer) } else { (peer, own) };
        let (low, high) = (u64::from(own.min(peer)), u64::from(own.max(peer)));
        let priority = (low << 32).saturating_add(2 * high + u64::from(controlling > controlled));
        Self {
            path,
            kind,
            is_relay_first: false,
            priority,
            state: PairState::Waiting,
            heard_at: None,
            needs_refresh: false,
        }
    }

    /// It ranks below the direct pairs, and above those with a relayed address.
    pub(super) fn at_control_port(path: Path, state: PairState) -> Self {
        let pair = Self::new(path, CandidateKind::RELAYED, Role::Initiator, u32::MAX, u32::MAX);
        Self { is_relay_first: true, state, ..pair }
    }

    /// Whether a check of the peer's has come this way since then, and ours may yet be answered.
    pub(super) fn is_alive_since(&self, since: Instant) -> bool {
        self.heard_at >= Some(since) && self.state != PairState::Failed
    }

    pub(super) fn is_relayed(&self) -> bool {
        self.kind == CandidateKind::RELAYED
    }
}

impl Checklist {
    /// Of the old pairs, `kept` stays, and those on which the peer has already begun.
    pub(super) fn restart(&mut self, now: Instant, rtt: Rtt, kept: Option<Path>, pairs: Vec<Pair>) {
        let is_recent = |at: Instant| now - at < rtt.wait(HEAD_START, 1);
        self.0.retain(|pair| Some(pair.path) == kept || pair.heard_at.is_some_and(is_recent));
        self.0.iter_mut().for_each(|pair| pair.state = PairState::Triggered);
        pairs.into_iter().for_each(|pair| _ = self.entry(pair));
    }

    pub(super) fn retain(&mut self, is_usable: impl Fn(Path) -> bool) {
        self.0.retain(|pair| is_usable(pair.path));
    }

    /// The base exchange has verified this pair.
    pub(super) fn add_valid(&mut self, pair: Pair) {
        self.entry(pair).state = PairState::Valid;
    }

    /// A check of the peer's has arrived on this pair.
    pub(super) fn heard(&mut self, now: Instant, pair: Pair) {
        let pair = self.entry(pair);
        pair.heard_at = Some(now);
        if pair.state != PairState::Valid {
            pair.state = PairState::Triggered;
        }
    }

    pub(super) fn next_to_check(&self, preferred: Option<Path>) -> Option<Path> {
        let is_due = |pair: &&Pair| matches!(pair.state, PairState::Triggered | PairState::Waiting);
        let preferred = preferred.and_then(|path| self.get(path)).filter(is_due);
        let first = |state| self.0.iter().find(|pair| pair.state == state);
        let new = preferred.or(first(PairState::Triggered)).or(first(PairState::Waiting));
        Some(new.or_else(|| self.0.iter().find(|pair| pair.needs_refresh))?.path)
    }

    pub(super) fn refresh_valid(&mut self) {
        self.0.iter_mut().for_each(|pair| pair.needs_refresh = pair.state == PairState::Valid);
    }

    pub(super) fn begin_check(&mut self, path: Path) {
        for pair in self.0.iter_mut().filter(|pair| pair.path == path) {
            pair.needs_refresh = false;
            if pair.state != PairState::Valid {
                pair.state = PairState::InProgress;
            }
        }
    }

    pub(super) fn get(&self, path: Path) -> Option<&Pair> {
        self.0.iter().find(|pair| pair.path == path)
    }

    pub(super) fn set_state(&mut self, path: Path, state: PairState) {
        self.0.iter_mut().filter(|pair| pair.path == path).for_each(|pair| pair.state = state);
    }

    /// The best pair that works, and whether a better one may still turn out to.
    pub(super) fn best_valid(&self) -> Option<(&Pair, bool)> {
        let at = self.0.iter().position(|pair| pair.state == PairState::Valid)?;
        Some((&self.0[at], self.0[..at].iter().any(|pair| pair.state != PairState::Failed)))
    }

    /// Those that have neither answered nor failed.
    pub(super) fn open_pairs(&self) -> usize {
        self.0
            .iter()
            .filter(|pair| ![PairState::Valid, PairState::Failed].contains(&pair.state))
            .count()
    }

    pub(super) fn direct_pairs(&self) -> usize {
        self.0.iter().filter(|pair| !pair.is_relayed()).count()
    }

    fn entry(&mut self, pair: Pair) -> &mut Pair {
        let known = self.0.iter().position(|known| known.path == pair.path);
        let at = known.unwrap_or_else(|| {
            if self.0.len() == MAX_PAIRS {
                let worth = |pair: &Pair| {
                    (pair.state == PairState::Valid, pair.heard_at.is_none(), pair.heard_at)
                };
                let least = (0..MAX_PAIRS).min_by_key(|&at| worth(&self.0[at]));
                self.0.remove(least.unwrap_or(0));
            }
            // Whatever priorities the peer gives, a relay comes last.
            let rank = |pair: &Pair| (!pair.is_relayed(), pair.priority);
            let at = self.0.partition_point(|other| rank(other) >= rank(&pair));
            self.0.insert(at, pair);
            at
        });
        &mut self.0[at]
    }
}
