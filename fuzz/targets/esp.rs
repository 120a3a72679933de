//! Arbitrary bytes never open, and sealed as a payload they always do.
#![no_main]

use hip_esp::{Opener, Sealer, beet};
use hip_wire::{EspSuite, Hit, SaKeys, Secret};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    beet::strip(bytes, Hit::NULL).ok();
    for suite in [8, 9, 13].map(EspSuite) {
        let (encryption, authentication) = suite.key_lengths().unwrap();
        let spi = hip_esp::spi(bytes).unwrap_or(0);
        let keys = || {
            SaKeys::new(
                spi,
                suite,
                Secret::new(&vec![1; encryption]),
                Secret::new(&vec![2; authentication]),
            )
        };
        let (mut sealer, mut opener) = (Sealer::new(keys()).unwrap(), Opener::new(keys()).unwrap());
        assert!(opener.open(&mut bytes.to_vec()).is_err());

        let mut packet = vec![0; sealer.layout().sealed_len(bytes.len())];
        packet[sealer.layout().header_len()..][..bytes.len()].copy_from_slice(bytes);
        sealer.seal(&mut packet, bytes.len(), 6).unwrap();
        let opened = opener.open(&mut packet).unwrap();
        assert_eq!(&packet[opened.payload], bytes);
    }
});
