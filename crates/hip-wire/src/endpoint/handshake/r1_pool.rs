//! Presigned R1s and their puzzles: all that a Responder keeps before a valid I2.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::codec::packet::{Packet, PacketType, RECEIVER_FIELD};
use crate::codec::param::{
    DhGroupList, DiffieHellman, EspTransform, HipCipherList, HitSuiteList, I1Nonce,
    NatTraversalMode, ParamType, Puzzle, R1Counter, Solution, TransportFormatList, as_ipv6,
};
use crate::crypto::DhKey;
use crate::endpoint::config::KEM_SUPPORT;
use crate::endpoint::host::{Host, push_kem_list};
use crate::endpoint::session::PACING;
use crate::table::SmallTable;
use crate::time::earliest;
use crate::{DhGroup, DropReason, Error, Hit, HitSuite, Instant, NatMode, Profile, Transport};

/// How long a generation is handed out, from its first use.
const GENERATION_LIFETIME: Duration = Duration::from_secs(120);
/// 2^(37 - 32) = 32 seconds.
const PUZZLE_LIFETIME_FIELD: u8 = 37;
/// How long a replaced generation still takes I2s: a puzzle's lifetime, and retransmissions.
const GRACE: Duration = Duration::from_secs(40);
/// Easy puzzles must not be saved up for a flood. An Initiator repeats its I2 for 6 s.
const EASY_PUZZLE_LIFETIME: Duration = Duration::from_secs(8);
/// The unit of Opaque, which is fine enough to time a round trip and spans a generation.
const TICK_MILLIS: u32 = 2;
const MAX_RETIRED: usize = 4;
/// So that a bad I2, which anyone on the path can make, does not spoil the puzzle at once.
const TRIES_PER_PUZZLE: u8 = 3;
const MAX_FAILED_PUZZLES: usize = 4096;

pub(crate) struct R1Pool {
    current: Generation,
    /// Those that still take I2s, the oldest first.
    retired: Vec<Generation>,
    /// How often each puzzle has led to public-key work that failed, by its serial number.
    failures: SmallTable<u64, u8>,
    /// Puzzles up to this one count as used up, since their failures are forgotten.
    exhausted_serial: u64,
}

/// One puzzle secret, one Diffie-Hellman key for each group, and the R1s made from them.
struct Generation {
    counter: u64,
    secret: Zeroizing<[u8; 32]>,
    keys: Vec<(DhGroup, Arc<dyn DhKey>)>,
    templates: Vec<Template>,
    first_used: Instant,
    /// `None` until first used: what nobody has seen need not be replaced, so an idle host sleeps.
    expires: Option<Instant>,
}

/// What sets one signed R1 of a generation apart from the others.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Variant {
    pub(crate) profile: Profile,
    pub(crate) group: DhGroup,
    pub(crate) transport: Transport,
    pub(crate) difficulty: u8,
    pub(crate) offers_kem: bool,
}

struct Template {
    variant: Variant,
    bytes: Vec<u8>,
    opaque_offset: usize,
}

/// What the MAC in a puzzle's I covers.
struct PuzzleInputs {
    profile: Profile,
    serial: u64,
    nonce: I1Nonce,
    difficulty: u8,
    /// The ticks since the generation's first use.
    opaque: [u8; 2],
    initiator: Hit,
    source: IpAddr,
}

/// Proof that an I2 solves a live puzzle of ours.
pub(crate) struct Solved {
    /// Counts up with each R1, so it tells an old I2 from a new one.
    pub(crate) serial: u64,
    pub(crate) difficulty: u8,
    pub(crate) issued_at: Instant,
    keys: Vec<(DhGroup, Arc<dyn DhKey>)>,
}

impl Solved {
    /// The round trip from R1 to I2, and the time that the solution took.
    pub(crate) fn age(&self, now: Instant) -> Duration {
        now - self.issued_at
    }

    pub(crate) fn dh_key(&self, group: DhGroup) -> Option<&Arc<dyn DhKey>> {
        key_of(&self.keys, group)
    }
}

impl R1Pool {
    pub(crate) fn new(host: &mut Host) -> Result<Self, Error> {
        let mut current = Generation::new(host, 1);
        current.presign_preferred(host)?;
        Ok(Self { current, retired: Vec::new(), failures: SmallTable::new(), exhausted_serial: 0 })
    }

    /// The R1 for one Initiator. Only the first use of a variant in a generation costs a signature.
    pub(crate) fn issue(
        &mut self,
        host: &mut Host,
        (initiator, source): (Hit, IpAddr),
        nonce: I1Nonce,
        variant: Variant,
    ) -> Result<Vec<u8>, Error> {
        self.expire(host);
        let generation = &mut self.current;
        if generation.expires.is_none() {
            (generation.first_used, generation.expires) =
                (host.now, Some(host.now + GENERATION_LIFETIME));
        }

        let age = (host.now - generation.first_used).as_millis() as u32;
        let opaque = ((age / TICK_MILLIS) as u16).to_be_bytes();
        let (serial, Variant { profile, difficulty, .. }) =
            (host.defence.next_puzzle_serial(), variant);
        let i = generation.challenge(
            host,
            &PuzzleInputs { profile, serial, nonce, difficulty, opaque, initiator, source },
        );
        let template = generation.template(host, variant)?;
        let mut r1 = template.bytes.clone();
        r1[RECEIVER_FIELD].copy_from_slice(&initiator.octets());
        let (opaque_field, i_field) = r1[template.opaque_offset..].split_at_mut(opaque.len());
        opaque_field.copy_from_slice(&opaque);
        i_field[..i.len()].copy_from_slice(&i);
        Ok(r1)
    }

    /// Checks an I2's puzzle, at the cost of one HMAC and one hash.
    pub(crate) fn verify(
        &self,
        host: &Host,
        i2: &Packet<'_>,
        source: IpAddr,
    ) -> Result<Solved, DropReason> {
        let (profile, initiator) = (i2.profile(), i2.sender());
        let counter = profile.echoes_r1_counter().then(|| i2.require::<R1Counter>()).transpose()?;
        let Solution { difficulty, opaque, i, j } = i2.require()?;
        let serial =
            profile.serial_in(i, host.defence.puzzle_serial()).ok_or(DropReason::StalePuzzle)?;
        let nonce = I1Nonce::repeated_in(i).unwrap_or_default();
        let inputs = PuzzleInputs { profile, serial, nonce, difficulty, opaque, initiator, source };
        let is_ours = |generation: &&Generation| {
            counter.is_none_or(|counter| counter.0 == generation.counter)
                && generation.challenge(host, &inputs).ct_eq(i).into()
        };
        let mut generations = self.retired.iter().chain([&self.current]);
        let generation = generations.find(is_ours).ok_or(DropReason::StalePuzzle)?;
        let prefix = profile.puzzle_prefix(i, initiator, i2.receiver());
        if !profile.is_solved(&host.crypto.hash_in(profile).digest(&[&prefix, j]), difficulty) {
            return Err(DropReason::BadSolution);
        }
        let age = u32::from(u16::from_be_bytes(opaque)) * TICK_MILLIS;
        let issued_at = generation.first_used + Duration::from_millis(age.into());
        Ok(Solved { serial, difficulty, issued_at, keys: generation.keys.clone() })
    }

    /// Whether a solved puzzle still counts, now that we ask for `difficulty`.
    pub(crate) fn is_acceptable(&self, now: Instant, solved: &Solved, difficulty: u8) -> bool {
        (solved.difficulty >= difficulty || solved.age(now) <= EASY_PUZZLE_LIFETIME)
            && solved.serial > self.exhausted_serial
            && self.failures.get(&solved.serial).is_none_or(|&count| count < TRIES_PER_PUZZLE)
    }

    pub(crate) fn note_failure(&mut self, host: &Host, solved: &Solved) {
        *self.failures.entry(solved.serial).or_default() += 1;
        if self.failures.len() > host.config.table_len(MAX_FAILED_PUZZLES)
            && let Some(oldest) = self.failures.keys().next().copied()
        {
            self.failures.remove(&oldest);
            self.exhausted_serial = oldest;
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        earliest(self.retired.iter().chain([&self.current]).map(|generation| generation.expires))
    }

    pub(crate) fn expire(&mut self, host: &mut Host) {
        if let Some(expired) = self.current.expires.filter(|&at| at <= host.now) {
            self.rotate(host, expired);
        }
        self.retired.retain(|old| old.expires > Some(host.now));
        if self.retired.is_empty() && self.current.expires.is_none() {
            self.failures.clear();
        }
    }

    /// Starts a new generation. Puzzles that were handed out until `at` stay good for a while.
    pub(crate) fn rotate(&mut self, host: &mut Host, at: Instant) {
        let mut next = Generation::new(host, self.current.counter + 1);
        // A signer that fails now is tried again at the next I1, which reports the error.
        next.presign_preferred(host).ok();
        let old = core::mem::replace(&mut self.current, next);
        if old.expires.is_some() {
            self.retired.drain(..self.retired.len().saturating_sub(MAX_RETIRED - 1));
            self.retired.push(Generation { expires: Some(at + GRACE), templates: vec![], ..old });
        }
    }
}

impl Generation {
    fn new(host: &mut Host, counter: u64) -> Self {
        Self {
            counter,
            secret: Zeroizing::new(host.crypto.random_array()),
            keys: Vec::new(),
            templates: Vec::new(),
            first_used: Instant::ZERO,
            expires: None,
        }
    }

    /// The puzzle's I: the serial number, the nonce, and a MAC over the inputs and the generation.
    fn challenge(&self, host: &Host, inputs: &PuzzleInputs) -> Vec<u8> {
        let open = [&inputs.serial.to_be_bytes()[..], &inputs.nonce.0].concat();
        let mut i = host.crypto.hash().hmac(
            &*self.secret,
            &[
                &open,
                &self.counter.to_be_bytes(),
                &[inputs.difficulty],
                &inputs.opaque,
                &inputs.initiator.octets(),
                &as_ipv6(inputs.source),
            ],
        );
        i[..open.len()].copy_from_slice(&open);
        inputs.profile.shorten_i(i)
    }

    fn presign_preferred(&mut self, host: &mut Host) -> Result<(), Error> {
        let (group, difficulty) =
            (host.config.dh_groups[0], host.defence.difficulty(&host.config, host.now));
        let profile = Profile::default();
        let offers_kem = host.kem_policy(Hit::NULL, profile, None).offers();
        for transport in [Transport::Udp, Transport::Raw] {
            self.template(host, Variant { profile, group, transport, difficulty, offers_kem })?;
        }
        Ok(())
    }

    fn template(&mut self, host: &mut Host, variant: Variant) -> Result<&Template, Error> {
        let position = match self.templates.iter().position(|known| known.variant == variant) {
            Some(position) => position,
            None => {
                let template = self.presign(host, variant)?;
                self.templates.push(template);
                self.templates.len() - 1
            }
        };
        Ok(&self.templates[position])
    }

    fn presign(&mut self, host: &mut Host, variant: Variant) -> Result<Template, Error> {
        let Variant { profile, group, transport, difficulty, offers_kem } = variant;
        let key = match key_of(&self.keys, group) {
            Some(key) => key.clone(),
            None => {
                let key: Arc<dyn DhKey> = host.crypto.generate_dh(group)?.into();
                self.keys.push((group, key.clone()));
                key
            }
        };
        let suites =
            (1..16).map(HitSuite).filter(|&suite| host.crypto.provider().hash(suite).is_some());
        let blank = vec![0; profile.puzzle_len(host.crypto.hash())];
        let mut r1 = host.crypto.start(profile, PacketType::R1, Hit::NULL);
        r1.push(&R1Counter(self.counter))
            .push(&Puzzle {
                difficulty,
                lifetime: PUZZLE_LIFETIME_FIELD,
                opaque: [0; 2],
                i: &blank,
            })
            .push(&DhGroupList(profile.groups_in_r1(&host.config.dh_groups, group)))
            .push(&DiffieHellman { group, public_value: key.public_value() })
            .push(&HipCipherList(profile.hip_ciphers(&host.config.hip_ciphers).to_vec()))
            .push(&host.crypto.host_id(profile))
            .push(&HitSuiteList(suites.collect()))
            .push(&TransportFormatList(vec![ParamType::ESP_TRANSFORM]))
            .push(&EspTransform(profile.esp_suites(&host.config.esp_suites).to_vec()));
        if transport == Transport::Udp && host.servers.uses_relay() {
            r1.push(&NatTraversalMode(vec![NatMode::ICE_HIP_UDP, NatMode::UDP_ENCAPSULATION]))
                .push(&PACING);
        } else if transport == Transport::Udp {
            r1.push(&NatTraversalMode(vec![NatMode::UDP_ENCAPSULATION]));
        }
        if let Some(offer) = host.config.chacha20.parameter() {
            r1.push(&offer);
        }
        if KEM_SUPPORT.is_some() && offers_kem {
            push_kem_list(&mut r1);
        }
        if host.config.serves() {
            r1.push(&host.registry.offer());
        }
        let bytes = host.crypto.presign(&mut r1)?;
        // Type, length, K and lifetime come before Opaque and I.
        let opaque_offset = r1.offset_of(ParamType::PUZZLE) + 6;
        Ok(Template { variant, bytes, opaque_offset })
    }
}

fn key_of(keys: &[(DhGroup, Arc<dyn DhKey>)], group: DhGroup) -> Option<&Arc<dyn DhKey>> {
    keys.iter().find(|(id, _)| *id == group).map(|(_, key)| key)
}
