//! The ESP keys of a session, and their replacement (RFC 7402 §6.8 to §6.10).

mod hybrid;
mod kem;
mod lifetime;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use subtle::ConstantTimeEq;

use self::hybrid::KemResult;
use self::kem::KemRounds;
pub(crate) use self::kem::{MAX_DEFERRED_ACKS, PieceId, SMALL_PIECE_LEN};
pub(crate) use self::lifetime::Lifetime;
use crate::codec::packet::{Builder, Packet};
use crate::codec::param::{DiffieHellman, EspInfo};
use crate::crypto::DhKey;
use crate::endpoint::host::{Host, KemChoice, MIN_SPI};
use crate::endpoint::rtt::Rtt;
use crate::endpoint::{Config, Event, Received, Role};
use crate::{DhGroup, DropReason, Error, EspSuite, Hit, Instant, Keymat, Profile, SaKeys, Updates};

/// How long old inbound keys stay once the new carry traffic, for packets that were overtaken.
const OVERLAP: Duration = Duration::from_secs(2);
/// How long we wait for the peer's half once ours is acknowledged. It may have to move meanwhile.
const STALL_LIMIT: Duration = Duration::from_secs(20);
const MAX_RETIRED: usize = 4;

/// What the base exchange has agreed for ESP.
pub(crate) struct InitialKeys {
    pub(crate) keymat: Keymat,
    /// Where in `keymat` the first ESP keys begin.
    pub(crate) index: u16,
    pub(crate) dh_group: DhGroup,
    pub(crate) dh_key: Arc<dyn DhKey>,
    pub(crate) peer_dh_value: Vec<u8>,
    pub(crate) suite: EspSuite,
    pub(crate) lifetime: Lifetime,
    pub(crate) inbound_spi: u32,
    pub(crate) kem: Option<KemChoice>,
}

/// Where new keys come from.
struct KeySource {
    keymat: Keymat,
    /// The first byte of `keymat` that has not been drawn.
    next_index: u16,
    dh_group: DhGroup,
    /// Each side's latest value stands in when only the other sends a new one.
    dh_key: Arc<dyn DhKey>,
    peer_dh_value: Vec<u8>,
}

impl KeySource {
    fn new_key(&self, host: &mut Host, peer_value: Option<&[u8]>) -> Result<Box<dyn DhKey>, Error> {
        let (profile, peer_value) =
            (self.keymat.profile(), peer_value.unwrap_or(&self.peer_dh_value));
        // Choosing a key costs an agreement, and a bad value of the peer's is reported later.
        let chosen = (profile != Profile::default())
            .then(|| host.crypto.agree_anew(profile, self.dh_group, peer_value));
        match chosen {
            Some(Ok((key, _))) => Ok(key),
            _ => Ok(host.crypto.generate_dh(self.dh_group)?),
        }
    }
}

pub(crate) struct Keys {
    role: Role,
    peer: Hit,
    source: KeySource,
    /// `None` if the keys are classical.
    kem: Option<KemRounds>,
    /// Where in KEYMAT the first ESP keys begin.
    first_index: u16,
    suite: EspSuite,
    inbound_spi: u32,
    outbound_spi: u32,
    /// Replaced inbound SPIs, oldest first, and when each goes.
    retired: Vec<(u32, Instant)>,
    /// The latest outbound SPIs before this one, which a late UPDATE may still offer.
    past_outbound: [u32; MAX_RETIRED],
    lifetime: Lifetime,
    /// How far, in 2048ths, ahead of the limit we rekey, so that both hosts seldom start at once.
    earliness: u8,
    sent: u64,
    received: u64,
    rekey: Option<Box<Rekey>>,
    /// A rekey with Diffie-Hellman was asked for while one without was under way.
    dh_wanted: bool,
    /// Our Diffie-Hellman key has met two of the peer's. A third could bring back the first Kij.
    dh_key_is_spent: bool,
}

struct Rekey {
    offer: EspInfo,
    dh_key: Option<Box<dyn DhKey>>,
    /// The Initiator's, from the round of the KEM that came before.
    kem_result: Option<KemResult>,
    /// Once our UPDATE is acknowledged: until when we wait for the peer's ESP_INFO.
    acknowledged: Option<Instant>,
    /// Present once both ESP_INFOs are known.
    agreed: Option<Agreed>,
}

struct Agreed {
    outbound: SaKeys,
    lifetime: Lifetime,
    renewed: Option<Keymat>,
    next_index: u16,
    peer_dh_value: Option<Vec<u8>>,
}

impl Keys {
    /// Also returns the outbound SA. A Responder's inbound SA is installed here. With a KEM, both come later.
    pub(crate) fn new(
        host: &mut Host,
        role: Role,
        peer: Hit,
        initial: InitialKeys,
        outbound_spi: u32,
    ) -> Result<(Self, Option<SaKeys>), DropReason> {
        let InitialKeys {
            keymat,
            index,
            dh_group,
            dh_key,
            peer_dh_value,
            suite,
            lifetime,
            inbound_spi,
            kem,
        } = initial;
        let next_index = keymat.index_after_esp(index, suite).ok_or(DropReason::BadEspInfo)?;
        let own = host.crypto.hit_in(keymat.profile());
        let kem = kem.map(|choice| KemRounds::new(host, role, choice)).transpose();
        let kem = kem.inspect_err(|_| host.remove_inbound(inbound_spi))?;
        let mut outbound = None;
        if kem.is_some() {
            host.spis.insert(inbound_spi, peer);
        } else {
            let [sending, receiving] =
                keymat.draw_esp_both(index, suite, own, [outbound_spi, inbound_spi])?;
            outbound = Some(lifetime.limit(sending));
            if role == Role::Responder {
                host.install_inbound(peer, lifetime.limit(receiving));
            }
        }
        let [earliness] = host.crypto.random_array();
        let keys = Self {
            role,
            peer,
            source: KeySource { keymat, next_index, dh_group, dh_key, peer_dh_value },
            kem,
            first_index: index,
            suite,
            inbound_spi,
            outbound_spi,
            retired: Vec::new(),
            past_outbound: [0; MAX_RETIRED],
            lifetime,
            earliness,
            sent: 0,
            received: 0,
            rekey: None,
            dh_wanted: false,
            dh_key_is_spent: false,
        };
        Ok((keys, outbound))
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    pub(crate) fn suite(&self) -> EspSuite {
        self.suite
    }

    pub(crate) fn dh_group(&self) -> DhGroup {
        self.source.dh_group
    }

    pub(crate) fn inbound_spi(&self) -> u32 {
        self.inbound_spi
    }

    pub(crate) fn outbound_spi(&self) -> u32 {
        self.outbound_spi
    }

    pub(crate) fn apply_config(&mut self, host: &Host) {
        self.lifetime.follow_config(host);
    }

    pub(crate) fn record_sent(&mut self, bytes: u64) {
        self.sent = self.sent.saturating_add(bytes);
    }

    pub(crate) fn is_rekeying(&self) -> bool {
        self.rekey.is_some()
    }

    /// An ESP_INFO that only names our SPI.
    pub(crate) fn unchanged_info(&self) -> EspInfo {
        EspInfo {
            keymat_index: self.source.next_index,
            old_spi: self.inbound_spi,
            new_spi: self.inbound_spi,
        }
    }

    pub(crate) fn rekey_at(&self) -> Instant {
        self.lifetime.rekey_at(self.earliness)
    }

    fn has_reached_rekey_bytes(&self, config: &Config) -> bool {
        self.sent.max(self.received) >= self.lifetime.rekey_bytes(config)
    }

    /// When only a new exchange can help. Keys that are due by volume may stop at their hard limit at
    /// any moment, so they are not kept for a peer that leaves their rekey unanswered.
    pub(crate) fn expiry(&self, host: &Host, is_peer_responsive: bool) -> Instant {
        let is_overdue = !is_peer_responsive && self.has_reached_rekey_bytes(&host.config);
        if is_overdue { host.now } else { self.lifetime.expires() }
    }

    /// Whether the rekey must not wait long for a peer that is only heard, since data will soon stop.
    pub(crate) fn are_nearly_spent(&self) -> bool {
        self.sent.max(self.received) >= self.lifetime.nearly_spent_bytes()
    }

    pub(crate) fn retired_deadline(&self) -> Option<Instant> {
        self.retired.iter().map(|&(_, at)| at).min()
    }

    pub(crate) fn remove_all(&self, host: &mut Host) {
        let retired = self.retired.iter().map(|&(spi, _)| spi);
        let offered = self.rekey.as_ref().map(|rekey| rekey.offer.new_spi);
        for spi in retired.chain(offered).chain([self.inbound_spi]) {
            host.remove_inbound(spi);
        }
    }

    pub(crate) fn rekey_deadline(&self, host: &Host) -> Option<Instant> {
        if self.kem().is_some_and(KemRounds::is_under_way) {
            return (self.rekey.is_none() && self.has_kem_for_rekey()).then_some(host.now);
        }
        let overdue = self.dh_wanted || self.has_reached_rekey_bytes(&host.config);
        self.rekey.is_none().then(|| if overdue { host.now } else { self.rekey_at() })
    }

    /// A peer may acknowledge and then never send its own half (§6.8 step 5).
    pub(crate) fn stall_deadline(&self) -> Option<Instant> {
        self.rekey.as_ref()?.acknowledged
    }

    /// Our half of a rekey. Without `new_dh` it still takes one if KEYMAT is used up.
    /// `peer_value` is the peer's new one, if it has sent any.
    fn offer(
        &self,
        host: &mut Host,
        new_dh: bool,
        peer_value: Option<&[u8]>,
        index: u16,
    ) -> Result<Rekey, Error> {
        let index = index.max(self.source.next_index);
        let new_dh = new_dh || self.needs_dh(index);
        let dh_key = new_dh.then(|| self.source.new_key(host, peer_value)).transpose()?;
        let offer = EspInfo {
            keymat_index: if new_dh { 0 } else { index },
            old_spi: self.inbound_spi,
            new_spi: host.free_spi(self.peer),
        };
        Ok(Rekey { offer, dh_key, kem_result: None, acknowledged: None, agreed: None })
    }

    /// Whether no keys may be drawn at this index of KEYMAT.
    fn needs_dh(&self, index: u16) -> bool {
        let keymat = &self.source.keymat;
        keymat.index_after_esp(index, self.suite).is_none()
            || index > keymat.profile().last_keymat_index()
            || self.dh_key_is_spent
    }

    /// Adds our half of a rekey that is under way, and returns its new SPI.
    pub(crate) fn describe_rekey(&self, update: &mut Builder) -> Option<u32> {
        let rekey = self.rekey.as_ref()?;
        update.push(&rekey.offer);
        if let Some(key) = &rekey.dh_key {
            update.push(&DiffieHellman {
                group: self.source.dh_group,
                public_value: key.public_value(),
            });
        }
        if let Some((round, ..)) = &rekey.kem_result {
            update.push(round);
        }
        Some(rekey.offer.new_spi)
    }

    /// Inbound and outbound, from the moment that both of a rekey are known.
    pub(crate) fn newest_agreed_spis(&self) -> (u32, u32) {
        let agreed = self
            .rekey
            .as_ref()
            .and_then(|rekey| Some((rekey.offer.new_spi, rekey.agreed.as_ref()?.outbound.spi)));
        agreed.unwrap_or((self.inbound_spi, self.outbound_spi))
    }

    pub(crate) fn newest_inbound_spi(&self) -> u32 {
        self.rekey.as_ref().map_or(self.inbound_spi, |rekey| rekey.offer.new_spi)
    }

    /// Starts a rekey, or lets the one under way serve.
    pub(crate) fn rekey(&mut self, host: &mut Host, new_dh: bool) -> Result<(), Error> {
        self.begin_rekey(host, new_dh, true)
    }

    /// `with_kem` counts only for hybrid keys, and only with Diffie-Hellman.
    fn begin_rekey(&mut self, host: &mut Host, new_dh: bool, with_kem: bool) -> Result<(), Error> {
        if self.source.keymat.profile().updates() == Updates::Bare {
            return Err(Error::NotInProfile);
        }
        if let Some(running) = &self.rekey {
            self.dh_wanted |= new_dh && running.dh_key.is_none();
            return Ok(());
        }
        let new_dh = new_dh || self.needs_dh(self.source.next_index);
        let with_kem = with_kem && new_dh;
        if self.awaits_first_kem() || (with_kem && self.waits_for_kem(host)?) {
            return Ok(());
        }
        let mut rekey = self.offer(host, new_dh, None, 0)?;
        if with_kem {
            rekey.kem_result = self.kem_result();
            self.kem_mut().into_iter().for_each(KemRounds::finish);
        }
        host.spis.insert(rekey.offer.new_spi, self.peer);
        self.rekey = Some(Box::new(rekey));
        Ok(())
    }

    /// Whether the peer has yet to acknowledge our half of a rekey.
    pub(crate) fn awaits_ack(&self) -> bool {
        self.rekey.as_ref().is_some_and(|rekey| rekey.acknowledged.is_none())
    }

    /// Processes the ESP_INFO of a new UPDATE. Returns whether the peer has begun a rekey by it.
    pub(crate) fn handle_esp_info(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
    ) -> Result<bool, DropReason> {
        let Some(theirs) = update.get::<EspInfo>()?.filter(|info| info.new_spi != info.old_spi)
        else {
            return Ok(false);
        };
        let dh = update.get::<DiffieHellman<'_>>()?;
        // Only a peer that has its first keys can replace them.
        self.finish_first_kem(host);
        if self.awaits_first_kem() {
            return Err(DropReason::BadKemShare);
        }
        if let Some(agreed) = self.rekey.as_ref().and_then(|rekey| rekey.agreed.as_ref()) {
            if theirs.new_spi == agreed.outbound.spi {
                return Ok(false);
            }
            // The peer builds on the rekey that we hold open, so only its last ACK was lost.
            if theirs.old_spi == agreed.outbound.spi {
                self.finish_rekey(host);
            }
        }
        let is_past =
            theirs.old_spi != self.outbound_spi && self.past_outbound.contains(&theirs.new_spi);
        if theirs.new_spi == self.outbound_spi || (is_past && theirs.new_spi != 0) {
            return Ok(false);
        }
        let taken = self.rekey.as_ref().is_some_and(|rekey| rekey.agreed.is_some());
        if taken || theirs.old_spi != self.outbound_spi || theirs.new_spi < MIN_SPI {
            return Err(DropReason::BadEspInfo);
        }
        if let Some(dh) = dh {
            if theirs.keymat_index != 0 {
                return Err(DropReason::BadEspInfo);
            }
            // A value that is not new could bring back a KEYMAT that has been drawn from.
            if dh.group != self.source.dh_group || dh.public_value == self.source.peer_dh_value {
                return Err(DropReason::BadDhValue);
            }
        }

        let (peer_value, named) = (dh.map(|dh| dh.public_value), self.kem_result_in(update)?);
        if let Some(mut rekey) = self.rekey.take() {
            let agreed = self.agree(host, &mut rekey, theirs, peer_value, named);
            self.rekey = Some(rekey);
            return agreed.map(|()| false);
        }
        let mut rekey = self.offer(host, dh.is_some(), peer_value, theirs.keymat_index)?;
        self.agree(host, &mut rekey, theirs, peer_value, named)?;
        self.rekey = Some(Box::new(rekey));
        Ok(true)
    }

    /// Derives both new SAs, and installs the inbound one. `named` is what the peer's half names.
    fn agree(
        &mut self,
        host: &mut Host,
        rekey: &mut Rekey,
        theirs: EspInfo,
        peer_value: Option<&[u8]>,
        named: Option<KemResult>,
    ) -> Result<(), DropReason> {
        let (peer, source, suite) = (self.peer, &self.source, self.suite);
        let (own, mut renewed) = (host.crypto.hit_in(source.keymat.profile()), None);
        if rekey.dh_key.is_some() || peer_value.is_some() {
            let key = rekey.dh_key.as_deref().unwrap_or(&*source.dh_key);
            let kij = key
                .agree(peer_value.unwrap_or(&source.peer_dh_value))
                .map_err(|_| DropReason::BadDhValue)?;
            if kij.expose().ct_eq(source.keymat.kij().expose()).into() {
                return Err(DropReason::BadDhValue);
            }
            let result = named.as_ref().or(rekey.kem_result.as_ref());
            renewed = Some(self.renewed_keymat(rekey, kij, peer_value, result));
        }
        let (keymat, index, lifetime) = match &renewed {
            Some(keymat) => (keymat, 0, Lifetime::new(host)),
            None => (
                &source.keymat,
                theirs.keymat_index.max(rekey.offer.keymat_index),
                self.lifetime.continued(&host.config),
            ),
        };
        let next_index = keymat.index_after_esp(index, suite).ok_or(DropReason::BadEspInfo)?;
        let inbound = lifetime.limit(keymat.draw_esp(index, suite, peer, rekey.offer.new_spi)?);
        let outbound = lifetime.limit(keymat.draw_esp(index, suite, own, theirs.new_spi)?);

        if let Some(keymat) = &renewed {
            self.export_secret(host, keymat);
        }
        if named.is_some() {
            self.kem_mut().into_iter().for_each(KemRounds::finish);
        }
        host.install_inbound(peer, inbound);
        rekey.agreed = Some(Agreed {
            outbound,
            lifetime,
            renewed,
            next_index,
            peer_dh_value: peer_value.map(<[u8]>::to_vec),
        });
        Ok(())
    }

    fn export_secret(&self, host: &mut Host, keymat: &Keymat) {
        let own = host.crypto.hit_in(keymat.profile());
        match self.role {
            Role::Initiator => host.export_secret(own, self.peer, keymat.kij()),
            Role::Responder => host.export_secret(self.peer, own, keymat.kij()),
        }
    }

    /// Returns whether the acknowledged UPDATE carried our half of the rekey that is under way.
    pub(crate) fn handle_ack(&mut self, now: Instant, rtt: Rtt, offered_spi: u32) -> bool {
        let rekey = self.rekey.as_mut().filter(|rekey| rekey.offer.new_spi == offered_spi);
        rekey
            .map(|rekey| rekey.acknowledged.get_or_insert(now + rtt.wait(STALL_LIMIT, 6)))
            .is_some()
    }

    pub(crate) fn finish_if_acknowledged(&mut self, host: &mut Host) {
        if self.rekey.as_ref().is_some_and(|rekey| rekey.acknowledged.is_some()) {
            self.finish_rekey(host);
        }
    }

    /// Switches to the new SAs, once the peer is known to hold them.
    fn finish_rekey(&mut self, host: &mut Host) {
        let peer = self.peer;
        let Some(rekey) = self.rekey.take_if(|rekey| rekey.agreed.is_some()) else { return };
        let Rekey { offer, dh_key, agreed: Some(agreed), .. } = *rekey else { return };
        let new_dh = agreed.renewed.is_some();
        if let Some(keymat) = agreed.renewed {
            // Crossing rekeys can give a Kij that the peer may read otherwise.
            self.dh_wanted = keymat.profile().kij_forms(keymat.kij().clone()).1.is_some();
            self.source.keymat = keymat;
            // A Kij that is chained to the last one cannot come back.
            self.dh_key_is_spent = dh_key.is_none() && self.kem().is_none();
        }
        if let Some(key) = dh_key {
            self.source.dh_key = key.into();
        }
        if let Some(value) = agreed.peer_dh_value {
            self.source.peer_dh_value = value;
        }
        self.source.next_index = agreed.next_index;
        if self.retired.len() == MAX_RETIRED {
            host.remove_inbound(self.retired.remove(0).0);
        }
        self.retired.push((self.inbound_spi, self.lifetime.expires()));
        self.lifetime = agreed.lifetime;
        self.past_outbound.rotate_right(1);
        self.past_outbound[0] = self.outbound_spi;
        (self.inbound_spi, self.outbound_spi) = (offer.new_spi, agreed.outbound.spi);
        (self.sent, self.received) = (0, 0);

        host.events.push(Event::InstallOutbound { peer, keys: agreed.outbound });

        host.events.push(Event::Rekeyed { peer, new_dh });
    }

    /// Counts traffic on an inbound SPI, and returns whether the SPI is this session's.
    pub(crate) fn record_received(
        &mut self,
        host: &mut Host,
        rtt: Rtt,
        received: Received,
    ) -> bool {
        if self.rekey.as_ref().is_some_and(|rekey| rekey.offer.new_spi == received.spi) {
            self.finish_rekey(host);
        }
        if received.spi != self.inbound_spi {
            return self.retired.iter().any(|&(spi, _)| spi == received.spi);
        }
        self.finish_first_kem(host);
        self.received = self.received.saturating_add(received.bytes);
        for (_, removal) in &mut self.retired {
            *removal = (*removal).min(host.now + rtt.wait(OVERLAP, 1));
        }
        true
    }

    pub(crate) fn remove_retired(&mut self, host: &mut Host) {
        let now = host.now;
        for (spi, _) in self.retired.extract_if(.., |&mut (_, removal)| removal <= now) {
            host.remove_inbound(spi);
        }
    }
}
