//! Who is online, and when the others were last seen. A hub knows of all, and the members ask it.

use std::collections::HashMap;
use std::time::Duration;

use hip_wire::{Hit, Instant};
use tracing::warn;

use super::Associations;
use super::directory::Directory;
use super::files::{Files, PRESENCE};
use super::message::{Body, Sequel, Sighting};

const MAX_VERSION_LEN: usize = 20;
/// Of the longest sightings, so many fill a message.
const PAGE_LEN: usize = 24;
const PAGES_PER_ANSWER: usize = 16;
/// After a crash, a hub's times are at most so much too early.
const STORE_INTERVAL: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_millis(500);
/// Without progress.
const TIMEOUT: Duration = Duration::from_secs(3);

/// What this host has seen for itself.
pub(super) struct Presence {
    seen: HashMap<Hit, Seen>,
    next_store: Instant,
}

struct Seen {
    version: Box<str>,
    /// It had been silent for `age` seconds at this instant. No instant lies before the machine's start.
    at: Instant,
    age: u64,
}

/// A member's question to a hub, and the answer so far.
pub(super) struct Query {
    hub: Hit,
    /// In the order of their HITs.
    sightings: Vec<Sighting>,
    is_complete: bool,
    next_try: Instant,
    gives_up: Instant,
}

impl Presence {
    /// A file that is missing or damaged loses only times, which come back as the members do.
    pub(super) fn load(now: Instant, clock: u64, files: &Files) -> Self {
        let (date, stored): (u64, Vec<Sighting>) = files.read_record(PRESENCE).unwrap_or_default();
        let seen = stored.into_iter().map(|Sighting { hit, age, version, .. }| {
            let age = age.saturating_add(clock.saturating_sub(date));
            (hit, Seen { version: clean(&version).into(), at: now, age })
        });
        Self { seen: seen.collect(), next_store: now + STORE_INTERVAL }
    }

    pub(super) fn note_version(&mut self, now: Instant, peer: Hit, version: &str) {
        self.seen.insert(peer, Seen { version: clean(version).into(), at: now, age: 0 });
    }

    pub(super) fn note_closed(&mut self, peer: Hit, last_heard: Instant) {
        self.seen.get_mut(&peer).into_iter().for_each(|seen| (seen.at, seen.age) = (last_heard, 0));
    }

    pub(super) fn forget(&mut self, peer: Hit) {
        self.seen.remove(&peer);
    }

    /// `None` for a host that we have never heard.
    pub(super) fn sighting(
        &self,
        now: Instant,
        own: Hit,
        hit: Hit,
        links: &dyn Associations,
    ) -> Option<Sighting> {
        if hit == own {
            let version = clean(env!("CARGO_PKG_VERSION"));
            return Some(Sighting { hit, is_online: true, age: 0, version });
        }
        let seen = self.seen.get(&hit);
        let noted = seen.map(|seen| seen.age.saturating_add((now - seen.at).as_secs()));
        let age = links.last_heard(hit).map(|at| (now - at).as_secs()).or(noted)?;
        let version = seen.map(|seen| seen.version.to_string()).unwrap_or_default();
        Some(Sighting { hit, is_online: links.is_up(hit), age, version })
    }

    /// Those of the members whose HITs are above `after`.
    pub(super) fn sightings(
        &self,
        now: Instant,
        own: Hit,
        directory: &Directory,
        after: Hit,
        links: &dyn Associations,
    ) -> impl Iterator<Item = Sighting> {
        let members = &directory.contents().members;
        let later = &members[members.partition_point(|member| member.hit <= after)..];
        later.iter().filter_map(move |member| self.sighting(now, own, member.hit, links))
    }

    /// Tells whether it is time to store the sightings again.
    pub(super) fn take_turn_to_store(&mut self, now: Instant) -> bool {
        let is_due = self.next_store <= now;
        if is_due {
            self.next_store = now + STORE_INTERVAL;
        }
        is_due
    }
}

pub(super) fn store(files: &Files, clock: u64, sightings: impl Iterator<Item = Sighting>) {
    if let Err(error) = files.write_record(PRESENCE, &(clock, sightings.collect::<Vec<_>>())) {
        warn!("{error:#}; a restart forgets when the members were last seen");
    }
}

/// A hub's answer to one question.
pub(super) fn pages(mut after: Hit, sightings: impl Iterator<Item = Sighting>) -> Vec<Body> {
    let (mut sightings, mut pages) = (sightings.peekable(), Vec::new());
    loop {
        let page: Vec<_> = sightings.by_ref().take(PAGE_LEN).collect();
        let sequel = match sightings.peek() {
            None => Sequel::None,
            Some(_) if pages.len() + 1 == PAGES_PER_ANSWER => Sequel::OnRequest,
            Some(_) => Sequel::Follows,
        };
        let last = page.last().map_or(after, |sighting| sighting.hit);
        pages.push(Body::Presence { after, sightings: page, sequel });
        if sequel != Sequel::Follows {
            return pages;
        }
        after = last;
    }
}

/// A version is another host's text, and goes to a terminal.
fn clean(version: &str) -> String {
    version.chars().filter(char::is_ascii_graphic).take(MAX_VERSION_LEN).collect()
}

impl Query {
    pub(super) fn new(now: Instant, hub: Hit) -> Self {
        Self {
            hub,
            sightings: Vec::new(),
            is_complete: false,
            next_try: now,
            gives_up: now + TIMEOUT,
        }
    }

    fn cursor(&self) -> Hit {
        self.sightings.last().map_or(Hit::NULL, |sighting| sighting.hit)
    }

    pub(super) fn deadline(&self) -> Instant {
        self.next_try.min(self.gives_up)
    }

    pub(super) fn is_over(&self, now: Instant) -> bool {
        self.is_complete || self.gives_up <= now
    }

    /// Gives the question for the hub, when one is due.
    pub(super) fn poll_question(&mut self, now: Instant) -> Option<(Hit, Body)> {
        (self.next_try <= now && !self.is_over(now)).then(|| {
            self.next_try = now + RETRY;
            (self.hub, Body::GetPresence { after: self.cursor() })
        })
    }

    pub(super) fn handle_page(
        &mut self,
        now: Instant,
        from: Hit,
        page: Body,
        directory: &Directory,
    ) {
        let Body::Presence { after, sightings, sequel } = page else { return };
        if (from, after) != (self.hub, self.cursor()) || self.is_complete {
            return;
        }
        for sighting in sightings {
            // The directory bounds the answer, and the time that it may take.
            if sighting.hit > self.cursor() && directory.lists(sighting.hit) {
                self.sightings.push(Sighting { version: clean(&sighting.version), ..sighting });
                self.gives_up = now + TIMEOUT;
                self.next_try = if sequel == Sequel::OnRequest { now } else { now + RETRY };
            }
        }
        self.is_complete = sequel == Sequel::None;
    }

    /// `None` if the hub has not answered in full.
    pub(super) fn answer(&self) -> Option<&[Sighting]> {
        self.is_complete.then_some(&self.sightings)
    }
}
