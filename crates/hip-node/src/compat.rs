//! What peers with settings of their own need of a node: a feature, and perhaps a second identity.

use std::path::Path;

use anyhow::{Result, bail};
use hip_config::Config;
use hip_wire::{Compat, Endpoint, Hit, PostQuantum};

/// `running` is the config in force, or at the start the same.
pub(crate) fn ensure_supported(config: &Config, running: &Config) -> Result<()> {
    // The endpoint checks the same key under [crypto].
    if !cfg!(feature = "post-quantum")
        && config.peers.iter().any(|peer| peer.post_quantum == Some(PostQuantum::Require))
    {
        bail!("post_quantum needs the feature `post-quantum`");
    }
    for (name, compat) in config.peers.iter().filter_map(|peer| Some((&peer.name, peer.compat?))) {
        if !cfg!(feature = "compat") {
            bail!("peer {name}: compat needs a build with the cargo feature `compat`");
        }
        if compat == Compat::Hipv1 && running.identity_v1.is_none() {
            bail!("peer {name}: hipd was started without identity_v1; restart it");
        }
    }
    Ok(())
}

/// Loads the key, or makes it at the first start.
#[cfg(feature = "compat")]
pub(crate) fn add_identity(endpoint: &mut Endpoint, path: &Path) -> Result<Hit> {
    use hip_config::identity::v1;

    let make =
        || v1::create(path).inspect(|_| tracing::info!("made the identity {}", path.display()));
    Ok(endpoint.set_identity_v1(v1::load_private(path)?.map_or_else(make, Ok)?)?)
}

#[cfg(not(feature = "compat"))]
pub(crate) fn add_identity(_: &mut Endpoint, _: &Path) -> Result<Hit> {
    bail!("identity_v1 needs a build with the cargo feature `compat`")
}
