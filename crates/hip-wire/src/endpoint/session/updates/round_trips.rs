//! The round trip of each of a session's paths, measured with UPDATEs.
//!
//! An UPDATE is timed for longer than it is awaited, so that a timeout which is too short can grow.

use alloc::vec::Vec;
use core::time::Duration;

use crate::endpoint::rtt::{MAX_RTT, Rtt};
use crate::{Instant, Path};

const MAX_PATHS: usize = 8;
const MAX_TIMED: usize = 32;

pub(crate) struct RoundTrips {
    /// Those on which the peer has answered, the latest first.
    paths: Vec<(Path, Rtt)>,
    /// The oldest first.
    timed: Vec<Timed>,
    last_sent: Instant,
}

/// An UPDATE that has had fewer answers than it had copies.
struct Timed {
    id: u32,
    path: Path,
    is_sample: bool,
    first_sent: Instant,
    last_sent: Instant,
    copies: u32,
    answers: u32,
    first_answered: Option<Instant>,
}

/// Most of a server's associations await nothing, and spare capacity would be a fifth of its memory.
pub(super) fn release_if_empty<T>(list: &mut Vec<T>) {
    if list.is_empty() {
        *list = Vec::new();
    }
}

impl RoundTrips {
    pub(super) fn new(now: Instant, path: Path, rtt: Rtt) -> Self {
        Self { paths: alloc::vec![(path, rtt)], timed: Vec::new(), last_sent: now }
    }

    /// A path that has never answered is taken to be like the last that did.
    pub(crate) fn get(&self, path: Path) -> Rtt {
        let known = self.paths.iter().find(|(known, _)| *known == path);
        known.map_or_else(|| Rtt::seed(self.latest().smoothed()), |&(_, rtt)| rtt)
    }

    pub(crate) fn latest(&self) -> Rtt {
        self.paths.first().map_or_else(Rtt::default, |&(_, rtt)| rtt)
    }

    pub(crate) fn has_answered(&self, path: Path) -> bool {
        self.paths.iter().any(|(known, _)| *known == path)
    }

    /// When to measure `path` again. `has_data_since` tells whether data has flowed since a time.
    pub(crate) fn refresh_deadline(
        &self,
        path: Path,
        has_data_since: impl Fn(Instant) -> bool,
    ) -> Option<Instant> {
        let interval = self.get(path).refresh_interval()?;
        has_data_since(self.last_sent).then(|| self.last_sent + interval)
    }

    /// Learns that the round trip of `path` lies between two times, which may be equal.
    pub(crate) fn update(&mut self, path: Path, at_least: Duration, at_most: Duration) {
        let mut rtt = self.get(path);
        if at_least == at_most {
            rtt.sample(at_most);
        } else {
            rtt.bound(at_least, at_most);
        }
        self.paths.retain(|(known, _)| *known != path);
        self.paths.truncate(MAX_PATHS - 1);
        self.paths.insert(0, (path, rtt));
    }

    pub(super) fn record_first_copy(&mut self, now: Instant, id: u32, path: Path, is_sample: bool) {
        self.last_sent = now;
        self.timed.retain(|timed| now - timed.last_sent < MAX_RTT);
        if self.timed.len() == MAX_TIMED {
            self.timed.remove(0);
        }
        self.timed.push(Timed {
            id,
            path,
            is_sample,
            first_sent: now,
            last_sent: now,
            copies: 1,
            answers: 0,
            first_answered: None,
        });
    }

    pub(super) fn record_copy(&mut self, now: Instant, id: u32, path: Path) {
        if let Some(timed) = self.timed.iter_mut().find(|timed| timed.id == id) {
            (timed.path, timed.last_sent, timed.copies) = (path, now, timed.copies + 1);
        }
    }

    /// Takes an authenticated ACK. Returns whether it is the first for this UPDATE, and so no replay.
    pub(super) fn record_answer(&mut self, now: Instant, id: u32) -> bool {
        let is_timed = |timed: &Timed| timed.id == id && now - timed.last_sent < MAX_RTT;
        let Some(position) = self.timed.iter().position(is_timed) else { return false };
        self.timed[position].answers += 1;
        let first_answered = *self.timed[position].first_answered.get_or_insert(now);
        let Timed { path, is_sample, first_sent, last_sent, copies, answers, .. } =
            self.timed[position];
        if answers == copies {
            self.timed.remove(position);
            release_if_empty(&mut self.timed);
        }
        // A further answer may be a replay, so it only narrows the bounds that the first has set.
        let at_most = first_answered - first_sent;
        if is_sample && now - last_sent <= at_most * 2 {
            self.update(path, (now - last_sent).min(at_most), at_most);
        }
        answers == 1
    }
}
