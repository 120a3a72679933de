//! AES-CBC (RFC 3602) with HMAC-SHA-256-128 (RFC 4868) in ESP.

use aes::Block;
use aes::cipher::consts::U16;
use aes::cipher::{
    BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, InnerIvInit,
    KeyInit,
};
use hmac::{EagerHash, Hmac, Mac};
use sha2::Sha256;

use crate::Error;

pub(crate) struct CbcHmac<C, D: EagerHash = Sha256> {
    cipher: C,
    mac: Hmac<D>,
    /// How much of the sequence number's high half the ICV covers: four bytes, or none.
    pub(crate) high_len: usize,
}

impl<C, D> CbcHmac<C, D>
where
    D: EagerHash,
    Hmac<D>: Clone,
    C: BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt + KeyInit,
{
    pub(crate) fn new(encryption_key: &[u8], authentication_key: &[u8]) -> Result<Self, Error> {
        Ok(Self {
            cipher: C::new_from_slice(encryption_key).map_err(|_| Error::BadKeys)?,
            mac: Hmac::new_from_slice(authentication_key).map_err(|_| Error::BadKeys)?,
            high_len: 4,
        })
    }

    /// `header` has the SPI and the sequence number, and room for the IV.
    pub(crate) fn seal(
        &self,
        sequence: u64,
        header: &mut [u8],
        body: &mut [u8],
        icv: &mut [u8],
    ) -> Result<(), Error> {
        // An encrypted counter is an unpredictable IV (NIST SP 800-38A, Appendix C).
        let mut iv = Block::from(u128::from(sequence).to_be_bytes());
        self.cipher.encrypt_block(&mut iv);
        header[8..].copy_from_slice(&iv);
        cbc::Encryptor::inner_iv_init(&self.cipher, &iv)
            .encrypt_blocks(Block::slice_as_chunks_mut(body).0);
        let tag = self.authenticator(sequence, header, body).finalize().into_bytes();
        icv.copy_from_slice(tag.get(..icv.len()).ok_or(Error::BadKeys)?);
        Ok(())
    }

    pub(crate) fn open(
        &self,
        sequence: u64,
        header: &[u8],
        body: &mut [u8],
        icv: &[u8],
    ) -> Result<(), Error> {
        self.authenticator(sequence, header, body)
            .verify_truncated_left(icv)
            .map_err(|_| Error::BadIcv)?;
        let mut mode = cbc::Decryptor::inner_iv_slice_init(&self.cipher, &header[8..])
            .map_err(|_| Error::Malformed)?;
        mode.decrypt_blocks(Block::slice_as_chunks_mut(body).0);
        Ok(())
    }

    /// The high half of the sequence number comes last, even when zero (RFC 4303 §3.3.2.1).
    fn authenticator(&self, sequence: u64, header: &[u8], body: &[u8]) -> Hmac<D> {
        self.mac
            .clone()
            .chain_update(header)
            .chain_update(body)
            .chain_update(&sequence.to_be_bytes()[..self.high_len])
    }
}
