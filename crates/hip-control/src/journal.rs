//! What operators get to see: the log, the stream of events, and the hosts lately refused.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use hip_config::text::Printable;
use hip_wire::{Hit, Instant, RateLimiter};
use tokio::sync::broadcast;
use tracing::{Level, debug, info, warn};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::clock;
use crate::protocol::{Event, RefusedHost};

pub(crate) const MAX_UNREAD_EVENTS: usize = 256;
const MAX_REFUSALS: usize = 32;
const REFUSAL_MEMORY: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub enum Severity {
    Debug,
    Info,
    Warning,
}

pub struct Journal<Reason> {
    events: broadcast::Sender<Event>,
    /// Newest first.
    refusals: VecDeque<Refusal<Reason>>,
    /// Strangers cause the debug lines and the refusals, and must not crowd out the others.
    debug_limit: RateLimiter,
    log_limit: RateLimiter,
}

struct Refusal<Reason> {
    hit: Hit,
    remote: SocketAddr,
    reason: Reason,
    count: u64,
    at: Instant,
}

/// Standard error, for one entry at each write. Nothing in it can steer a terminal or forge another.
struct OneLine;

impl Write for OneLine {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let line = format!("{}\n", Printable(String::from_utf8_lossy(entry).trim_end()));
        io::stderr().write_all(line.as_bytes()).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn log_to_stderr(level: Level) {
    let logger = tracing_subscriber::fmt().with_writer(|| OneLine).with_max_level(level);
    // The DNS library warns of each stray reply, with no limit on the rate.
    let is_ours = filter_fn(|event| !event.target().starts_with("hickory"));
    logger.with_target(false).log_internal_errors(false).finish().with(is_ours).init();
}

pub fn event(kind: &str, host: Option<(Hit, Option<&str>)>, message: String) -> Event {
    Event {
        time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
        event: kind.into(),
        name: host.and_then(|(_, name)| name).map(str::to_owned),
        hit: host.map(|(hit, _)| hit.to_string()),
        message: Printable(&message).to_string(),
        moved: None,
    }
}

impl<Reason> Default for Journal<Reason> {
    fn default() -> Self {
        let (events, _) = broadcast::channel(MAX_UNREAD_EVENTS);
        Self {
            events,
            refusals: VecDeque::new(),
            debug_limit: RateLimiter::per_second(20),
            log_limit: RateLimiter::per_second(100),
        }
    }
}

impl<Reason: Copy + PartialEq> Journal<Reason> {
    pub fn subscriptions(&self) -> broadcast::Sender<Event> {
        self.events.clone()
    }

    pub fn may_log(&mut self) -> bool {
        tracing::enabled!(Level::DEBUG) && self.debug_limit.allows(clock::now())
    }

    pub fn publish(
        &mut self,
        severity: Severity,
        kind: &str,
        host: Option<(Hit, Option<&str>)>,
        message: String,
    ) {
        if kind == "refused" && !self.debug_limit.allows(clock::now()) {
            return;
        }
        self.publish_event(severity, event(kind, host, message));
    }

    pub fn publish_event(&mut self, severity: Severity, event: Event) {
        let kind = &event.event;
        let (peer, message) = (event.name.as_ref().or(event.hit.as_ref()), &event.message);
        match severity {
            Severity::Debug if self.may_log() => debug!(peer, "{kind}: {message}"),
            Severity::Info if self.log_limit.allows(clock::now()) => {
                info!(peer, "{kind}: {message}")
            }
            Severity::Warning if self.log_limit.allows(clock::now()) => {
                warn!(peer, "{kind}: {message}")
            }
            _ => {}
        }
        // There is usually no listener.
        self.events.send(event).ok();
    }

    /// Returns whether this host and reason are new to the list.
    pub fn note_refusal(&mut self, hit: Hit, remote: SocketAddr, reason: Reason) -> bool {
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

    pub fn forget_refusals(&mut self, hit: Hit, is_outdated: impl Fn(Reason) -> bool) {
        self.refusals.retain(|refusal| refusal.hit != hit || !is_outdated(refusal.reason));
    }

    pub fn refused_hosts(&self, explain: impl Fn(Reason) -> String) -> Vec<RefusedHost> {
        let now = clock::now();
        let recent = self.refusals.iter().filter(|refusal| now - refusal.at < REFUSAL_MEMORY);
        let describe = |refusal: &Refusal<Reason>| RefusedHost {
            hit: refusal.hit.to_string(),
            remote: refusal.remote,
            reason: explain(refusal.reason),
            count: refusal.count,
            seconds_ago: (now - refusal.at).as_secs(),
        };
        recent.map(describe).collect()
    }
}
