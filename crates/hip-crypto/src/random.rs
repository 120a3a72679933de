use core::convert::Infallible;

use hip_wire::crypto::Random;
use rand_core::{TryCryptoRng, TryRng, utils};

/// Lends the caller's generator to RustCrypto, whose traits stay out of our public API.
pub(crate) struct Rng<'a>(pub(crate) &'a mut dyn Random);

impl TryRng for Rng<'_> {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(bytes);
        Ok(())
    }
}

impl TryCryptoRng for Rng<'_> {}

/// The operating system's random numbers.
#[cfg(feature = "std")]
#[derive(Debug)]
pub struct SystemRandom(());

/// The operating system gives no random numbers.
#[cfg(feature = "std")]
#[derive(Debug, thiserror::Error)]
#[error("the operating system gives no random numbers: {0}")]
pub struct RandomError(getrandom::Error);

#[cfg(feature = "std")]
impl SystemRandom {
    /// Checks that the source works. Early in boot this waits until the kernel's pool is ready.
    pub fn new() -> Result<Self, RandomError> {
        getrandom::fill(&mut [0]).map(|()| Self(())).map_err(RandomError)
    }
}

#[cfg(feature = "std")]
impl Random for SystemRandom {
    fn fill(&mut self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("a source that has worked once goes on working");
    }

    fn is_system(&self) -> bool {
        true
    }
}
