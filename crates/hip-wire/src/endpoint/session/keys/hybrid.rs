//! How the rounds of the KEM become ESP keys.
//!
//! The first keys have the SPIs and the KEYMAT index of the base exchange. They are held back until
//! round 0 has replaced Kij, so no ESP key is ever drawn from the classical secret alone.

use alloc::vec::Vec;

use super::kem::{KemRounds, PieceId};
use super::{Keys, Rekey};
use crate::codec::packet::Packet;
use crate::codec::param::{KemRound, KemShare, ParamType};
use crate::endpoint::config::{KEM_SUPPORT, KemSupport};
use crate::endpoint::host::Host;
use crate::endpoint::{Event, Role};
use crate::{DropReason, Error, Keymat, Secret};

/// A finished round, and what it adds to the keys.
pub(super) type KemResult = (KemRound, Secret, KemSupport);

impl Keys {
    pub(crate) fn kem(&self) -> Option<&KemRounds> {
        // The constant tells the optimiser what the empty type alone does not.
        KEM_SUPPORT.and(self.kem.as_ref())
    }

    pub(super) fn kem_mut(&mut self) -> Option<&mut KemRounds> {
        KEM_SUPPORT.and(self.kem.as_mut())
    }

    /// Whether there are no ESP keys to send with yet.
    pub(crate) fn awaits_first_kem(&self) -> bool {
        self.kem().is_some_and(|kem| kem.number() == 0)
    }

    /// Takes a piece from the UPDATE `id`, and returns the ids that are now to be acknowledged.
    pub(crate) fn handle_piece(
        &mut self,
        host: &mut Host,
        id: u32,
        piece: KemShare<'_>,
    ) -> Result<Vec<u32>, DropReason> {
        if piece.round == 1 {
            self.finish_first_kem(host);
        }
        let kem = KEM_SUPPORT.and(self.kem.as_mut()).ok_or(DropReason::Unexpected)?;
        let is_first = kem.number() == 0 && kem.result().is_none();
        let acks = kem.handle_piece(host, (self.source.keymat.hash(), self.peer), id, piece)?;
        if let Some(result) = kem.result().filter(|_| is_first) {
            let keymat = self.source.keymat.chained(&[result.expose()]);
            let inbound =
                keymat.draw_esp(self.first_index, self.suite, self.peer, self.inbound_spi)?;
            self.export_secret(host, &keymat);
            self.source.keymat = keymat;
            host.install_inbound(self.peer, self.lifetime.limit(inbound));
            // The Responder had its keys before it sent the ciphertext.
            if self.role == Role::Initiator {
                self.finish_first_kem(host);
            }
        }
        Ok(acks)
    }

    pub(crate) fn handle_piece_ack(&mut self, host: &mut Host, id: PieceId) {
        if KEM_SUPPORT.and(self.kem.as_mut()).is_some_and(|kem| kem.handle_ack(host.now, id)) {
            self.finish_first_kem(host);
        }
    }

    /// Installs the first outbound keys, if we have them. For when the peer is known to have its own.
    pub(super) fn finish_first_kem(&mut self, host: &mut Host) {
        let Some(kem) = KEM_SUPPORT
            .and(self.kem.as_mut())
            .filter(|kem| kem.number() == 0 && kem.result().is_some())
        else {
            return;
        };
        let (keymat, own) = (&self.source.keymat, host.crypto.hit());
        // The inbound keys were drawn at the same index, so this cannot fail.
        if let Ok(keys) = keymat.draw_esp(self.first_index, self.suite, own, self.outbound_spi) {
            kem.finish();
            let keys = self.lifetime.limit(keys);
            host.events.push(Event::InstallOutbound { peer: self.peer, keys });
        }
    }

    /// Begins the rekey that is due. Keys that have carried no data are not worth a round of the KEM,
    /// which would add a fifth to what an idle association sends.
    pub(crate) fn handle_rekey_timeout(&mut self, host: &mut Host) -> Result<(), Error> {
        let is_idle = (self.sent, self.received) == (0, 0) && !self.dh_wanted;
        self.begin_rekey(host, true, !is_idle || self.has_kem_for_rekey())
    }

    /// Begins a round, and returns whether the rekey has to wait for it. The Initiator then begins that.
    pub(super) fn waits_for_kem(&mut self, host: &mut Host) -> Result<bool, Error> {
        let Some(kem) = KEM_SUPPORT.and(self.kem.as_mut()) else { return Ok(false) };
        kem.begin(host)?;
        Ok(!self.has_kem_for_rekey())
    }

    /// Whether we are to begin a rekey with the result of a round.
    pub(super) fn has_kem_for_rekey(&self) -> bool {
        self.role == Role::Initiator && self.kem().is_some_and(|kem| kem.result().is_some())
    }

    pub(super) fn kem_result(&self) -> Option<KemResult> {
        let kem = self.kem()?;
        Some((KemRound(kem.number()), kem.result()?.clone(), KEM_SUPPORT?))
    }

    /// The result that the Initiator's half of a rekey names, if it names any.
    pub(super) fn kem_result_in(
        &self,
        update: &Packet<'_>,
    ) -> Result<Option<KemResult>, DropReason> {
        if self.kem().is_none() || self.role == Role::Initiator {
            return Ok(None);
        }
        let Some(named) = update.get::<KemRound>()? else { return Ok(None) };
        let result = self.kem_result().filter(|(round, ..)| *round == named);
        let result = result.filter(|_| update.has(ParamType::DIFFIE_HELLMAN));
        result.map(Some).ok_or(DropReason::BadKemShare)
    }

    /// The KEYMAT after a rekey whose Diffie-Hellman secret is `kij`. `peer_value` is the peer's new one.
    pub(super) fn renewed_keymat(
        &self,
        rekey: &Rekey,
        kij: Secret,
        peer_value: Option<&[u8]>,
        result: Option<&KemResult>,
    ) -> Keymat {
        let source = &self.source;
        if self.kem().is_none() {
            return source.keymat.renewed(kij);
        }
        let ours = rekey.dh_key.as_deref().unwrap_or(&*source.dh_key).public_value();
        let theirs = peer_value.unwrap_or(&source.peer_dh_value);
        let [first, second] =
            if self.role == Role::Initiator { [ours, theirs] } else { [theirs, ours] };
        let result = result.map_or(&[][..], |(_, secret, _)| secret.expose());
        source.keymat.chained(&[result, kij.expose(), first, second])
    }
}
