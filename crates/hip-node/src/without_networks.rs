//! What takes the place of networks in a build without the feature `networks`.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use hip_config::member_routes::MemberRoute;
use hip_config::{AllowRule, Config, WebSocketUrl};
use hip_control::protocol::Sample;
use hip_wire::{Hit, Instant};

pub(crate) struct Networks;

#[derive(Default)]
pub(crate) struct Members;

impl Networks {
    pub(crate) fn load(_: Instant, _: Hit, config: &Config) -> Result<Self> {
        let absent = "`join_token_file` needs a build with the cargo feature `networks`";
        ensure!(config.join_token_file.is_none(), absent);
        Ok(Self)
    }

    pub(crate) fn routes(&self) -> &[MemberRoute] {
        &[]
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        None
    }

    pub(crate) fn warnings(&self) -> Option<String> {
        None
    }

    pub(crate) fn metrics(
        &self,
        _: &dyn Fn(Hit) -> bool,
    ) -> Option<(&'static str, &'static str, [Sample; 0])> {
        None
    }
}

impl Members {
    pub(crate) fn admits(&self, _: Hit) -> bool {
        false
    }

    pub(crate) fn allow(&self, _: Hit, _: Option<&[AllowRule]>) -> Option<Vec<AllowRule>> {
        None
    }

    pub(crate) fn gets_lease(&self, _: Hit, _: Option<&[AllowRule]>) -> bool {
        false
    }

    pub(crate) fn has_routes(&self) -> bool {
        false
    }

    pub(crate) fn hub_urls(&self) -> impl Iterator<Item = WebSocketUrl> {
        None.into_iter()
    }

    pub(crate) fn own_websocket_port(&self) -> Option<u16> {
        None
    }

    pub(crate) fn network_of(&self, _: Hit) -> Option<&str> {
        None
    }

    pub(crate) fn name(&self, _: Hit, _: impl Fn(&str) -> bool) -> Option<Cow<'_, str>> {
        None
    }

    pub(crate) fn hit_of(&self, _: &str) -> Option<Hit> {
        None
    }

    pub(crate) fn add_hub_role(&self, _: Hit, _: &mut hip_wire::PeerConfig) {}

    pub(crate) fn meanings(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    pub(crate) fn hits(&self) -> impl Iterator<Item = Hit> {
        None.into_iter()
    }
}
