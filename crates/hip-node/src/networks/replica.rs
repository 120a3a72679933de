//! One host's copy of a directory, kept in step with its peers' copies over a link that loses messages.
//!
//! Each side repeats its serial number until the other has answered with one as high. The side that is
//! behind then asks, so only those announcements need a timer. A hub that knows what a peer holds sends
//! the patches in place of its first announcement.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use hip_config::policy::MAX_LEN;
use hip_wire::{Hit, Instant};

use super::directory::{Directory, Version};
use super::message::{Body, Outbox};
use super::patch::Patch;

const CHUNK_LEN: usize = 1000;
/// The chunks that a download asks for at first and at most. The number doubles each round trip without
/// a loss, and halves at a loss.
const FIRST_WINDOW: u8 = 8;
const MAX_WINDOW: u8 = 64;
const MAX_UNASKED_PATCHES: usize = 8;
const MAX_PATCHES: usize = 1024;
/// Earlier directories, for the downloads that began before a change.
const MAX_EARLIER: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(16);
/// A download that has had no chunk for so long is asked for again.
const STALL: Duration = Duration::from_secs(1);
/// With the interval, this paces a change to a large network at 25,000 members a second.
const ANNOUNCEMENTS_PER_TURN: usize = 250;
const TURN_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Replica {
    pub(super) signer: Hit,
    name: String,
    directory: Option<Arc<Directory>>,
    earlier: VecDeque<(u64, Arc<Vec<u8>>)>,
    patches: VecDeque<Patch>,
    download: Option<Download>,
    /// The last directory that we have refused, which is not fetched from that peer again.
    refused: Option<(Hit, u64)>,
    /// The peers that may not have our serial number.
    behind: HashMap<Hit, Lag>,
    /// Those of them that were due when this round began. Each has its turn before any has another.
    round: Vec<Hit>,
    deadline: Option<Instant>,
}

struct Lag {
    /// The peer's serial number, or zero if we do not know it.
    held: u64,
    next_try: Instant,
    /// Until the try after that.
    delay: Duration,
}

struct Download {
    from: Hit,
    serial: u64,
    bytes: Vec<u8>,
    last_chunk: Instant,
    /// How many chunks were last asked for, and where those end.
    window: u8,
    window_end: usize,
}

impl Replica {
    pub(super) fn new(name: &str, signer: Hit) -> Self {
        Self {
            signer,
            name: name.into(),
            directory: None,
            earlier: VecDeque::new(),
            patches: VecDeque::new(),
            download: None,
            refused: None,
            behind: HashMap::new(),
            round: Vec::new(),
            deadline: None,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn directory(&self) -> Option<&Arc<Directory>> {
        self.directory.as_ref()
    }

    pub(super) fn serial(&self) -> u64 {
        self.directory.as_ref().map_or(0, |directory| directory.serial)
    }

    fn version(&self) -> Version {
        self.directory.as_ref().map(|directory| directory.version()).unwrap_or_default()
    }

    /// The peer whose directory is on its way.
    pub(super) fn source(&self) -> Option<Hit> {
        self.download.as_ref().map(|download| download.from)
    }

    /// Refuses a directory that is forged, older or of another network.
    pub(super) fn verify(&self, bytes: Vec<u8>) -> Result<Directory> {
        let directory = Directory::verify(bytes, self.signer)?;
        ensure!(directory.name() == self.name, "it is of the network {}", directory.name());
        ensure!(directory.serial > self.serial(), "it is no newer than ours");
        Ok(directory)
    }

    /// Only a hub keeps what others may ask for.
    pub(super) fn replace(&mut self, new: impl Into<Arc<Directory>>, is_hub: bool) {
        let new = new.into();
        if let Some(old) = self.directory.as_ref().filter(|_| is_hub) {
            self.patches.truncate(MAX_PATCHES - 1);
            let patch = Patch::between(old, &new);
            (patch.inserted_len() <= CHUNK_LEN).then(|| self.patches.push_front(patch));
            self.earlier.truncate(MAX_EARLIER - 1);
            self.earlier.push_front((old.serial, old.bytes().clone()));
        }
        (self.directory, self.download) = (Some(new), None);
    }

    /// For a peer that has just connected or joined. It does not wait for its turn.
    pub(super) fn announce(&mut self, now: Instant, peer: Hit, out: &mut Outbox) {
        out.send(peer, self.signer, have(self.version(), false));
        self.schedule(peer, 0, now + FIRST_RETRY, FIRST_RETRY * 2);
    }

    /// The directory with the serial number `old` has been replaced.
    pub(super) fn announce_change(&mut self, now: Instant, peer: Hit, old: u64) {
        self.schedule(peer, self.behind.get(&peer).map_or(old, |lag| lag.held), now, FIRST_RETRY);
    }

    /// Brings a peer up to date out of its turn.
    pub(super) fn hasten(&self, peer: Hit, out: &mut Outbox) {
        self.behind.get(&peer).into_iter().for_each(|lag| self.offer(peer, lag.held, out));
    }

    /// Sends the patches that follow `held`, or else our serial number.
    fn offer(&self, peer: Hit, held: u64, out: &mut Outbox) {
        let Some(first) =
            self.patches.iter().take(MAX_UNASKED_PATCHES).position(|it| it.from == held)
        else {
            return out.send(peer, self.signer, have(self.version(), false));
        };
        for patch in self.patches.range(..=first).rev() {
            out.send(peer, self.signer, Body::Patch(patch.clone()));
        }
    }

    fn schedule(&mut self, peer: Hit, held: u64, next_try: Instant, delay: Duration) {
        self.behind.insert(peer, Lag { held, next_try, delay });
        self.deadline = self.deadline.into_iter().chain([next_try]).min();
    }

    pub(super) fn forget(&mut self, peer: Hit) {
        self.behind.remove(&peer);
        self.refused.take_if(|(from, _)| *from == peer);
        self.download.take_if(|download| download.from == peer);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(super) fn handle_timeout(&mut self, now: Instant, out: &mut Outbox) {
        if self.deadline.is_none_or(|at| at > now) {
            return;
        }
        if self.round.is_empty() {
            let due = self.behind.iter().filter(|(_, lag)| lag.next_try <= now);
            self.round = due.map(|(&peer, _)| peer).collect();
        }
        for peer in self.round.split_off(self.round.len().saturating_sub(ANNOUNCEMENTS_PER_TURN)) {
            let Some(lag) = self.behind.get_mut(&peer) else { continue };
            let held = if lag.delay == FIRST_RETRY { lag.held } else { 0 };
            (lag.next_try, lag.delay) = (now + lag.delay, LAST_RETRY.min(lag.delay * 2));
            self.offer(peer, held, out);
        }
        if self.behind.is_empty() {
            // No download is under way.
            self.earlier.clear();
        }
        let next = match self.round.is_empty() {
            true => self.behind.values().map(|lag| lag.next_try).min(),
            false => Some(now),
        };
        self.deadline = next.map(|at| at.max(now + TURN_INTERVAL));
    }

    pub(super) fn handle_have(
        &mut self,
        now: Instant,
        peer: Hit,
        serial: u64,
        is_answer: bool,
        out: &mut Outbox,
    ) {
        if serial >= self.serial() {
            self.behind.remove(&peer);
        } else if let Some(lag) = self.behind.get_mut(&peer) {
            lag.held = serial;
        } else {
            self.schedule(peer, serial, now + FIRST_RETRY, FIRST_RETRY * 2);
        }
        if serial > self.serial() {
            if self.refused != Some((peer, serial)) {
                self.ask(now, peer, out);
            }
        } else if !is_answer || serial < self.serial() {
            out.send(peer, self.signer, have(self.version(), true));
        }
    }

    /// Tells the peer from which we have a new directory, which then offers the next if there is one.
    pub(super) fn acknowledge(&mut self, peer: Hit, out: &mut Outbox) {
        self.behind.remove(&peer);
        out.send(peer, self.signer, have(self.version(), true));
    }

    fn ask(&mut self, now: Instant, peer: Hit, out: &mut Outbox) {
        if self.download.as_ref().is_some_and(|it| now < it.last_chunk + STALL) {
            return;
        }
        self.download.take_if(|download| download.from != peer);
        self.get(peer, |_| FIRST_WINDOW / 2, out);
    }

    /// `resize` gives the next window of a download that is under way.
    fn get(&mut self, peer: Hit, resize: fn(u8) -> u8, out: &mut Outbox) {
        let (of, offset, count) = self.download.as_mut().map_or((0, 0, FIRST_WINDOW), |it| {
            it.window = resize(it.window).clamp(2, MAX_WINDOW);
            it.window_end = it.bytes.len() + usize::from(it.window) * CHUNK_LEN;
            (it.serial, it.bytes.len() as u32, it.window)
        });
        out.send(peer, self.signer, Body::Get { have: self.version(), of, offset, count });
    }

    pub(super) fn handle_get(
        &mut self,
        now: Instant,
        peer: Hit,
        [have, of]: [u64; 2],
        offset: u32,
        count: u8,
        out: &mut Outbox,
    ) {
        let Some(directory) = self.directory.clone().filter(|it| it.serial > have) else { return };
        let held = if of == 0 { have } else { 0 };
        self.schedule(peer, held, now + STALL + FIRST_RETRY, STALL + FIRST_RETRY);
        if let Some(patch) = self.patches.iter().find(|patch| patch.from == have && of == 0) {
            return out.send(peer, self.signer, Body::Patch(patch.clone()));
        }
        let earlier = self.earlier.iter().find(|(serial, _)| *serial == of);
        let (of, bytes, offset) = match earlier {
            Some((_, bytes)) => (of, bytes, offset),
            None if of == directory.serial => (of, directory.bytes(), offset),
            None => (directory.serial, directory.bytes(), 0),
        };
        let (total, rest) = (bytes.len() as u32, bytes.get(offset as usize..).unwrap_or_default());
        let count =
            usize::from(if offset == 0 { count.min(FIRST_WINDOW) } else { count.min(MAX_WINDOW) });
        for (offset, chunk) in
            (offset..total).step_by(CHUNK_LEN).zip(rest.chunks(CHUNK_LEN)).take(count)
        {
            out.send(peer, self.signer, Body::Chunk { of, offset, total, bytes: chunk.into() });
        }
    }

    /// Gives a newer directory once all of it is there, or the reason why that is refused.
    pub(super) fn handle_part(
        &mut self,
        now: Instant,
        peer: Hit,
        part: Body,
        out: &mut Outbox,
    ) -> Option<Result<Directory>> {
        match part {
            Body::Patch(patch) => {
                let old = self.directory.as_ref().filter(|it| it.serial == patch.from)?;
                let new = patch.apply(old.bytes()).and_then(|bytes| self.verify(bytes).ok());
                if new.is_none() {
                    // The peer's history differs from ours. No directory has this number, so it sends its own.
                    out.send(
                        peer,
                        self.signer,
                        Body::Get {
                            have: self.version(),
                            of: u64::MAX,
                            offset: 0,
                            count: FIRST_WINDOW,
                        },
                    );
                }
                new.map(Ok)
            }
            Body::Chunk { of, offset, total, bytes } if of > self.serial() => {
                let is_replaceable = |it: &Download| match it.from == peer {
                    true => it.serial != of,
                    false => it.last_chunk + STALL <= now,
                };
                if offset == 0 && self.download.as_ref().is_none_or(is_replaceable) {
                    self.download = Some(Download {
                        from: peer,
                        serial: of,
                        bytes: Vec::new(),
                        last_chunk: now,
                        window: FIRST_WINDOW,
                        window_end: usize::from(FIRST_WINDOW) * CHUNK_LEN,
                    });
                }
                let download =
                    self.download.as_mut().filter(|it| (it.from, it.serial) == (peer, of))?;
                let end = (offset as usize).saturating_add(bytes.len());
                let ends_window = end == download.window_end.min(total as usize);
                if download.bytes.len() != offset as usize {
                    if ends_window {
                        self.get(peer, |window| window / 2, out);
                    }
                    return None;
                }
                download.bytes.extend(bytes);
                download.last_chunk = now;
                if download.bytes.len() >= MAX_LEN.min(total as usize) {
                    let outcome = self.download.take().map(|it| self.verify(it.bytes))?;
                    self.refused = outcome.is_err().then_some((peer, of));
                    return Some(outcome);
                }
                if ends_window {
                    self.get(peer, |window| window * 2, out);
                }
                None
            }
            _ => None,
        }
    }
}

fn have(have: Version, is_answer: bool) -> Body {
    Body::Have { have, is_answer, program: env!("CARGO_PKG_VERSION").into() }
}
