//! Waiting for the kernel's random numbers, which on a board can take minutes after boot.

use anyhow::Result;
use hip_crypto::SystemRandom;
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

/// Returns when keys can be made. If that is not at once, `explain` first gets the reason.
pub fn wait_until_ready(explain: impl FnOnce(&str)) -> Result<()> {
    if getrandom(&mut [0], GetRandomFlags::NONBLOCK) == Err(Errno::AGAIN) {
        explain(
            "waiting for the kernel's random pool, without which keys could be guessed; \
             a hardware generator or a saved seed (rng-tools, urngd) shortens this",
        );
    }
    SystemRandom::new()?;
    Ok(())
}
