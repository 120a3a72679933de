//! The Initiator's work on R1 and R2 (RFC 7401 §6.8, §6.10).

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use crate::codec::packet::{Packet, PacketType, ParseError};
use crate::codec::param::{
    DhGroupList, DiffieHellman, EspChacha20, EspInfo, EspTransform, HipCipherList, HitSuiteList,
    HostId, LocatorSet, LocatorValue, NatTraversalMode, ParamType, Puzzle, RegInfo, RegLifetime,
    Solution, TransportFormatList,
};
use crate::crypto::{CryptoError, Hash};
use crate::endpoint::Role;
use crate::endpoint::challenges::Challenges;
use crate::endpoint::channel::{Channel, Echoes, HipKeys};
use crate::endpoint::config::{CAN_TRAVERSE, MAX_OFFERS};
use crate::endpoint::host::{Host, KemPolicy, MIN_SPI};
use crate::endpoint::rtt::Rtt;
use crate::endpoint::session::{
    Agreement, CandidateExchange, InitialKeys, Lifetime, read_locators,
};
use crate::network::is_locator;
use crate::{
    DhGroup, DropReason, EspSuite, HipCipher, Hit, HostIdentity, Instant, Keymat, NatMode, Path,
    Profile, Transport,
};

/// About a millisecond of hashing on a desktop, so that a hard puzzle holds up nothing else.
const TRIES_PER_SLICE: u32 = 2048;
const SOLVE_MARGIN: Duration = Duration::from_secs(3);
const MAX_EARLY_CHECKS: usize = 8;

/// A verified R1, what we chose from it, and the search for its puzzle's solution.
pub(crate) struct Offer {
    peer: Hit,
    profile: Profile,
    identity: HostIdentity,
    /// HIP_MAC_2 covers the parameter byte for byte.
    host_id_tlv: Vec<u8>,
    path: Path,
    hash: &'static dyn Hash,
    choices: Choices,
    kem_policy: KemPolicy,
    /// What R1 says. R2 has the last word.
    expects_kem: bool,
    ice: Option<Box<CandidateExchange>>,
    services: Option<RegInfo>,
    peer_dh_value: Vec<u8>,
    r1_counter: Option<Vec<u8>>,
    echoes: Echoes,
    challenges: Challenges,
    difficulty: u8,
    opaque: [u8; 2],
    i: Vec<u8>,
    j: Vec<u8>,
    expires: Instant,
}

struct Choices {
    dh_group: DhGroup,
    cipher: HipCipher,
    esp_suite: EspSuite,
    chacha20: Option<EspChacha20>,
    nat_mode: Option<NatMode>,
}

/// What an Initiator holds between I2 and R2.
pub(crate) struct SentI2 {
    pub(crate) agreement: Agreement,
    host_id_tlv: Vec<u8>,
    kem_policy: KemPolicy,
    /// If so, the inbound SPI is only reserved.
    expects_kem: bool,
    pub(crate) packet: Vec<u8>,
    /// Connectivity checks that came directly, ahead of a relayed R2.
    pub(crate) early_checks: Vec<(Path, Vec<u8>)>,
}

/// Checks that an R1 was signed by the HIT that it claims. It may still be a replay.
pub(crate) fn authenticate_r1(host: &Host, r1: &Packet<'_>) -> Result<HostIdentity, DropReason> {
    let identity = r1.require::<HostId<'_>>()?.into();
    r1.verify_sender(host.crypto.provider(), &identity)?;
    r1.verify_signature(host.crypto.provider(), &identity)?;
    Ok(identity)
}

/// I2 goes to a preferred locator in R1, which needs no check (RFC 8047 §4.2.8).
fn preferred_path(host: &Host, r1: &Packet<'_>, arrival: Path) -> Result<Option<Path>, DropReason> {
    let offered = r1.get::<LocatorSet<'_>>()?.map_or_else(Vec::new, |set| set.0);
    let preferred = offered.iter().find(|entry| entry.preferred && entry.traffic_type == 0);
    // RFC 9028 §4.7.2.
    if let Some(LocatorValue::Transport(_, candidate)) = preferred.map(|entry| entry.value) {
        let remote = candidate.address;
        let is_usable = remote.port() != 0 && is_locator(remote.ip());
        let path = (arrival.transport == Transport::Udp && is_usable).then_some(remote);
        return Ok(path.and_then(|remote| host.network.path_to(Transport::Udp, remote)));
    }
    let entries = read_locators(r1)?.map_or_else(Vec::new, |set| set.0);
    let preferred = entries
        .iter()
        .find(|entry| entry.preferred && entry.traffic_type == 0)
        .and_then(|entry| entry.value.address());
    let remote = preferred
        .filter(|&address| address != arrival.remote.ip())
        .map(|address| (address, arrival.remote.port()).into());
    Ok(remote.and_then(|remote| host.network.path_to(arrival.transport, remote)))
}

impl Offer {
    pub(crate) fn new(
        host: &mut Host,
        r1: &Packet<'_>,
        identity: HostIdentity,
        path: Path,
        kem_policy: KemPolicy,
    ) -> Result<Self, DropReason> {
        let (peer, profile) = (r1.sender(), r1.profile());
        let hash =
            profile.hash(host.crypto.provider(), peer).ok_or(DropReason::UnsupportedHitSuite)?;
        if !r1.require::<HitSuiteList>()?.0.contains(&host.crypto.hit().suite()) {
            return Err(DropReason::UnsupportedHitSuite);
        }
        let choices = Choices::from_r1(host, r1, path)?;
        let uses_ice = CAN_TRAVERSE && choices.nat_mode == Some(NatMode::ICE_HIP_UDP);
        let puzzle: Puzzle<'_> = r1.require()?;
        if puzzle.i.len() != profile.puzzle_len(hash) {
            return Err(ParseError::Invalid(ParamType::PUZZLE).into());
        }
        if puzzle.difficulty > host.config.max_puzzle_difficulty {
            return Err(DropReason::PuzzleTooHard(puzzle.difficulty));
        }
        // 2^(v - 32) seconds, kept between one second and about a minute.
        let lifetime = Duration::from_secs(1 << (puzzle.lifetime.clamp(32, 38) - 32));
        Ok(Self {
            peer,
            profile,
            identity,
            host_id_tlv: r1.untranslated().require_tlv(ParamType::HOST_ID)?.1.bytes().to_vec(),
            path: if uses_ice { path } else { preferred_path(host, r1, path)?.unwrap_or(path) },
            ice: uses_ice.then(|| CandidateExchange::new(host, r1, path)).transpose()?,
            services: r1.get()?,
            hash,
            choices,
            kem_policy,
            expects_kem: kem_policy.choose(r1, Role::Initiator)?.is_some(),
            peer_dh_value: r1.require::<DiffieHellman<'_>>()?.public_value.to_vec(),
            r1_counter: r1.locate(ParamType::R1_COUNTER)?.map(|(_, tlv)| tlv.contents().to_vec()),
            echoes: Echoes::requested_in(r1)?,
            challenges: Challenges::posed_in(r1),
            difficulty: puzzle.difficulty,
            opaque: puzzle.opaque,
            i: puzzle.i.to_vec(),
            j: host.crypto.random_vec(puzzle.i.len()),
            expires: host.now + lifetime,
        })
    }

    pub(crate) fn identity(&self) -> &HostIdentity {
        &self.identity
    }

    pub(crate) fn path(&self) -> Path {
        self.path
    }

    pub(crate) fn is_expired(&self, now: Instant) -> bool {
        self.expires <= now
    }

    pub(crate) fn is_harder_than(&self, r1: &Packet<'_>) -> bool {
        r1.require::<Puzzle<'_>>().is_ok_and(|puzzle| puzzle.difficulty < self.difficulty)
    }

    /// Works on the puzzle for one slice, and returns whether it is solved.
    pub(crate) fn solve_some(&mut self, host: &Host) -> bool {
        let Self { profile, hash, difficulty, .. } = *self;
        let prefix = profile.puzzle_prefix(&self.i, host.crypto.hit_in(profile), self.peer);
        if !hash.solve_puzzle(&prefix, &mut self.j, difficulty, TRIES_PER_SLICE) {
            return false;
        }
        // With little time left, a solution that may do is better than none.
        let has_time = self.expires - host.now > SOLVE_MARGIN;
        let most = if has_time { host.config.max_puzzle_difficulty } else { 0 };
        let digest = hash.digest(&[&prefix, &self.j]);
        let is_sure = profile.is_sure_solution(&digest, difficulty, most);
        if !is_sure {
            // The search goes on from a J that it has not met.
            self.j.copy_from_slice(&digest[..self.i.len()]);
        }
        is_sure
    }

    /// Makes the I2 for a solved puzzle, and installs classical inbound keys: data may overtake R2.
    pub(crate) fn into_i2(mut self, host: &mut Host) -> Result<SentI2, DropReason> {
        let Self { peer, profile, hash, .. } = self;
        let own = host.crypto.hit_in(profile);
        let Choices { dh_group, cipher: cipher_id, esp_suite: standard_suite, chacha20, nat_mode } =
            self.choices;
        let esp_suite = chacha20.map_or(standard_suite, |_| EspSuite::CHACHA20_POLY1305);
        let (dh_key, kij) = host.crypto.agree_anew(profile, dh_group, &self.peer_dh_value)?;
        let keymat = Keymat::new(hash, kij, &self.i, &self.j, [own, peer]).speaking(profile);
        let cipher = host.crypto.provider().cipher(cipher_id).ok_or(CryptoError::Unsupported)?;
        let keys = HipKeys::draw(&keymat, hash, cipher, own)?;
        let (keymat_index, inbound_spi) = (keys.end_index(), host.free_spi(peer));

        let mut i2 = host.crypto.start(profile, PacketType::I2, peer);
        i2.push(&EspInfo { keymat_index, old_spi: 0, new_spi: inbound_spi })
            .push(&Solution {
                difficulty: self.difficulty,
                opaque: self.opaque,
                i: &self.i,
                j: &self.j,
            })
            .push(&DiffieHellman { group: dh_group, public_value: dh_key.public_value() })
            .push(&HipCipherList(vec![cipher_id]))
            .push(&TransportFormatList(vec![ParamType::ESP_TRANSFORM]))
            .push(&EspTransform(vec![standard_suite]));
        if let Some(choice) = chacha20 {
            i2.push(&choice);
        }
        // Whatever R1 says, since that may be an old one.
        self.kem_policy.offer_in(&mut i2);
        if let Some(counter) = &self.r1_counter {
            i2.push_raw(ParamType::R1_COUNTER, counter);
        }
        if let Some(mode) = nat_mode {
            i2.push(&NatTraversalMode(vec![mode]));
        }
        let mut hidden = Vec::new();
        if CAN_TRAVERSE && let Some(ice) = &mut self.ice {
            ice.offer_relay_first(i2.push(&ice.pacing_parameter()));
            hidden = ice.offer(host, inbound_spi);
        }
        if host.config.encrypt_identity && profile.can_hide_identity() {
            hidden.extend(host.crypto.host_id_tlv(profile));
        } else {
            i2.push(&host.crypto.host_id(profile));
        }
        if !hidden.is_empty() {
            keys.encrypt(host, hidden, &mut i2)?;
        }
        if let Some(server) = host.servers.get_mut(peer) {
            let nothing = RegInfo {
                min_lifetime: RegLifetime::ZERO,
                max_lifetime: RegLifetime::ZERO,
                types: Vec::new(),
            };
            server.set_offer(Some(self.services.unwrap_or(nothing)));
            if server.is_on_offer() {
                i2.push(&server.request());
            }
        }
        self.echoes.answer_in(&mut i2);
        self.challenges.answer_in(host, &mut i2);
        let channel = Channel { peer, identity: self.identity, keys };
        let packet = channel.seal(host, &mut i2)?;

        host.export_secret(own, peer, keymat.kij());

        let lifetime = Lifetime::new(host);
        if self.expects_kem {
            host.spis.insert(inbound_spi, peer);
        } else {
            let keys = keymat.draw_esp(keymat_index, esp_suite, peer, inbound_spi)?;
            host.install_inbound(peer, lifetime.limit(keys));
        }
        let agreement = Agreement {
            role: Role::Initiator,
            channel,
            path: self.path,
            keys: InitialKeys {
                keymat,
                index: keymat_index,
                dh_group,
                dh_key: dh_key.into(),
                peer_dh_value: self.peer_dh_value,
                suite: esp_suite,
                lifetime,
                inbound_spi,
                kem: None,
            },
            ice: self.ice,
            grant: None,
            has_old_offer: false,
            rtt: Rtt::default(),
        };
        Ok(SentI2 {
            agreement,
            host_id_tlv: self.host_id_tlv,
            kem_policy: self.kem_policy,
            expects_kem: self.expects_kem,
            packet,
            early_checks: Vec::new(),
        })
    }
}

impl Choices {
    fn from_r1(host: &Host, r1: &Packet<'_>, path: Path) -> Result<Self, DropReason> {
        fn first_common<T: Copy + PartialEq>(theirs: &[T], limit: usize, ours: &[T]) -> Option<T> {
            theirs.iter().take(limit).copied().find(|id| ours.contains(id))
        }
        let (config, profile) = (&host.config, r1.profile());
        // I1 is unsigned, so only the signed list shows what the group should have been (§4.1.7).
        let dh_group = first_common(
            &r1.require::<DhGroupList>()?.0,
            usize::MAX,
            profile.dh_groups(&config.dh_groups),
        )
        .ok_or(DropReason::NoCommonDhGroup)?;
        if r1.require::<DiffieHellman<'_>>()?.group != dh_group {
            return Err(DropReason::Downgrade);
        }
        if !r1.require::<TransportFormatList>()?.0.contains(&ParamType::ESP_TRANSFORM) {
            return Err(DropReason::NoCommonEspSuite);
        }
        let usable: &[NatMode] = if r1.has(ParamType::RELAY_TO) {
            CAN_TRAVERSE.then_some(&[NatMode::ICE_HIP_UDP]).ok_or(DropReason::NoCommonNatMode)?
        } else if !CAN_TRAVERSE
            || path.transport == Transport::Raw
            || host.servers.get(r1.sender()).is_some()
            // The peer may be our client, which can register only in this mode.
            || (host.config.serves() && !host.servers.uses_relay())
        {
            &[NatMode::UDP_ENCAPSULATION]
        } else {
            &[NatMode::ICE_HIP_UDP, NatMode::UDP_ENCAPSULATION]
        };
        let nat_mode = r1.get()?.map(|NatTraversalMode(modes)| {
            let wants_ice =
                host.servers.uses_relay().then(|| first_common(&modes, MAX_OFFERS, &usable[..1]));
            wants_ice
                .flatten()
                .or(first_common(&modes, MAX_OFFERS, usable))
                .ok_or(DropReason::NoCommonNatMode)
        });
        let offer = r1.get::<EspChacha20>()?;
        let is_wanted =
            |own: &EspChacha20| offer.is_some_and(|offer| offer.is_preferred || own.is_preferred);
        Ok(Self {
            dh_group,
            cipher: first_common(
                &r1.require::<HipCipherList>()?.0,
                MAX_OFFERS,
                profile.hip_ciphers(&config.hip_ciphers),
            )
            .ok_or(DropReason::NoCommonCipher)?,
            esp_suite: first_common(
                &r1.require::<EspTransform>()?.0,
                usize::MAX,
                profile.esp_suites(&config.esp_suites),
            )
            .ok_or(DropReason::NoCommonEspSuite)?,
            chacha20: config
                .chacha20
                .parameter()
                .filter(|own| is_wanted(own) && profile == Profile::default()),
            nat_mode: nat_mode.transpose()?,
        })
    }
}

impl SentI2 {
    /// Whether this R1 has the Diffie-Hellman value of the one that the I2 answers.
    pub(crate) fn answers_r1_like(&self, r1: &Packet<'_>) -> bool {
        let value = &self.agreement.keys.peer_dh_value;
        r1.require::<DiffieHellman<'_>>().is_ok_and(|dh| dh.public_value == value)
    }

    /// Keeps an UPDATE for the session that R2 will begin, and returns whether it is for that one.
    pub(crate) fn keep_early_check(&mut self, update: &Packet<'_>, path: Path) -> bool {
        let is_early =
            self.agreement.ice.is_some() && self.agreement.channel.verify_mac(update).is_ok();
        if is_early && self.early_checks.len() < MAX_EARLY_CHECKS {
            self.early_checks.push((path, update.bytes().to_vec()));
        }
        is_early
    }

    /// Verifies R2, and returns the SPI on which the peer receives.
    pub(crate) fn accept_r2(
        &mut self,
        host: &mut Host,
        r2: &Packet<'_>,
        present_policy: KemPolicy,
    ) -> Result<u32, DropReason> {
        let Agreement { channel: Channel { peer, identity, keys }, keys: esp, ice, path, .. } =
            &mut self.agreement;
        r2.verify_mac_2(keys.hash, keys.receiving(PacketType::R2), &self.host_id_tlv)?;
        r2.verify_signature(host.crypto.provider(), identity)?;
        let info: EspInfo = r2.require()?;
        let index = info.keymat_index.max(esp.index);
        if info.old_spi != 0
            || info.new_spi < MIN_SPI
            || esp.keymat.index_after_esp(index, esp.suite).is_none()
        {
            return Err(DropReason::BadEspInfo);
        }
        let kem = self.kem_policy.choose(r2, Role::Initiator)?;
        // The settings may have become stricter since I2.
        present_policy.choose(r2, Role::Initiator)?;
        if CAN_TRAVERSE && let Some(ice) = ice {
            ice.read_offer(host, keys, r2, *path)?;
        }
        if kem.is_some() {
            if !self.expects_kem {
                host.remove_inbound(esp.inbound_spi);
                host.spis.insert(esp.inbound_spi, *peer);
            }
        } else if index != esp.index || self.expects_kem {
            let keys = esp.keymat.draw_esp(index, esp.suite, *peer, esp.inbound_spi)?;
            let keys = esp.lifetime.limit(keys);
            host.remove_inbound(esp.inbound_spi);
            host.install_inbound(*peer, keys);
        }
        (esp.index, esp.kem) = (index, kem);
        Ok(info.new_spi)
    }
}
