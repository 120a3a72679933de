use hip_crypto::DefaultProvider;
use hip_wire::crypto::{Cipher, CryptoError, Group, Hash, Provider};
use hip_wire::{DhGroup, HipCipher, HitSuite, HostIdentity};

/// Hashes and signature checks alone, which keeps the groups and ciphers out of hipfw.
pub struct Verifier;

impl Provider for Verifier {
    fn hash(&self, suite: HitSuite) -> Option<&'static dyn Hash> {
        DefaultProvider.hash(suite)
    }

    fn cipher(&self, _: HipCipher) -> Option<&'static dyn Cipher> {
        None
    }

    fn group(&self, _: DhGroup) -> Option<&'static dyn Group> {
        None
    }

    fn verify(
        &self,
        signer: &HostIdentity,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CryptoError> {
        DefaultProvider.verify(signer, message, signature)
    }
}
