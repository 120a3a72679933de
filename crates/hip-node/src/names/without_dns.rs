//! Stands in for `hip_record` in a build without the feature `dns`.

use hip_wire::Hit;

use super::{Expiring, Route};

pub(super) async fn fetch(
    _: &str,
    _: Option<Hit>,
    _: Route,
) -> Result<(Hit, Expiring<Vec<String>>), String> {
    Err("HIP records need a build with the cargo feature `dns`".into())
}
