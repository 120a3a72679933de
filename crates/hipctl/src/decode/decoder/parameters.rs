//! Describes each parameter in words.

use std::fmt::Display;
use std::net::Ipv6Addr;

use hip_config::text::Printable;
use hip_wire::Profile;
use hip_wire::codec::param::{self, LocatorValue, ParamType};

use super::report::{Hex, Parameter};
use super::text::count;

/// Longer contents are shown only in part; the JSON has them whole.
const MAX_SHOWN_BYTES: usize = 16;

/// Without interpretation, as for another version of the protocol.
pub(super) fn opaque(kind: ParamType, contents: &[u8]) -> Parameter {
    Parameter {
        kind: kind.0,
        name: kind.name(),
        encrypted: false,
        contents: Hex(contents.to_vec()),
        description: bytes(contents),
    }
}

/// `None` if the contents are invalid.
pub(super) fn explain(profile: Profile, kind: ParamType, contents: &[u8]) -> Option<Parameter> {
    let (name, description) = match (profile.version(), kind.0) {
        (1, 128) => (Some("R1_COUNTER"), describe(ParamType::R1_COUNTER, contents)?),
        (1, 577) => (Some("HIP_TRANSFORM"), list(contents.as_chunks().0.iter().map(suite_of_v1))),
        (1, 4095) => (kind.name(), list(contents.get(2..)?.as_chunks().0.iter().map(suite_of_v1))),
        _ => (kind.name(), describe(kind, &profile.incoming(kind, contents)?)?),
    };
    Some(Parameter { name, description, ..opaque(kind, contents) })
}

/// RFC 5201 §5.2.7.
fn suite_of_v1(id: &[u8; 2]) -> String {
    let names =
        ["aes128-cbc-sha1", "3des-sha1", "3des-md5", "blowfish-sha1", "null-sha1", "null-md5"];
    let id = usize::from(u16::from_be_bytes(*id));
    names.get(id.wrapping_sub(1)).map_or(id.to_string(), |&name| name.into())
}

fn describe(kind: ParamType, contents: &[u8]) -> Option<String> {
    use param::*;

    Some(match kind {
        ParamType::ESP_INFO => {
            let EspInfo { keymat_index, old_spi, new_spi } = EspInfo::read(contents)?;
            format!("old SPI {old_spi:#010x}, new SPI {new_spi:#010x}, KEYMAT index {keymat_index}")
        }
        ParamType::R1_COUNTER => R1Counter::read(contents)?.0.to_string(),
        ParamType::LOCATOR_SET => join(LocatorSet::read(contents)?.0.iter().map(locator), "; "),
        ParamType::PUZZLE => {
            let Puzzle { difficulty, lifetime, i, .. } = Puzzle::read(contents)?;
            format!("K {difficulty}, lifetime 2^{} s, I {}", i16::from(lifetime) - 32, bytes(i))
        }
        ParamType::SOLUTION => {
            let Solution { difficulty, i, j, .. } = Solution::read(contents)?;
            format!("K {difficulty}, I {}, J {}", bytes(i), bytes(j))
        }
        ParamType::CHALLENGE_REQUEST => challenge(ChallengeRequest::read(contents)?),
        ParamType::CHALLENGE_RESPONSE => challenge(ChallengeResponse::read(contents)?.request),
        ParamType::SEQ => Seq::read(contents)?.0.to_string(),
        ParamType::ACK => list(Ack::read(contents)?.0),
        ParamType::DH_GROUP_LIST => list(DhGroupList::read(contents)?.0),
        ParamType::DIFFIE_HELLMAN => {
            let DiffieHellman { group, public_value } = DiffieHellman::read(contents)?;
            format!("{group}, {}", bytes(public_value))
        }
        ParamType::HIP_CIPHER => list(HipCipherList::read(contents)?.0),
        ParamType::NAT_TRAVERSAL_MODE => list(NatTraversalMode::read(contents)?.0),
        ParamType::TRANSACTION_PACING => format!("{} ms", TransactionPacing::read(contents)?.0),
        ParamType::ENCRYPTED => bytes(Encrypted::read(contents)?.0),
        ParamType::HOST_ID => host_id(HostId::read(contents)?),
        ParamType::HIT_SUITE_LIST => list(HitSuiteList::read(contents)?.0),
        ParamType::CERT => {
            let Cert { group, count, id, format, certificate } = Cert::read(contents)?;
            format!("{id} of {count} in group {group}, format {format}, {}", bytes(certificate))
        }
        ParamType::NOTIFICATION => match Notification::read(contents)? {
            Notification { kind, data: [] } => kind.to_string(),
            Notification { kind, data } => format!("{kind}, {}", bytes(data)),
        },
        ParamType::REG_INFO => {
            let RegInfo { min_lifetime, max_lifetime, types } = RegInfo::read(contents)?;
            format!("{} for {} to {}", list(types), seconds(min_lifetime), seconds(max_lifetime))
        }
        ParamType::REG_REQUEST | ParamType::REG_RESPONSE => {
            let RegRequest(lifetime, types) = RegRequest::read(contents)?;
            format!("{} for {}", list(types), seconds(lifetime))
        }
        ParamType::REG_FAILED => {
            let RegFailed(failure, types) = RegFailed::read(contents)?;
            format!("{}: {failure}", list(types))
        }
        ParamType::REG_FROM
        | ParamType::RELAY_FROM
        | ParamType::RELAY_TO
        | ParamType::RELAYED_ADDRESS
        | ParamType::MAPPED_ADDRESS => RegFrom::read(contents)?.0.to_string(),
        ParamType::TRANSPORT_FORMAT_LIST => list(TransportFormatList::read(contents)?.0),
        ParamType::ESP_TRANSFORM => list(EspTransform::read(contents)?.0),
        ParamType::PEER_PERMISSION => {
            join(PeerPermission::read(contents)?.0.iter().map(permission), "; ")
        }
        ParamType::CANDIDATE_PRIORITY => CandidatePriority::read(contents)?.0.to_string(),
        ParamType::NOMINATE => Nominate::read(contents).map(|Nominate| "this path".into())?,
        ParamType::HIP_SIGNATURE | ParamType::HIP_SIGNATURE_2 => {
            let Signature { algorithm, signature } = Signature::read(contents)?;
            format!("{algorithm}, {}", bytes(signature))
        }
        ParamType::FROM => RvsFrom::read(contents)?.0.to_string(),
        ParamType::VIA_RVS => list(ViaRvs::read(contents)?.0),
        _ if kind.name().is_none() && kind.is_critical() => {
            format!("critical, {}", bytes(contents))
        }
        _ => private(kind, contents).unwrap_or_else(|| bytes(contents)),
    })
}

/// Another stack may use these types for other things, so no contents are invalid.
fn private(kind: ParamType, contents: &[u8]) -> Option<String> {
    use param::Parameter as _;

    match (kind, contents) {
        (ParamType::FROM_PORT, &[high, low]) => Some(u16::from_be_bytes([high, low]).to_string()),
        (ParamType::ESP_CHACHA20, [_, _, _, flags]) => {
            Some(if flags & 1 == 1 { "preferred" } else { "accepted" }.into())
        }
        (ParamType::DUMMY_AFTER, _) => {
            Some(format!("{} ms", u32::from_be_bytes(contents.try_into().ok()?)))
        }
        (ParamType::RELAY_FIRST, [0, 0, 0, 0]) => Some("data may take this path".into()),
        (ParamType::KEM_LIST, _) => Some(list(param::KemList::read(contents)?.0)),
        (ParamType::KEM_ROUND, _) => Some(param::KemRound::read(contents)?.0.to_string()),
        (ParamType::KEM_SHARE, _) => Some(match param::KemShare::read(contents)? {
            param::KemShare { round, data: [], .. } => format!("round {round}, a request"),
            param::KemShare { round, offset, data } => {
                format!("round {round}, {} from offset {offset}", bytes(data))
            }
        }),
        (ParamType::INNER_REQUEST | ParamType::INNER_GRANT, _) => {
            let (addresses, []) = contents.as_chunks::<16>() else { return None };
            Some(list(addresses.iter().map(|&octets| Ipv6Addr::from(octets).to_canonical())))
        }
        _ => None,
    }
}

fn host_id(param::HostId { algorithm, key, domain_type, domain }: param::HostId<'_>) -> String {
    let key = format!("{algorithm}, {}", bytes(key));
    if domain.is_empty() {
        return key;
    }
    // Some stacks write an FQDN as plain text.
    let name = (domain_type == 1).then(|| dotted(domain)).flatten().unwrap_or(domain.to_vec());
    format!("{key}, claims the name {}", Printable(&String::from_utf8_lossy(&name)))
}

fn dotted(mut name: &[u8]) -> Option<Vec<u8>> {
    let mut labels = Vec::new();
    while let Some(&len @ 1..) = name.split_off_first() {
        labels.push(name.split_off(..usize::from(len)).filter(|_| len < 64)?);
    }
    name.is_empty().then(|| labels.join(&b'.'))
}

fn locator(locator: &param::Locator<'_>) -> String {
    let value = match locator.value {
        LocatorValue::Address(address) => address.to_string(),
        LocatorValue::Esp(spi, address) => format!("{address}, SPI {spi:#010x}"),
        LocatorValue::Transport(spi, param::Candidate { address, kind, priority }) => {
            format!("{address}, {kind}, priority {priority}, SPI {spi:#010x}")
        }
        LocatorValue::Other(kind, contents) => format!("type {kind}, {}", bytes(contents)),
        _ => "another type".into(),
    };
    let lifetime = match locator.lifetime {
        u32::MAX => String::new(),
        seconds => format!(", for {seconds} s"),
    };
    format!("{value}{lifetime}{}", if locator.preferred { ", preferred" } else { "" })
}

fn permission(permission: &param::Permission) -> String {
    let param::Permission { relayed, peer, outbound_spi, inbound_spi } = permission;
    format!("{peer} at {relayed}, SPI {outbound_spi:#010x} out and {inbound_spi:#010x} in")
}

fn challenge(request: param::ChallengeRequest<'_>) -> String {
    format!("K {}, {}", request.difficulty, bytes(request.opaque))
}

fn seconds(lifetime: param::RegLifetime) -> String {
    format!("{} s", lifetime.duration().as_secs())
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    join(items, ", ")
}

fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(separator) }
}

fn bytes(contents: &[u8]) -> String {
    match contents.len() {
        0 => "empty".into(),
        1..=MAX_SHOWN_BYTES => hex::encode(contents),
        len => format!("{}... ({})", hex::encode(&contents[..8]), count(len as u64, "byte")),
    }
}
