//! `keygen` and `id`.

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use hip_config::{Address, identity, random};
use hip_control::client::NotRunning;
use hip_control::protocol::{Host, Request};
use hip_crypto::KeyAlgorithm;
use serde_json::json;

use crate::context::Context;

pub(crate) fn keygen(context: &Context, algorithm: KeyAlgorithm, out: &Path) -> Result<()> {
    random::wait_until_ready(|reason| _ = writeln!(io::stderr(), "hipctl: {reason}"))?;
    print_hit(context, &identity::create(out, algorithm)?.hit().to_string())
}

pub(crate) fn id(context: &Context, key: Option<&Path>) -> Result<()> {
    if let Some(key) = key {
        return print_hit(context, &identity::load(key)?.hit().to_string());
    }
    let host: Host = match context.ask(&Request::Host) {
        Err(error) if error.is::<NotRunning>() => {
            let stored = context.load_config().and_then(|config| identity::load(&config.identity));
            return print_hit(context, &stored.map_err(|_| error)?.hit().to_string());
        }
        host => host?,
    };
    print_hit(context, &host.hit)?;
    if io::stdout().is_terminal() {
        writeln!(io::stderr(), "On the other host, run:\n  {}", peer_add_command(&host))?;
    }
    Ok(())
}

pub(crate) fn id_v1(context: &Context, key: Option<PathBuf>) -> Result<()> {
    let running = || context.ask::<Host>(&Request::Host).ok()?.hit_v1;
    if let Some(hit) = key.is_none().then(running).flatten() {
        return print_hit(context, &hit);
    }
    let named = || {
        let path = context.load_config()?.identity_v1;
        path.filter(|path| path.exists()).context(
            "this host has no identity of version 1; name a file as `identity_v1` in the config, and restart hipd to make it",
        )
    };
    print_hit(context, &identity::v1::load(&key.map_or_else(named, Ok)?)?.hit().to_string())
}

fn print_hit(context: &Context, hit: &str) -> Result<()> {
    context.report(&json!({ "hit": hit }), |_| hit.into())
}

fn peer_add_command(host: &Host) -> String {
    let hostname = nix::unistd::gethostname().unwrap_or_default();
    let name =
        hip_config::parse_name(hostname.to_string_lossy().split('.').next().unwrap_or_default())
            .unwrap_or("NAME".into());
    let outer = host.addresses.iter().find(|address| !address.is_loopback());
    let address = outer.map(|&address| Address::Socket(SocketAddr::new(address, host.port)));
    let address = address.map_or("ADDRESS".into(), |address| address.to_string());
    let quote = if address.contains('[') { "'" } else { "" };
    format!("sudo hipctl peer add {name} {} {quote}{address}{quote}", host.hit)
}
