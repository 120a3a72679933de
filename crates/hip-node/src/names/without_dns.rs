//! Stands in for `client` and `hip_record` in a build without the feature `dns`.

use std::net::IpAddr;

use hip_wire::Hit;

use super::{Expiring, Route};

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
