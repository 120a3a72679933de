//! The parts of a session as it lends them out, and the few steps that span several of them.

use alloc::vec::Vec;
use core::time::Duration;

use super::inner::InnerAddressing;
use super::keepalive::Keepalives;
use super::keys::Keys;
use super::path::{PathManager, Route};
use super::r2_sent::R2Sent;
use super::stream::Stream;
use super::updates::{Context, Delivery, Inbox, Purpose};
use crate::codec::packet::Builder;
use crate::endpoint::host::Host;
use crate::endpoint::rtt::Rtt;
use crate::{Error, Path};

/// A bundle of arguments, which lives for one call.
pub(super) struct Parts<'a> {
    /// The parts that the path manager may use too.
    pub(super) cx: Context<'a>,
    pub(super) path: &'a mut PathManager,
    pub(super) r2_sent: &'a mut R2Sent,
    pub(super) inbox: &'a mut Inbox,
    pub(super) stream: &'a mut Stream,
    pub(super) keepalives: &'a mut Keepalives,
    pub(super) inner: &'a mut InnerAddressing,
}

impl Parts<'_> {
    pub(super) fn route(&self) -> &Route {
        self.path.route()
    }

    /// That of the path in use.
    pub(super) fn rtt(&self) -> Rtt {
        self.cx.outbox.round_trips().get(self.route().current())
    }

    pub(super) fn is_working(&self) -> bool {
        self.cx.liveness.is_responsive() && self.route().has_route()
    }

    pub(super) fn are_keys_expired(&self) -> bool {
        self.cx.keys.expiry(self.cx.host, self.cx.liveness.is_responsive()) <= self.cx.host.now
    }

    pub(super) fn send(
        &mut self,
        update: &mut Builder,
        purpose: Purpose,
        delivery: Delivery,
    ) -> Result<Vec<u8>, Error> {
        self.cx.send(self.path.route().paths(), update, purpose, delivery)
    }

    /// For an authenticated packet that is no replay.
    pub(super) fn record_heard(&mut self, arrival: Path, len: u64) {
        let (cx, route) = (&mut self.cx, self.path.route_mut());
        // The Initiator answers R2 at once, unless that is lost.
        if let Some(time) = self.r2_sent.finish(cx.host.now) {
            cx.outbox.round_trips_mut().update(route.verified(), Duration::ZERO, time);
        }
        route.record_heard(cx.host, cx.liveness, arrival, len);
    }

    /// Runs `change`, and follows up if it has switched to new SAs.
    pub(super) fn change_keys<T>(&mut self, change: impl FnOnce(&mut Keys, &mut Host) -> T) -> T {
        let old_spi = self.cx.keys.inbound_spi();
        let result = change(self.cx.keys, self.cx.host);
        if self.cx.keys.inbound_spi() != old_spi {
            self.cx.outbox.cancel(Purpose::Rekey);
            // Lets the peer drop its old keys even if we have no data.
            self.keepalives.request_dummy();
        }
        result
    }
}
