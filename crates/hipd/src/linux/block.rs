//! Keeping routed traffic from leaving in clear while hipd does not run.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use hip_config::state::State;
use hip_config::{Config, member_routes};
use hip_linux::{Inventory, Reconciler, Settings};

/// `hipd block`, which runs before hipd and the network start.
pub(crate) fn run(config_path: &Path) -> Result<()> {
    match Config::load(config_path) {
        Ok(config) => block_as_in(&config),
        Err(error) => {
            block_as_in(&Config::load_blocked(config_path))?;
            Err(error.context("blocked what hipd last routed, since the config has an error"))
        }
    }
}

fn block_as_in(config: &Config) -> Result<()> {
    let Some(mut settings) = Settings::new(config) else { return Ok(()) };
    if hip_linux::is_hipd_running()? {
        return Ok(());
    }
    // The state file may be on a disk that is not mounted yet.
    let state = State::load(config).unwrap_or_default();
    let aliases = config.aliases.into_iter().flat_map(|range| state.aliases(range).into_values());
    settings.set_assigned_aliases(aliases.collect());
    settings.set_member_routes(&member_routes::load(&config.identity));
    settings.keep_leases(&read_inventory(settings.interface())?);
    apply(&mut Reconciler::new()?, &settings)
}

/// For settings without a tunnel.
pub(super) fn apply(reconciler: &mut Reconciler, settings: &Settings) -> Result<()> {
    let report = reconciler.apply(settings, &read_inventory(settings.interface())?)?;
    report.problems.into_iter().next().map_or(Ok(()), |problem| Err(anyhow!(problem)))
}

pub(super) fn read_inventory(interface: &str) -> Result<Inventory> {
    Inventory::read(Some(interface)).context("cannot read the addresses and routes")
}
