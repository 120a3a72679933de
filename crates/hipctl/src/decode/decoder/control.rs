//! Verifies HIP packets.

use hip_crypto::DefaultProvider;
use hip_wire::codec::packet::{self, HEADER_LEN, Packet, PacketType, ParseError};
use hip_wire::codec::param::{HostId, ParamType, Parameter as _, Puzzle, Solution, Tlvs};
use hip_wire::{Compat, DropReason, Hit, HostIdentity, Profile};

use super::cache::{Cache, SeenPackets};
use super::esp::EspVerifier;
use super::exchange::{Exchange, Exchanges};
use super::flows::Captured;
use super::keylog::KeyLog;
use super::parameters;
use super::relayed::Registrations;
use super::report::{Body, Check, Hip, Parameter, Record, Transport, Verdict};

/// ENCRYPTED ends in at most a block of padding.
const MAX_PADDING: usize = 16;

#[derive(Default)]
pub(super) struct HipVerifier {
    /// For packets of version 2.
    profile: Profile,
    /// Only keys that hash to their HIT.
    identities: Cache<Hit, HostIdentity>,
    /// The whole parameter, from the host's last R1 that verified.
    r1_host_ids: Cache<Hit, Vec<u8>>,
    /// K, by the Responder and I.
    puzzles: Cache<(Hit, Vec<u8>), u8>,
    exchanges: Exchanges,
    registrations: Registrations,
    seen: SeenPackets,
}

impl HipVerifier {
    pub(super) fn new(compat: Option<Compat>) -> Self {
        Self {
            profile: Profile::of(compat.filter(|&compat| compat != Compat::Hipv1)),
            ..Self::default()
        }
    }

    pub(super) fn read(
        &mut self,
        captured: &Captured<'_>,
        keys: Option<&KeyLog>,
        sas: &mut EspVerifier,
    ) -> Record {
        let is_v1 = captured.bytes.get(3).is_some_and(|byte| byte >> 4 == 1);
        let profile = if is_v1 { Profile::of(Some(Compat::Hipv1)) } else { self.profile };
        let (mut hip, invalid) = dissect(captured.bytes, profile);
        let mut repeat_of = None;
        let checks = match (hip.version, Packet::parse(captured.bytes), captured.truncation) {
            (Some(1 | 2), Ok(wire), _) => {
                repeat_of = self.seen.repeat_of(signed_part(&wire), captured.envelope.frame);
                let translation = profile.translate(&wire);
                let packet = translation
                    .as_ref()
                    .map_err(|&reason| reason)
                    .and_then(|translation| Ok(wire.speaking(profile, translation.as_deref())?));
                let structure = match invalid {
                    Some(kind) => Check::failed("structure", ParseError::Invalid(kind)),
                    None => Check::of("structure", packet.map(drop)),
                };
                let mut checks = vec![structure, checksum(&wire, captured)];
                if let Ok(packet) = packet {
                    checks.extend(self.verify(&packet, captured, &mut hip.parameters, keys, sas));
                }
                checks
            }
            (Some(version), ..) if !(1..=2).contains(&version) => {
                vec![Check::unchecked(
                    "structure",
                    format!("HIP version {version} is not supported"),
                )]
            }
            (.., Some(truncation)) => vec![Check::unchecked("structure", truncation)],
            (_, parsed, None) => vec![Check::of("structure", parsed.map(drop))],
        };
        let record = Record::new(captured.envelope, captured.bytes.len(), Body::Hip(hip), checks);
        Record { repeat_of, ..record }
    }

    /// The checks that follow from the kind of packet.
    fn verify(
        &mut self,
        packet: &Packet<'_>,
        captured: &Captured<'_>,
        parameters: &mut Vec<Parameter>,
        keys: Option<&KeyLog>,
        sas: &mut EspVerifier,
    ) -> Vec<Check> {
        let (kind, source) = (packet.kind(), captured.envelope.source);
        if kind.name().is_none() {
            return vec![Check::unchecked("signature", "the type of packet is unknown")];
        }
        let mut checks = Vec::from_iter((kind == PacketType::I2).then(|| self.puzzle(packet)));
        let mut exchange = None;
        if ![PacketType::I1, PacketType::R1, PacketType::NOTIFY].contains(&kind) {
            let host_id = self.r1_host_ids.get(&packet.sender()).map(|bytes| &bytes[..]);
            let mac;
            (mac, exchange) = self.exchanges.verify_mac(packet, host_id, keys);
            checks.push(mac);
        }
        checks.extend(decrypt(packet, exchange.as_deref(), parameters));
        checks.extend(self.hit(packet, parameters));
        if kind != PacketType::I1 {
            checks.push(self.signature(packet));
        }

        if kind == PacketType::R1 && checks.iter().all(|check| check.result == Verdict::Passed) {
            self.note_r1(packet);
        }
        // Even a faulty I2 or R2 helps to read what follows, and it replaces no known SA.
        if kind != PacketType::UPDATE || checks.iter().all(|check| check.result != Verdict::Failed)
        {
            sas.learn(packet, exchange);
            self.registrations.learn(packet, source);
        }
        checks.extend(self.registrations.verify(packet, source, &mut self.exchanges, keys));
        checks
    }

    fn note_r1(&mut self, r1: &Packet<'_>) {
        if let Some(host_id) = r1.untranslated().tlvs().find(|tlv| tlv.kind() == ParamType::HOST_ID)
        {
            self.r1_host_ids.put(r1.sender(), host_id.bytes().to_vec());
        }
        if let Ok(Puzzle { difficulty, i, .. }) = r1.require() {
            self.puzzles.put((r1.sender(), i.to_vec()), difficulty);
        }
    }

    /// RFC 7401 §6.3.
    fn puzzle(&mut self, i2: &Packet<'_>) -> Check {
        let Solution { difficulty, i, j, .. } = match i2.require() {
            Ok(solution) => solution,
            Err(error) => return Check::failed("puzzle", error),
        };
        let (initiator, responder, profile) = (i2.sender(), i2.receiver(), i2.profile());
        let Some(hash) = profile.hash(&DefaultProvider, responder) else {
            return Check::unchecked(
                "puzzle",
                format!("HIT suite {} is not supported", responder.suite()),
            );
        };
        let solves = |first: Hit, second: Hit| {
            profile
                .is_solved(&hash.digest(&[&profile.puzzle_prefix(i, first, second), j]), difficulty)
        };
        let fault = match self.puzzles.get(&(responder, i.to_vec())) {
            Some(&asked) if asked != difficulty => {
                format!("K is {difficulty}, but R1 asked for {asked}")
            }
            _ if i.len() != profile.puzzle_len(hash) => {
                "I and J are not as long as the Responder's hash".into()
            }
            _ if solves(initiator, responder) => return Check::passed("puzzle"),
            // With a small K that would often be chance.
            _ if difficulty >= 8 && solves(responder, initiator) => {
                "the solution holds only with the HITs swapped".into()
            }
            _ => DropReason::BadSolution.to_string(),
        };
        Check::failed("puzzle", fault)
    }

    /// `None` for a packet that shows no HOST_ID.
    fn hit(&mut self, packet: &Packet<'_>, parameters: &[Parameter]) -> Option<Check> {
        let has = |kind: ParamType| parameters.iter().find(|parameter| parameter.kind == kind.0);
        let Some(host_id) = has(ParamType::HOST_ID) else {
            let missing = Check::failed("hit", ParseError::Missing(ParamType::HOST_ID));
            return match packet.kind() {
                PacketType::I2 if has(ParamType::ENCRYPTED).is_some() => {
                    Some(Check::unchecked("hit", "the HOST_ID is encrypted"))
                }
                PacketType::R1 | PacketType::I2 => Some(missing),
                _ => None,
            };
        };
        let contents = packet.profile().incoming(ParamType::HOST_ID, &host_id.contents.0)?;
        let identity = HostIdentity::from(HostId::read(&contents)?);
        let (algorithm, hash) =
            (identity.algorithm, packet.profile().hash(&DefaultProvider, packet.sender()));
        Some(match packet.verify_sender(&DefaultProvider, &identity) {
            Ok(()) => {
                self.identities.put(packet.sender(), identity);
                Check::passed("hit")
            }
            Err(DropReason::UnsupportedHitSuite) if hash.is_none() => {
                Check::unchecked("hit", format!("keys of algorithm {algorithm} are not supported"))
            }
            Err(_) => Check::failed("hit", DropReason::HitMismatch),
        })
    }

    fn signature(&mut self, packet: &Packet<'_>) -> Check {
        let (due, other) = match packet.profile().signature_type(packet.kind()) {
            due @ ParamType::HIP_SIGNATURE_2 => (due, ParamType::HIP_SIGNATURE),
            due => (due, ParamType::HIP_SIGNATURE_2),
        };
        match [due, other].map(|kind| packet.has(kind)) {
            [true, _] => {}
            [false, true] => {
                return Check::failed("signature", format!("{other} stands in place of {due}"));
            }
            [false, false] => return Check::failed("signature", format!("{due} is missing")),
        }
        let Some(identity) = self.identities.get(&packet.sender()) else {
            return Check::unchecked(
                "signature",
                "no HOST_ID that fits the sender's HIT has been seen",
            );
        };
        match packet.verify_signature(&DefaultProvider, identity) {
            Err(DropReason::UnsupportedHitSuite) => {
                Check::unchecked("signature", "the sender's kind or size of key is not supported")
            }
            outcome => Check::of("signature", outcome),
        }
    }
}

/// Reads what it can, even of a truncated or malformed packet. Also gives the first invalid parameter.
fn dissect(bytes: &[u8], profile: Profile) -> (Hip, Option<ParamType>) {
    let hit = |at: usize| Some(Hit::from_octets(*bytes.get(at..)?.first_chunk()?));
    let &[_, words, kind, version, ..] = bytes else { return (Hip::default(), None) };
    let (kind, version) = (PacketType(kind & 0x7f), version >> 4);
    let end = bytes.len().min((usize::from(words) + 1) * 8);
    let (mut parameters, mut invalid) = (Vec::new(), None);
    for tlv in Tlvs::new(bytes.get(HEADER_LEN..end).unwrap_or_default()).flatten() {
        let (kind, contents) = (tlv.kind(), tlv.contents());
        let explained = match version {
            1 | 2 => parameters::explain(profile, kind, contents),
            _ => Some(parameters::opaque(kind, contents)),
        };
        invalid = invalid.or(explained.is_none().then_some(kind));
        parameters.push(explained.unwrap_or_else(|| parameters::opaque(kind, contents)));
    }
    let (sender, receiver) = (hit(8), hit(24));
    let hip = Hip {
        version: Some(version),
        kind: Some(kind.0),
        name: kind.name(),
        sender,
        receiver,
        parameters,
    };
    (hip, invalid)
}

/// The part of a packet that no NAT, server or firewall changes.
fn signed_part<'a>(packet: &Packet<'a>) -> impl std::hash::Hash + use<'a> {
    let is_added = |kind| kind > ParamType::HIP_SIGNATURE || kind == ParamType::FROM_PORT;
    let tlvs = packet.tlvs().filter(|tlv| !is_added(tlv.kind())).map(|tlv| tlv.bytes());
    (packet.kind(), packet.sender(), packet.receiver(), tlvs.collect::<Vec<_>>())
}

fn checksum(packet: &Packet<'_>, Captured { envelope, .. }: &Captured<'_>) -> Check {
    let due = match envelope.transport {
        Transport::Raw => packet::checksum(envelope.source, envelope.destination, packet.bytes()),
        // RFC 9028 §5.1.
        Transport::Udp => 0,
    };
    match packet.checksum() {
        found if found == due => Check::passed("checksum"),
        found => Check::failed("checksum", format!("it is {found:#06x}, and should be {due:#06x}")),
    }
}

/// Lists the contents of ENCRYPTED after it. `None` for a packet without it.
fn decrypt(
    packet: &Packet<'_>,
    exchange: Option<&Exchange>,
    parameters: &mut Vec<Parameter>,
) -> Option<Check> {
    let at = parameters.iter().position(|parameter| parameter.kind == ParamType::ENCRYPTED.0)? + 1;
    let Some(plaintext) = exchange.and_then(|exchange| exchange.decrypt(packet)) else {
        return Some(Check::unchecked("encrypted", "the key is not known"));
    };
    let inner = plaintext.and_then(|plaintext| {
        let (mut rest, mut inner) = (plaintext.len(), Vec::new());
        for tlv in Tlvs::new(&plaintext).flatten() {
            rest -= tlv.bytes().len();
            if tlv.kind() == ParamType(0) {
                break;
            }
            let explained = parameters::explain(packet.profile(), tlv.kind(), tlv.contents())
                .ok_or("it holds an invalid parameter")?;
            inner.push(Parameter { encrypted: true, ..explained });
        }
        if rest > MAX_PADDING { Err("it does not decrypt to parameters") } else { Ok(inner) }
    });
    Some(Check::of("encrypted", inner.map(|inner| _ = parameters.splice(at..at, inner))))
}
