//! Stands in for `client`, `hip_record` and `resolver` in a build without the feature `dns`.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};

use hip_config::AliasRange;
use hip_wire::Hit;

use super::{Expiring, Route};
use crate::daemon::Daemon;

/// Finds none, which leaves every name to the C library.
pub(super) async fn addresses(_: &str, _: Route) -> anyhow::Result<Expiring<Vec<IpAddr>>> {
    Ok(Expiring::default())
}

pub(super) async fn fetch(
    _: &str,
    _: Option<Hit>,
    _: Route,
) -> Result<(Hit, Expiring<Vec<String>>), String> {
    Err("HIP records need a build with the cargo feature `dns`".into())
}

pub(in crate::daemon) enum Resolver {}

impl Resolver {
    pub(in crate::daemon) fn open(_: Hit, _: u32, _: Option<AliasRange>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(in crate::daemon) fn address(&self) -> SocketAddr {
        match *self {}
    }

    pub(in crate::daemon) fn announce(&mut self) {
        match *self {}
    }

    pub(in crate::daemon) fn set_aliases(&mut self, _: Option<AliasRange>) {
        match *self {}
    }

    pub(in crate::daemon) fn is_announced(&self) -> bool {
        match *self {}
    }

    pub(in crate::daemon) async fn next_query(
        _: Option<&Self>,
    ) -> Option<(Infallible, SocketAddr)> {
        std::future::pending().await
    }
}

impl Daemon {
    pub(in crate::daemon) fn answer_query(&self, request: Infallible, _: SocketAddr) {
        match request {}
    }
}
