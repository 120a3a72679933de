//! The ESP keys of a session, and their replacement (RFC 7402 §6.8 to §6.10).

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::outbox::Purpose;
use super::{Session, Silent};
use crate::crypto::DhKey;
use crate::endpoint::host::{Host, MIN_SPI};
use crate::endpoint::timing::PATIENCE;
use crate::endpoint::{Config, Event, Received, Role};
use crate::packet::{Builder, Packet, PacketType};
use crate::param::{DiffieHellman, EspInfo};
use crate::time::{earliest, is_due};
use crate::{DhGroup, DropReason, Error, EspSuite, Instant, Keymat, SaKeys};

/// How long old inbound keys stay once the new carry traffic, for packets that were overtaken.
const OVERLAP: Duration = Duration::from_secs(2);
const MAX_RETIRED: usize = 4;

/// Where new keys come from.
pub(super) struct KeySource {
    pub(super) keymat: Keymat,
    /// The first byte of `keymat` that has not been drawn.
    pub(super) next_index: u16,
    pub(super) dh_group: DhGroup,
    /// Each side's latest value stands in when only the other sends a new one.
    pub(super) dh_key: Arc<dyn DhKey>,
    pub(super) peer_dh_value: Vec<u8>,
}

pub(super) struct EspState {
    pub(super) source: KeySource,
    pub(super) suite: EspSuite,
    pub(super) inbound_spi: u32,
    pub(super) outbound_spi: u32,
    /// Replaced inbound SPIs, oldest first, and when each may go.
    retired: Vec<(u32, Option<Instant>)>,
    /// When Diffie-Hellman was last done: a rekey without it does not make the keys younger.
    keyed_at: Instant,
    /// How far, in 2048ths, ahead of the limit we rekey, so that both hosts seldom start at once.
    earliness: u8,
    pub(super) sent: u64,
    received: u64,
    rekey: Option<Box<Rekey>>,
    /// A rekey with Diffie-Hellman was asked for while one without was under way.
    dh_wanted: bool,
}

struct Rekey {
    offer: EspInfo,
    dh_key: Option<Box<dyn DhKey>>,
    /// Once our UPDATE is acknowledged: until when we wait for the peer's ESP_INFO.
    acknowledged: Option<Instant>,
    /// Present once both ESP_INFOs are known.
    agreed: Option<Agreed>,
}

struct Agreed {
    outbound: SaKeys,
    renewed: Option<Keymat>,
    next_index: u16,
    peer_dh_value: Option<Vec<u8>>,
}

impl EspState {
    pub(super) fn new(
        host: &mut Host,
        source: KeySource,
        suite: EspSuite,
        inbound_spi: u32,
        outbound_spi: u32,
    ) -> Self {
        let [earliness] = host.random_array();
        Self {
            source,
            suite,
            inbound_spi,
            outbound_spi,
            retired: Vec::new(),
            keyed_at: host.now,
            earliness,
            sent: 0,
            received: 0,
            rekey: None,
            dh_wanted: false,
        }
    }

    pub(super) fn is_rekeying(&self) -> bool {
        self.rekey.is_some()
    }

    /// An ESP_INFO that only names our SPI.
    pub(super) fn unchanged_info(&self) -> EspInfo {
        EspInfo {
            keymat_index: self.source.next_index,
            old_spi: self.inbound_spi,
            new_spi: self.inbound_spi,
        }
    }

    pub(super) fn expiry(&self, config: &Config) -> Instant {
        self.keyed_at
            + (config.rekey_interval - config.rekey_interval / 2048 * self.earliness.into())
    }

    pub(super) fn deadline(&self, host: &Host) -> Option<Instant> {
        let retirement = earliest(self.retired.iter().map(|&(_, at)| at));
        earliest([retirement, self.rekey_deadline(host), self.stall_deadline()])
    }

    pub(super) fn release(&self, host: &mut Host) {
        let retired = self.retired.iter().map(|&(spi, _)| spi);
        let offered = self.rekey.as_ref().map(|rekey| rekey.offer.new_spi);
        for spi in retired.chain(offered).chain([self.inbound_spi]) {
            host.release_spi(spi);
        }
    }

    fn rekey_deadline(&self, host: &Host) -> Option<Instant> {
        let overdue = self.dh_wanted || self.sent.max(self.received) >= host.config.rekey_bytes;
        self.rekey.is_none().then(|| if overdue { host.now } else { self.expiry(&host.config) })
    }

    /// A peer may acknowledge and then never send its own half (§6.8 step 5).
    fn stall_deadline(&self) -> Option<Instant> {
        self.rekey.as_ref()?.acknowledged
    }

    /// Our half of a rekey. Without `new_dh` it still takes one if KEYMAT is used up.
    fn offer(&self, host: &mut Host, new_dh: bool, index: u16) -> Result<Rekey, Error> {
        let index = index.max(self.source.next_index);
        let new_dh = new_dh || self.source.keymat.index_after_esp(index, self.suite).is_none();
        let dh_key = new_dh.then(|| host.generate_dh(self.source.dh_group)).transpose()?;
        let offer = EspInfo {
            keymat_index: if new_dh { 0 } else { index },
            old_spi: self.inbound_spi,
            new_spi: host.free_spi(),
        };
        Ok(Rekey { offer, dh_key, acknowledged: None, agreed: None })
    }

    fn describe(&self, rekey: &Rekey, update: &mut Builder) {
        update.push(&rekey.offer);
        if let Some(key) = &rekey.dh_key {
            update.push(&DiffieHellman {
                group: self.source.dh_group,
                public_value: key.public_value(),
            });
        }
    }
}

impl Session {
    /// Starts a rekey, or lets the one under way serve.
    pub(in crate::endpoint) fn rekey(
        &mut self,
        host: &mut Host,
        new_dh: bool,
    ) -> Result<(), Error> {
        if let Some(running) = &self.esp.rekey {
            self.esp.dh_wanted |= new_dh && running.dh_key.is_none();
            return Ok(());
        }
        let rekey = self.esp.offer(host, new_dh, 0)?;
        let mut update = self.channel.start(host, PacketType::UPDATE);
        self.esp.describe(&rekey, &mut update);
        self.send_reliably(host, &mut update, Purpose::Rekey, PATIENCE)?;
        host.claim_spi(rekey.offer.new_spi, self.channel.peer);
        self.esp.rekey = Some(Box::new(rekey));
        Ok(())
    }

    /// Processes the ESP_INFO of a new UPDATE. Returns whether `reply` now holds our half of a rekey.
    pub(super) fn handle_esp_info(
        &mut self,
        host: &mut Host,
        update: &Packet<'_>,
        reply: &mut Builder,
    ) -> Result<bool, DropReason> {
        let Some(theirs) = update.get::<EspInfo>()?.filter(|info| info.new_spi != info.old_spi)
        else {
            return Ok(false);
        };
        let dh = update.get::<DiffieHellman<'_>>()?;
        if let Some(agreed) = self.esp.rekey.as_ref().and_then(|rekey| rekey.agreed.as_ref()) {
            if theirs.new_spi == agreed.outbound.spi {
                return Ok(false);
            }
            // The peer builds on the rekey that we hold open, so only its last ACK was lost.
            if theirs.old_spi == agreed.outbound.spi {
                self.finish_rekey(host);
            }
        }
        if theirs.new_spi == self.esp.outbound_spi {
            return Ok(false);
        }
        let taken = self.esp.rekey.as_ref().is_some_and(|rekey| rekey.agreed.is_some());
        if taken || theirs.old_spi != self.esp.outbound_spi || theirs.new_spi < MIN_SPI {
            return Err(DropReason::BadEspInfo);
        }
        if let Some(dh) = dh {
            if theirs.keymat_index != 0 {
                return Err(DropReason::BadEspInfo);
            }
            // A value that is not new could bring back a KEYMAT that has been drawn from.
            if dh.group != self.esp.source.dh_group
                || dh.public_value == self.esp.source.peer_dh_value
            {
                return Err(DropReason::BadDhValue);
            }
        }

        let peer_value = dh.map(|dh| dh.public_value);
        if let Some(mut rekey) = self.esp.rekey.take() {
            let agreed = self.agree(host, &mut rekey, theirs, peer_value);
            self.esp.rekey = Some(rekey);
            return agreed.map(|()| false);
        }
        let mut rekey = self.esp.offer(host, dh.is_some(), theirs.keymat_index)?;
        self.agree(host, &mut rekey, theirs, peer_value)?;
        self.esp.describe(&rekey, reply);
        self.esp.rekey = Some(Box::new(rekey));
        Ok(true)
    }

    /// Derives both new SAs, and installs the inbound one.
    fn agree(
        &self,
        host: &mut Host,
        rekey: &mut Rekey,
        theirs: EspInfo,
        peer_value: Option<&[u8]>,
    ) -> Result<(), DropReason> {
        let (peer, source, suite) = (self.channel.peer, &self.esp.source, self.esp.suite);
        let mut renewed = None;
        if rekey.dh_key.is_some() || peer_value.is_some() {
            let key = rekey.dh_key.as_deref().unwrap_or(&*source.dh_key);
            let kij = key
                .agree(peer_value.unwrap_or(&source.peer_dh_value))
                .map_err(|_| DropReason::BadDhValue)?;
            renewed = Some(source.keymat.renewed(kij));
        }
        let (keymat, index) = match &renewed {
            Some(keymat) => (keymat, 0),
            None => (&source.keymat, theirs.keymat_index.max(rekey.offer.keymat_index)),
        };
        let next_index = keymat.index_after_esp(index, suite).ok_or(DropReason::BadEspInfo)?;
        let inbound = keymat.draw_esp(index, suite, peer, rekey.offer.new_spi)?;
        let outbound = keymat.draw_esp(index, suite, host.hit, theirs.new_spi)?;

        if let Some(keymat) = &renewed {
            match self.role {
                Role::Initiator => host.export_secret(host.hit, peer, keymat.kij()),
                Role::Responder => host.export_secret(peer, host.hit, keymat.kij()),
            }
        }
        host.claim_spi(inbound.spi, peer);
        host.emit(Event::InstallInbound { peer, keys: inbound });
        rekey.agreed = Some(Agreed {
            outbound,
            renewed,
            next_index,
            peer_dh_value: peer_value.map(<[u8]>::to_vec),
        });
        Ok(())
    }

    pub(super) fn rekey_acknowledged(&mut self, host: &mut Host) {
        if let Some(rekey) = &mut self.esp.rekey {
            rekey.acknowledged = Some(host.now + PATIENCE);
        }
        self.finish_rekey_if_agreed(host);
    }

    pub(super) fn finish_rekey_if_agreed(&mut self, host: &mut Host) {
        if self.esp.rekey.as_ref().is_some_and(|rekey| rekey.acknowledged.is_some()) {
            self.finish_rekey(host);
        }
    }

    /// Switches to the new SAs, once the peer is known to hold them.
    fn finish_rekey(&mut self, host: &mut Host) {
        let (peer, esp) = (self.channel.peer, &mut self.esp);
        let Some(rekey) = esp.rekey.take_if(|rekey| rekey.agreed.is_some()) else { return };
        let Rekey { offer, dh_key, agreed: Some(agreed), .. } = *rekey else { return };
        let new_dh = agreed.renewed.is_some();
        if let Some(keymat) = agreed.renewed {
            esp.source.keymat = keymat;
            esp.keyed_at = host.now;
            esp.dh_wanted = false;
        }
        if let Some(key) = dh_key {
            esp.source.dh_key = key.into();
        }
        if let Some(value) = agreed.peer_dh_value {
            esp.source.peer_dh_value = value;
        }
        esp.source.next_index = agreed.next_index;
        if esp.retired.len() == MAX_RETIRED {
            host.release_spi(esp.retired.remove(0).0);
        }
        esp.retired.push((esp.inbound_spi, None));
        (esp.inbound_spi, esp.outbound_spi) = (offer.new_spi, agreed.outbound.spi);
        (esp.sent, esp.received) = (0, 0);

        self.outbox.cancel(Purpose::Rekey);
        host.emit(Event::InstallOutbound { peer, keys: agreed.outbound });
        // Lets the peer drop its old keys even if we have nothing to say.
        self.send_dummy(host);
        host.emit(Event::Rekeyed { peer, new_dh });
    }

    /// Counts traffic on an inbound SPI, and returns whether the SPI is this session's.
    pub(super) fn credit_inbound_spi(&mut self, host: &mut Host, received: Received) -> bool {
        if self.esp.rekey.as_ref().is_some_and(|rekey| rekey.offer.new_spi == received.spi) {
            self.finish_rekey(host);
        }
        if received.spi != self.esp.inbound_spi {
            return self.esp.retired.iter().any(|&(spi, _)| spi == received.spi);
        }
        self.esp.received = self.esp.received.saturating_add(received.bytes);
        for (_, removal) in &mut self.esp.retired {
            removal.get_or_insert(host.now + OVERLAP);
        }
        true
    }

    pub(super) fn run_esp_timers(&mut self, host: &mut Host) -> Result<(), Silent> {
        let now = host.now;
        for (spi, _) in self.esp.retired.extract_if(.., |&mut (_, removal)| is_due(removal, now)) {
            host.release_spi(spi);
        }
        if is_due(self.esp.stall_deadline(), now) {
            return Err(Silent);
        }
        if is_due(self.esp.rekey_deadline(host), now) {
            self.rekey(host, true).map_err(|_| Silent)?;
        }
        Ok(())
    }
}
