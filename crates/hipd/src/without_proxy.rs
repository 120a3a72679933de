//! What takes the place of the proxy in a build without the feature `rootless`.

use anyhow::{Result, ensure};
use hip_config::Config;
use hip_control::call::Reply;
use hip_node::Handle;

pub(crate) const ABSENT: &str =
    "--rootless, `socks` and `expose` need a build with the cargo feature `rootless`";

pub(crate) struct Proxy;

pub(crate) struct Listeners;

impl Proxy {
    pub(crate) fn on_interface(_: &Config) -> Self {
        Self
    }

    pub(crate) fn prepare(&self, config: &Config) -> Result<Listeners> {
        ensure!(config.socks.is_none() && config.expose.is_empty(), ABSENT);
        Ok(Listeners)
    }

    pub(crate) fn commit(&mut self, _: Listeners, _: &Handle) {}

    pub(crate) fn dial(&mut self, _: &Handle, _: String, _: u16, reply: Reply) {
        reply.refuse(ABSENT.to_owned());
    }

    pub(crate) async fn shut_down(self, node: &Handle) {
        node.shut_down().await;
    }
}
