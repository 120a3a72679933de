//! What a node reads from its files before it starts.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use hip_config::leases::LeaseFile;
use hip_config::member_routes::MemberRoute;
use hip_config::state::State;
use hip_config::{Config, identity};
use hip_control::protocol::PublicKey;
use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
use hip_tunnel::OwnHits;
use hip_wire::crypto::Signer;
use hip_wire::{Endpoint, Hit, InnerAddresses};
use tracing::info;

use crate::kem_pins::KemPins;
use crate::networks::Networks;
use crate::restart::{Inherited, Restart};
use crate::{aliases, compat, names, port_mapping, websockets};

/// A node's identity and stored state. Loading them starts no thread and changes nothing on the host,
/// so it can come before a daemon sets up its device and gives up its privileges.
pub struct Setup {
    pub(crate) endpoint: Endpoint,
    pub(crate) own: OwnHits,
    pub(crate) public_key: PublicKey,
    pub(crate) state: State,
    pub(crate) kem_pins: KemPins,
    pub(crate) leases: Option<LeaseFile>,
    pub(crate) networks: Networks,
    pub(crate) listener: websockets::Opened,
    pub(crate) restart: Restart,
    pub(crate) inherited: Inherited,
}

impl Setup {
    /// Makes the identity if there is none.
    pub fn load(config: &Config) -> Result<Self> {
        names::ensure_supported(config)?;
        websockets::ensure_supported(config)?;
        port_mapping::ensure_supported(config)?;
        compat::ensure_supported(config, config)?;
        Self::with_identity(config, load_or_make_identity(config)?)
    }

    pub(crate) fn with_identity(config: &Config, identity: Identity) -> Result<Self> {
        let (hit, public) = (identity.hit(), identity.identity());
        let public_key = PublicKey { algorithm: public.algorithm.0, key: public.key.clone() };
        let state = State::load(config)?;
        let mut endpoint = Endpoint::new(
            config.protocol.clone(),
            DefaultProvider,
            identity,
            SystemRandom::new()?,
        )?;
        let add_v1 = |path| compat::add_identity(&mut endpoint, path);
        let own = OwnHits { hit, v1: config.identity_v1.as_deref().map(add_v1).transpose()? };
        own.all().try_for_each(|hit| config.check_own_hit(hit))?;
        let leases = config.gateway.as_ref().map(|_| LeaseFile::load(config)).transpose()?;
        let networks = Networks::load(hip_control::clock::now(), hit, config)?;
        let kem_pins = KemPins::load(config, &mut endpoint)?;
        let listener = websockets::Opened::open(config)?;
        let (restart, inherited) = Default::default();
        Ok(Self {
            listener,
            endpoint,
            own,
            public_key,
            state,
            kem_pins,
            leases,
            networks,
            restart,
            inherited,
        })
    }

    /// Has the node take up the former process's associations, and note its own for the next one.
    pub fn with_restarts(mut self, config: &Config) -> Self {
        (self.restart, self.inherited) = Restart::load(config, self.own.hit);
        self
    }

    /// What each peer had leased to the former process.
    pub fn leases(&self) -> &HashMap<Hit, InnerAddresses> {
        &self.inherited.leases
    }

    /// This host's HITs.
    pub fn own(&self) -> OwnHits {
        self.own
    }

    /// What the node routed to the members of networks when it last ran.
    pub fn member_routes(&self) -> &[MemberRoute] {
        self.networks.routes()
    }

    /// The aliases that peers had when the node last ran.
    pub fn aliases(&self, config: &Config) -> Vec<Ipv4Addr> {
        aliases::stored(config, &self.state)
    }
}

fn load_or_make_identity(config: &Config) -> Result<Identity> {
    let path = &config.identity;
    if let Some(identity) = identity::load_private(path)? {
        return Ok(identity);
    }
    let remedy = match config.is_rootless {
        true => "hipd needs a HOME that it can write to, or `identity` in its config file",
        false => "hipd needs root, or --rootless, or `identity` in its config file",
    };
    let identity = identity::create(path, KeyAlgorithm::default()).context(remedy)?;
    info!("made the identity {}; keep it, since the HIT depends on it", path.display());
    Ok(identity)
}
