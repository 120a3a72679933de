//! The prime-field Diffie-Hellman groups of RFC 3526, whose generator is 2.

use alloc::boxed::Box;
use alloc::vec;

use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use crypto_bigint::{BoxedUint, Odd};
use hip_wire::Secret;
use hip_wire::crypto::{CryptoError, DhKey, Group, Random};
use zeroize::Zeroizing;

pub(crate) static MODP1536: Modp = Modp {
    exponent_len: 30,
    prime: "FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74\
            020BBEA63B139B22514A08798E3404DDEF9519B3CD3A431B302B0A6DF25F1437\
            4FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7ED\
            EE386BFB5A899FA5AE9F24117C4B1FE649286651ECE45B3DC2007CB8A163BF05\
            98DA48361C55D39A69163FA8FD24CF5F83655D23DCA3AD961C62F356208552BB\
            9ED529077096966D670C354E4ABC9804F1746C08CA237327FFFFFFFFFFFFFFFF",
};

pub(crate) static MODP2048: Modp = Modp {
    exponent_len: 40,
    prime: "FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74\
            020BBEA63B139B22514A08798E3404DDEF9519B3CD3A431B302B0A6DF25F1437\
            4FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7ED\
            EE386BFB5A899FA5AE9F24117C4B1FE649286651ECE45B3DC2007CB8A163BF05\
            98DA48361C55D39A69163FA8FD24CF5F83655D23DCA3AD961C62F356208552BB\
            9ED529077096966D670C354E4ABC9804F1746C08CA18217C32905E462E36CE3B\
            E39E772C180E86039B2783A2EC07A28FB5C55DF06F4C52C9DE2BCBF695581718\
            3995497CEA956AE515D2261898FA051015728E5A8AACAA68FFFFFFFFFFFFFFFF",
};

pub(crate) static MODP3072: Modp = Modp {
    exponent_len: 53,
    prime: "FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74\
            020BBEA63B139B22514A08798E3404DDEF9519B3CD3A431B302B0A6DF25F1437\
            4FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7ED\
            EE386BFB5A899FA5AE9F24117C4B1FE649286651ECE45B3DC2007CB8A163BF05\
            98DA48361C55D39A69163FA8FD24CF5F83655D23DCA3AD961C62F356208552BB\
            9ED529077096966D670C354E4ABC9804F1746C08CA18217C32905E462E36CE3B\
            E39E772C180E86039B2783A2EC07A28FB5C55DF06F4C52C9DE2BCBF695581718\
            3995497CEA956AE515D2261898FA051015728E5A8AAAC42DAD33170D04507A33\
            A85521ABDF1CBA64ECFB850458DBEF0A8AEA71575D060C7DB3970F85A6E1E4C7\
            ABF5AE8CDB0933D71E8C94E04A25619DCEE3D2261AD2EE6BF12FFA06D98A0864\
            D87602733EC86A64521F2B18177B200CBBE117577A615D6C770988C0BAD946E2\
            08E24FA074E5AB3143DB5BFCE0FD108E4B82D120A93AD2CAFFFFFFFFFFFFFFFF",
};

pub(crate) struct Modp {
    /// In bytes: twice the higher estimate of the group's strength (RFC 3526 §8).
    exponent_len: usize,
    prime: &'static str,
}

struct Key {
    field: BoxedMontyParams,
    exponent: Zeroizing<BoxedUint>,
    public: Box<[u8]>,
}

impl Group for Modp {
    fn generate(&self, random: &mut dyn Random) -> Result<Box<dyn DhKey>, CryptoError> {
        let bits = self.prime.len() as u32 * 4;
        let prime = BoxedUint::from_be_hex(self.prime, bits).and_then(Odd::new).into_option();
        let field = BoxedMontyParams::new_vartime(prime.ok_or(CryptoError::Unsupported)?);
        let mut bytes = Zeroizing::new(vec![0; self.exponent_len]);
        random.fill(&mut bytes);
        let exponent = Zeroizing::new(number(&bytes, self.exponent_len as u32 * 8)?);
        let public = BoxedMontyForm::new(number(&[2], bits)?, &field)
            .pow(&exponent)
            .retrieve()
            .to_be_bytes();
        Ok(Box::new(Key { field, exponent, public }))
    }
}

impl DhKey for Key {
    fn public_value(&self) -> &[u8] {
        &self.public
    }

    fn agree(&self, peer_value: &[u8]) -> Result<Secret, CryptoError> {
        // With a safe prime, 1 and p - 1 are the only elements of small order.
        let value = number(peer_value, self.field.bits_precision())?;
        let one = BoxedUint::one();
        if value <= one || value >= self.field.modulus().wrapping_sub(&one) {
            return Err(CryptoError::InvalidKey);
        }
        let power = Zeroizing::new(BoxedMontyForm::new(value, &self.field).pow(&self.exponent));
        let secret = Zeroizing::new(power.retrieve());
        Ok(Secret::new(&Zeroizing::new(secret.to_be_bytes())))
    }
}

fn number(bytes: &[u8], bits: u32) -> Result<BoxedUint, CryptoError> {
    BoxedUint::from_be_slice(bytes, bits).map_err(|_| CryptoError::InvalidKey)
}
