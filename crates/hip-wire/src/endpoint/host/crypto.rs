//! The local host's identity, its crypto provider and its source of randomness.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::{self, HostId, ParamType, Signature};
use crate::crypto::{CryptoError, DhKey, Hash, Provider, Random, Signer};
use crate::{DhGroup, DropReason, Error, Hit, Profile, Secret};

/// Each try fails once in 256 times at most.
const MAX_DH_TRIES: usize = 8;

pub(crate) struct Crypto {
    hit: Hit,
    hash: &'static dyn Hash,
    provider: Box<dyn Provider>,
    signer: Box<dyn Signer>,
    /// Our identity for peers of version 1.
    v1: Option<(Hit, Box<dyn Signer>)>,
    random: Box<dyn Random>,
    signature_len: usize,
}

impl Crypto {
    pub(crate) fn new(
        provider: Box<dyn Provider>,
        signer: Box<dyn Signer>,
        random: Box<dyn Random>,
    ) -> Result<Self, Error> {
        let hit = signer.identity().hit(&*provider)?;
        let hash = provider.hash(hit.suite()).ok_or(CryptoError::Unsupported)?;
        Ok(Self { hit, hash, provider, signer, v1: None, random, signature_len: 0 })
    }

    #[cfg(feature = "compat")]
    pub(crate) fn set_identity_v1(&mut self, signer: Box<dyn Signer>) -> Result<Hit, Error> {
        if self.v1.is_some() {
            return Err(Error::InvalidConfig("there is an identity of version 1 already"));
        }
        let hit =
            Profile::of(Some(crate::Compat::Hipv1)).hit(&*self.provider, signer.identity())?;
        self.v1 = Some((hit, signer));
        Ok(hit)
    }

    pub(crate) fn has_identity_v1(&self) -> bool {
        self.v1.is_some()
    }

    pub(crate) fn hit(&self) -> Hit {
        self.hit
    }

    /// The hash of our own HIT suite.
    pub(crate) fn hash(&self) -> &'static dyn Hash {
        self.hash
    }

    pub(crate) fn provider(&self) -> &dyn Provider {
        &*self.provider
    }

    /// The length of our latest signature.
    pub(crate) fn signature_len(&self) -> usize {
        self.signature_len
    }

    /// Our HIT, as peers of this profile know it.
    pub(crate) fn hit_in(&self, profile: Profile) -> Hit {
        self.v1.as_ref().filter(|_| profile.version() == 1).map_or(self.hit, |(hit, _)| *hit)
    }

    /// RHASH where we are the Responder.
    pub(crate) fn hash_in(&self, profile: Profile) -> &'static dyn Hash {
        profile.hash(&*self.provider, self.hit).unwrap_or(self.hash)
    }

    pub(crate) fn start(&self, profile: Profile, kind: PacketType, peer: Hit) -> Builder {
        Builder::speaking(profile, kind, self.hit_in(profile), peer)
    }

    pub(crate) fn sign(&mut self, packet: &mut Builder) -> Result<Vec<u8>, Error> {
        let signer = signer_in(packet.profile(), &*self.signer, &self.v1);
        let bytes = packet.sign(signer, &mut *self.random)?.finish()?;
        if packet.profile() == Profile::default() {
            let signature =
                Packet::parse(&bytes).and_then(|packet| packet.require::<Signature<'_>>());
            self.signature_len = signature.map_or(0, |signature| signature.signature.len());
        }
        Ok(bytes)
    }

    pub(crate) fn presign(&mut self, r1: &mut Builder) -> Result<Vec<u8>, Error> {
        let signer = signer_in(r1.profile(), &*self.signer, &self.v1);
        Ok(r1.presign(signer, &mut *self.random)?.finish()?)
    }

    pub(crate) fn host_id(&self, profile: Profile) -> HostId<'_> {
        signer_in(profile, &*self.signer, &self.v1).identity().into()
    }

    /// The whole parameter, as it goes out in R1.
    pub(crate) fn host_id_tlv(&self, profile: Profile) -> Vec<u8> {
        let tlv = param::encode(&self.host_id(profile));
        profile.outgoing(PacketType::R1, ParamType::HOST_ID, tlv).unwrap_or_default()
    }

    pub(crate) fn generate_dh(&mut self, group: DhGroup) -> Result<Box<dyn DhKey>, CryptoError> {
        self.provider.group(group).ok_or(CryptoError::Unsupported)?.generate(&mut *self.random)
    }

    /// A new key, and its Kij with `peer_value`. Peers of the profile all read that Kij alike.
    pub(crate) fn agree_anew(
        &mut self,
        profile: Profile,
        group: DhGroup,
        peer_value: &[u8],
    ) -> Result<(Box<dyn DhKey>, Secret), DropReason> {
        for _ in 0..MAX_DH_TRIES {
            let key = self.generate_dh(group)?;
            let kij = key.agree(peer_value).map_err(|_| DropReason::BadDhValue)?;
            if let (kij, None) = profile.kij_forms(kij) {
                return Ok((key, kij));
            }
        }
        Err(DropReason::BadDhValue)
    }

    pub(crate) fn random(&mut self) -> &mut dyn Random {
        &mut *self.random
    }

    pub(crate) fn random_array<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.random.fill(&mut bytes);
        bytes
    }

    pub(crate) fn random_vec(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.random.fill(&mut bytes);
        bytes
    }

    /// Takes up to an eighth off `span`, so that hosts do not act in step.
    pub(crate) fn jitter(&mut self, span: Duration) -> Duration {
        let [share] = self.random_array();
        span - span / 2048 * share.into()
    }
}

fn signer_in<'a>(
    profile: Profile,
    usual: &'a dyn Signer,
    v1: &'a Option<(Hit, Box<dyn Signer>)>,
) -> &'a dyn Signer {
    v1.as_ref().filter(|_| profile.version() == 1).map_or(usual, |(_, signer)| &**signer)
}
