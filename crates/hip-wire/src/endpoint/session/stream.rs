//! The watch on a steady stream from the peer, whose end is the first sign of a dead path.
//!
//! Most streams simply end, and each end costs a probe. So only data counts that has come without a
//! pause for a while, and that while grows with each probe.

use core::time::Duration;

use crate::Instant;
use crate::endpoint::rtt::Rtt;

/// Reports of a watched path that come at shorter intervals than this make a steady stream.
const MAX_GAP: Duration = Duration::from_millis(110);
/// It has stalled after this long without data, on a fast path.
const STALL: Duration = Duration::from_millis(115);
/// How long a stream must have run: the first one, and one after many probes.
const FIRST_AGE: Duration = Duration::from_millis(100);
const MAX_AGE: Duration = Duration::from_secs(2);

pub(super) struct Stream {
    /// Its first and its latest data.
    span: Option<(Instant, Instant)>,
    least_age: Duration,
}

impl Stream {
    pub(super) fn new() -> Self {
        Self { span: None, least_age: FIRST_AGE }
    }

    pub(super) fn received(&mut self, now: Instant) {
        let running = self.span.filter(|&(_, latest)| now - latest < MAX_GAP);
        self.span = Some((running.map_or(now, |(first, _)| first), now));
    }

    pub(super) fn stalls_at(&self, rtt: Rtt) -> Option<Instant> {
        let (_, latest) = self.span.filter(|&(first, latest)| latest - first >= self.least_age)?;
        Some(latest + rtt.wait(STALL, 1))
    }

    pub(super) fn handle_stall(&mut self) {
        (self.span, self.least_age) = (None, (self.least_age * 2).min(MAX_AGE));
    }
}
