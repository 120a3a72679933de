//! `--rootless`: a node with a TCP/IP stack of its own, and what Linux tells any user of the network.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hip_config::Config;
use hip_control::protocol::{Confinement, Host};
use hip_linux::netlink::Monitor;
use hip_linux::timer::ResumeWatch;
use hip_node::{Handle, Node, Setup};
use tracing::warn;

/// For a sandbox that has no netlink.
const SCAN_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) fn start(
    setup: Setup,
    config: Config,
    config_path: PathBuf,
    confinement: Confinement,
) -> Result<Node> {
    // Before the node's first look at the network, so that no change is missed.
    let monitor = Monitor::of_network()
        .inspect_err(|error| warn!("cannot watch the network, and will poll it: {error}"));
    let describe = move |host: &mut Host| {
        (host.config, host.confinement) = (config_path.clone(), confinement.clone());
    };
    let node = Node::from_config(setup, config, describe)
        .context("if another hipd has that port, set `port` in the config file")?;
    tokio::spawn(watch_network(monitor.ok(), node.handle().clone()));
    if let Ok(watch) = ResumeWatch::new() {
        tokio::spawn(watch_resume(watch, node.handle().clone()));
    }
    Ok(node)
}

async fn watch_network(monitor: Option<Monitor>, node: Handle) {
    while node.rescan().await.is_ok() {
        match &monitor {
            Some(monitor) => _ = monitor.changed().await,
            None => tokio::time::sleep(SCAN_INTERVAL).await,
        }
    }
}

async fn watch_resume(mut watch: ResumeWatch, node: Handle) {
    loop {
        watch.resumed().await;
        node.resume().await.ok();
    }
}
