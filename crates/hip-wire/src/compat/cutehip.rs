//! cutehip, which departs from RFC 7401 in these ways. Its two departures in ESP are in hip-esp.
//!
//! - The puzzle hashes the Responder's HIT first, and Kij loses its leading zeros.
//! - The MACs of I2 and R2 use the receiver's key.
//! - R2's signature has the type of HIP_SIGNATURE_2, with the coverage of HIP_SIGNATURE.

use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::without_leading_zeros;
use crate::codec::format::Format;
use crate::codec::packet::PacketType;
use crate::codec::param::ParamType;
use crate::dialect::{Dialect, Updates};
use crate::{DhGroup, EspSuite, Hit, Secret};

pub(super) struct Cutehip;

impl Format for Cutehip {
    /// It verifies a packet that it rebuilds from the parameters that it expects, so no other may come.
    fn outgoing(&self, packet: PacketType, kind: ParamType, mut tlv: Vec<u8>) -> Option<Vec<u8>> {
        use ParamType as P;

        let is_expected = match (packet, kind) {
            (_, P::HIP_SIGNATURE | P::HIP_SIGNATURE_2) => {
                tlv[..2].copy_from_slice(&self.signature_type(packet).0.to_be_bytes());
                true
            }
            (_, P::HIP_MAC | P::HIP_MAC_2 | P::ECHO_RESPONSE_UNSIGNED) => true,
            (PacketType::I1, _) => kind == P::DH_GROUP_LIST,
            (PacketType::R1, P::PUZZLE | P::DH_GROUP_LIST | P::HIT_SUITE_LIST) => true,
            (PacketType::I2, P::ESP_INFO | P::SOLUTION) | (PacketType::R2, P::ESP_INFO) => true,
            (PacketType::R1 | PacketType::I2, _) => [
                P::DIFFIE_HELLMAN,
                P::HIP_CIPHER,
                P::HOST_ID,
                P::TRANSPORT_FORMAT_LIST,
                P::ESP_TRANSFORM,
            ]
            .contains(&kind),
            (PacketType::R2, _) => false,
            (PacketType::UPDATE, _) => [P::SEQ, P::ACK].contains(&kind),
            _ => true,
        };
        is_expected.then_some(tlv)
    }

    fn signature_type(&self, packet: PacketType) -> ParamType {
        match packet {
            PacketType::R1 | PacketType::R2 => ParamType::HIP_SIGNATURE_2,
            _ => ParamType::HIP_SIGNATURE,
        }
    }
}

impl Dialect for Cutehip {
    fn swaps_mac_keys(&self, packet: PacketType) -> bool {
        [PacketType::I2, PacketType::R2].contains(&packet)
    }

    /// It reads our value as one of whichever listed group it likes best.
    fn groups_in_r1(&self, _: &[DhGroup], chosen: DhGroup) -> Vec<DhGroup> {
        vec![chosen]
    }

    fn esp_suites<'a>(&self, _: &'a [EspSuite]) -> &'a [EspSuite] {
        &[EspSuite::AES128_CBC_SHA256, EspSuite::AES256_CBC_SHA256]
    }

    fn can_hide_identity(&self) -> bool {
        false
    }

    fn echoes_r1_counter(&self) -> bool {
        false
    }

    /// Each I1 replaces its Diffie-Hellman key, each I2 restarts its ESP, and either can take seconds.
    fn slow_timeout(&self) -> Option<Duration> {
        Some(Duration::from_secs(4))
    }

    fn puzzle_prefix(&self, i: &[u8], initiator: Hit, responder: Hit) -> Vec<u8> {
        [i, &responder.octets(), &initiator.octets()].concat()
    }

    fn kij_forms(&self, kij: Secret) -> (Secret, Option<Secret>) {
        (Secret::new(without_leading_zeros(kij.expose())), None)
    }

    fn updates(&self) -> Updates {
        Updates::Bare
    }
}
