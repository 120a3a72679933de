//! ESP with real ciphers, and BEET's header.

use std::collections::BTreeSet;

use hip_esp::{Error, Opener, REPLAY_WINDOW, Sealer, beet};
use hip_wire::{Compat, EspSuite, Hit, SaKeys, Secret};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::input::Input;

const SPI: u32 = 0x1234;
const SUITES: [(EspSuite, Option<Compat>); 6] = [
    (EspSuite::AES128_GCM, None),
    (EspSuite::CHACHA20_POLY1305, None),
    (EspSuite::AES128_CBC_SHA256, None),
    (EspSuite::AES256_CBC_SHA256, None),
    (EspSuite::AES128_CBC_SHA1, Some(Compat::Hipv1)),
    (EspSuite::AES256_CBC_SHA256, Some(Compat::Cutehip)),
];

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    input.pick(&[stream, authentic, header, odd_keys])(input)
}

fn keys_of(suite: EspSuite, (encryption, authentication): (usize, usize)) -> SaKeys {
    SaKeys::new(
        SPI,
        suite,
        Secret::new(&vec![1; encryption]),
        Secret::new(&vec![2; authentication]),
    )
}

fn keys((suite, compat): (EspSuite, Option<Compat>)) -> SaKeys {
    let mut keys = keys_of(suite, suite.key_lengths().unwrap());
    keys.compat = compat;
    keys
}

/// Packets come in any order and any number of times. Each opens once, and none with a change.
fn stream(input: &mut Input<'_>) {
    let suite = input.pick(&SUITES);
    let (mut sealer, mut opener) =
        (Sealer::new(keys(suite)).unwrap(), Opener::new(keys(suite)).unwrap());
    let (layout, mut sent, mut seen) = (sealer.layout(), Vec::new(), BTreeSet::new());
    while !input.is_empty() {
        let step = input.below(4);
        if step == 0 || sent.is_empty() {
            let (next_header, payload) = (input.byte(), input.chunk());
            let mut packet = vec![0; layout.sealed_len(payload.len())];
            assert!(layout.max_payload(packet.len()) >= payload.len());
            assert!(layout.max_payload(packet.len() - 1) < payload.len().max(1));
            packet[layout.header_len()..][..payload.len()].copy_from_slice(payload);
            assert_eq!(sealer.seal(&mut packet[1..], payload.len(), 0), Err(Error::BufferTooSmall));
            assert_eq!(sealer.seal(&mut packet, payload.len(), next_header), Ok(packet.len()));
            sent.push((packet, next_header, payload));
            continue;
        }
        let index = input.below(sent.len());
        let (mut packet, next_header, payload) = sent[index].clone();
        match step {
            1 => packet.resize(input.byte().into(), 0),
            2 => {
                *packet.get_mut(usize::from(input.word()) % sent[index].0.len()).unwrap() ^=
                    input.byte()
            }
            _ => {}
        }
        let is_due = packet == sent[index].0 && seen.insert(index);
        let opened = opener.open(&mut packet).ok();
        let opened =
            opened.map(|opened| (opened.next_header, &packet[opened.payload], opened.is_newest));
        assert_eq!(opened, is_due.then(|| (next_header, payload, seen.last() == Some(&index))));
    }
}

/// A peer that has the keys sends any plaintext under any number. It is sealed here, by RFC 4106.
fn authentic(input: &mut Input<'_>) {
    let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &[1; 16]).unwrap());
    let (mut opener, mut seen) = (Opener::new(keys(SUITES[0])).unwrap(), BTreeSet::from([0u64]));
    while !input.is_empty() {
        let highest = *seen.last().unwrap();
        let sequence = highest
            .saturating_add_signed(i64::from(input.word() as i16) << input.pick(&[0, 0, 16]));
        let len = 4 * (1 + input.below(70));
        let mut plain = input.take(len).to_vec();
        plain.resize(len, 0);

        let (spi, number, mut body) = (SPI.to_be_bytes(), sequence.to_be_bytes(), plain.clone());
        let nonce = Nonce::try_assume_unique_for_key(&[&[1; 4][..], &number].concat()).unwrap();
        key.seal_in_place_append_tag(nonce, Aad::from([&spi[..], &number].concat()), &mut body)
            .unwrap();
        let mut packet = [&spi, &number[4..], &number, &body].concat();

        let is_new = sequence + REPLAY_WINDOW > highest && seen.insert(sequence);
        let padding: Vec<u8> = (1..=plain[len - 2]).collect();
        let payload = plain[..len - 2].strip_suffix(&padding[..]).filter(|_| is_new);
        assert_eq!(opener.open(&mut packet).ok().map(|opened| &packet[opened.payload]), payload);
    }
}

/// A header that is made anew says what the stripped one did.
fn header(input: &mut Input<'_>) {
    let own = Hit::try_from(Hit::PREFIX).unwrap();
    let Ok(sent) = beet::strip(input.0, own) else { return };
    let header = beet::header(
        own,
        sent.peer,
        sent.next_header,
        sent.payload.len() as u16,
        sent.traffic_class,
    );
    let original = [input.0[0], input.0[1] & 0xf0, 0, 0, input.0[4], input.0[5], input.0[6], 64];
    assert_eq!(
        [&header, sent.payload].concat(),
        [&original, &input.0[8..][..32 + sent.payload.len()]].concat()
    );
}

fn odd_keys(input: &mut Input<'_>) {
    let (suite, lengths) = (EspSuite(input.word()), (input.below(64), input.below(64)));
    let due = suite.key_lengths().filter(|_| suite != EspSuite::AES128_CBC_SHA1);
    let is_right = due == Some(lengths);
    assert_eq!(Sealer::new(keys_of(suite, lengths)).is_ok(), is_right);
    assert_eq!(Opener::new(keys_of(suite, lengths)).is_ok(), is_right);
    assert_eq!(hip_esp::Layout::of(suite).is_some(), due.is_some());
}
