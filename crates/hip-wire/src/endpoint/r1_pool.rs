//! Presigned R1s and their puzzles: all that a Responder keeps before a valid I2.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::host::Host;
use super::registry::Registry;
use super::session::PACING;
use crate::crypto::{DhKey, ends_in_zero_bits};
use crate::packet::{Builder, Packet, PacketType, RECEIVER_FIELD};
use crate::param::{
    DhGroupList, DiffieHellman, EspTransform, HipCipherList, HitSuiteList, NatTraversalMode,
    ParamType, Puzzle, R1Counter, Solution, TransportFormatList, as_ipv6,
};
use crate::time::{earliest, is_due};
use crate::{DhGroup, DropReason, Error, Hit, HitSuite, Instant, NatMode, Path, Transport};

/// How long a generation is handed out, from its first use.
const GENERATION_LIFETIME: Duration = Duration::from_secs(120);
/// 2^(37 - 32) = 32 seconds.
const PUZZLE_LIFETIME_FIELD: u8 = 37;
/// How long a replaced generation still takes I2s: a puzzle's lifetime, and retransmissions.
const GRACE: Duration = Duration::from_secs(40);
const SERIAL_LEN: usize = 8;

pub(super) struct R1Pool {
    current: Generation,
    previous: Option<Generation>,
}

/// One puzzle secret, one Diffie-Hellman key for each group, and the R1s made from them.
struct Generation {
    counter: u64,
    difficulty: u8,
    secret: Zeroizing<[u8; 32]>,
    keys: Vec<(DhGroup, Arc<dyn DhKey>)>,
    templates: Vec<Template>,
    /// `None` until first used: what nobody has seen need not be replaced, so an idle host sleeps.
    expires: Option<Instant>,
}

struct Template {
    group: DhGroup,
    transport: Transport,
    bytes: Vec<u8>,
    i_offset: usize,
}

/// Proof that an I2 solves a live puzzle of ours.
pub(super) struct Solved {
    /// Counts up with each R1, so it tells an old I2 from a new one.
    pub(super) serial: u64,
    keys: Vec<(DhGroup, Arc<dyn DhKey>)>,
}

impl Solved {
    pub(super) fn dh_key(&self, group: DhGroup) -> Option<&Arc<dyn DhKey>> {
        key_of(&self.keys, group)
    }
}

impl R1Pool {
    pub(super) fn new(host: &mut Host) -> Result<Self, Error> {
        let mut current = Generation::new(host, 1);
        current.presign_preferred(host)?;
        Ok(Self { current, previous: None })
    }

    /// The R1 for one Initiator. Only the first use of a group in a generation costs a signature.
    pub(super) fn issue(
        &mut self,
        host: &mut Host,
        initiator: Hit,
        path: Path,
        group: DhGroup,
    ) -> Result<Vec<u8>, Error> {
        self.expire(host);
        let generation = &mut self.current;
        generation.expires.get_or_insert(host.now + GENERATION_LIFETIME);
        host.puzzle_serial = host.puzzle_serial.wrapping_add(1);
        let i = generation.challenge(host, host.puzzle_serial, initiator, path.origin().ip());
        let template = generation.template(host, group, path.transport)?;
        let mut r1 = template.bytes.clone();
        r1[RECEIVER_FIELD].copy_from_slice(&initiator.octets());
        r1[template.i_offset..][..i.len()].copy_from_slice(&i);
        Ok(r1)
    }

    /// Checks an I2's puzzle, at the cost of one HMAC and one hash.
    pub(super) fn verify(
        &self,
        host: &Host,
        i2: &Packet<'_>,
        path: Path,
    ) -> Result<Solved, DropReason> {
        let R1Counter(counter) = i2.require()?;
        let solution: Solution<'_> = i2.require()?;
        let generation = [Some(&self.current), self.previous.as_ref()]
            .into_iter()
            .flatten()
            .find(|generation| generation.counter == counter)
            .ok_or(DropReason::StalePuzzle)?;
        let serial = u64::from_be_bytes(*solution.i.first_chunk().ok_or(DropReason::StalePuzzle)?);
        let expected = generation.challenge(host, serial, i2.sender(), path.origin().ip());
        if !bool::from(expected.ct_eq(solution.i)) {
            return Err(DropReason::StalePuzzle);
        }
        let digest =
            host.hash.digest(&[solution.i, &i2.sender().octets(), &host.hit.octets(), solution.j]);
        if solution.difficulty != generation.difficulty
            || !ends_in_zero_bits(&digest, generation.difficulty)
        {
            return Err(DropReason::BadSolution);
        }
        Ok(Solved { serial, keys: generation.keys.clone() })
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        earliest([self.current.expires, self.previous.as_ref().and_then(|old| old.expires)])
    }

    pub(super) fn expire(&mut self, host: &mut Host) {
        if let Some(expired) = self.current.expires.filter(|&at| at <= host.now) {
            self.rotate(host, expired);
        }
        self.previous.take_if(|old| is_due(old.expires, host.now));
    }

    /// Starts a new generation. Puzzles that were handed out until `at` stay good for a while.
    pub(super) fn rotate(&mut self, host: &mut Host, at: Instant) {
        let mut next = Generation::new(host, self.current.counter + 1);
        // A signer that fails now is tried again at the next I1, which reports the error.
        next.presign_preferred(host).ok();
        let mut old = core::mem::replace(&mut self.current, next);
        if old.expires.is_some() {
            old.expires = Some(at + GRACE);
            old.templates = Vec::new();
            self.previous = Some(old);
        }
    }
}

impl Generation {
    fn new(host: &mut Host, counter: u64) -> Self {
        Self {
            counter,
            difficulty: host.config.puzzle_difficulty,
            secret: Zeroizing::new(host.random_array()),
            keys: Vec::new(),
            templates: Vec::new(),
            expires: None,
        }
    }

    /// The puzzle's I: a serial number, then a MAC that binds it to K, the Initiator and its address.
    fn challenge(&self, host: &Host, serial: u64, initiator: Hit, source: IpAddr) -> Vec<u8> {
        let serial = serial.to_be_bytes();
        let mut i = host.hash.hmac(
            &*self.secret,
            &[&serial, &[self.difficulty], &initiator.octets(), &as_ipv6(source)],
        );
        i[..SERIAL_LEN].copy_from_slice(&serial);
        i
    }

    fn presign_preferred(&mut self, host: &mut Host) -> Result<(), Error> {
        for transport in [Transport::Udp, Transport::Raw] {
            self.template(host, host.config.dh_groups[0], transport)?;
        }
        Ok(())
    }

    fn template(
        &mut self,
        host: &mut Host,
        group: DhGroup,
        transport: Transport,
    ) -> Result<&Template, Error> {
        let position =
            self.templates.iter().position(|t| (t.group, t.transport) == (group, transport));
        let position = match position {
            Some(position) => position,
            None => {
                let template = self.presign(host, group, transport)?;
                self.templates.push(template);
                self.templates.len() - 1
            }
        };
        Ok(&self.templates[position])
    }

    fn presign(
        &mut self,
        host: &mut Host,
        group: DhGroup,
        transport: Transport,
    ) -> Result<Template, Error> {
        let key = match key_of(&self.keys, group) {
            Some(key) => key.clone(),
            None => {
                let key: Arc<dyn DhKey> = host.generate_dh(group)?.into();
                self.keys.push((group, key.clone()));
                key
            }
        };
        let suites = (1..16).map(HitSuite).filter(|&suite| host.provider.hash(suite).is_some());
        let blank = vec![0; host.hash.output_len()];
        let mut r1 = Builder::new(PacketType::R1, host.hit, Hit::NULL);
        r1.push(&R1Counter(self.counter))
            .push(&Puzzle {
                difficulty: self.difficulty,
                lifetime: PUZZLE_LIFETIME_FIELD,
                opaque: [0; 2],
                i: &blank,
            })
            .push(&DhGroupList(host.config.dh_groups.clone()))
            .push(&DiffieHellman { group, public_value: key.public_value() })
            .push(&HipCipherList(host.config.hip_ciphers.clone()))
            .push(&host.host_id())
            .push(&HitSuiteList(suites.collect()))
            .push(&TransportFormatList(vec![ParamType::ESP_TRANSFORM]))
            .push(&EspTransform(host.config.esp_suites.clone()));
        if transport == Transport::Udp && host.servers.uses_relay() {
            r1.push(&NatTraversalMode(vec![NatMode::ICE_HIP_UDP, NatMode::UDP_ENCAPSULATION]))
                .push(&PACING);
        } else if transport == Transport::Udp {
            r1.push(&NatTraversalMode(vec![NatMode::UDP_ENCAPSULATION]));
        }
        if let Some(offer) = host.config.chacha20.parameter() {
            r1.push(&offer);
        }
        if !host.config.serve.is_empty() {
            r1.push(&Registry::offer(&host.config));
        }
        let bytes = r1.presign(&*host.signer, &mut *host.random)?.finish()?;
        // Type, length, K, lifetime and Opaque come before I.
        let i_offset = r1.offset_of(ParamType::PUZZLE) + 8;
        Ok(Template { group, transport, bytes, i_offset })
    }
}

fn key_of(keys: &[(DhGroup, Arc<dyn DhKey>)], group: DhGroup) -> Option<&Arc<dyn DhKey>> {
    keys.iter().find(|(id, _)| *id == group).map(|(_, key)| key)
}
