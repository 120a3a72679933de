//! The Responder's half of the base exchange (RFC 7401 §6.7, §6.9).

use alloc::vec::Vec;

use super::challenges::Challenges;
use super::channel::{Channel, HipKeys};
use super::host::{Host, MIN_SPI};
use super::r1_pool::Solved;
use super::session::{Agreement, Candidates, Ice, Petition, Session};
use super::{Endpoint, Event, Role, notify};
use crate::crypto::CryptoError;
use crate::packet::{Packet, PacketType};
use crate::param::{
    self, DhGroupList, DiffieHellman, EspChacha20, EspInfo, EspTransform, HipCipherList, HostId,
    NatTraversalMode, ParamType, Solution, TransportFormatList,
};
use crate::{DropReason, EspSuite, HipCipher, Keymat, NatMode, Path, Transport};

/// The R2 that answered an I2, kept in case that I2 comes again.
pub(super) struct CachedR2 {
    i2_fingerprint: Vec<u8>,
    r2: Vec<u8>,
}

impl Endpoint {
    pub(super) fn handle_i1(&mut self, i1: &Packet<'_>, path: Path) -> Result<(), DropReason> {
        let initiator = i1.sender();
        let DhGroupList(offered) = i1.require()?;
        // When both hosts begin, the greater HIT becomes the Responder (§6.7).
        if self.host.hit < initiator
            && self.associations.get(&initiator).is_some_and(|a| a.dial.has_fresh_i1())
        {
            return Err(DropReason::Crossing);
        }
        let groups = &self.host.config.dh_groups;
        let group =
            groups.iter().copied().find(|group| offered.contains(group)).unwrap_or(groups[0]);
        let r1 = self.r1_pool.issue(&mut self.host, initiator, path, group)?;
        self.host.send(initiator, path, &r1);
        Ok(())
    }

    pub(super) fn handle_i2(&mut self, i2: &Packet<'_>, path: Path) -> Result<(), DropReason> {
        let peer = i2.sender();
        self.r1_pool.expire(&mut self.host);
        let solved = self.r1_pool.verify(&self.host, i2, path)?;
        let association = self.associations.get(&peer);

        // Keys are never installed twice: that would repeat ESP's nonces.
        if solved.serial <= association.map_or(self.forgotten_serial, |a| a.spent_serial) {
            let cached = association.and_then(|a| a.session.as_ref()?.cached_r2.as_ref());
            if let Some(cached) =
                cached.filter(|cached| cached.i2_fingerprint == fingerprint(&self.host, i2))
            {
                self.host.send(peer, path, &cached.r2);
            }
            return Err(DropReason::Replayed);
        }
        if self.host.hit < peer && association.is_some_and(|a| a.dial.awaits_r2()) {
            return Err(DropReason::Crossing);
        }

        let mut admitted = self.admit(peer);
        if admitted.is_ok() && association.is_some() {
            admitted = self
                .with_association(peer, |association, host| association.admit_takeover(host, path));
        }
        let accepted = admitted.and_then(|()| accept(&mut self.host, i2, path, &solved));
        let (agreement, peer_spi, cached_r2) = accepted.inspect_err(|&reason| {
            self.host.emit(Event::Refused { peer, path, reason });
            notify::report_refusal(&mut self.host, i2, path, reason);
        })?;

        let r2 = cached_r2.r2.clone();
        self.with_association(peer, |association, host| {
            let session = Session::open(host, agreement, peer_spi, Some(cached_r2))?;
            // The inbound keys must be in place before R2 invites data.
            association.establish(host, session, i2, Some(&r2));
            Ok(())
        })
    }
}

/// The dear part of I2: Diffie-Hellman, the MAC and two signatures. Changes no state.
fn accept(
    host: &mut Host,
    i2: &Packet<'_>,
    path: Path,
    solved: &Solved,
) -> Result<(Agreement, u32, CachedR2), DropReason> {
    let peer = i2.sender();
    if let Some(kind) = i2.unknown_critical() {
        return Err(DropReason::UnknownCritical(kind));
    }
    host.provider.hash(peer.suite()).ok_or(DropReason::UnsupportedHitSuite)?;
    let (cipher, esp_suite) = check_choices(host, i2)?;
    let mut ice = uses_ice(host, i2, path)?.then(|| Ice::new(host, i2, path)).transpose()?;
    let petition = Petition::read(i2)?;
    let esp_info: EspInfo = i2.require()?;
    let solution: Solution<'_> = i2.require()?;
    let dh: DiffieHellman<'_> = i2.require()?;
    let dh_key = solved.dh_key(dh.group).filter(|_| host.config.dh_groups.contains(&dh.group));
    let dh_key = dh_key.ok_or(DropReason::NoCommonDhGroup)?.clone();

    let kij = dh_key.agree(dh.public_value).map_err(|_| DropReason::BadDhValue)?;
    let keymat = Keymat::new(host.hash, kij, solution.i, solution.j, [host.hit, peer]);
    let cipher = host.provider.cipher(cipher).ok_or(CryptoError::Unsupported)?;
    let keys = HipKeys::draw(&keymat, host.hash, cipher, (host.hit, peer))?;
    i2.verify_mac(host.hash, keys.receive_mac.expose())?;
    let identity = match i2.get::<HostId<'_>>()? {
        Some(host_id) => host_id.into(),
        None => {
            param::find::<HostId<'_>>(&keys.decrypt(i2)?)?.ok_or(DropReason::BadEncryption)?.into()
        }
    };
    i2.verify_sender(&*host.provider, &identity)?;
    i2.verify_signature(&*host.provider, &identity)?;

    let index = esp_info.keymat_index;
    let fits = index >= keys.end_index() && keymat.index_after_esp(index, esp_suite).is_some();
    if !fits || esp_info.old_spi != 0 || esp_info.new_spi < MIN_SPI {
        return Err(DropReason::BadEspInfo);
    }

    let channel = Channel { peer, identity, keys };
    let inbound_spi = host.free_spi(peer);
    let mut r2 = channel.start(host, PacketType::R2);
    r2.push(&EspInfo { keymat_index: index, old_spi: 0, new_spi: inbound_spi });
    if let Some(ice) = &mut ice {
        ice.learn(Candidates::decrypt(&channel.keys, i2, path)?, i2, path);
        let locators = ice.offer(host, inbound_spi);
        channel.keys.encrypt(host, locators, &mut r2)?;
    }
    let mut grant = None;
    if ice.is_none() {
        petition.answer(host, (peer, path), &mut grant, &mut r2);
    }
    Challenges::posed_in(i2).answer_in(host, &mut r2);
    r2.mac_2(host.hash, channel.keys.send_mac.expose(), &param::encode(&host.host_id()))?;
    let cached = CachedR2 { r2: host.sign(&mut r2)?, i2_fingerprint: fingerprint(host, i2) };

    host.export_secret(peer, host.hit, keymat.kij());
    let agreement = Agreement {
        role: Role::Responder,
        channel,
        path,
        keymat,
        keymat_index: index,
        dh_group: dh.group,
        dh_key,
        peer_dh_value: dh.public_value.to_vec(),
        esp_suite,
        inbound_spi,
        ice,
        grant,
    };
    Ok((agreement, esp_info.new_spi, cached))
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
    let cipher = only(&i2.require::<HipCipherList>()?.0, &host.config.hip_ciphers)
        .ok_or(DropReason::NoCommonCipher)?;
    let suite = match i2.get::<EspChacha20>()? {
        Some(_) => host.config.chacha20.parameter().map(|_| EspSuite::CHACHA20_POLY1305),
        None => only(&i2.require::<EspTransform>()?.0, &host.config.esp_suites),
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

/// Skips the checksum, which follows the addresses, and the challenges, which differ in each copy.
fn fingerprint(host: &Host, i2: &Packet<'_>) -> Vec<u8> {
    let tlvs = i2.tlvs().filter(|tlv| tlv.kind() != ParamType::CHALLENGE_REQUEST);
    host.hash.digest(&tlvs.map(|tlv| tlv.bytes()).collect::<Vec<_>>())
}
