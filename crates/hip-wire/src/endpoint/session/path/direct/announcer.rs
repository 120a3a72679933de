//! Which of our addresses the peer has been told, and whether it must be told again (RFC 8046 §5.2).

use alloc::vec::Vec;
use core::net::IpAddr;

use super::locators::MAX_ANNOUNCED;
use crate::codec::param::{Locator, LocatorSet, LocatorValue};
use crate::endpoint::session::updates::Context;
use crate::network::is_locator;
use crate::{Path, Updates};

/// A peer without RFC 8046 never answers an announcement, so we try only a few times in a row.
const MAX_LOST: u8 = 3;

pub(super) struct Announcer {
    announced: Vec<IpAddr>,
    /// `Some(is_move)` while an announcement is to be sent.
    pending: Option<bool>,
    lost: u8,
}

impl Announcer {
    pub(super) fn new(path: Path) -> Self {
        let announced = path.local.into_iter().filter(|&address| is_locator(address)).collect();
        Self { announced, pending: None, lost: 0 }
    }

    pub(super) fn schedule(&mut self, is_move: bool) {
        self.pending = Some(is_move);
    }

    pub(super) fn schedule_if_changed(&mut self, cx: &Context<'_>, path: Path) {
        let own = own_addresses(cx, path);
        if own.len() != self.announced.len() || own.iter().any(|it| !self.announced.contains(it)) {
            self.pending.get_or_insert(false);
        }
    }

    pub(super) fn has_pending_move(&self) -> bool {
        self.pending == Some(true)
    }

    /// `Some(is_move)` if one is to go now. A move does not wait until the peer `is_ready`.
    pub(super) fn take_pending(&mut self, is_ready: bool) -> Option<bool> {
        self.pending.take_if(|is_move| *is_move || is_ready)
    }

    /// Our LOCATOR_SET, which then counts as announced.
    pub(super) fn locator_set(&mut self, cx: &Context<'_>, path: Path) -> LocatorSet<'static> {
        self.announced = own_addresses(cx, path);
        let spi = cx.keys.newest_inbound_spi();
        let locator = |&address: &IpAddr| {
            let preferred = Some(address) == path.local;
            let value = if preferred {
                LocatorValue::Esp(spi, address)
            } else {
                LocatorValue::Address(address)
            };
            // We say when an address goes, so none needs refreshing.
            Locator { traffic_type: 0, preferred, lifetime: u32::MAX, value }
        };
        LocatorSet(self.announced.iter().map(locator).collect())
    }

    pub(super) fn handle_ack(&mut self) {
        self.lost = 0;
    }

    pub(super) fn handle_loss(&mut self) {
        self.lost = self.lost.saturating_add(1);
        if self.lost < MAX_LOST {
            self.pending.get_or_insert(false);
        }
    }
}

/// The address in use, and then the host's best in its own order, in which the peer tries them.
fn own_addresses(cx: &Context<'_>, path: Path) -> Vec<IpAddr> {
    let most = if cx.channel.profile().updates() == Updates::All { MAX_ANNOUNCED } else { 1 };
    let mut addresses = Vec::new();
    for address in path.local.into_iter().chain(cx.host.network.addresses()) {
        if is_locator(address) && addresses.len() < most && !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}
