//! The rounds of a session's KEM, as docs/internals/post-quantum.md specifies them.
//!
//! In each round the Initiator sends a new key, and the Responder a ciphertext. The secret of round 0
//! goes into the first ESP keys, and each later one into the rekey that names it.

mod share;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;
use core::time::Duration;

use zeroize::Zeroizing;

use self::share::{Incoming, MAX_SHARE_LEN, Outgoing};
use crate::codec::param::KemShare;
use crate::crypto::{CryptoError, Hash, Kem, KemKey};
use crate::endpoint::Role;
use crate::endpoint::config::KemSupport;
use crate::endpoint::host::{Host, KemChoice};
use crate::endpoint::rtt::{MAX_QUEUE_DELAY, RESPONSE_TIMEOUT, Rtt};
use crate::{DropReason, Hit, Instant, Secret};

/// How long we wait for the peer's next step in round 0. It outlasts the peer's retransmissions.
const FIRST_STALL_LIMIT: Duration = MAX_QUEUE_DELAY.saturating_add(RESPONSE_TIMEOUT);
/// Later on, the peer's pieces may wait behind its data, in a queue that we have not measured.
const STALL_LIMIT: Duration = Duration::from_secs(300);
/// A piece that is unanswered for this long may be too large for its path.
const SPLIT_AFTER: Duration = Duration::from_secs(2);
/// With a P-256 signature, such a piece makes a packet that is no longer than I2.
pub(crate) const SMALL_PIECE_LEN: usize = 256;
pub(crate) const MAX_DEFERRED_ACKS: usize = 8;

/// Between rounds it holds nothing on the heap.
pub(crate) struct KemRounds {
    _support: KemSupport,
    algorithm: &'static dyn Kem,
    role: Role,
    /// That of the round under way, or else of the next.
    number: u32,
    round: Option<Box<Round>>,
}

struct Round {
    /// The KEM_LISTs in round 0, and nothing later.
    lists: Vec<u8>,
    /// Our key, our ciphertext, or our request for a key.
    outgoing: Option<Outgoing>,
    incoming: Incoming,
    /// The Update IDs of the pieces in `incoming`. One signed packet will acknowledge them all.
    deferred_acks: Vec<u32>,
    /// The Initiator's, until it has the ciphertext.
    key: Option<Box<dyn KemKey>>,
    /// The KEM's secret, followed by the hash of the transcript.
    result: Option<Secret>,
    /// When we last sent something new, or learned that the peer has it all.
    last_step: Instant,
}

/// What identifies a piece of ours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PieceId {
    round: u32,
    start: u16,
    end: u16,
}

impl PieceId {
    fn range(self) -> Range<usize> {
        self.start.into()..self.end.into()
    }
}

impl Round {
    fn new(now: Instant) -> Box<Self> {
        Box::new(Self {
            lists: Vec::new(),
            outgoing: None,
            incoming: Incoming::default(),
            deferred_acks: Vec::new(),
            key: None,
            result: None,
            last_step: now,
        })
    }
}

impl KemRounds {
    /// Begins round 0.
    pub(super) fn new(host: &mut Host, role: Role, choice: KemChoice) -> Result<Self, CryptoError> {
        let KemChoice { support, algorithm, lists } = choice;
        if algorithm.key_len().max(algorithm.ciphertext_len()) > MAX_SHARE_LEN {
            return Err(CryptoError::Unsupported);
        }
        let mut rounds = Self { _support: support, algorithm, role, number: 0, round: None };
        if role == Role::Initiator {
            rounds.begin(host)?;
        }
        rounds.round.get_or_insert_with(|| Round::new(host.now)).lists = lists;
        Ok(rounds)
    }

    pub(super) fn number(&self) -> u32 {
        self.number
    }

    /// Whether a round has begun whose result is not used yet.
    pub(super) fn is_under_way(&self) -> bool {
        self.round.is_some()
    }

    /// Unless a round is under way, the Initiator makes a key, and the Responder asks for one.
    pub(super) fn begin(&mut self, host: &mut Host) -> Result<(), CryptoError> {
        if self.round.is_none() {
            let (mut round, mut share) = (Round::new(host.now), Vec::new());
            if self.role == Role::Initiator {
                let (public, key) = self.algorithm.generate(host.crypto.random())?;
                (share, round.key) = (public, Some(key));
            }
            round.outgoing = Some(Outgoing::new(share));
            self.round = Some(round);
        }
        Ok(())
    }

    pub(super) fn result(&self) -> Option<&Secret> {
        self.round.as_ref()?.result.as_ref()
    }

    /// Ends the round, whose result has gone into keys.
    pub(super) fn finish(&mut self) {
        (self.number, self.round) = (self.number.saturating_add(1), None);
    }

    /// Takes a piece from the UPDATE `id`, and returns the ids that are now to be acknowledged.
    /// A piece that is refused changes nothing.
    pub(super) fn handle_piece(
        &mut self,
        host: &mut Host,
        (hash, peer): (&dyn Hash, Hit),
        id: u32,
        piece: KemShare<'_>,
    ) -> Result<Vec<u32>, DropReason> {
        let mut acks = alloc::vec![id];
        if piece.round > self.number {
            return Err(DropReason::BadKemShare);
        }
        if piece.round < self.number || self.result().is_some() {
            return Ok(acks);
        }
        if self.role == Role::Initiator && piece.data.is_empty() {
            self.begin(host)?;
            return Ok(acks);
        }
        let (algorithm, round) = (self.algorithm, self.round.as_deref());
        let own_key = round.and_then(|round| round.key.as_deref().zip(round.outgoing.as_ref()));
        let len = match (self.role, own_key) {
            (Role::Responder, _) => algorithm.key_len(),
            (Role::Initiator, Some(_)) => algorithm.ciphertext_len(),
            (Role::Initiator, None) => return Err(DropReason::BadKemShare),
        };
        let nothing = Incoming::default();
        let incoming = round.map_or(&nothing, |round| &round.incoming);
        let incoming = incoming.with(len, piece.offset.into(), piece.data)?;
        let Some(theirs) = incoming.whole() else {
            let round = self.round.get_or_insert_with(|| Round::new(host.now));
            round.incoming = incoming;
            // The peer sends its share only once it has our key or our request, or needs none.
            if let Some(outgoing) = round.outgoing.as_mut().filter(|it| !it.is_acknowledged()) {
                outgoing.acknowledge_all();
                round.last_step = host.now;
            }
            round.deferred_acks.append(&mut acks);
            let is_full = round.deferred_acks.len() == MAX_DEFERRED_ACKS;
            return Ok(if is_full { mem::take(&mut round.deferred_acks) } else { acks });
        };

        let (own, lists) = (host.crypto.hit(), round.map_or(&[][..], |round| &round.lists));
        let bind = |secret: Secret, [initiator, responder]: [Hit; 2], shares: [&[u8]; 2]| {
            let (hits, number) = ([initiator.octets(), responder.octets()], piece.round);
            let transcript = hash.digest(&[
                hits.as_flattened(),
                lists,
                &number.to_be_bytes(),
                shares[0],
                shares[1],
            ]);
            Some(Secret::new(&Zeroizing::new([secret.expose(), &transcript].concat())))
        };
        let mut done = Round::new(host.now);
        if let Some((key, public)) = own_key {
            let secret = key.decapsulate(theirs).map_err(|_| DropReason::BadKemShare)?;
            done.result = bind(secret, [own, peer], [public.bytes(), theirs]);
        } else {
            let encapsulated = algorithm.encapsulate(theirs, host.crypto.random());
            let (ciphertext, secret) = encapsulated.map_err(|_| DropReason::BadKemShare)?;
            done.result = bind(secret, [peer, own], [theirs, &ciphertext]);
            done.outgoing = Some(Outgoing::new(ciphertext));
        }
        acks.extend(self.round.replace(done).iter().flat_map(|old| &old.deferred_acks));
        Ok(acks)
    }

    fn outgoing(&self) -> Option<&Outgoing> {
        self.round.as_ref()?.outgoing.as_ref()
    }

    /// The pieces that should be on their way, if a packet has `room` bytes for one. Once those are
    /// overdue, small ones go beside them, in case the path drops large packets silently.
    pub(crate) fn missing(&self, now: Instant, rtt: Rtt, room: usize) -> Vec<PieceId> {
        let Some((round, outgoing)) = self.round.as_ref().zip(self.outgoing()) else {
            return Vec::new();
        };
        let is_overdue = now >= round.last_step + rtt.wait(SPLIT_AFTER, 4);
        let small = outgoing.missing(SMALL_PIECE_LEN).filter(|_| is_overdue);
        let id = |Range { start, end }: Range<usize>| PieceId {
            round: self.number,
            start: start as u16,
            end: end as u16,
        };
        outgoing.missing(room).chain(small).map(id).collect()
    }

    /// The piece, unless the peer has it or needs it no more.
    pub(crate) fn piece(&self, id: PieceId) -> Option<KemShare<'_>> {
        let outgoing =
            self.outgoing().filter(|it| id.round == self.number && it.lacks(&id.range()));
        Some(KemShare { round: id.round, offset: id.start, data: &outgoing?.bytes()[id.range()] })
    }

    /// Returns whether the peer now has all of our share.
    pub(super) fn handle_ack(&mut self, now: Instant, id: PieceId) -> bool {
        let Some(round) = self.round.as_mut().filter(|_| id.round == self.number) else {
            return false;
        };
        let Some(outgoing) = round.outgoing.as_mut().filter(|it| it.lacks(&id.range())) else {
            return false;
        };
        outgoing.acknowledge(&id.range());
        if outgoing.is_acknowledged() {
            round.last_step = now;
        }
        outgoing.is_acknowledged()
    }

    /// When to give up on a peer that has all of ours, and does not take its next step.
    pub(crate) fn stall_deadline(&self, rtt: Rtt) -> Option<Instant> {
        let round = self.round.as_ref()?;
        let is_our_turn = match &round.outgoing {
            Some(outgoing) => !outgoing.is_acknowledged(),
            None => round.result.is_some(),
        };
        let limit = if self.number == 0 { FIRST_STALL_LIMIT } else { STALL_LIMIT };
        (!is_our_turn).then(|| round.last_step + rtt.wait(limit, 6))
    }
}
