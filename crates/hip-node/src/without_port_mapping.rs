//! What takes the place of port mapping in a build without the feature `port-mapping`.

use anyhow::{Result, ensure};
use hip_config::{Config, PortMapping};
use hip_control::protocol;
use hip_wire::{Endpoint, Hit};

use crate::routes::Routes;

pub(crate) fn ensure_supported(config: &Config) -> Result<()> {
    let absent = "`port_mapping` needs a build with the cargo feature `port-mapping`";
    ensure!(config.port_mapping != PortMapping::On, absent);
    Ok(())
}

#[derive(Default)]
pub(crate) struct PortMapper(());

impl PortMapper {
    pub(crate) fn add_server(&mut self, _: Hit) {}

    pub(crate) fn note_change(&mut self) {}

    pub(crate) fn update(&mut self, _: &Config, _: &Routes, _: &mut Endpoint) {}

    pub(crate) fn changed(&mut self) -> std::future::Pending<()> {
        std::future::pending()
    }

    pub(crate) async fn close(&mut self) {}

    pub(crate) fn status(&self, _: &Config) -> Option<protocol::PortMapping> {
        None
    }
}
