//! The Responder's work on I2, which ends in R2 (RFC 7401 §6.9).

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::r1_pool::Solved;
use crate::codec::packet::{Packet, PacketType, ParseError};
use crate::codec::param::{
    self, DiffieHellman, EspChacha20, EspInfo, EspTransform, HipCipherList, HostId,
    NatTraversalMode, ParamType, Parameter, Solution, TransportFormatList,
};
use crate::crypto::{CryptoError, DhKey};
use crate::endpoint::challenges::Challenges;
use crate::endpoint::channel::{Channel, Echoes, HipKeys};

use crate::endpoint::Role;
use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::host::{Host, KemPolicy, MIN_SPI, push_kem_list};
use crate::endpoint::rtt::Rtt;
use crate::endpoint::server::RegistrationRequest;
use crate::endpoint::session::{Agreement, CachedR2, CandidateExchange, InitialKeys, Lifetime};
use crate::{DropReason, EspSuite, HipCipher, Keymat, NatMode, Path, Profile, Secret, Transport};

/// What an I2 asks for, as far as that can be checked without public-key work.
pub(crate) struct Proposal<'a> {
    cipher: HipCipher,
    esp_suite: EspSuite,
    esp_info: EspInfo,
    ice: Option<Box<CandidateExchange>>,
    registration: RegistrationRequest,
    dh: DiffieHellman<'a>,
    dh_key: Arc<dyn DhKey>,
    kem_policy: KemPolicy,
    has_old_offer: bool,
    rtt: Rtt,
}

impl<'a> Proposal<'a> {
    pub(crate) fn read(
        host: &mut Host,
        i2: &Packet<'a>,
        path: Path,
        solved: &Solved,
        kem_policy: KemPolicy,
    ) -> Result<Self, DropReason> {
        if let Some(kind) = i2.unknown_critical() {
            return Err(DropReason::UnknownCritical(kind));
        }
        i2.profile()
            .hash(host.crypto.provider(), i2.sender())
            .ok_or(DropReason::UnsupportedHitSuite)?;
        let (cipher, esp_suite) = check_choices(host, i2)?;
        let dh: DiffieHellman<'_> = i2.require()?;
        let groups = i2.profile().dh_groups(&host.config.dh_groups);
        let dh_key = solved.dh_key(dh.group).filter(|_| groups.contains(&dh.group));
        let esp_info: EspInfo = i2.require()?;
        if esp_info.old_spi != 0 || esp_info.new_spi < MIN_SPI {
            return Err(DropReason::BadEspInfo);
        }
        i2.require_tlv(ParamType::HIP_MAC)?;
        i2.require_tlv(ParamType::HIP_SIGNATURE)?;
        if let Some(host_id) = i2.get::<HostId<'_>>()? {
            i2.verify_sender(host.crypto.provider(), &host_id.into())?;
        }
        Ok(Self {
            cipher,
            esp_suite,
            esp_info,
            dh,
            dh_key: dh_key.ok_or(DropReason::NoCommonDhGroup)?.clone(),
            kem_policy,
            ice: (uses_ice(host, i2, path)? && CAN_TRAVERSE)
                .then(|| CandidateExchange::new(host, i2, path))
                .transpose()?,
            registration: RegistrationRequest::read(i2)?,
            has_old_offer: host.registry.has_changed_offer_since(solved.issued_at),
            rtt: Rtt::seed(solved.age(host.now)),
        })
    }

    /// The expensive part of I2: Diffie-Hellman, the MAC and two signatures. Changes no state.
    pub(crate) fn accept(
        self,
        host: &mut Host,
        i2: &Packet<'_>,
        path: Path,
    ) -> Result<(Agreement, u32, CachedR2), DropReason> {
        let Self {
            cipher,
            esp_suite,
            esp_info,
            mut ice,
            registration,
            dh,
            dh_key,
            kem_policy,
            has_old_offer,
            rtt,
        } = self;
        let (peer, own, profile) = (i2.sender(), i2.receiver(), i2.profile());
        let kij = dh_key.agree(dh.public_value).map_err(|_| DropReason::BadDhValue)?;
        let (kij, other_form) = profile.kij_forms(kij);
        let (keymat, keys) = prove_keys(host, i2, cipher, kij)
            .or_else(|reason| prove_keys(host, i2, cipher, other_form.ok_or(reason)?))?;
        let hidden = i2.has(ParamType::ENCRYPTED).then(|| keys.decrypt(i2)).transpose()?;
        let identity = match i2.get::<HostId<'_>>()? {
            Some(host_id) => host_id.into(),
            None => {
                let hidden = hidden.ok_or(ParseError::Missing(ParamType::HOST_ID))?;
                let tlv =
                    param::locate(&hidden, ParamType::HOST_ID).ok_or(DropReason::BadEncryption)?;
                let contents =
                    profile.incoming(ParamType::HOST_ID, tlv.contents()).unwrap_or_default();
                let identity =
                    HostId::read(&contents).ok_or(ParseError::Invalid(ParamType::HOST_ID))?.into();
                i2.verify_sender(host.crypto.provider(), &identity)?;
                identity
            }
        };
        i2.verify_signature(host.crypto.provider(), &identity)?;
        // Only now, since a forged I2 must not lead the operator to lift a pin.
        let kem = kem_policy.choose(i2, Role::Responder)?;

        let index = esp_info.keymat_index;
        if index < keys.end_index() || keymat.index_after_esp(index, esp_suite).is_none() {
            return Err(DropReason::BadEspInfo);
        }

        let channel = Channel { peer, identity, keys };
        let inbound_spi = host.free_spi(peer);
        let mut r2 = channel.start(host, PacketType::R2);
        r2.push(&EspInfo { keymat_index: index, old_spi: 0, new_spi: inbound_spi });
        // R1 may be a replay, so it is R2, under this exchange's MAC, that settles the KEM.
        if kem.is_some() {
            push_kem_list(&mut r2);
        }
        if CAN_TRAVERSE && let Some(ice) = &mut ice {
            ice.read_offer(host, &channel.keys, i2, path)?;
            ice.offer_relay_first(&mut r2);
            let locators = ice.offer(host, inbound_spi);
            channel.keys.encrypt(host, locators, &mut r2)?;
        }
        let mut grant = None;
        if ice.is_none() {
            registration.answer(host.now, &host.registry, (peer, path), &mut grant, &mut r2);
        }
        Echoes::requested_in(i2)?.answer_in(&mut r2);
        Challenges::posed_in(i2).answer_in(host, &mut r2);
        r2.mac_2(
            channel.keys.hash,
            channel.keys.sending(PacketType::R2),
            &host.crypto.host_id_tlv(profile),
        )?;
        let cached =
            CachedR2 { r2: host.crypto.sign(&mut r2)?, i2_fingerprint: fingerprint(host, i2) };

        host.export_secret(peer, own, keymat.kij());
        let agreement = Agreement {
            role: Role::Responder,
            channel,
            path,
            keys: InitialKeys {
                keymat,
                index,
                dh_group: dh.group,
                dh_key,
                peer_dh_value: dh.public_value.to_vec(),
                suite: esp_suite,
                lifetime: Lifetime::new(host),
                inbound_spi,
                kem,
            },
            ice,
            grant,
            has_old_offer,
            rtt,
        };
        Ok((agreement, esp_info.new_spi, cached))
    }
}

/// The keys that follow from `kij`, if the MAC of I2 is made with them.
fn prove_keys(
    host: &Host,
    i2: &Packet<'_>,
    cipher: HipCipher,
    kij: Secret,
) -> Result<(Keymat, HipKeys), DropReason> {
    let (Solution { i, j, .. }, hits) = (i2.require()?, [i2.receiver(), i2.sender()]);
    let hash = host.crypto.hash_in(i2.profile());
    let keymat = Keymat::new(hash, kij, i, j, hits).speaking(i2.profile());
    let cipher = host.crypto.provider().cipher(cipher).ok_or(CryptoError::Unsupported)?;
    let keys = HipKeys::draw(&keymat, hash, cipher, i2.receiver())?;
    i2.verify_mac(hash, keys.receiving(PacketType::I2))?;
    Ok((keymat, keys))
}

/// I2 must pick exactly one of each thing that R1 offered.
fn check_choices(host: &Host, i2: &Packet<'_>) -> Result<(HipCipher, EspSuite), DropReason> {
    fn only<T: Copy + PartialEq>(chosen: &[T], offered: &[T]) -> Option<T> {
        match *chosen {
            [choice] if offered.contains(&choice) => Some(choice),
            _ => None,
        }
    }
    if !i2.require::<TransportFormatList>()?.0.contains(&ParamType::ESP_TRANSFORM) {
        return Err(DropReason::NoCommonEspSuite);
    }
    let cipher =
        only(&i2.require::<HipCipherList>()?.0, i2.profile().hip_ciphers(&host.config.hip_ciphers))
            .ok_or(DropReason::NoCommonCipher)?;
    let standard =
        only(&i2.require::<EspTransform>()?.0, i2.profile().esp_suites(&host.config.esp_suites));
    let suite = match i2.get::<EspChacha20>()? {
        Some(_) => {
            let offer =
                host.config.chacha20.parameter().filter(|_| i2.profile() == Profile::default());
            standard.and(offer).map(|_| EspSuite::CHACHA20_POLY1305)
        }
        None => standard,
    };
    Ok((cipher, suite.ok_or(DropReason::NoCommonEspSuite)?))
}

/// An exchange through a relay has no other way to a path for data (RFC 9028 §4.7.2).
fn uses_ice(host: &Host, i2: &Packet<'_>, path: Path) -> Result<bool, DropReason> {
    // With a server of ours we must register, and such an association cannot.
    let is_offered = host.servers.uses_relay()
        && path.transport == Transport::Udp
        && host.servers.get(i2.sender()).is_none();
    match i2.get::<NatTraversalMode>()?.as_ref().map(|modes| &modes.0[..]) {
        Some([NatMode::ICE_HIP_UDP]) if is_offered => Ok(true),
        None | Some([NatMode::UDP_ENCAPSULATION]) if path.beyond.is_none() => Ok(false),
        _ => Err(DropReason::NoCommonNatMode),
    }
}

/// Skips the checksum, which follows the addresses, and what middleboxes add after the signature.
pub(crate) fn fingerprint(host: &Host, i2: &Packet<'_>) -> Vec<u8> {
    let tlvs = i2.tlvs().take_while(|tlv| tlv.kind() <= ParamType::HIP_SIGNATURE);
    host.crypto.hash().digest(&tlvs.map(|tlv| tlv.bytes()).collect::<Vec<_>>())
}
