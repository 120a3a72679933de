//! Version 1's parameters (RFC 5201 §5.2), to and from those of version 2.

use alloc::vec;
use alloc::vec::Vec;

use crate::codec::packet::{Builder, Packet, PacketType, ParseError};
use crate::codec::param::{
    self, DhGroupList, DiffieHellman, EspInfo, HipCipherList, HitSuiteList, HostId, LocatorSet,
    ParamType, Parameter, Tlvs, TransportFormatList,
};
use crate::{DhGroup, DropReason, HipCipher, HitSuite};

/// I1 cannot say what it knows, so our R1 has the first, which all must. Groups 1 and 2 are broken.
pub(super) const GROUPS: [DhGroup; 2] = [DhGroup::MODP1536, DhGroup::MODP3072];

const R1_COUNTER: ParamType = ParamType(128);
const HIP_TRANSFORM: ParamType = ParamType(577);
/// The only HIP suite that we take: AES-CBC with HMAC-SHA1.
const AES_CBC_SHA1: [u8; 2] = [0, 1];
/// The flags and protocol of a key's DNS record. OpenHIP computes HMAC_2 with these, whatever came.
const RDATA_START: [u8; 3] = [0x02, 0x02, 0xff];
/// OpenHIP reads a greater one as negative, and then checks the address again and again.
const MAX_LOCATOR_LIFETIME: u32 = i32::MAX as u32;

/// These have the same number and meaning in both versions.
const SHARED: [ParamType; 20] = [
    ParamType::ESP_INFO,
    ParamType::LOCATOR_SET,
    ParamType::PUZZLE,
    ParamType::SOLUTION,
    ParamType::SEQ,
    ParamType::ACK,
    ParamType::DIFFIE_HELLMAN,
    ParamType::ENCRYPTED,
    ParamType::HOST_ID,
    ParamType::CERT,
    ParamType::NOTIFICATION,
    ParamType::ECHO_REQUEST_SIGNED,
    ParamType::ECHO_RESPONSE_SIGNED,
    ParamType::ESP_TRANSFORM,
    ParamType::HIP_MAC,
    ParamType::HIP_MAC_2,
    ParamType::HIP_SIGNATURE_2,
    ParamType::HIP_SIGNATURE,
    ParamType::ECHO_RESPONSE_UNSIGNED,
    ParamType::ECHO_REQUEST_UNSIGNED,
];

pub(super) fn translate(packet: &Packet<'_>) -> Result<Vec<u8>, DropReason> {
    let mut out = Builder::new(packet.kind(), packet.sender(), packet.receiver());
    for tlv in packet.tlvs() {
        let (kind, contents) = (tlv.kind(), tlv.contents());
        match kind {
            R1_COUNTER => _ = out.push_raw(ParamType::R1_COUNTER, contents),
            HIP_TRANSFORM => {
                let cipher =
                    |&id| if id == AES_CBC_SHA1 { HipCipher::AES128_CBC } else { HipCipher(0) };
                out.push(&HipCipherList(contents.as_chunks().0.iter().map(cipher).collect()));
            }
            _ if SHARED.contains(&kind) => {
                let contents = incoming(kind, contents).ok_or(ParseError::Invalid(kind))?;
                out.push_raw(kind, &contents);
                if (packet.kind(), kind) == (PacketType::R1, ParamType::DIFFIE_HELLMAN) {
                    out.push(&DhGroupList(vec![DhGroup(contents[0])]));
                }
            }
            _ if kind.is_critical() => return Err(DropReason::UnknownCritical(kind)),
            _ => {}
        }
    }
    // What version 2 negotiates, and version 1 takes for granted.
    let esp = TransportFormatList(vec![ParamType::ESP_TRANSFORM]);
    match packet.kind() {
        PacketType::I1 => out.push(&DhGroupList(vec![GROUPS[0]])),
        PacketType::R1 => out.push(&HitSuiteList((0..16).map(HitSuite).collect())).push(&esp),
        PacketType::I2 => out.push(&esp),
        _ => &mut out,
    };
    out.finish().map_err(|_| ParseError::Truncated.into())
}

pub(super) fn incoming(kind: ParamType, contents: &[u8]) -> Option<Vec<u8>> {
    match kind {
        ParamType::HOST_ID => {
            let (&[high, low, domain @ .., _, _, _, algorithm], rest) =
                contents.split_first_chunk::<8>()?;
            let key_len = u16::from_be_bytes([high, low]).checked_sub(4)?;
            Some([&key_len.to_be_bytes(), &domain, &[0, algorithm], rest].concat())
        }
        ParamType::HIP_SIGNATURE | ParamType::HIP_SIGNATURE_2 => Some([&[0], contents].concat()),
        ParamType::DIFFIE_HELLMAN => best_value(contents).map(<[u8]>::to_vec),
        _ => Some(contents.to_vec()),
    }
}

/// There may be two (§5.2.6).
fn best_value(contents: &[u8]) -> Option<&[u8]> {
    let &[_, high, low] = contents.first_chunk()?;
    let (first, second) =
        contents.split_at_checked(3 + usize::from(u16::from_be_bytes([high, low])))?;
    let strength = |value: &&[u8]| {
        DiffieHellman::read(value).and_then(|dh| GROUPS.iter().position(|&group| group == dh.group))
    };
    [second, first].into_iter().max_by_key(strength)
}

pub(super) fn outgoing(packet: PacketType, kind: ParamType, tlv: Vec<u8>) -> Option<Vec<u8>> {
    let contents = Tlvs::new(&tlv).next()?.ok()?.contents();
    let encode =
        |kind, parts: &[&[u8]]| Some(param::encode_with(kind, |out| out.extend(parts.concat())));
    match (packet, kind) {
        // OpenHIP knows no HOST_ID here, and begins a rekey at an ESP_INFO that changes nothing.
        (PacketType::UPDATE | PacketType::NOTIFY, ParamType::HOST_ID) => None,
        (_, ParamType::ESP_INFO) => {
            EspInfo::read(contents).is_some_and(|info| info.old_spi != info.new_spi).then_some(tlv)
        }
        (_, ParamType::LOCATOR_SET) => {
            let mut locators = LocatorSet::read(contents)?;
            for locator in &mut locators.0 {
                locator.lifetime = locator.lifetime.min(MAX_LOCATOR_LIFETIME);
            }
            Some(param::encode_with(kind, |out| locators.write(out)))
        }
        (_, ParamType::R1_COUNTER) => encode(R1_COUNTER, &[contents]),
        (_, ParamType::HIP_CIPHER) => encode(HIP_TRANSFORM, &[&AES_CBC_SHA1]),
        (_, ParamType::HOST_ID) => {
            let HostId { algorithm, key, .. } = HostId::read(contents)?;
            let len = u16::try_from(key.len() + 4).ok()?.to_be_bytes();
            encode(kind, &[&len, &[0, 0], &RDATA_START, &[algorithm.0 as u8], key])
        }
        (_, ParamType::HIP_SIGNATURE | ParamType::HIP_SIGNATURE_2) => {
            encode(kind, &[contents.get(1..)?])
        }
        _ => SHARED.contains(&kind).then_some(tlv),
    }
}
