//! Holds back an association's events until our relay has the permission that they rely on.
//!
//! Otherwise the first ESP on a relayed path, or with new SPIs, would reach the relay too early.

use alloc::vec::Vec;
use core::time::Duration;

use super::Event;
use super::host::Host;
use crate::time::is_due;
use crate::{Hit, Instant};

pub(super) const MAX_WAIT: Duration = Duration::from_secs(1);
const MAX_HELD: usize = 64;

#[derive(Default)]
pub(super) struct Gate {
    held: Vec<Event>,
    opens_at: Option<Instant>,
}

impl Gate {
    /// Takes or lets pass the events from `first` on, and returns when to look again.
    pub(super) fn filter(&mut self, host: &mut Host, peer: Hit, first: usize) -> Option<Instant> {
        let is_waiting = host.servers.awaits_permission(peer);
        self.opens_at = is_waiting.then(|| self.opens_at.unwrap_or(host.now + MAX_WAIT));
        if !is_waiting && self.held.is_empty() {
            return None;
        }
        for event in host.events.split_off(first) {
            match event {
                Event::InstallInbound { .. } | Event::RemoveInbound { .. } => host.emit(event),
                _ => self.held.push(event),
            }
        }
        if !is_waiting || is_due(self.opens_at, host.now) || self.held.len() >= MAX_HELD {
            host.events.extend(core::mem::take(&mut self.held));
        }
        self.opens_at.filter(|_| !self.held.is_empty())
    }
}
