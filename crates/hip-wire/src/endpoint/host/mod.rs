//! What every exchange needs of the local host: its keys, its settings and the way out.

mod pacer;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use self::pacer::CheckPacer;
use super::client::Servers;
use super::defence::Defence;
use super::server::Registry;
use super::timing::SourceLimit;
use super::{Config, Event};
use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::{self, HostId, ParamType, Signature};
use crate::crypto::{CryptoError, DhKey, Hash, Provider, Random, Signer};
use crate::table::Table;
use crate::{
    DhGroup, DropReason, Error, Hit, Instant, Network, Path, Profile, RateLimiter, Secret, Source,
    Transmit, Transport,
};

/// SPIs below this are reserved (RFC 4303 §2.1).
pub(super) const MIN_SPI: u32 = 256;
pub(super) const ETHERNET_MTU: u16 = 1500;
/// Each fails once in 256 times at most.
const MAX_DH_TRIES: usize = 8;

pub(super) struct Host {
    pub(super) hit: Hit,
    /// The hash of our own HIT suite.
    pub(super) hash: &'static dyn Hash,
    pub(super) config: Config,
    pub(super) provider: Box<dyn Provider>,
    signer: Box<dyn Signer>,
    /// Who we are to peers of version 1.
    pub(super) v1: Option<(Hit, Box<dyn Signer>)>,
    pub(super) random: Box<dyn Random>,
    /// The length of our latest signature.
    pub(super) signature_len: usize,
    pub(super) network: Option<Box<dyn Network>>,
    /// Count the changes of the network and the resumes. Each association catches up in its turn.
    pub(super) network_epoch: u64,
    pub(super) resumes: u64,
    /// The latest time that the caller gave.
    pub(super) now: Instant,
    pub(super) events: VecDeque<Event>,
    /// The owner of each inbound SPI in use.
    pub(super) spis: Table<u32, Hit>,
    /// The serial number of the latest puzzle handed out.
    pub(super) puzzle_serial: u64,
    /// Bounds the signatures that strangers can have us make or check for NOTIFY.
    pub(super) notify_limit: RateLimiter,
    pub(super) keepalive_limit: SourceLimit,
    pub(super) check_pacer: CheckPacer,
    pub(super) defence: Defence,
    pub(super) servers: Servers,
    pub(super) registry: Registry,
}

impl Host {
    pub(super) fn new(
        config: Config,
        provider: Box<dyn Provider>,
        signer: Box<dyn Signer>,
        mut random: Box<dyn Random>,
    ) -> Result<Self, Error> {
        let config = config.fitted_to(&*provider)?;
        let hit = signer.identity().hit(&*provider)?;
        let mut filter_key = [0; 16];
        random.fill(&mut filter_key);
        let mut host = Self {
            hit,
            hash: provider.hash(hit.suite()).ok_or(CryptoError::Unsupported)?,
            config,
            provider,
            signer,
            v1: None,
            random,
            signature_len: 0,
            network: None,
            network_epoch: 0,
            resumes: 0,
            now: Instant::ZERO,
            events: VecDeque::new(),
            spis: Table::new(),
            puzzle_serial: 0,
            notify_limit: RateLimiter::new(Duration::from_millis(100), 20),
            keepalive_limit: SourceLimit::new(Duration::from_millis(500), 10),
            check_pacer: CheckPacer::default(),
            defence: Defence::new(filter_key),
            servers: Servers::default(),
            registry: Registry::default(),
        };
        host.puzzle_serial = u64::from_be_bytes(host.random_array()) >> 1;
        Ok(host)
    }

    pub(super) fn emit(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub(super) fn send(&mut self, peer: Hit, path: Path, packet: &[u8]) {
        self.emit(Event::Transmit(Transmit::new(peer, path, packet)));
    }

    /// Our HIT, as peers of this profile know it.
    pub(super) fn hit_in(&self, profile: Profile) -> Hit {
        self.v1.as_ref().filter(|_| profile.version() == 1).map_or(self.hit, |(hit, _)| *hit)
    }

    /// RHASH where we are the Responder.
    pub(super) fn hash_in(&self, profile: Profile) -> &'static dyn Hash {
        profile.hash(&*self.provider, self.hit).unwrap_or(self.hash)
    }

    pub(super) fn start(&self, profile: Profile, kind: PacketType, peer: Hit) -> Builder {
        Builder::speaking(profile, kind, self.hit_in(profile), peer)
    }

    pub(super) fn sign(&mut self, packet: &mut Builder) -> Result<Vec<u8>, Error> {
        let signer = signer_in(packet.profile, &*self.signer, &self.v1);
        let bytes = packet.sign(signer, &mut *self.random)?.finish()?;
        if packet.profile == Profile::default() {
            let signature =
                Packet::parse(&bytes).and_then(|packet| packet.require::<Signature<'_>>());
            self.signature_len = signature.map_or(0, |signature| signature.signature.len());
        }
        Ok(bytes)
    }

    pub(super) fn presign(&mut self, r1: &mut Builder) -> Result<Vec<u8>, Error> {
        let signer = signer_in(r1.profile, &*self.signer, &self.v1);
        Ok(r1.presign(signer, &mut *self.random)?.finish()?)
    }

    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        self.network.as_ref().map_or_else(Vec::new, |network| network.addresses())
    }

    pub(super) fn sources(&self, remote: SocketAddr) -> Vec<Source> {
        self.network.as_ref().map_or_else(Vec::new, |network| network.sources(remote))
    }

    /// The `local` of a new path, if there can be one. Without a network it is left open.
    pub(super) fn source_for(&self, remote: SocketAddr) -> Option<Option<IpAddr>> {
        match self.network {
            Some(_) => self.sources(remote).first().map(|source| Some(source.address)),
            None => Some(None),
        }
    }

    /// A new path to `remote`, if there is a route.
    pub(super) fn path_to(&self, transport: Transport, remote: SocketAddr) -> Option<Path> {
        Some(Path::new(transport, self.source_for(remote)?, remote))
    }

    /// `None` if nothing can be sent on the path.
    pub(super) fn first_hop_mtu(&self, path: Path) -> Option<u16> {
        let Some(network) = &self.network else { return Some(ETHERNET_MTU) };
        network.first_hop_mtu(path.local.or_else(|| self.source_for(path.remote)?)?, path.remote)
    }

    pub(super) fn host_id(&self, profile: Profile) -> HostId<'_> {
        signer_in(profile, &*self.signer, &self.v1).identity().into()
    }

    /// The whole parameter, as it goes out in R1.
    pub(super) fn host_id_tlv(&self, profile: Profile) -> Vec<u8> {
        let tlv = param::encode(&self.host_id(profile));
        profile.outgoing(PacketType::R1, ParamType::HOST_ID, tlv).unwrap_or_default()
    }

    /// Adds HOST_ID for those who lack our key, unless we hide it from observers.
    pub(super) fn introduce(&self, packet: &mut Builder) {
        if !self.config.encrypt_identity && !packet.has(ParamType::HOST_ID) {
            packet.push(&self.host_id(packet.profile));
        }
    }

    pub(super) fn generate_dh(&mut self, group: DhGroup) -> Result<Box<dyn DhKey>, CryptoError> {
        self.provider.group(group).ok_or(CryptoError::Unsupported)?.generate(&mut *self.random)
    }

    /// A new key, and its Kij with `peer_value`. Peers of the profile all read that Kij alike.
    pub(super) fn agree_anew(
        &mut self,
        profile: Profile,
        group: DhGroup,
        peer_value: &[u8],
    ) -> Result<(Box<dyn DhKey>, Secret), DropReason> {
        for _ in 0..MAX_DH_TRIES {
            let key = self.generate_dh(group)?;
            let kij = key.agree(peer_value).map_err(|_| DropReason::BadDhValue)?;
            if let (kij, None) = profile.kij_forms(kij) {
                return Ok((key, kij));
            }
        }
        Err(DropReason::BadDhValue)
    }

    pub(super) fn export_secret(&mut self, initiator: Hit, responder: Hit, kij: &Secret) {
        if self.config.export_secrets {
            self.emit(Event::SharedSecret { initiator, responder, kij: kij.clone() });
        }
    }

    pub(super) fn random_array<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.random.fill(&mut bytes);
        bytes
    }

    pub(super) fn random_vec(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.random.fill(&mut bytes);
        bytes
    }

    /// Takes up to an eighth off `span`, so that hosts do not act in step.
    pub(super) fn jitter(&mut self, span: Duration) -> Duration {
        let [share] = self.random_array();
        span - span / 2048 * share.into()
    }

    /// A random SPI that is not in use. It stays free until [`Host::claim_spi`].
    pub(super) fn free_spi(&mut self, peer: Hit) -> u32 {
        let step = 1 << self.config.steering_bits;
        let ending = u32::from(peer.octets()[15]) % step;
        let mut spi = u32::from_be_bytes(self.random_array()) / step * step + ending;
        while spi < MIN_SPI || self.spis.contains_key(&spi) {
            spi = spi.wrapping_add(step);
        }
        spi
    }

    pub(super) fn claim_spi(&mut self, spi: u32, peer: Hit) {
        self.spis.insert(spi, peer);
    }

    pub(super) fn release_spi(&mut self, spi: u32) {
        if let Some(peer) = self.spis.remove(&spi) {
            self.emit(Event::RemoveInbound { peer, spi });
        }
    }
}

fn signer_in<'a>(
    profile: Profile,
    usual: &'a dyn Signer,
    v1: &'a Option<(Hit, Box<dyn Signer>)>,
) -> &'a dyn Signer {
    v1.as_ref().filter(|_| profile.version() == 1).map_or(usual, |(_, signer)| &**signer)
}
