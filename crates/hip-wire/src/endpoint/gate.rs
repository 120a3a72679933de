//! Holds back an association's events until our relay has the permission that they rely on.
//!
//! Otherwise the first ESP on a relayed path, or with new SPIs, would reach the relay too early.

use alloc::vec::Vec;
use core::time::Duration;

use super::config::CAN_TRAVERSE;
use super::event::Event;
use super::queue::EventQueue;
use crate::Instant;
use crate::time::is_due;

/// On a path that is slower than this, the permission is at least well ahead of them.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(1);
const MAX_HELD: usize = 64;

#[derive(Default)]
pub(super) struct PermissionGate {
    held: Vec<Event>,
    opens_at: Option<Instant>,
}

impl PermissionGate {
    /// Holds or queues the events of the open batch, and returns when to call again.
    pub(super) fn filter(
        &mut self,
        now: Instant,
        events: &mut EventQueue,
        awaits_permission: bool,
    ) -> Option<Instant> {
        self.opens_at = awaits_permission.then(|| self.opens_at.unwrap_or(now + MAX_WAIT));
        if !CAN_TRAVERSE || (!awaits_permission && self.held.is_empty()) {
            events.commit_batch();
            return None;
        }
        for event in events.take_batch() {
            match event {
                Event::InstallInbound { .. } | Event::RemoveInbound { .. } => events.push(event),
                // The relay holds this one itself, which saves a round trip to it.
                Event::Transmit(ref transmit) if transmit.is_r2() => events.push(event),
                // Data must not go on under the keys of a session that has been replaced.
                Event::PathChanged { path: None, .. } if self.held.is_empty() => events.push(event),
                _ => self.held.push(event),
            }
        }
        if !awaits_permission || is_due(self.opens_at, now) || self.held.len() >= MAX_HELD {
            core::mem::take(&mut self.held).into_iter().for_each(|event| events.push(event));
        }
        self.opens_at.filter(|_| !self.held.is_empty())
    }
}
