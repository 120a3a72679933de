//! Deferring the cipher's work changes no byte and no verdict.

#![cfg(feature = "deferred")]

use hip_esp::{Deferred, Error, Opener, Sealer};
use hip_testkit::for_all;
use hip_wire::{EspSuite, SaKeys, Secret};
use proptest::collection::vec;
use proptest::prelude::*;

const SUITES: [EspSuite; 3] =
    [EspSuite::AES128_GCM, EspSuite::CHACHA20_POLY1305, EspSuite::AES128_CBC_SHA256];

fn keys(suite: EspSuite, byte: u8) -> SaKeys {
    let (encryption, authentication) = suite.key_lengths().unwrap();
    let [encryption, authentication] =
        [encryption, authentication].map(|len| Secret::new(&vec![byte; len]));
    SaKeys::new(0x1234, suite, encryption, authentication)
}

#[test]
fn the_packets_of_two_sealers_in_one_buffer_are_those_that_each_seals_at_once() {
    for_all(vec((0..3usize, vec(any::<u8>(), 0..200)), 0..20), |packets| {
        let sealers = || SUITES.map(|suite| Sealer::new(keys(suite, 1)).unwrap());
        let (mut prompt, mut late) = (sealers(), sealers());
        let (mut expected, mut buffer, mut deferred) = (vec![], vec![], Deferred::default());
        for (which, payload) in packets {
            expected.extend(prompt[which].seal_to_vec(&payload, 6).unwrap());
            let (start, sealer) = (buffer.len(), &mut late[which]);
            buffer.resize(expected.len(), 0xee);
            buffer[start + sealer.layout().header_len()..][..payload.len()]
                .copy_from_slice(&payload);
            sealer.seal_deferred(&mut buffer, start, payload.len(), 6, &mut deferred).unwrap();
        }
        drop(late);
        // A second run must not encrypt again, which would give the plaintext back.
        for _ in 0..2 {
            deferred.run(&mut buffer);
            assert_eq!(buffer, expected);
        }
    });
}

#[test]
fn copies_forgeries_and_stumps_in_one_buffer_are_judged_as_they_are_one_by_one() {
    let damage = prop_oneof![3 => Just(None), 1 => (0..60usize, any::<bool>()).prop_map(Some)];
    for_all((0..3usize, vec((0..8usize, damage), 0..30)), |(suite, arrivals)| {
        let keys = || keys(SUITES[suite], 1);
        let mut sealer = Sealer::new(keys()).unwrap();
        let sent: Vec<_> = (0..8).map(|n| sealer.seal_to_vec(&[n; 30], 6).unwrap()).collect();
        let [mut prompt, mut late] = [(); 2].map(|()| Opener::new(keys()).unwrap());
        let (mut expected, mut buffer, mut deferred) = (vec![], vec![], Deferred::default());
        for (which, damage) in arrivals {
            let mut packet = sent[which].clone();
            match damage {
                Some((at, true)) => packet[at] ^= 1,
                Some((len, false)) => packet.truncate(len),
                None => {}
            }
            let range = buffer.len()..buffer.len() + packet.len();
            buffer.extend(&packet);
            late.defer(&mut buffer, range.clone(), &mut deferred);
            expected.push((range, prompt.open(&mut packet).map(|it| packet[it.payload].to_vec())));
        }
        deferred.run(&mut buffer);
        for (range, expected) in expected {
            let packet = &mut buffer[range.clone()];
            let opened = match deferred.take(range) {
                Some(decryption) => late.finish(packet, decryption),
                None => late.open(packet),
            };
            assert_eq!(opened.map(|it| packet[it.payload].to_vec()), expected);
        }
    });
}

#[test]
fn a_decryption_counts_only_once_it_has_run_and_only_for_its_own_key() {
    let mut sealer = Sealer::new(keys(SUITES[0], 1)).unwrap();
    let mut packet = sealer.seal_to_vec(b"data", 6).unwrap();
    let [mut own, mut other] = [1, 2].map(|byte| Opener::new(keys(SUITES[0], byte)).unwrap());
    let (range, mut deferred) = (0..packet.len(), Deferred::default());
    own.defer(&mut packet, range.clone(), &mut deferred);
    assert!(deferred.take(range.clone()).is_none());
    deferred.run(&mut packet);
    let mut finish = |opener: &mut Opener| {
        opener.finish(&mut packet, deferred.take(range.clone()).unwrap()).err()
    };
    assert_eq!(finish(&mut other), Some(Error::BadIcv));
    assert_eq!(finish(&mut own), None);
    assert_eq!(finish(&mut own), Some(Error::Replayed));
}
