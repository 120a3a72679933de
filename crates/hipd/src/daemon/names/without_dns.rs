//! Stands in for `hip_record` and `resolver` in a build without the feature `dns`.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;

use hip_wire::Hit;

use crate::daemon::Daemon;

pub(super) async fn fetch(_: &str, _: Option<Hit>) -> Result<(Hit, Vec<String>), String> {
    Err("HIP records need a build with the cargo feature `dns`".into())
}

pub(in crate::daemon) enum Resolver {}

impl Resolver {
    pub(in crate::daemon) fn open(_: Hit, _: u32) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(in crate::daemon) fn address(&self) -> SocketAddr {
        match *self {}
    }

    pub(in crate::daemon) fn announce(&mut self) {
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
