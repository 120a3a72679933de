//! WebSockets, for networks that pass no UDP: those that we open, and those that we accept.

#[cfg(feature = "websocket")]
mod client;
#[cfg(feature = "websocket-listener")]
mod server;
#[cfg(not(feature = "websocket"))]
mod without_client;
#[cfg(not(feature = "websocket-listener"))]
mod without_server;

use std::net::SocketAddr;

use anyhow::{Result, bail};
use hip_config::{Address, Config};
use hip_websocket::Links;
use hip_wire::{Event, placeholder};

use self::client::Client;
pub(crate) use self::server::Opened;
use self::server::Server;
#[cfg(not(feature = "websocket"))]
use self::without_client as client;
#[cfg(not(feature = "websocket-listener"))]
use self::without_server as server;
use crate::names::Bypass;

const HAS_CLIENT: bool = cfg!(feature = "websocket");

pub(crate) struct WebSockets {
    links: Links,
    pub(crate) client: Client,
    pub(crate) server: Server,
}

impl WebSockets {
    pub(crate) fn start(
        links: Links,
        config: &Config,
        opened: Opened,
        bypass: Bypass,
    ) -> Result<Self> {
        // Without an interface there is no tunnel to go round, and no right to mark sockets.
        let mark_socket = config.interface.is_some().then_some(bypass.mark_socket);
        let server = Server::start(links.clone(), opened, mark_socket)?;
        Ok(Self { client: Client::new(links.clone(), config, bypass), server, links })
    }

    pub(crate) fn handle_event(&self, event: &Event) {
        match *event {
            _ if !HAS_CLIENT => {}
            Event::PathChanged { peer, path, .. } => self.links.set_path(peer, path),
            Event::Closed { peer, .. } => self.links.set_path(peer, None),
            _ => {}
        }
    }

    /// What a placeholder stands for. `None` for any other address.
    pub(crate) fn name(&self, address: SocketAddr) -> Option<String> {
        let name = || self.links.name(address.ip()).unwrap_or_else(|| "a WebSocket".into());
        (HAS_CLIENT && placeholder::is_any(address.ip())).then(name)
    }
}

/// A directory's WebSocket addresses are ignored in a build that cannot use them, but the config's are not.
pub(crate) fn ensure_supported(config: &Config) -> Result<()> {
    let mut urls = config.peers.iter().flat_map(|peer| &peer.addresses).filter_map(Address::url);
    match urls.next() {
        _ if HAS_CLIENT => Ok(()),
        Some(url) => bail!("{url} needs a build with the cargo feature `websocket`"),
        None if config.proxy.is_some() => {
            bail!("`proxy` needs a build with the cargo feature `websocket`")
        }
        None => Ok(()),
    }
}
