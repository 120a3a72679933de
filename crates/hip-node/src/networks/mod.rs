//! Networks: signed directories of members and rules, which hosts join by invitation.
//!
//! docs/internals/networks.md has the protocol. Nothing here touches the endpoint or the tunnel: the driver
//! passes events and messages in, and carries out the [`Effects`].

mod authority;
mod directory;
mod files;
mod join;
mod ledger;
mod members;
mod message;
mod name;
mod network;
mod patch;
mod presence;
mod replica;
mod report;
mod requests;
mod routes;
mod routing;
mod rules;
mod serde_hit;
pub mod simulation;
#[cfg(test)]
mod tests;
mod token;

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use hip_config::state::State;
use hip_config::{Config, ordered, policy};
use hip_control::call::Reply;
use hip_control::journal::Severity;
use hip_wire::{Endpoint, Hit, Instant};

use self::directory::Directory;
pub(crate) use self::directory::add_websocket_addresses;
use self::files::Files;
use self::join::Join;
pub(crate) use self::members::Members;
use self::message::{Body, Message};
use self::network::{Context, Effects, Network};
use self::requests::Waiting;
use self::routing::Routing;
use self::token::Token;

const MAX_NETWORKS: usize = 8;
/// How long a hub lets a host stay that is no member.
const STRANGER_TIME: Duration = Duration::from_secs(30);
const GUESS_INTERVAL: Duration = Duration::from_secs(1);
const MAX_TOKEN_FILE_LEN: u64 = 16 << 10;

/// What the networks ask of the endpoint.
pub(crate) trait Associations {
    /// Whether its association works.
    fn is_up(&self, peer: Hit) -> bool;
    /// The time of its last authenticated packet.
    fn last_heard(&self, peer: Hit) -> Option<Instant>;
    fn is_registered_with(&self, hub: Hit) -> bool;
}

impl Associations for Endpoint {
    fn is_up(&self, peer: Hit) -> bool {
        self.status(peer).is_some()
    }

    fn last_heard(&self, peer: Hit) -> Option<Instant> {
        Self::last_heard(self, peer)
    }

    fn is_registered_with(&self, hub: Hit) -> bool {
        self.registration(hub).is_some_and(|it| it.expires.is_some())
    }
}

pub(crate) struct Networks {
    own: Hit,
    folder: Option<PathBuf>,
    /// The wall clock.
    clock: fn() -> u64,
    /// In the order in which we joined.
    networks: Vec<Network>,
    joins: Vec<Join>,
    /// The clients whose answers wait for the hub.
    waiting: Vec<Waiting>,
    associated: HashSet<Hit>,
    /// The hosts that have connected to us as a hub, with the time by which they must be members.
    arrivals: VecDeque<(Instant, Hit)>,
    /// When each connected host last showed a token.
    guesses: HashMap<Hit, Instant>,
    /// The networks whose files cannot be used, each with the cause.
    damaged: Vec<(String, String)>,
    /// Why the token file has not led to a membership.
    token_error: Option<String>,
    routing: Arc<Routing>,
    effects: Effects,
}

impl Networks {
    /// A network whose files are damaged admits nobody, and does not keep the host from starting.
    pub(crate) fn load(now: Instant, own: Hit, config: &Config) -> Result<Self> {
        let folder =
            State::has_file(config).then(|| hip_config::with_suffix(&config.identity, ".networks"));
        let mut networks = Self::open(now, own, folder, policy::date)?;
        networks.routing = Routing::load(config).into();
        if let Some(path) = &config.join_token_file {
            let outcome = networks.join_from_file(now, path);
            networks.token_error =
                outcome.err().map(|it| format!("cannot join with {}: {it:#}", path.display()));
        }
        Ok(networks)
    }

    fn open(now: Instant, own: Hit, folder: Option<PathBuf>, clock: fn() -> u64) -> Result<Self> {
        let (mut networks, mut damaged) = (Vec::new(), Vec::new());
        for name in folder.as_deref().map_or(Ok(Vec::new()), files::stored_networks)? {
            match Network::load(now, clock(), Files::new(folder.as_deref(), &name), &name) {
                Ok(network) => networks.push(network),
                Err(error) => damaged.push((name, format!("{error:#}"))),
            }
        }
        ordered::sort_by_key(&mut networks, |network| network.membership.order);
        Ok(Self {
            own,
            folder,
            clock,
            networks,
            joins: Vec::new(),
            waiting: Vec::new(),
            associated: HashSet::new(),
            arrivals: VecDeque::new(),
            guesses: HashMap::new(),
            damaged,
            token_error: None,
            routing: Arc::default(),
            effects: Effects::default(),
        })
    }

    /// A host that has been in the token's network does not join it again by itself.
    fn join_from_file(&mut self, now: Instant, path: &Path) -> Result<()> {
        let file = match File::open(path) {
            Err(error)
                if error.kind() == std::io::ErrorKind::NotFound && !self.networks.is_empty() =>
            {
                return Ok(());
            }
            file => file?,
        };
        let token = Token::parse(&hip_config::read_text_lossy(file, MAX_TOKEN_FILE_LEN)?)?;
        if self.networks.iter().all(|network| network.membership.signer != token.signer) {
            self.check_joinable(&token)?;
            self.start_join(now, Join::new(now, token, None, host_name(), None));
        }
        Ok(())
    }

    /// Whether a further network may have this name.
    fn check_room(&self, name: &str) -> Result<()> {
        let current = self.networks.iter().filter(|it| it.directory().is_some()).map(Network::name);
        let names: Vec<_> = current.chain(self.joins.iter().map(|it| &*it.token.network)).collect();
        ensure!(
            !names.contains(&name),
            "this host is in a network named {name} already, or is joining one"
        );
        ensure!(names.len() < MAX_NETWORKS, "a host is in at most {MAX_NETWORKS} networks");
        let has_key = Files::new(self.folder.as_deref(), name).exists(files::KEY);
        match self.damaged.iter().find(|(damaged, _)| damaged == name && has_key) {
            Some((_, cause)) => {
                bail!("this host has the key of a network {name}, but {cause}; restore its files")
            }
            None => Ok(()),
        }
    }

    fn check_joinable(&self, token: &Token) -> Result<()> {
        ensure!(token.hub.hit != self.own, "the token leads to this very host; use it on another");
        self.check_room(&token.network)
    }

    fn start_join(&mut self, now: Instant, mut join: Join) {
        join.set_connected(now, self.associated.contains(&join.hub()));
        self.joins.push(join);
        self.effects.has_changed = true;
    }

    fn parts(&mut self, now: Instant) -> (Context<'_>, &mut Vec<Network>) {
        let Self { own, clock, associated, effects, networks, .. } = self;
        (Context { now, clock: clock(), own: *own, associated, effects }, networks)
    }

    /// Stores a new membership, in place of one with its name that has ended.
    fn begin(
        &mut self,
        now: Instant,
        replica: replica::Replica,
        directory: Directory,
    ) -> Result<&mut Network> {
        let name = replica.name().to_owned();
        let files = Files::new(self.folder.as_deref(), &name);
        let (mut cx, networks) = self.parts(now);
        let order = networks.last().map_or(0, |last| last.membership.order.saturating_add(1));
        let network = Network::begin(&mut cx, files, order, replica, directory)?;
        self.networks.retain(|network| network.name() != name);
        self.damaged.retain(|(damaged, _)| *damaged != name);
        self.networks.push(network);
        self.networks.last_mut().context("it has just been added")
    }

    fn finish_join(&mut self, now: Instant, index: usize, outcome: Result<Directory>) {
        let Join { token, replica, reply, .. } = self.joins.remove(index);
        self.effects.has_changed = true;
        let is_admitted = outcome.is_ok();
        let outcome = outcome.and_then(|directory| self.begin(now, replica, directory).map(drop));
        let outcome = outcome.map_err(|error| format!("cannot join {}: {error:#}", token.network));
        let (severity, message) = match &outcome {
            Ok(()) => (Severity::Info, format!("joined {}", token.network)),
            Err(error) => (Severity::Warning, error.clone()),
        };
        self.effects.news.push((severity, "network", message));
        match (reply, outcome) {
            (Some(reply), Ok(())) => {
                self.token_error = None;
                self.waiting.push(Waiting::for_registration(now, token.signer, reply))
            }
            (Some(reply), Err(error)) => reply.refuse(error),
            (None, outcome) => {
                self.token_error = outcome.err();
                if is_admitted && self.token_error.is_some() {
                    self.start_join(now, Join::new(now, token, None, host_name(), None));
                    self.joins.last_mut().into_iter().for_each(|join| join.pause(now));
                }
            }
        }
    }

    pub(crate) fn members(&self) -> Members {
        let directories = self.networks.iter().filter_map(Network::directory).cloned().collect();
        let joining = self.joins.iter().map(|it| (it.token.network.clone(), it.token.hub.clone()));
        Members::new(self.own, (self.clock)(), directories, joining.collect(), self.routing.clone())
    }

    pub(crate) fn has_effects(&self) -> bool {
        let Effects { outbox, has_changed, unwelcome, news } = &self.effects;
        *has_changed || !(outbox.0.is_empty() && unwelcome.is_empty() && news.is_empty())
    }

    pub(crate) fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    pub(crate) fn handle_established(&mut self, now: Instant, peer: Hit) {
        let is_new = self.associated.insert(peer);
        let joins = self.joins.iter_mut().filter(|join| join.hub() == peer);
        joins.for_each(|join| join.set_connected(now, true));
        let (mut cx, networks) = self.parts(now);
        networks.iter_mut().for_each(|network| network.handle_established(&mut cx, peer));
        let mut directories = self.networks.iter().filter_map(Network::directory);
        if is_new && directories.any(|it| it.is_hub(self.own) && !it.is_valid(peer, (self.clock)()))
        {
            self.arrivals.push_back((now + STRANGER_TIME, peer));
        }
    }

    pub(crate) fn handle_closed(&mut self, now: Instant, peer: Hit, last_heard: Option<Instant>) {
        self.associated.remove(&peer);
        self.guesses.remove(&peer);
        self.arrivals.retain(|&(_, stranger)| stranger != peer);
        let joins = self.joins.iter_mut().filter(|join| join.hub() == peer);
        joins.for_each(|join| join.set_connected(now, false));
        self.networks.iter_mut().for_each(|it| it.handle_closed(peer, last_heard.unwrap_or(now)));
    }

    /// We are about to relay a call to this host. It needs the latest directory first, or else it would
    /// refuse a caller that has only just joined.
    pub(crate) fn handle_call_to(&self, peer: Hit) -> Vec<(Hit, Vec<u8>)> {
        let mut out = message::Outbox::default();
        self.networks.iter().for_each(|network| network.hasten(peer, &mut out));
        out.0
    }

    /// A base exchange has failed.
    pub(crate) fn handle_failed(&mut self, now: Instant, peer: Hit, cause: &str) {
        while let Some(at) = self.joins.iter().position(|it| it.hub() == peer && it.reply.is_some())
        {
            self.finish_join(now, at, Err(anyhow!("the exchange with its hub failed {cause}")));
        }
    }

    pub(crate) fn handle_message(
        &mut self,
        now: Instant,
        peer: Hit,
        bytes: &[u8],
        links: &dyn Associations,
    ) {
        let Ok(Message { signer, body }) = postcard::from_bytes(bytes) else { return };
        if let Some(at) =
            self.joins.iter().position(|it| (it.hub(), it.token.signer) == (peer, signer))
        {
            let outcome =
                self.joins[at].handle_message(now, self.own, body, &mut self.effects.outbox);
            return outcome.into_iter().for_each(|outcome| self.finish_join(now, at, outcome));
        }
        // Each of these makes the signer check something for any host.
        let signs = || {
            self.networks.iter().any(|it| it.membership.signer == signer && it.authority.is_some())
        };
        if matches!(body, Body::Join { .. } | Body::Chunk { offset: 0, .. }) && signs() {
            let is_hasty = self.guesses.get(&peer).is_some_and(|&last| now < last + GUESS_INTERVAL);
            if is_hasty || !self.associated.contains(&peer) {
                return;
            }
            self.guesses.insert(peer, now);
        }
        let (mut cx, networks) = self.parts(now);
        if let Some(network) = networks.iter_mut().find(|it| it.membership.signer == signer) {
            network.handle_message(&mut cx, peer, body, links);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let deadlines = (self.networks.iter().filter_map(Network::deadline))
            .chain(self.joins.iter().filter_map(Join::deadline))
            .chain(self.waiting.iter().filter_map(Waiting::deadline));
        deadlines.chain(self.arrivals.front().map(|&(at, _)| at)).min()
    }

    /// Call it after each input.
    pub(crate) fn handle_timeout(&mut self, now: Instant, links: &dyn Associations) {
        while let Some((_, stranger)) = self.arrivals.pop_front_if(|(at, _)| *at <= now) {
            self.effects.unwelcome.push(stranger);
        }
        for at in (0..self.joins.len()).rev() {
            if let Err(error) = self.joins[at].handle_timeout(now, &mut self.effects.outbox) {
                self.finish_join(now, at, Err(error));
            }
        }
        if !self.networks.is_empty() {
            let (mut cx, networks) = self.parts(now);
            networks.iter_mut().for_each(|network| network.handle_timeout(&mut cx, links));
        }
        self.answer_waiting(now, links);
    }

    /// Call it while the associations are still there.
    pub(crate) fn handle_shutdown(&mut self, now: Instant, links: &dyn Associations) {
        let (cx, networks) = self.parts(now);
        networks.iter().for_each(|network| network.store_presence(&cx, links));
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let damaged = self.damaged.iter().map(|(name, cause)| {
            format!("the network {name} admits nobody, since {cause}; restore its files, or join it again")
        });
        let of_networks = self.networks.iter().flat_map(|it| it.warnings((self.clock)()));
        let of_routes = self.routing.warnings.iter().cloned();
        damaged.chain(of_networks).chain(of_routes).chain(self.token_error.clone()).collect()
    }

    fn join(&mut self, now: Instant, token: &str, name: Option<&str>, reply: Reply) {
        let read = || Ok((Token::parse(token)?, name.map(name::normal_name).transpose()?));
        let (token, name) = match read() {
            Ok(read) => read,
            Err::<_, anyhow::Error>(error) => return reply.refuse(format!("{error:#}")),
        };
        let is_in = |it: &Network| it.membership.signer == token.signer && it.directory().is_some();
        if self.networks.iter().any(is_in) && token.hub.hit != self.own {
            return self.waiting.push(Waiting::for_registration(now, token.signer, reply));
        }
        // A client that has given up may have left its join behind.
        if let Some(at) = self.joins.iter().position(|it| it.token.signer == token.signer) {
            let earlier = self.joins.remove(at).reply;
            earlier.into_iter().for_each(|it| it.refuse("a later join has taken over".to_owned()));
            self.effects.has_changed = true;
        }
        match self.check_joinable(&token) {
            Ok(()) => self.start_join(now, Join::new(now, token, name, host_name(), Some(reply))),
            Err(error) => reply.refuse(format!("{error:#}")),
        }
    }
}

/// The first label of this machine's name, if that will do for a member's.
fn host_name() -> String {
    #[cfg(unix)]
    let name = nix::unistd::gethostname().ok();
    #[cfg(not(unix))]
    let name = std::env::var_os("COMPUTERNAME");
    let name = name.unwrap_or_default().to_string_lossy().replace('_', "-");
    hip_config::parse_name(name.split('.').next().unwrap_or_default()).unwrap_or("host".into())
}
