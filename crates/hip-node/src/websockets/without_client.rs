//! What takes the client's place in a build without the feature `websocket`.

use hip_config::{Config, WebSocketUrl};
use hip_control::call::Reply;
use hip_control::journal::Journal;
use hip_control::protocol::Host;
use hip_websocket::Links;
use hip_wire::{DropReason, Hit};

use crate::names::Bypass;
use crate::nat64_prefix::Nat64Prefix;

pub(crate) struct Client;

impl Client {
    pub(crate) fn new(_: Links, _: &Config, _: Bypass) -> Self {
        Self
    }

    pub(crate) fn configure(
        &mut self,
        _: &Config,
        _: bool,
        _: Option<Nat64Prefix>,
        _: &mut dyn Iterator<Item = WebSocketUrl>,
    ) {
    }

    pub(crate) fn add(&mut self, _: &WebSocketUrl) {}

    pub(crate) fn handle_network_change(&self) {}

    pub(crate) async fn changed(&mut self, _: &mut Journal<DropReason>) -> Vec<Hit> {
        std::future::pending().await
    }

    pub(crate) fn error(&self, _: &WebSocketUrl) -> Option<&String> {
        None
    }

    pub(crate) fn describe(&self, _: &mut Host) {}

    pub(crate) fn check(&self, reply: Reply) {
        reply.send_json("[]");
    }
}
