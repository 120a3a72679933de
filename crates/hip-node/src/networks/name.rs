//! The names of networks, members and groups.

use anyhow::{Result, anyhow, ensure};

/// As a directory has what a user typed.
pub(super) fn normal_name(text: &str) -> Result<String> {
    hip_config::parse_name(text).map_err(|error| anyhow!(error))
}

pub(super) fn check_name(name: &str) -> Result<()> {
    ensure!(normal_name(name)? == name, "{name:?} is not in lower case");
    Ok(())
}
