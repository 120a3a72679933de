//! Keeping NAT mappings alive: ESP dummies between peers, and a signed NOTIFY for relays
//! (RFC 9028 §4.10).

use alloc::vec::Vec;
use core::time::Duration;

use crate::codec::packet::PacketType;
use crate::codec::param::Notification;
use crate::endpoint::Keepalive;
use crate::endpoint::channel::Channel;
use crate::endpoint::host::Host;
use crate::{Error, Instant, NotifyType, Path};

/// Tr, which is also the least that may be used.
const RELAY_INTERVAL: Duration = Duration::from_secs(15);

pub(super) struct Keepalives {
    is_dummy_pending: bool,
    /// It never changes, so it is signed once.
    notify: Option<Vec<u8>>,
    notified_at: Instant,
}

impl Keepalives {
    pub(super) fn new(now: Instant, is_dummy_pending: bool) -> Self {
        Self { is_dummy_pending, notify: None, notified_at: now }
    }

    pub(super) fn request_dummy(&mut self) {
        self.is_dummy_pending = true;
    }

    pub(super) fn take_dummy(&mut self) -> bool {
        core::mem::take(&mut self.is_dummy_pending)
    }

    pub(super) fn notify_deadline(&self, setting: Keepalive) -> Option<Instant> {
        match setting {
            Keepalive::Auto => Some(self.notified_at + RELAY_INTERVAL),
            Keepalive::Every(interval) => Some(self.notified_at + interval.max(RELAY_INTERVAL)),
            Keepalive::Off => None,
        }
    }

    pub(super) fn send_notify(
        &mut self,
        host: &mut Host,
        channel: &Channel,
        path: Option<Path>,
    ) -> Result<(), Error> {
        self.notified_at = host.now;
        if self.notify.is_none() {
            let mut notify = channel.start(host, PacketType::NOTIFY);
            notify.push(&Notification { kind: NotifyType::NAT_KEEPALIVE, data: &[] });
            self.notify = Some(host.crypto.sign(&mut notify)?);
        }
        if let (Some(path), Some(packet)) = (path, &self.notify) {
            host.events.send(channel.peer, path, packet);
        }
        Ok(())
    }
}
