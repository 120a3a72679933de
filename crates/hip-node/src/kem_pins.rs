//! Pins each known host that has used post-quantum keys, and keeps the pins' file in step.

use std::time::Duration;

use anyhow::Result;
use hip_config::Config;
use hip_config::kem_pins::{MAX_PINS, PinFile};
use hip_wire::{Endpoint, Hit, Instant};
use tracing::warn;

/// A write waits this long, so that one serves many of a hub's members and holds up no first packet.
const WRITE_DELAY: Duration = Duration::from_secs(2);

/// The pins themselves are in the endpoint.
pub(crate) struct KemPins {
    file: Option<PinFile>,
    write_at: Option<Instant>,
    has_failed: bool,
}

impl KemPins {
    pub(crate) fn load(config: &Config, endpoint: &mut Endpoint) -> Result<Self> {
        let file = PinFile::of(config);
        for hit in file.as_ref().map_or(Ok(Vec::new()), PinFile::read)? {
            endpoint.set_pinned(hit, true);
        }
        Ok(Self { file, write_at: None, has_failed: false })
    }

    /// For an association with new keys. Strangers are not pinned, since anyone can make any number of HITs.
    /// A pinned peer has classical keys only under `off` or `compat`, and that lifts its pin.
    pub(crate) fn note_keys(&mut self, now: Instant, endpoint: &mut Endpoint, peer: Hit) {
        let Some(status) = endpoint.status(peer).filter(|_| endpoint.is_known(peer)) else {
            return;
        };
        if !endpoint.set_pinned(peer, status.post_quantum) {
            return;
        }
        if endpoint.pinned().len() > MAX_PINS {
            let former: Vec<Hit> = endpoint.pinned().filter(|&it| !endpoint.is_known(it)).collect();
            if former.is_empty() {
                endpoint.set_pinned(peer, false);
                return;
            }
            former.into_iter().rev().for_each(|hit| _ = endpoint.set_pinned(hit, false));
        }
        self.write_at.get_or_insert(now + WRITE_DELAY);
    }

    /// Lifts one pin or all, and returns how many there were.
    pub(crate) fn unpin(&mut self, endpoint: &mut Endpoint, peer: Option<Hit>) -> Result<usize> {
        let hits: Vec<Hit> = peer.map_or_else(|| endpoint.pinned().collect(), |hit| vec![hit]);
        let count = hits.into_iter().rev().filter(|&hit| endpoint.set_pinned(hit, false)).count();
        if count > 0 || self.has_failed {
            self.write(endpoint).map_err(|error| error.context("unpinned only until a restart"))?;
        }
        Ok(count)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.write_at
    }

    /// Writes what has changed, if that is due by `now`. With `None`, for the shutdown, it does not wait.
    pub(crate) fn store(&mut self, now: Option<Instant>, endpoint: &Endpoint) {
        let is_due = match now {
            Some(now) => self.write_at.is_some_and(|at| at <= now),
            None => self.write_at.is_some() || self.has_failed,
        };
        let had_failed = self.has_failed;
        if is_due
            && let Err(error) = self.write(endpoint)
            && !had_failed
        {
            warn!("{error:#}; a restart forgets which peers have used post-quantum keys");
        }
    }

    fn write(&mut self, endpoint: &Endpoint) -> Result<()> {
        let outcome = self.file.iter().try_for_each(|file| file.write(endpoint.pinned()));
        (self.write_at, self.has_failed) = (None, outcome.is_err());
        outcome
    }
}
