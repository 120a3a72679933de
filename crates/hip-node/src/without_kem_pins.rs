//! Stands in for the pins in a build without the feature `post-quantum`.

use anyhow::Result;
use hip_config::Config;
use hip_wire::{Endpoint, Hit, Instant};

pub(crate) struct KemPins;

impl KemPins {
    pub(crate) fn load(_: &Config, _: &mut Endpoint) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn note_keys(&mut self, _: Instant, _: &mut Endpoint, _: Hit) {}

    pub(crate) fn deadline(&self) -> Option<Instant> {
        None
    }

    pub(crate) fn store(&mut self, _: Option<Instant>, _: &Endpoint) {}
}
