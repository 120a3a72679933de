//! What takes the server's place in a build without the feature `websocket-listener`.

use anyhow::{Result, ensure};
use hip_config::{Config, WebSocketListener};
use hip_control::protocol::Host;
use hip_websocket::{Links, MarkSocket};

pub(crate) struct Opened;

pub(crate) struct Server;

impl Opened {
    pub(crate) fn open(config: &Config) -> Result<Self> {
        let absent = "`websocket` needs a build with the cargo feature `websocket-listener`";
        ensure!(!matches!(config.websocket, WebSocketListener::At(_)), absent);
        Ok(Self)
    }
}

impl Server {
    pub(crate) fn start(_: Links, _: Opened, _: Option<MarkSocket>) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn set_hub_port(&mut self, _: &Config, _: Option<u16>) {}

    #[cfg(feature = "networks")]
    pub(crate) fn port_to_offer(&self, _: &Config) -> Option<u16> {
        None
    }

    pub(crate) fn describe(&self, _: &mut Host) {}
}
