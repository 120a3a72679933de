//! AES-128-GCM in ESP (RFC 4106).

use zeroize::Zeroizing;

use self::backend::Aead;
use crate::Error;
use crate::layout::ICV_LEN;

pub(crate) struct Gcm {
    aead: Aead,
    salt: Zeroizing<[u8; 4]>,
}

impl Gcm {
    pub(crate) fn new(key_and_salt: &[u8]) -> Result<Self, Error> {
        let (key, salt) = key_and_salt.split_first_chunk().ok_or(Error::BadKeys)?;
        Ok(Self {
            aead: Aead::new(key)?,
            salt: Zeroizing::new(salt.try_into().map_err(|_| Error::BadKeys)?),
        })
    }

    /// `header` has the SPI and the sequence number, and room for the IV.
    #[inline]
    pub(crate) fn seal(
        &self,
        sequence: u64,
        header: &mut [u8],
        body: &mut [u8],
    ) -> Result<[u8; ICV_LEN], Error> {
        // The IV need only be unique (§3.1).
        header[8..].copy_from_slice(&sequence.to_be_bytes());
        self.aead.seal(self.nonce(header), associated_data(header, sequence), body)
    }

    #[inline]
    pub(crate) fn open(
        &self,
        sequence: u64,
        header: &[u8],
        body: &mut [u8],
        icv: [u8; ICV_LEN],
    ) -> Result<(), Error> {
        self.aead.open(self.nonce(header), associated_data(header, sequence), body, icv)
    }

    #[inline]
    fn nonce(&self, header: &[u8]) -> [u8; 12] {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&*self.salt);
        nonce[4..].copy_from_slice(&header[8..]);
        nonce
    }
}

/// The SPI and all 64 bits of the sequence number (§5).
#[inline]
fn associated_data(header: &[u8], sequence: u64) -> [u8; 12] {
    let mut data = [0; 12];
    data[..4].copy_from_slice(&header[..4]);
    data[4..].copy_from_slice(&sequence.to_be_bytes());
    data
}

#[cfg(feature = "ring")]
mod backend {
    use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

    use super::{Error, ICV_LEN};

    pub(super) struct Aead(LessSafeKey);

    fn expand(key: &[u8; 16]) -> Result<LessSafeKey, Error> {
        UnboundKey::new(&AES_128_GCM, key).map(LessSafeKey::new).map_err(|_| Error::BadKeys)
    }

    impl Aead {
        pub(super) fn new(key: &[u8; 16]) -> Result<Self, Error> {
            expand(key).map(Self)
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
    impl Drop for Aead {
        fn drop(&mut self) {
            if let Ok(blank) = expand(&[0; 16]) {
                self.0 = blank;
                core::hint::black_box(&self.0);
            }
        }
    }
}

#[cfg(not(feature = "ring"))]
mod backend {
    use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};

    use super::{Error, ICV_LEN};

    pub(super) struct Aead(Aes128Gcm);

    impl Aead {
        pub(super) fn new(key: &[u8; 16]) -> Result<Self, Error> {
            Aes128Gcm::new_from_slice(key).map(Self).map_err(|_| Error::BadKeys)
        }

        pub(super) fn seal(
            &self,
            nonce: [u8; 12],
            data: [u8; 12],
            body: &mut [u8],
        ) -> Result<[u8; ICV_LEN], Error> {
            let tag = self.0.encrypt_inout_detached(&nonce.into(), &data, body.into());
            tag.map(Into::into).map_err(|_| Error::BufferTooSmall)
        }

        pub(super) fn open(
            &self,
            nonce: [u8; 12],
            data: [u8; 12],
            body: &mut [u8],
            icv: [u8; ICV_LEN],
        ) -> Result<(), Error> {
            self.0
                .decrypt_inout_detached(&nonce.into(), &data, body.into(), &icv.into())
                .map_err(|_| Error::BadIcv)
        }
    }
}
