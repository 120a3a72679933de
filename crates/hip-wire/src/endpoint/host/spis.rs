//! The inbound SPIs in use, and the peer that each belongs to.

use crate::Hit;
use crate::table::SmallTable;

/// SPIs below this are reserved (RFC 4303 §2.1).
pub(crate) const MIN_SPI: u32 = 256;

#[derive(Default)]
pub(crate) struct SpiTable(SmallTable<u32, Hit>);

impl SpiTable {
    pub(crate) fn peer(&self, spi: u32) -> Option<Hit> {
        self.0.get(&spi).copied()
    }

    /// An unused SPI near `start` that ends in the last `steering_bits` of the peer's HIT.
    pub(crate) fn find_free(&self, start: u32, peer: Hit, steering_bits: u8) -> u32 {
        let step = 1 << steering_bits;
        let mut spi = start / step * step + u32::from(peer.octets()[15]) % step;
        while spi < MIN_SPI || self.0.contains_key(&spi) {
            spi = spi.wrapping_add(step);
        }
        spi
    }

    pub(crate) fn insert(&mut self, spi: u32, peer: Hit) {
        self.0.insert(spi, peer);
    }

    pub(crate) fn remove(&mut self, spi: u32) -> Option<Hit> {
        self.0.remove(&spi)
    }
}
