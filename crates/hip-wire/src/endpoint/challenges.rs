//! Answering the middleboxes on the path (draft-heer-hip-middle-auth-03).

use alloc::vec::Vec;

use super::host::Host;
use crate::codec::packet::{Builder, Packet};
use crate::codec::param::{ChallengeRequest, ChallengeResponse};

/// Anyone on the path can add challenges; too many would overflow the reply.
pub(super) const MAX_CHALLENGES: usize = 4;
const MAX_OPAQUE_LEN: usize = 48;

/// The lifetime and the nonce of each that we answer.
pub(super) struct Challenges(Vec<(u8, Vec<u8>)>);

impl Challenges {
    pub(super) fn posed_in(packet: &Packet<'_>) -> Self {
        let requests = packet.all::<ChallengeRequest<'_>>().flatten();
        let usable = requests
            .filter(|request| request.difficulty == 0 && request.opaque.len() <= MAX_OPAQUE_LEN);
        let kept = usable.take(MAX_CHALLENGES);
        Self(kept.map(|request| (request.lifetime, request.opaque.to_vec())).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn answer_in(&self, host: &Host, reply: &mut Builder) {
        for &(lifetime, ref opaque) in &self.0 {
            let request = ChallengeRequest { difficulty: 0, lifetime, opaque };
            host.add_host_id(reply.push(&ChallengeResponse { request, j: [0; 8] }));
        }
    }
}
