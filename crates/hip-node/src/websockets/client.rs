//! The WebSockets that we open, and why one could not be opened.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hip_config::{Config, WebSocketUrl};
use hip_control::call::Reply;
use hip_control::clock::millis;
use hip_control::journal::{Journal, Severity};
use hip_control::protocol::{Host, WebSocketCheck};
use hip_websocket::{Dialer, DialerEvent, Links, Settings};
use hip_wire::{DropReason, Hit};
use tracing::warn;

use crate::names::{self, Bypass, Route};
use crate::nat64_prefix::Nat64Prefix;

pub(crate) struct Client {
    dialer: Dialer,
    bypass: Bypass,
    /// Of each address's last attempt.
    errors: HashMap<WebSocketUrl, String>,
}

impl Client {
    pub(crate) fn new(links: Links, config: &Config, bypass: Bypass) -> Self {
        let has_routes = config.peers.iter().any(|peer| !peer.routes.is_empty());
        let dialer = Dialer::new(links, settings(config, bypass, has_routes, None));
        Self { dialer, bypass, errors: HashMap::new() }
    }

    /// `has_routes` tells that a name server may lie behind a peer.
    pub(crate) fn configure(
        &mut self,
        config: &Config,
        has_routes: bool,
        nat64: Option<Nat64Prefix>,
        wanted: &mut dyn Iterator<Item = WebSocketUrl>,
    ) {
        let wanted: HashSet<_> = wanted.collect();
        self.dialer.configure(settings(config, self.bypass, has_routes, nat64));
        self.dialer.retain(|url| wanted.contains(url));
        self.errors.retain(|url, _| wanted.contains(url));
        wanted.iter().for_each(|url| self.add(url));
    }

    pub(crate) fn add(&mut self, url: &WebSocketUrl) {
        self.dialer.add(url).unwrap_or_else(|error| warn!("cannot use {url}: {error}"));
    }

    pub(crate) fn handle_network_change(&self) {
        self.dialer.handle_network_change();
    }

    /// Waits for a connection to open or fail, and gives the peers whose path has thus been replaced. It
    /// loses nothing if it is cancelled.
    pub(crate) async fn changed(&mut self, journal: &mut Journal<DropReason>) -> Vec<Hit> {
        match self.dialer.next_event().await {
            Some(DialerEvent::Connected(url, peers)) => {
                self.errors.remove(&url);
                return peers;
            }
            Some(DialerEvent::Failed(url, cause)) => {
                let error = format!("cannot connect to {url}: {cause}");
                // A server that stays down must not fill the log.
                let is_new = self.errors.insert(url, error.clone()).as_ref() != Some(&error);
                let severity = if is_new { Severity::Warning } else { Severity::Debug };
                journal.publish(severity, "websocket-failed", None, error);
            }
            None => std::future::pending().await,
        }
        Vec::new()
    }

    pub(crate) fn error(&self, url: &WebSocketUrl) -> Option<&String> {
        self.errors.get(url)
    }

    pub(crate) fn describe(&self, host: &mut Host) {
        host.websocket_servers = self.servers().map(ToString::to_string).collect();
    }

    /// Tries each address, whether or not it is in use.
    pub(crate) fn check(&self, reply: Reply) {
        let start =
            |url: &WebSocketUrl| (url.to_string(), tokio::spawn(self.dialer.check(url.clone())));
        let attempts: Vec<_> = self.servers().map(start).collect();
        tokio::spawn(async move {
            let mut checks = Vec::new();
            for (address, attempt) in attempts {
                let mut check = WebSocketCheck { address, ..WebSocketCheck::default() };
                match attempt.await.unwrap_or_else(|error| Err(error.to_string())) {
                    Ok((proxy, time)) => (check.proxy, check.total_ms) = (proxy, millis(time)),
                    Err(error) => check.error = Some(error),
                }
                checks.push(check);
            }
            reply.send(Ok(checks));
        });
    }

    fn servers(&self) -> impl Iterator<Item = &WebSocketUrl> {
        let mut servers: Vec<_> = self.dialer.servers().collect();
        hip_config::ordered::sort_by_key(&mut servers, ToString::to_string);
        servers.into_iter()
    }
}

/// A tunnel cannot carry the connection that carries it, or the lookup before that.
fn settings(
    config: &Config,
    bypass: Bypass,
    has_routes: bool,
    nat64: Option<Nat64Prefix>,
) -> Settings {
    let route = if has_routes { Route::Bypass(bypass) } else { Route::Ordinary };
    Settings {
        proxy: config.proxy.clone(),
        resolve: Arc::new(move |name, port| Box::pin(names::resolve(name, port, route))),
        synthesize: Arc::new(move |address| nat64?.synthesize(address)),
        mark_socket: config.interface.is_some().then_some(bypass.mark_socket),
    }
}
