//! AES-128-GCM (RFC 4106) and ChaCha20-Poly1305 (RFC 7634), which ESP frames alike.

use hip_wire::EspSuite;
use zeroize::Zeroizing;

use self::backend::Key;
use crate::Error;
use crate::layout::ICV_LEN;

pub(crate) struct Aead {
    key: Key,
    salt: Zeroizing<[u8; 4]>,
}

impl Aead {
    pub(crate) fn new(suite: EspSuite, key_and_salt: &[u8]) -> Result<Self, Error> {
        let (key, salt) = key_and_salt.split_last_chunk().ok_or(Error::BadKeys)?;
        let is_chacha20 = suite == EspSuite::CHACHA20_POLY1305;
        Ok(Self { key: Key::new(is_chacha20, key)?, salt: Zeroizing::new(*salt) })
    }

    /// `header` has the SPI and the sequence number, and room for the IV.
    #[inline]
    pub(crate) fn seal(
        &self,
        sequence: u64,
        header: &mut [u8],
        body: &mut [u8],
    ) -> Result<[u8; ICV_LEN], Error> {
        // The IV need only be unique (RFC 4106 §3.1).
        header[8..].copy_from_slice(&sequence.to_be_bytes());
        self.key.seal(self.nonce(header), associated_data(header, sequence), body)
    }

    #[inline]
    pub(crate) fn open(
        &self,
        sequence: u64,
        header: &[u8],
        body: &mut [u8],
        icv: [u8; ICV_LEN],
    ) -> Result<(), Error> {
        self.key.open(self.nonce(header), associated_data(header, sequence), body, icv)
    }

    #[inline]
    fn nonce(&self, header: &[u8]) -> [u8; 12] {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&*self.salt);
        nonce[4..].copy_from_slice(&header[8..]);
        nonce
    }
}

/// The SPI and all 64 bits of the sequence number (RFC 4106 §5, RFC 7634 §2.1).
#[inline]
fn associated_data(header: &[u8], sequence: u64) -> [u8; 12] {
    let mut data = [0; 12];
    data[..4].copy_from_slice(&header[..4]);
    data[4..].copy_from_slice(&sequence.to_be_bytes());
    data
}

#[cfg(feature = "ring")]
mod backend {
    use ring::aead::{
        AES_128_GCM, Aad, Algorithm, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey,
    };

    use super::{Error, ICV_LEN};

    pub(super) struct Key(LessSafeKey);

    fn expand(algorithm: &'static Algorithm, key: &[u8]) -> Result<LessSafeKey, Error> {
        UnboundKey::new(algorithm, key).map(LessSafeKey::new).map_err(|_| Error::BadKeys)
    }

    impl Key {
        pub(super) fn new(is_chacha20: bool, key: &[u8]) -> Result<Self, Error> {
            expand(if is_chacha20 { &CHACHA20_POLY1305 } else { &AES_128_GCM }, key).map(Self)
        }

        #[inline]
        pub(super) fn seal(
            &self,
            nonce: [u8; 12],
            data: [u8; 12],
            body: &mut [u8],
        ) -> Result<[u8; ICV_LEN], Error> {
            let tag = self.0.seal_in_place_separate_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(data),
                body,
            );
            tag.ok().and_then(|tag| tag.as_ref().try_into().ok()).ok_or(Error::BufferTooSmall)
        }

        #[inline]
        pub(super) fn open(
            &self,
            nonce: [u8; 12],
            data: [u8; 12],
            body: &mut [u8],
            icv: [u8; ICV_LEN],
        ) -> Result<(), Error> {
            let nonce = Nonce::assume_unique_for_key(nonce);
            let opened =
                self.0.open_in_place_separate_tag(nonce, Aad::from(data), icv.into(), body, 0..);
            opened.map(drop).map_err(|_| Error::BadIcv)
        }
    }

    /// ring does not wipe its key schedule, so we write that of a zero key over it.
    impl Drop for Key {
        fn drop(&mut self) {
            let algorithm = self.0.algorithm();
            if let Ok(blank) = expand(algorithm, &[0; 32][..algorithm.key_len()]) {
                self.0 = blank;
                core::hint::black_box(&self.0);
            }
        }
    }
}

#[cfg(not(feature = "ring"))]
mod backend {
    use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
    use chacha20poly1305::ChaCha20Poly1305;

    use super::{Error, ICV_LEN};

    #[allow(clippy::large_enum_variant, reason = "the association boxes it")]
    pub(super) enum Key {
        Gcm(Aes128Gcm),
        Chacha20(ChaCha20Poly1305),
    }

    impl Key {
        pub(super) fn new(is_chacha20: bool, key: &[u8]) -> Result<Self, Error> {
            let key = match is_chacha20 {
                true => KeyInit::new_from_slice(key).map(Self::Chacha20),
                false => KeyInit::new_from_slice(key).map(Self::Gcm),
            };
            key.map_err(|_| Error::BadKeys)
        }

        pub(super) fn seal(
            &self,
            nonce: [u8; 12],
            data: [u8; 12],
            body: &mut [u8],
        ) -> Result<[u8; ICV_LEN], Error> {
            let tag = match self {
                Self::Gcm(key) => key.encrypt_inout_detached(&nonce.into(), &data, body.into()),
                Self::Chacha20(key) => {
                    key.encrypt_inout_detached(&nonce.into(), &data, body.into())
                }
            };
            tag.map(Into::into).map_err(|_| Error::BufferTooSmall)
        }

        pub(super) fn open(
            &self,
            nonce: [u8; 12],
            data: [u8; 12],
            body: &mut [u8],
            icv: [u8; ICV_LEN],
        ) -> Result<(), Error> {
            let (nonce, icv) = (&nonce.into(), &icv.into());
            let opened = match self {
                Self::Gcm(key) => key.decrypt_inout_detached(nonce, &data, body.into(), icv),
                Self::Chacha20(key) => key.decrypt_inout_detached(nonce, &data, body.into(), icv),
            };
            opened.map_err(|_| Error::BadIcv)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example has 32-bit sequence numbers, so its tag differs from ours and its ciphertext does not.
    #[test]
    fn chacha20_encrypts_as_in_rfc_7634_appendix_a() {
        let key_and_salt: alloc::vec::Vec<u8> = (0x80..=0xa3).collect();
        let aead = Aead::new(EspSuite::CHACHA20_POLY1305, &key_and_salt).unwrap();
        let mut body = [0x45, 0, 0, 0x54, 0xa6, 0xf2, 0, 0];
        aead.seal(0x1011_1213_1415_1617, &mut [0; 16], &mut body).unwrap();
        assert_eq!(body, [0x24, 0x03, 0x94, 0x28, 0xb9, 0x7f, 0x41, 0x7e]);
    }
}
