//! Who may connect, and how far each host is trusted before it has proved itself.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr};

use super::defence::{Account, HostClass};
use super::timing::SourceKey;
use super::{Accept, CloseReason, Endpoint};
use crate::codec::packet::Packet;
use crate::{DropReason, Hit};

impl Endpoint {
    pub(super) fn is_admitted(&self, peer: Hit) -> bool {
        // Only a peer's own config turns version 1 on.
        let is_guest = || self.host.config.accept == Accept::Any || (self.is_guest)(peer);
        self.peers.contains_key(&peer) || (!peer.is_v1() && is_guest())
    }

    pub(super) fn is_known(&self, peer: Hit) -> bool {
        self.peers.contains_key(&peer) || (self.is_guest)(peer)
    }

    pub(super) fn class(&self, peer: Hit, address: IpAddr) -> HostClass {
        let is_trusted = || self.trusted_address(peer) == Some(address);
        match (self.is_known(peer), self.host.config.accept == Accept::Any) {
            (true, _) if is_trusted() => HostClass::TrustedKnown,
            (true, _) => HostClass::Known,
            (false, true) if is_trusted() => HostClass::TrustedStranger,
            (false, true) => HostClass::Stranger,
            (false, false) => HostClass::Denied,
        }
    }

    /// For an I2 that answers a puzzle of ours and fails. Its sender receives at that address.
    pub(super) fn revoke_trust(&mut self, peer: Hit, address: IpAddr) {
        if self.trusted_address(peer) == Some(address) {
            self.recent_hosts.revoke_trust(peer);
            self.associations.entry(peer).and_modify(|known| known.is_trusted = false);
        }
    }

    pub(super) fn admit(&self, peer: Hit, source: SourceKey) -> Result<(), DropReason> {
        if !self.is_admitted(peer) || Hit::try_from(Ipv6Addr::from(peer)).is_err() {
            return Err(DropReason::NotAllowed);
        }
        let (config, association) = (&self.host.config, self.associations.get(&peer));
        let is_full = association.is_none() && self.associations.len() >= config.max_associations;
        let is_source_full = association.is_none_or(|known| known.guest_of != Some(source))
            && self.host.defence.guests_at(source) >= config.max_guests_per_source;
        if !self.peers.contains_key(&peer) && (is_full || is_source_full) {
            return Err(DropReason::Busy);
        }
        Ok(())
    }

    /// A guest's signed packets are paid for by the source from which it connected.
    pub(super) fn admit_signed(&mut self, packet: &Packet<'_>) -> Result<(), DropReason> {
        let peer = packet.sender();
        let account = self.associations.get(&peer).and_then(|association| {
            let source = association.guest_of.filter(|_| !self.peers.contains_key(&peer))?;
            association.session.as_ref()?.channel().verify_mac(packet).ok()?;
            Some(match self.is_known(peer) {
                true => Account::Subscribers(source),
                false => Account::Source { source, is_known: false },
            })
        });
        account.map_or(Ok(()), |account| self.host.defence.admit_work(self.host.now, account))
    }

    pub(super) fn close_unadmitted(&mut self, peers: Vec<Hit>) {
        for peer in peers {
            let admitted = self.is_admitted(peer);
            self.with_association(peer, |association, host| {
                admitted || association.close(host, CloseReason::Removed)
            });
        }
    }

    fn trusted_address(&self, peer: Hit) -> Option<IpAddr> {
        match self.associations.get(&peer).filter(|association| association.session.is_some()) {
            Some(association) => association.trusted_address(),
            None => self.recent_hosts.trusted_address(self.host.now, peer),
        }
    }
}
