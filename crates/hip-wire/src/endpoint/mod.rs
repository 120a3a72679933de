//! The state machine, and its public interface.
//!
//! Each module uses only those that come after it in this list: `inbound`; `associations`;
//! `association`; `handshake` and `close`; `session`; `channel`, `challenges` and `notify`; `host`;
//! `server`, `client`, `defence`, `gate` and `peers`; `queue` and `timing`; `rtt`; `event`; `config`.

mod association;
mod associations;
mod challenges;
mod channel;
mod client;
mod close;
mod config;
mod defence;
mod event;
mod gate;
mod handshake;
mod host;
mod inbound;
mod notify;
mod peers;
mod queue;
mod rtt;
mod server;
mod session;
mod timing;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddr;
use core::time::Duration;

pub use config::{
    Accept, Chacha20, Config, Difficulty, Keepalive, PeerConfig, PostQuantum, Service,
};
pub use event::{
    AssociationStatus, CloseReason, Event, LocatorState, LocatorStatus, MoveCause, PathReason,
    Received, Registration, RelayCause, Role, Sent, Stage, State,
};

use self::association::Association;
use self::associations::Associations;
use self::handshake::R1Pool;
use self::host::{Crypto, Host};
use self::session::Session;
use crate::codec::param::InnerAddresses;
use crate::crypto::{Provider, Random, Signer};
use crate::time::earliest;
use crate::{DropReason, Error, Hint, Hit, Instant, Network, Path, Profile};

/// Associations served in one call, so that the caller gets a turn between signatures.
const TIMERS_PER_CALL: usize = 8;

/// One host: its identity, its peers and its associations.
///
/// After each call that takes the time, drain [`Endpoint::poll_event`] and set a timer for
/// [`Endpoint::poll_timeout`]. Calls may come in any order.
pub struct Endpoint {
    host: Host,
    r1_pool: R1Pool,
    associations: Associations,
}

impl Endpoint {
    /// Makes an endpoint with no peers, and signs its first R1s.
    pub fn new(
        config: Config,
        provider: impl Provider + 'static,
        signer: impl Signer + 'static,
        random: impl Random + 'static,
    ) -> Result<Self, Error> {
        let config = config.fitted_to(&provider)?;
        let crypto = Crypto::new(Box::new(provider), Box::new(signer), Box::new(random))?;
        let mut host = Host::new(config, crypto);
        Ok(Self { r1_pool: R1Pool::new(&mut host)?, host, associations: Associations::default() })
    }

    /// This host's HIT.
    pub fn hit(&self) -> Hit {
        self.host.crypto.hit()
    }

    /// Gives the host a second key, RSA or DSA, for peers with [`Compat::Hipv1`](crate::Compat::Hipv1).
    /// Returns its HIT. It can be set once, and the provider must be hip-crypto's, with its `compat`.
    #[cfg(feature = "compat")]
    pub fn set_identity_v1(&mut self, signer: impl Signer + 'static) -> Result<Hit, Error> {
        self.host.crypto.set_identity_v1(Box::new(signer))
    }

    /// Changes the settings. Associations keep their algorithms; those no longer admitted close.
    pub fn set_config(&mut self, now: Instant, config: Config) -> Result<(), Error> {
        self.advance(now);
        let config = config.fitted_to(self.host.crypto.provider())?;
        let old = core::mem::replace(&mut self.host.config, config);
        if old == self.host.config {
            return Ok(());
        }
        self.host.registry.configure(now, &self.host.config);
        if !old.makes_same_r1(&self.host.config) {
            self.r1_pool.rotate(&mut self.host, now);
        }
        self.close_unadmitted(self.associated().collect());
        Ok(())
    }

    /// Tells whether [`Endpoint::set_config`] would take these settings, and changes nothing.
    pub fn check_config(&self, config: &Config) -> Result<(), Error> {
        config.clone().fitted_to(self.host.crypto.provider()).map(drop)
    }

    /// Admits the hosts for which `is_guest` holds, beside those that [`Config::accept`] does.
    ///
    /// Call it again when the answers change: associations that are no longer admitted then close.
    pub fn set_guests(&mut self, now: Instant, is_guest: impl Fn(Hit) -> bool + Send + 'static) {
        self.advance(now);
        self.associations.peers_mut().set_guests(Box::new(is_guest));
        self.close_unadmitted(self.associated().filter(|&peer| !self.is_admitted(peer)).collect());
    }

    /// Of the admitted hosts, lets only those register for which `may_register` holds.
    ///
    /// It applies to new requests and renewals. To end a registration now, close its association.
    pub fn set_clients(&mut self, may_register: impl Fn(Hit) -> bool + Send + 'static) {
        self.host.registry.restrict(Box::new(may_register));
    }

    /// Takes the host's addresses and routes. Call it at start and after each change.
    ///
    /// Associations then announce their addresses and move as need be, a few in each
    /// [`Endpoint::handle_timeout`]. Without it, an endpoint only follows the moves of its peers.
    pub fn set_network(&mut self, now: Instant, network: impl Network + 'static) {
        self.advance(now);
        self.host.network.set(Box::new(network));
        self.associations.wake_all(self.host.now);
    }

    /// Takes the address that a NAT forwards to our port, as PCP or UPnP can arrange. Peers get it as a
    /// candidate for connectivity checks.
    pub fn set_mapped_address(&mut self, now: Instant, address: Option<SocketAddr>) {
        self.advance(now);
        self.host.servers.set_mapped_address(address);
        self.associations.wake_all(self.host.now);
    }

    /// Says that the host has slept, so that each association checks its path and its peer.
    pub fn handle_resume(&mut self, now: Instant) {
        self.advance(now);
        self.host.network.record_resume();
        self.associations.wake_all(self.host.now);
    }

    /// Adds a peer, or changes it. Only a change of transport or profile, from one service to the
    /// other, or to post-quantum keys that it lacks, ends its association.
    pub fn set_peer(
        &mut self,
        now: Instant,
        peer: Hit,
        mut config: PeerConfig,
    ) -> Result<(), Error> {
        self.advance(now);
        if peer == self.host.crypto.hit_in(Profile::of(config.compat)) {
            return Err(Error::InvalidConfig("a host cannot be its own peer"));
        }
        config.validate(peer, self.host.crypto.has_identity_v1())?;
        config.post_quantum.unwrap_or_default().validate(self.host.crypto.provider())?;
        self.set_server(peer, config.register)?;
        self.host.servers.set_addresses(peer, &config.addresses);
        config.persistent |= config.register.is_some();
        self.associations.peers_mut().insert(peer, config.clone());
        if config.persistent || self.associations.get(peer).is_some() {
            self.associations
                .insert_and_update(&mut self.host, peer, |it, host| it.reconfigure(host, config));
        }
        Ok(())
    }

    /// Removes a peer and closes its association.
    pub fn remove_peer(&mut self, now: Instant, peer: Hit) {
        self.advance(now);
        self.set_server(peer, None).ok();
        if self.associations.peers_mut().remove(peer) {
            self.update(peer, Association::remove);
        }
    }

    /// Sets whether [`PostQuantum::Prefer`] refuses `peer` without post-quantum keys, from its next
    /// exchange on. Returns whether that is a change.
    ///
    /// Pin a peer once its [status](AssociationStatus::post_quantum) shows them, and store the pins. Then
    /// even an attacker who can forge signatures cannot take the KEM out. The caller bounds their number.
    #[cfg(feature = "post-quantum")]
    pub fn set_pinned(&mut self, peer: Hit, is_pinned: bool) -> bool {
        match is_pinned {
            true => self.host.pinned.insert(peer, ()).is_none(),
            false => self.host.pinned.remove(&peer).is_some(),
        }
    }

    /// The pinned peers, in ascending order.
    #[cfg(feature = "post-quantum")]
    pub fn pinned(&self) -> impl ExactSizeIterator<Item = Hit> {
        self.host.pinned.as_slice().iter().map(|&(peer, ())| peer)
    }

    /// Begins a base exchange now, whatever the back-off. Does nothing if connected.
    ///
    /// [`Event::Established`] or [`Event::Failed`] ends the exchange.
    pub fn connect(&mut self, now: Instant, peer: Hit) -> Result<(), Error> {
        self.dial(now, peer, true)
    }

    /// Like [`Endpoint::connect`] for data that is waiting, but waits out the back-off after a failure.
    pub fn connect_on_demand(&mut self, now: Instant, peer: Hit) -> Result<(), Error> {
        self.dial(now, peer, false)
    }

    /// After a restart, calls a host with which the former endpoint had an association on `path`. The
    /// host need not be a peer, but must still be admitted.
    pub fn reconnect(&mut self, now: Instant, peer: Hit, path: Option<Path>) -> Result<(), Error> {
        self.advance(now);
        let is_guest = !self.associations.peers().contains(peer);
        let is_full = self.associations.len() >= self.host.config.max_associations;
        if !self.is_admitted(peer) || (is_guest && is_full) {
            return Err(Error::UnknownPeer);
        }
        self.associations
            .insert_and_update(&mut self.host, peer, |it, host| it.reconnect(host, path, is_guest));
        Ok(())
    }

    /// Replaces the ESP keys, with a new Diffie-Hellman exchange or from the keying material at
    /// hand. [`Event::Rekeyed`] follows, or [`Event::Unresponsive`].
    pub fn rekey(&mut self, now: Instant, peer: Hit, new_dh: bool) -> Result<(), Error> {
        self.status(peer).ok_or(Error::NotConnected)?;
        self.with_session(now, peer, |session, host| session.rekey(host, new_dh))?
    }

    /// Asks a gateway for addresses, if possible those in `wish`. Ask in each new association.
    ///
    /// [`Event::InnerAddressesGranted`] follows, unless the peer does not know our extension.
    pub fn request_inner_addresses(
        &mut self,
        now: Instant,
        peer: Hit,
        wish: InnerAddresses,
    ) -> Result<(), Error> {
        self.with_session(now, peer, |session, _| session.request_inner_addresses(wish))
    }

    /// Tells a client its addresses. None at all refuse it, or take back what it had.
    pub fn grant_inner_addresses(
        &mut self,
        now: Instant,
        peer: Hit,
        addresses: InnerAddresses,
    ) -> Result<(), Error> {
        self.with_session(now, peer, |session, _| session.grant_inner_addresses(addresses))
    }

    /// Ends the association, or the attempt at one. A persistent peer is dialled again.
    pub fn close(&mut self, now: Instant, peer: Hit) -> Result<(), Error> {
        self.advance(now);
        let closed = self.update(peer, |it, host| it.close(host, CloseReason::Requested));
        if closed == Some(true) { Ok(()) } else { Err(Error::NotConnected) }
    }

    /// Takes a HIP packet: the payload of a UDP datagram, or of an IP packet of protocol 139.
    ///
    /// A packet that gives an error has changed no association, though it may have been answered.
    pub fn handle_datagram(
        &mut self,
        now: Instant,
        path: Path,
        payload: &[u8],
    ) -> Result<(), DropReason> {
        self.advance(now);
        inbound::handle_datagram(
            &mut self.host,
            &mut self.associations,
            &mut self.r1_pool,
            path,
            payload,
        )
    }

    /// Says how long the last [`Endpoint::handle_datagram`] took.
    ///
    /// A host on an open network should call it after each one. [`Difficulty::Auto`] then follows the
    /// load as well as the rate of I2s, and no source gets more than a third of the time.
    pub fn record_effort(&mut self, now: Instant, spent: Duration) {
        self.advance(now);
        self.host.defence.note_effort(&self.host.config, self.host.now, spent);
    }

    /// The K of the puzzle that a stranger would get now.
    pub fn puzzle_difficulty(&self, now: Instant) -> u8 {
        self.host.defence.difficulty(&self.host.config, now.max(self.host.now))
    }

    /// Takes unauthenticated information about a peer, such as an ICMP error.
    pub fn handle_hint(&mut self, now: Instant, peer: Hit, hint: Hint) {
        self.advance(now);
        self.update(peer, |association, host| association.handle_hint(host, hint));
    }

    /// Reports user data sent in ESP. Dummy packets are not reported.
    ///
    /// Reports may be summed over a fraction of a second; then give this one before
    /// [`Endpoint::record_received`], or the data counts as unanswered.
    pub fn record_sent(&mut self, now: Instant, sent: Sent) {
        self.with_session(now, sent.peer, |session, host| session.record_sent(host, sent)).ok();
    }

    /// Reports authenticated ESP. Give at once the first packet on each SPI or from a new address.
    pub fn record_received(&mut self, now: Instant, received: Received) {
        self.advance(now);
        if let Some(peer) = self.host.spis.peer(received.spi) {
            self.with_session(now, peer, |session, host| session.record_received(host, received))
                .ok();
        }
    }

    /// Does a bounded share of what is due. While more is, [`Endpoint::poll_timeout`] says so.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.advance(now);
        self.r1_pool.expire(&mut self.host);
        if !self.host.events.is_full()
            && let Some(peer) = self.host.check_pacer.next_turn(self.host.now)
        {
            self.update(peer, Association::handle_timeout);
        }
        let due = self
            .associations
            .deadlines()
            .take_while(|(at, _)| *at <= self.host.now)
            .take(TIMERS_PER_CALL);
        for peer in due.map(|(_, peer)| peer).collect::<Vec<_>>() {
            if self.host.events.is_full() {
                return;
            }
            self.update(peer, Association::handle_timeout);
        }
    }

    /// When to call [`Endpoint::handle_timeout`] next. `None`: not until something else happens.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let timer = self.associations.deadlines().next().map(|(at, _)| at);
        earliest([timer, self.r1_pool.deadline(), self.host.check_pacer.deadline()])
    }

    /// The next thing to do or to know.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.host.events.pop()
    }

    /// The state of the association with `peer`.
    pub fn state(&self, peer: Hit) -> State {
        self.associations.get(peer).map_or(State::Unassociated, |association| association.state())
    }

    /// The association with `peer`, if data can flow on it.
    pub fn status(&self, peer: Hit) -> Option<AssociationStatus> {
        self.associations.get(peer)?.working_session()?.status()
    }

    /// When an authenticated packet that was no replay last came from `peer`.
    ///
    /// For a peer of [`Endpoint::set_peer`], this outlasts the association.
    pub fn last_heard(&self, peer: Hit) -> Option<Instant> {
        match self.associations.get(peer) {
            Some(association) => association.history().last_heard,
            None => self.associations.peers().history(peer).last_heard,
        }
    }

    /// Our registration with a peer whose [`PeerConfig::register`] is set.
    pub fn registration(&self, server: Hit) -> Option<Registration> {
        Some(self.host.servers.get(server)?.status())
    }

    /// Where a peer saw our latest connectivity check come from, through the NAT that `relay` sees. If
    /// that is not [`Registration::reflexive`], the NAT takes a new port for each destination.
    pub fn checked_address(&self, relay: Hit) -> Option<SocketAddr> {
        self.host.servers.checked_address(relay)
    }

    /// Whether `peer` is registered with us.
    pub fn is_client(&self, peer: Hit) -> bool {
        self.host.registry.contains(peer)
    }

    /// The registration of `peer` with us, as that host sees it.
    pub fn client_registration(&self, peer: Hit) -> Option<Registration> {
        self.associations.session(peer)?.client_registration()
    }

    /// How many hosts are registered with us.
    pub fn client_count(&self) -> usize {
        self.host.registry.len()
    }

    /// The hosts that have an association in any state, or recently had one.
    pub fn associated(&self) -> impl Iterator<Item = Hit> {
        self.associations.hits()
    }

    /// R1 offers NAT traversal only while we have a relay.
    fn set_server(&mut self, peer: Hit, service: Option<Service>) -> Result<(), Error> {
        let used_relay = self.host.servers.uses_relay();
        self.host.servers.set(peer, service)?;
        if used_relay != self.host.servers.uses_relay() {
            let now = self.host.now;
            self.r1_pool.rotate(&mut self.host, now);
        }
        Ok(())
    }

    fn advance(&mut self, now: Instant) {
        self.host.now = self.host.now.max(now);
    }

    fn dial(&mut self, now: Instant, peer: Hit, despite_backoff: bool) -> Result<(), Error> {
        self.advance(now);
        let is_guest = self.is_admitted(peer) && self.associations.get(peer).is_some();
        if !self.associations.peers().contains(peer) && !is_guest {
            return Err(Error::UnknownPeer);
        }
        self.associations
            .insert_and_update(&mut self.host, peer, |it, host| it.connect(host, despite_backoff))
    }

    /// Whether `peer` is a peer or a listed guest, as opposed to a stranger.
    #[doc(hidden)]
    pub fn is_known(&self, peer: Hit) -> bool {
        self.associations.peers().is_known(peer)
    }

    fn is_admitted(&self, peer: Hit) -> bool {
        self.associations.peers().is_admitted(&self.host.config, peer)
    }

    /// Lets these associations act on new settings, and closes those that are no longer admitted.
    fn close_unadmitted(&mut self, peers: Vec<Hit>) {
        for peer in peers {
            let is_admitted = self.is_admitted(peer);
            self.update(peer, |it, host| is_admitted || it.close(host, CloseReason::Removed));
        }
    }

    fn update<T>(
        &mut self,
        peer: Hit,
        change: impl FnOnce(&mut Association, &mut Host) -> T,
    ) -> Option<T> {
        self.associations.update(&mut self.host, peer, change)
    }

    fn with_session<T>(
        &mut self,
        now: Instant,
        peer: Hit,
        change: impl FnOnce(&mut Session, &mut Host) -> T,
    ) -> Result<T, Error> {
        self.advance(now);
        self.associations.update_session(&mut self.host, peer, change).ok_or(Error::NotConnected)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("hit", &self.host.crypto.hit()).finish_non_exhaustive()
    }
}
