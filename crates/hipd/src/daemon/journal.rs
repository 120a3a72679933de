//! What operators get to see: the log, the stream of events, and the hosts lately refused.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use hip_control::protocol::{Event, RefusedHost};
use hip_wire::{DropReason, Hit, Instant};
use tokio::sync::broadcast;
use tracing::{debug, info, warn};

use super::describe;
use crate::clock::{self, Budget};

const MAX_UNREAD_EVENTS: usize = 256;
const MAX_REFUSALS: usize = 32;
const REFUSAL_MEMORY: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub(super) enum Importance {
    Routine,
    Notable,
    Trouble,
}

pub(super) struct Journal {
    events: broadcast::Sender<Event>,
    /// Newest first.
    refusals: VecDeque<Refusal>,
    /// Strangers cause the routine lines and the refusals, and must not crowd out the others.
    noise: Budget,
    news: Budget,
}

struct Refusal {
    hit: Hit,
    remote: SocketAddr,
    reason: DropReason,
    count: u64,
    at: Instant,
}

pub(super) fn event(kind: &str, host: Option<(Hit, Option<&str>)>, message: String) -> Event {
    Event {
        time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
        event: kind.into(),
        name: host.and_then(|(_, name)| name).map(str::to_owned),
        hit: host.map(|(hit, _)| hit.to_string()),
        message,
        moved: None,
    }
}

impl Journal {
    pub(super) fn new() -> Self {
        let (events, _) = broadcast::channel(MAX_UNREAD_EVENTS);
        Self {
            events,
            refusals: VecDeque::new(),
            noise: Budget::per_second(20),
            news: Budget::per_second(100),
        }
    }

    pub(super) fn subscriptions(&self) -> broadcast::Sender<Event> {
        self.events.clone()
    }

    pub(super) fn may_log(&mut self) -> bool {
        tracing::enabled!(tracing::Level::DEBUG) && self.noise.allows()
    }

    pub(super) fn publish(
        &mut self,
        importance: Importance,
        kind: &str,
        host: Option<(Hit, Option<&str>)>,
        message: String,
    ) {
        if kind == "refused" && !self.noise.allows() {
            return;
        }
        self.publish_event(importance, event(kind, host, message));
    }

    pub(super) fn publish_event(&mut self, importance: Importance, event: Event) {
        let kind = &event.event;
        let (peer, message) = (event.name.as_ref().or(event.hit.as_ref()), &event.message);
        match importance {
            Importance::Routine if self.may_log() => debug!(peer, "{kind}: {message}"),
            Importance::Notable if self.news.allows() => info!(peer, "{kind}: {message}"),
            Importance::Trouble if self.news.allows() => warn!(peer, "{kind}: {message}"),
            _ => {}
        }
        // There is usually no listener.
        self.events.send(event).ok();
    }

    /// Returns whether this host and reason are new to the list.
    pub(super) fn note_refusal(
        &mut self,
        hit: Hit,
        remote: SocketAddr,
        reason: DropReason,
    ) -> bool {
        let known =
            self.refusals.iter().position(|refusal| (refusal.hit, refusal.reason) == (hit, reason));
        let earlier = known
            .and_then(|position| self.refusals.remove(position))
            .map_or(0, |refusal| refusal.count);
        self.refusals.truncate(MAX_REFUSALS - 1);
        self.refusals.push_front(Refusal {
            hit,
            remote,
            reason,
            count: earlier + 1,
            at: clock::now(),
        });
        earlier == 0
    }

    pub(super) fn forget_refusal(&mut self, hit: Hit) {
        // A clone is no less there for its twin having connected.
        self.refusals.retain(|refusal| refusal.hit != hit || refusal.reason == DropReason::Cloned);
    }

    pub(super) fn refused_hosts(&self) -> Vec<RefusedHost> {
        let now = clock::now();
        let recent = self.refusals.iter().filter(|refusal| now - refusal.at < REFUSAL_MEMORY);
        let describe = |refusal: &Refusal| RefusedHost {
            hit: refusal.hit.to_string(),
            remote: refusal.remote,
            reason: describe::refusal(refusal.reason),
            count: refusal.count,
            seconds_ago: (now - refusal.at).as_secs(),
        };
        recent.map(describe).collect()
    }
}
