//! What takes the place of NAT64's discovery in a build without the feature `nat64`.

use std::io;

use hip_config::Config;
use hip_control::protocol;
use hip_wire::Instant;

use crate::names::Bypass;
use crate::nat64_prefix::Nat64Prefix;
use crate::platform::Network;

pub(crate) struct Nat64;

impl Nat64 {
    pub(crate) fn new(_: Bypass) -> Self {
        Self
    }

    pub(crate) fn scan<N: Network>(
        &mut self,
        network: &mut N,
        config: &Config,
    ) -> io::Result<N::Snapshot> {
        network.scan(config)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        None
    }

    pub(crate) fn changed(&mut self) -> std::future::Pending<()> {
        std::future::pending()
    }

    pub(crate) fn poll(&mut self, _: &mut impl Network) -> bool {
        false
    }

    pub(crate) fn handle_advertisement(&mut self, _: &[u8]) {}

    pub(crate) fn in_use(&self) -> Option<Nat64Prefix> {
        None
    }

    pub(crate) fn status(&self) -> Option<protocol::Nat64> {
        None
    }
}
