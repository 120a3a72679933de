//! Challenges that need no state: each is its time, and a MAC over that and both parties.

use std::time::Duration;

use hip_linux::nftables::octets;
use hip_wire::Instant;
use hip_wire::codec::packet::Packet;
use hip_wire::codec::param::{ChallengeRequest, ChallengeResponse};
use hip_wire::crypto::{Hash, Random};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::Party;

/// As long as an Initiator may work on R1's puzzle.
const LIFETIME_EXPONENT: u8 = 6;
pub(crate) const LIFETIME: Duration = Duration::from_secs(1 << LIFETIME_EXPONENT);
const TAG_LEN: usize = 14;

pub(crate) struct Challenger {
    hash: &'static dyn Hash,
    secret: Zeroizing<[u8; 32]>,
    latest: Instant,
}

impl Challenger {
    pub(crate) fn new(hash: &'static dyn Hash, random: &mut dyn Random) -> Self {
        let mut secret = Zeroizing::new([0; 32]);
        random.fill(&mut *secret);
        Self { hash, secret, latest: Instant::ZERO }
    }

    /// A time that no earlier call has given.
    pub(crate) fn stamp(&mut self, now: Instant) -> Instant {
        self.latest = now.max(self.latest + Duration::from_micros(1));
        self.latest
    }

    /// Adds a challenge for the receiver, if there is room.
    pub(crate) fn issue(
        &mut self,
        now: Instant,
        packet: &Packet<'_>,
        [sender, receiver]: [Party; 2],
    ) -> Option<Vec<u8>> {
        let time = ((self.stamp(now) - Instant::ZERO).as_micros() as u64).to_be_bytes();
        let opaque = &[&time[..], &self.tag(&time, [receiver, sender])].concat();
        let request = ChallengeRequest { difficulty: 0, lifetime: 32 + LIFETIME_EXPONENT, opaque };
        packet.with_challenge(&request).ok()
    }

    /// When the challenge was issued that a packet answers, if it is a current one for these parties.
    pub(crate) fn answered(
        &self,
        now: Instant,
        packet: &Packet<'_>,
        parties: [Party; 2],
    ) -> Option<Instant> {
        packet.all::<ChallengeResponse<'_>>().flatten().find_map(|response| {
            let (time, tag) = response.request.opaque.split_first_chunk()?;
            let issued_at = Instant::ZERO + Duration::from_micros(u64::from_be_bytes(*time));
            let is_ours = now - issued_at <= LIFETIME && self.tag(time, parties).ct_eq(tag).into();
            is_ours.then_some(issued_at)
        })
    }

    /// The first party is the one that must answer.
    fn tag(&self, time: &[u8; 8], parties: [Party; 2]) -> Vec<u8> {
        let [a, b] = parties.map(|party| {
            [&party.hit.octets()[..], &[party.is_client.into()], &octets(party.address)].concat()
        });
        let mut tag = self.hash.hmac(&*self.secret, &[time, &a, &b]);
        tag.truncate(TAG_LEN);
        tag
    }
}
