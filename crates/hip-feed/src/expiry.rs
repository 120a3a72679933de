//! The expiry of the current list: the clock that decides it, and the warnings before it.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hip_config::parse_date;
use hip_config::policy::{self, EARLIEST_DATE, List, format_date};
use hip_control::clock;
use hip_wire::Instant;

const DAY: u64 = 86_400;
/// A list of version 1 states no end, and gets this long.
pub(crate) const VERSION_1_LIFETIME: u64 = 90 * DAY;

/// The wall clock, but never less than the list's date plus the time that we have held it. So a list
/// also ends on a host whose clock is unset or has been put back.
#[derive(Clone, Copy, Default)]
pub struct ListClock {
    /// The list's date, and when we took it.
    taken: Option<(u64, Instant)>,
}

impl ListClock {
    pub(crate) fn starting_at(list: &List) -> Self {
        Self { taken: Some((list.signed_at, clock::now())) }
    }

    /// In seconds since 1970.
    pub fn date(self) -> u64 {
        let since = |(signed_at, at): (u64, Instant)| {
            signed_at.saturating_add((clock::now() - at).as_secs())
        };
        policy::date().max(self.taken.map_or(0, since))
    }
}

/// A day allows for the signer's own clock.
pub(crate) fn is_clock_unset(list: &List) -> bool {
    policy::date() + DAY < list.signed_at.max(EARLIEST_DATE)
}

/// The last third of a list's life is the time to replace it.
pub(crate) fn is_ending(list: &List, date: u64) -> bool {
    list.expires.is_some_and(|end| date >= end - end.saturating_sub(list.signed_at) / 3)
        || list.version == 1
}

/// Its text changes once a day, and at the end.
pub(crate) fn warning(list: &List, date: u64) -> Option<String> {
    let end = list.expires.filter(|_| is_ending(list, date))?;
    let shown = format_date(end);
    let state = match end.saturating_sub(date).div_ceil(DAY) {
        0 => format!("expired at {shown}, and admits nobody"),
        1 => format!("expires within a day, at {shown}, and will then admit nobody"),
        days => format!("expires within {days} days, at {shown}, and will then admit nobody"),
    };
    let remedy = match list.version {
        1 => "it is of version 1, so sign a new one with an up-to-date `hipctl policy sign`",
        _ => "publish a new one from `hipctl policy sign`",
    };
    Some(format!("the subscriber list {state}; {remedy}"))
}

/// When this host first held a list of version 1. Counting from then, and not from the list's date,
/// keeps an upgrade from locking everyone out. The date is stored, so that a restart does not renew it.
pub(crate) struct Version1Start {
    path: PathBuf,
    date: Option<u64>,
    is_stored: bool,
}

impl Version1Start {
    pub(crate) fn load(cache: &Path, earlier: Option<&Self>) -> Self {
        let path = hip_config::with_suffix(cache, ".v1-since");
        let text = File::open(&path).and_then(|file| hip_config::read_text_lossy(file, 1024));
        let stored = text.ok().and_then(|text| parse_date(&text).ok());
        let date = stored.or(earlier.and_then(|earlier| earlier.date));
        Self { path, date, is_stored: stored.is_some() }
    }

    /// `None` until the clock is set: a count that began in 1970 would be over at that moment.
    pub(crate) fn end_of(&mut self, list: &List) -> Option<u64> {
        self.date = self.date.or((!is_clock_unset(list)).then(policy::date));
        Some(self.date?.max(list.signed_at).saturating_add(VERSION_1_LIFETIME))
    }

    pub(crate) fn store(&mut self) -> Result<()> {
        if let Some(date) = self.date.filter(|_| !self.is_stored) {
            policy::store(&self.path, format!("{}\n", format_date(date)).as_bytes())?;
            self.is_stored = true;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_behind_the_list_still_advances() {
        let signed_at = policy::date() + 10_000 * DAY;
        let held = (clock::now() - Instant::ZERO).as_secs();
        assert!(ListClock { taken: Some((signed_at, Instant::ZERO)) }.date() >= signed_at + held);
    }

    #[test]
    fn the_warning_begins_30_days_before_the_end_of_90() {
        let mut list = List::default();
        (list.version, list.signed_at, list.expires) = (2, 1000, Some(1000 + 90 * DAY));
        let on_day = |day: u64| warning(&list, 1000 + day * DAY).unwrap_or_default();
        assert_eq!(on_day(59), "");
        assert!(on_day(60).contains("within 30 days") && on_day(89).contains("within a day"));
        assert!(on_day(90).contains("expired at 1970-04-01T00:16:40Z"));
    }
}
