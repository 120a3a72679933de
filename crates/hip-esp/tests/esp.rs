//! Sealing and opening, against other implementations' packets and against arbitrary ones.

use std::collections::HashMap;

use hip_esp::{Error, Layout, Opener, REPLAY_WINDOW, Sealer, beet};
use hip_testkit::for_all;
use hip_testkit::vectors::{self, bytes};
use hip_wire::{EspSuite, Hit, SaKeys, Secret};
use proptest::collection::vec;
use proptest::prelude::*;

fn keys(suite: EspSuite) -> SaKeys {
    let (encryption, authentication) = suite.key_lengths().unwrap();
    SaKeys::new(
        0x1234,
        suite,
        Secret::new(&vec![1; encryption]),
        Secret::new(&vec![2; authentication]),
    )
}

fn seal(sealer: &mut Sealer, payload: &[u8], next_header: u8) -> Vec<u8> {
    let mut packet = vec![0xee; sealer.layout().sealed_len(payload.len())];
    packet[sealer.layout().header_len()..][..payload.len()].copy_from_slice(payload);
    assert_eq!(sealer.seal(&mut packet, payload.len(), next_header), Ok(packet.len()));
    packet
}

fn suites() -> impl Strategy<Value = EspSuite> {
    prop_oneof![
        Just(EspSuite(8)),
        Just(EspSuite(9)),
        Just(EspSuite(13)),
        Just(EspSuite::CHACHA20_POLY1305)
    ]
}

#[test]
fn the_vectors_open_to_their_payloads() {
    let mut opened = 0;
    for vector in vectors::conformant() {
        let mut openers = HashMap::new();
        for noted in vector.derived["esp_packets"].as_array().unwrap() {
            let mut packet = vector
                .packets
                .iter()
                .find(|packet| packet.frame == noted["frame"])
                .unwrap()
                .payload
                .clone();
            let spi = hip_esp::spi(&packet).unwrap();
            let opener = openers.entry(spi).or_insert_with(|| {
                let sa = &vector.derived["esp_sas"][format!("{spi:#010x}")];
                let [encryption, authentication] =
                    ["enc_key", "auth_key"].map(|key| Secret::new(&bytes(&sa[key])));
                Opener::new(SaKeys::new(
                    spi,
                    EspSuite(sa["suite"].as_u64().unwrap() as u16),
                    encryption,
                    authentication,
                ))
                .unwrap()
            });
            let result = opener.open(&mut packet).unwrap();
            assert_eq!(packet[result.payload], bytes(&noted["payload"]));
            assert_eq!(noted["next_header"], result.next_header);
            opened += 1;
        }
    }
    assert_eq!(opened, 88);
}

#[test]
fn the_window_takes_late_packets_once_and_older_ones_never() {
    const { assert!(REPLAY_WINDOW >= 2048) };
    let (mut sealer, mut opener) =
        (Sealer::new(keys(EspSuite(13))).unwrap(), Opener::new(keys(EspSuite(13))).unwrap());
    let packets: Vec<_> = (0..=REPLAY_WINDOW).map(|_| seal(&mut sealer, b"data", 17)).collect();
    for packet in packets[1..].iter().rev() {
        assert!(opener.open(&mut packet.clone()).is_ok());
        assert_eq!(opener.open(&mut packet.clone()), Err(Error::Replayed));
    }
    assert_eq!(opener.open(&mut packets[0].clone()), Err(Error::BadIcv));
}

#[test]
fn wrong_keys_and_short_buffers_are_errors() {
    assert_eq!(
        Sealer::new(SaKeys::new(1, EspSuite(13), Secret::new(&[0; 16]), Secret::new(&[]))).err(),
        Some(Error::BadKeys)
    );
    let mut sealer = Sealer::new(keys(EspSuite(8))).unwrap();
    assert_eq!(sealer.seal(&mut [0; 55], 0, 59), Err(Error::BufferTooSmall));
    assert_eq!(sealer.seal(&mut [0; 64], usize::MAX, 59), Err(Error::BufferTooSmall));
}

#[test]
fn only_the_unaltered_packet_opens() {
    let inputs =
        (suites(), vec(any::<u8>(), 0..1500), any::<u8>(), any::<prop::sample::Index>(), 0u8..8);
    for_all(inputs, |(suite, payload, next_header, at, bit)| {
        let mut opener = Opener::new(keys(suite)).unwrap();
        let mut packet = seal(&mut Sealer::new(keys(suite)).unwrap(), &payload, next_header);
        let at = at.index(packet.len());
        let mut altered = packet.clone();
        altered[at] ^= 1u8 << bit;
        assert!(opener.open(&mut altered).is_err());
        assert!(opener.open(&mut packet[..at].to_vec()).is_err());
        let opened = opener.open(&mut packet).unwrap();
        assert_eq!((opened.next_header, &packet[opened.payload]), (next_header, &payload[..]));
    });
}

#[test]
fn the_greatest_payload_just_fits() {
    let inputs = (suites(), 64usize..9000);
    for_all(inputs, |(suite, room)| {
        let layout = Layout::of(suite).unwrap();
        let payload = layout.max_payload(room);
        assert!(layout.sealed_len(payload) <= room && layout.sealed_len(payload + 1) > room);
    });
}

#[test]
fn beet_restores_what_it_strips_and_only_from_our_hit() {
    let inputs = (vec(any::<u8>(), 1..200), any::<u8>(), any::<u8>());
    for_all(inputs, |(payload, next_header, class)| {
        let [own, peer]: [Hit; 2] = ["2001:22::1", "2001:21::2"].map(|hit| hit.parse().unwrap());
        let packet = |from, to| {
            [&beet::header(from, to, next_header, payload.len() as u16, class)[..], &payload]
                .concat()
        };
        let good = packet(own, peer);
        let outgoing = beet::strip(&good, own).unwrap();
        assert_eq!(
            (outgoing.peer, outgoing.next_header, outgoing.traffic_class, outgoing.payload),
            (peer, next_header, class, &payload[..])
        );
        assert_eq!(beet::strip(&good[..good.len() - 1], own).err(), Some(Error::NotIpv6));
        assert_eq!(beet::strip(&packet(peer, peer), own).err(), Some(Error::ForeignSource));
        assert_eq!(beet::strip(&packet(own, Hit::NULL), own).err(), Some(Error::NotForHit));
    });
}

#[test]
fn each_end_stops_at_its_byte_limit_and_a_forgery_uses_none_of_it() {
    let limited = |limit| {
        let mut keys = keys(EspSuite::AES128_GCM);
        keys.byte_limit = Some(limit);
        keys
    };
    let (mut sealer, mut opener) =
        (Sealer::new(limited(300)).unwrap(), Opener::new(limited(200)).unwrap());
    for expected in [Ok(100), Ok(100), Err(Error::Exhausted)] {
        let mut packet = seal(&mut sealer, &[7; 100], 17);
        let mut forged = packet.clone();
        forged[20] ^= 1;
        assert_eq!(opener.open(&mut forged), Err(Error::BadIcv));
        assert_eq!(opener.open(&mut packet).map(|opened| opened.payload.len()), expected);
    }
    assert_eq!(sealer.seal_to_vec(&[7], 17), Err(Error::Exhausted));
}
