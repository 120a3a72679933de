//! Changes the unsigned parameters of a finished packet, as a server or a firewall does.

use alloc::vec::Vec;

use super::{CHECKSUM_FIELD, HEADER_LEN, Packet, TooLarge};
use crate::codec::param::{self, ChallengeRequest, ParamType, Parameter, Tlvs};
use crate::crypto::Hash;

/// A copy of a packet, with its header and parameters as received, and a zero checksum.
pub(crate) struct Amended(Vec<u8>);

impl Packet<'_> {
    /// Returns a copy with a zero checksum and one more CHALLENGE_REQUEST, after any others. The MAC
    /// and the signature stay valid (draft-heer-hip-middle-auth-03).
    pub fn with_challenge(&self, challenge: &ChallengeRequest<'_>) -> Result<Vec<u8>, TooLarge> {
        let mut copy = self.amend();
        let end = copy.offset_after(|other| other <= ParamType::CHALLENGE_REQUEST);
        copy.0.splice(end..end, param::encode(challenge));
        copy.finish()
    }

    /// The packet as it was before the last challenge was added, if it has one.
    pub(crate) fn without_last_challenge(&self) -> Option<Vec<u8>> {
        let last = self.tlvs().filter(|tlv| tlv.kind() == ParamType::CHALLENGE_REQUEST).last()?;
        let mut copy = self.amend();
        let end = copy.offset_after(|other| other <= ParamType::CHALLENGE_REQUEST);
        copy.0.drain(end - last.bytes().len()..end);
        copy.finish().ok()
    }

    pub(crate) fn amend(&self) -> Amended {
        let mut bytes = self.bytes.to_vec();
        bytes[CHECKSUM_FIELD].fill(0);
        Amended(bytes)
    }
}

impl Amended {
    pub(crate) fn with<'a, P: Parameter<'a>>(self, parameter: &P) -> Self {
        self.replace(P::TYPE, param::encode(parameter))
    }

    /// Adds RVS_HMAC or RELAY_HMAC, which covers all before it (RFC 8004 §4.2.1).
    pub(crate) fn with_mac(self, kind: ParamType, hash: &dyn Hash, key: &[u8]) -> Self {
        let covered =
            super::protect::covered(&self.0[..self.offset_after(|other| other < kind)], &[]);
        let tag = hash.hmac(key, &[&covered]);
        self.replace(kind, param::encode_with(kind, |out| out.extend(tag)))
    }

    pub(crate) fn finish(mut self) -> Result<Vec<u8>, TooLarge> {
        self.0[1] = u8::try_from(self.0.len() / 8 - 1).map_err(|_| TooLarge)?;
        Ok(self.0)
    }

    fn replace(mut self, kind: ParamType, tlv: Vec<u8>) -> Self {
        let range =
            self.offset_after(|other| other < kind)..self.offset_after(|other| other <= kind);
        self.0.splice(range, tlv);
        self
    }

    fn offset_after(&self, is_before: impl Fn(ParamType) -> bool) -> usize {
        let tlvs = Tlvs::new(&self.0[HEADER_LEN..]).map_while(Result::ok);
        let earlier = tlvs.take_while(|tlv| is_before(tlv.kind()));
        HEADER_LEN + earlier.map(|tlv| tlv.bytes().len()).sum::<usize>()
    }
}
