//! An association that holds keys: the R2-SENT and ESTABLISHED states.

mod liveness;
mod outbox;
mod rekey;
mod update;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use self::liveness::Liveness;
use self::outbox::Outbox;
use self::rekey::EspState;
use self::update::Inbox;
use super::channel::Channel;
use super::host::Host;
use super::responder::CachedR2;
use super::{AssociationStatus, CloseReason, Event, PeerConfig, Received, Role, State};
use crate::crypto::DhKey;
use crate::time::{earliest, is_due};
use crate::{DhGroup, DropReason, EspSuite, Instant, Keymat, Path, SaKeys};

/// R2-SENT ends by itself once the Initiator must have given up on I2 (RFC 7401 §4.4.1).
const EXCHANGE_COMPLETE: Duration = Duration::from_secs(8);

/// What a base exchange settles.
pub(super) struct Agreement {
    pub(super) role: Role,
    pub(super) channel: Channel,
    pub(super) path: Path,
    pub(super) keymat: Keymat,
    pub(super) keymat_index: u16,
    pub(super) dh_group: DhGroup,
    pub(super) dh_key: Arc<dyn DhKey>,
    pub(super) peer_dh_value: Vec<u8>,
    pub(super) esp_suite: EspSuite,
    pub(super) inbound_spi: u32,
}

pub(super) struct Session {
    role: Role,
    pub(super) channel: Channel,
    pub(super) path: Path,
    established_at: Instant,
    /// Kept until the Initiator shows that it has R2.
    pub(super) cached_r2: Option<CachedR2>,
    r2_sent_until: Option<Instant>,
    esp: EspState,
    outbox: Outbox,
    inbox: Inbox,
    liveness: Liveness,
}

/// What a session's timers ask of the association.
pub(super) enum Verdict {
    Unresponsive,
    Expired(CloseReason),
}

impl Session {
    /// Makes the session and its outbound keys. A Responder's inbound keys are installed here.
    pub(super) fn open(
        host: &mut Host,
        agreement: Agreement,
        outbound_spi: u32,
        cached_r2: Option<CachedR2>,
    ) -> Result<(Self, SaKeys), DropReason> {
        let Agreement { role, channel, path, keymat, keymat_index, esp_suite, inbound_spi, .. } =
            agreement;
        let peer = channel.peer;
        let next_index =
            keymat.index_after_esp(keymat_index, esp_suite).ok_or(DropReason::BadEspInfo)?;
        let outbound = keymat.draw_esp(keymat_index, esp_suite, host.hit, outbound_spi)?;
        if role == Role::Responder {
            let keys = keymat.draw_esp(keymat_index, esp_suite, peer, inbound_spi)?;
            host.claim_spi(inbound_spi, peer);
            host.emit(Event::InstallInbound { peer, keys });
        }
        let source = rekey::KeySource {
            keymat,
            next_index,
            dh_group: agreement.dh_group,
            dh_key: agreement.dh_key,
            peer_dh_value: agreement.peer_dh_value,
        };
        let session = Self {
            role,
            channel,
            path,
            established_at: host.now,
            r2_sent_until: cached_r2.as_ref().map(|_| host.now + EXCHANGE_COMPLETE),
            cached_r2,
            esp: EspState::new(host, source, esp_suite, inbound_spi, outbound_spi),
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            liveness: Liveness::new(host.now),
        };
        Ok((session, outbound))
    }

    pub(super) fn start_sending(&mut self, host: &mut Host, keys: SaKeys) {
        let peer = self.channel.peer;
        host.emit(Event::InstallOutbound { peer, keys });
        host.emit(Event::PathChanged { peer, path: Some(self.path) });
        if self.role == Role::Initiator {
            // Takes the Responder out of R2-SENT even if we have nothing to say.
            self.send_dummy(host);
        }
        host.emit(Event::Established { peer, role: self.role });
    }

    /// Removes the inbound keys. What remains can still protect CLOSE.
    pub(super) fn end(self, host: &mut Host) -> Channel {
        self.esp.release(host);
        self.channel
    }

    pub(super) fn state(&self) -> State {
        if self.r2_sent_until.is_some() { State::R2Sent } else { State::Established }
    }

    pub(super) fn status(&self, host: &Host) -> AssociationStatus {
        AssociationStatus {
            role: self.role,
            path: self.path,
            esp_suite: self.esp.suite,
            dh_group: self.esp.source.dh_group,
            inbound_spi: self.esp.inbound_spi,
            outbound_spi: self.esp.outbound_spi,
            established_at: self.established_at,
            rekey_at: self.esp.expiry(&host.config),
        }
    }

    pub(super) fn record_sent(&mut self, host: &mut Host, bytes: u64) {
        self.liveness.sent_data(host.now);
        self.esp.sent = self.esp.sent.saturating_add(bytes);
    }

    pub(super) fn record_received(&mut self, host: &mut Host, received: Received) {
        if self.credit_inbound_spi(host, received) {
            self.heard_from_peer(host, received.bytes > 0);
        }
    }

    pub(super) fn deadline(&self, host: &Host, peer: &PeerConfig) -> Option<Instant> {
        let expiry = self.expiry(&host.config, peer).map(|(at, _)| at);
        if !self.is_responsive() {
            return expiry;
        }
        earliest([
            expiry,
            self.r2_sent_until,
            self.outbox.deadline(),
            self.esp.deadline(host),
            self.probe_deadline(peer),
            self.keepalive_deadline(peer),
        ])
    }

    pub(super) fn handle_timeout(&mut self, host: &mut Host, peer: &PeerConfig) -> Option<Verdict> {
        let now = host.now;
        if let Some((_, reason)) = self.expiry(&host.config, peer).filter(|&(at, _)| at <= now) {
            return Some(Verdict::Expired(reason));
        }
        if !self.is_responsive() {
            return None;
        }
        self.r2_sent_until.take_if(|until| *until <= now);
        let working =
            self.retransmit(host).and_then(|()| self.run_esp_timers(host)).and_then(|()| {
                if is_due(self.probe_deadline(peer), now) {
                    self.probe(host, None).map_err(|_| Silent)
                } else {
                    Ok(())
                }
            });
        if working.is_err() {
            self.declare_unresponsive(host);
            return Some(Verdict::Unresponsive);
        }
        if is_due(self.keepalive_deadline(peer), now) {
            self.send_dummy(host);
        }
        None
    }

    fn send_dummy(&mut self, host: &mut Host) {
        self.liveness.sent_anything(host.now);
        host.emit(Event::SendDummy { peer: self.channel.peer });
    }
}

/// The peer has not answered, or we cannot ask it.
struct Silent;
