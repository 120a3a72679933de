use core::marker::PhantomData;

use aes::cipher::consts::U16;
use aes::cipher::{
    BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, KeyInit, KeyIvInit,
};
use aes::{Aes128, Aes256, Block};
use hip_wire::crypto::{Cipher, CryptoError};

pub(crate) static AES128: AesCbc<Aes128> = AesCbc(PhantomData);
pub(crate) static AES256: AesCbc<Aes256> = AesCbc(PhantomData);

pub(crate) struct AesCbc<C>(PhantomData<fn() -> C>);

impl<C> Cipher for AesCbc<C>
where
    C: BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt + KeyInit,
{
    fn key_len(&self) -> usize {
        C::key_size()
    }

    fn block_len(&self) -> usize {
        16
    }

    fn encrypt(&self, key: &[u8], iv: &[u8], blocks: &mut [u8]) -> Result<(), CryptoError> {
        let mut mode = cbc::Encryptor::<C>::new_from_slices(key, iv)
            .map_err(|_| CryptoError::InvalidLength)?;
        mode.encrypt_blocks(whole_blocks(blocks)?);
        Ok(())
    }

    fn decrypt(&self, key: &[u8], iv: &[u8], blocks: &mut [u8]) -> Result<(), CryptoError> {
        let mut mode = cbc::Decryptor::<C>::new_from_slices(key, iv)
            .map_err(|_| CryptoError::InvalidLength)?;
        mode.decrypt_blocks(whole_blocks(blocks)?);
        Ok(())
    }
}

fn whole_blocks(bytes: &mut [u8]) -> Result<&mut [Block], CryptoError> {
    match Block::slice_as_chunks_mut(bytes) {
        (blocks, []) => Ok(blocks),
        _ => Err(CryptoError::InvalidLength),
    }
}
