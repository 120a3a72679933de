//! The parts that all associations of an endpoint share.

mod crypto;
mod kem_policy;
mod network;
mod pacer;
mod spis;

pub(super) use self::crypto::Crypto;
pub(super) use self::kem_policy::{KemChoice, KemPolicy, push_kem_list};
pub(super) use self::network::ETHERNET_MTU;
use self::network::LocalNetwork;
use self::pacer::CheckPacer;
pub(super) use self::spis::MIN_SPI;
use self::spis::SpiTable;
use super::client::Servers;
use super::config::{Config, PostQuantum};
use super::defence::Defence;
use super::event::Event;
use super::queue::EventQueue;
use super::server::Registry;
use crate::codec::packet::Builder;
use crate::codec::param::ParamType;
use crate::{Hit, Instant, Profile, SaKeys, Secret};

/// A bundle of arguments. Beyond the time and the settings, each field is a part with private state.
pub(crate) struct Host {
    /// The latest time that the caller gave.
    pub(super) now: Instant,
    pub(super) config: Config,
    pub(super) crypto: Crypto,
    pub(super) network: LocalNetwork,
    pub(super) events: EventQueue,
    pub(super) spis: SpiTable,
    pub(super) check_pacer: CheckPacer,
    pub(super) defence: Defence,
    pub(super) servers: Servers,
    pub(super) registry: Registry,
    /// The peers that must not come without the KEM.
    #[cfg(feature = "post-quantum")]
    pub(super) pinned: crate::table::SmallTable<Hit, ()>,
}

impl Host {
    pub(super) fn new(config: Config, mut crypto: Crypto) -> Self {
        Self {
            now: Instant::ZERO,
            registry: Registry::new(&config),
            config,
            defence: Defence::new(crypto.random_array(), crypto.random_array()),
            crypto,
            network: LocalNetwork::default(),
            events: EventQueue::default(),
            spis: SpiTable::default(),
            check_pacer: CheckPacer::default(),
            servers: Servers::default(),
            #[cfg(feature = "post-quantum")]
            pinned: Default::default(),
        }
    }

    /// Adds HOST_ID for those who lack our key, unless we hide it from observers.
    pub(super) fn add_host_id(&self, packet: &mut Builder) {
        if !self.config.encrypt_identity && !packet.has(ParamType::HOST_ID) {
            packet.push(&self.crypto.host_id(packet.profile()));
        }
    }

    /// `setting` is the peer's own, if it has one.
    pub(super) fn kem_policy(
        &self,
        peer: Hit,
        profile: Profile,
        setting: Option<PostQuantum>,
    ) -> KemPolicy {
        let setting = setting.unwrap_or(self.config.post_quantum);
        KemPolicy::new(self.crypto.provider(), profile, setting, || self.is_pinned(peer))
    }

    #[cfg(feature = "post-quantum")]
    fn is_pinned(&self, peer: Hit) -> bool {
        self.pinned.contains_key(&peer)
    }

    #[cfg(not(feature = "post-quantum"))]
    fn is_pinned(&self, _: Hit) -> bool {
        false
    }

    pub(super) fn export_secret(&mut self, initiator: Hit, responder: Hit, kij: &Secret) {
        if self.config.export_secrets {
            self.events.push(Event::SharedSecret { initiator, responder, kij: kij.clone() });
        }
    }

    /// A random SPI that is not in use. This does not reserve it.
    pub(super) fn free_spi(&mut self, peer: Hit) -> u32 {
        let start = u32::from_be_bytes(self.crypto.random_array());
        self.spis.find_free(start, peer, self.config.steering_bits)
    }

    pub(super) fn install_inbound(&mut self, peer: Hit, keys: SaKeys) {
        self.spis.insert(keys.spi, peer);
        self.events.push(Event::InstallInbound { peer, keys });
    }

    pub(super) fn remove_inbound(&mut self, spi: u32) {
        if let Some(peer) = self.spis.remove(spi) {
            self.events.push(Event::RemoveInbound { peer, spi });
        }
    }
}
