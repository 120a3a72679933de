//! `dns-record` and `hosts`.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::{Context as _, Result};
use base64ct::{Base64, Encoding};
use hip_config::state::State;
use hip_config::{Address, Config, Peer, hosts_file, identity};
use hip_control::client::NotRunning;
use hip_control::protocol::{PublicKey, Request, Status};
use hip_crypto::DefaultProvider;
use hip_wire::crypto::Signer;
use hip_wire::{DnsRecord, HiAlgorithm, HostIdentity, UDP_PORT};
use serde::Serialize;
use serde_json::json;

use crate::context::Context;

pub(crate) fn dns_record(
    context: &Context,
    name: &str,
    servers: Option<Vec<String>>,
    is_generic: bool,
    key_file: Option<&Path>,
) -> Result<()> {
    let identity = match key_file {
        Some(path) => identity::load(path)?.identity().clone(),
        None => own_identity(context)?,
    };
    let servers = match (servers, key_file) {
        (None, None) => own_servers(&context.load_config()?)?,
        (given, _) => given.unwrap_or_default(),
    };
    let mut record = DnsRecord::new(&identity, &DefaultProvider)?;
    record.servers =
        servers.iter().map(|server| format!("{}.", server.trim_end_matches('.'))).collect();

    let (data, key) = (record.to_bytes()?, Base64::encode_string(&record.key));
    let DnsRecord { hit, algorithm, servers, .. } = record;
    let line = if is_generic {
        // RFC 3597 §5.
        format!("{name}. IN TYPE{} \\# {} {}", DnsRecord::TYPE, data.len(), hex::encode(&data))
    } else {
        let digits = hex::encode_upper(hit.octets());
        format!("{name}. IN HIP {algorithm} {digits} {key} {}", servers.join(" "))
    };
    let report = json!({
        "name": name, "hit": hit.to_string(), "algorithm": algorithm, "key": key, "servers": servers,
        "record": line.trim_end(),
    });
    context.report(&report, |_| line)
}

fn own_identity(context: &Context) -> Result<HostIdentity> {
    match context.ask(&Request::PublicKey) {
        Ok(PublicKey { algorithm, key }) => {
            Ok(HostIdentity { algorithm: HiAlgorithm(algorithm), key })
        }
        Err(error) if error.is::<NotRunning>() => {
            let stored = identity::load(&context.load_config()?.identity);
            Ok(stored.context(error)?.identity().clone())
        }
        Err(error) => Err(error),
    }
}

/// A record has room for neither addresses nor ports.
fn own_servers(config: &Config) -> Result<Vec<String>> {
    let host_name = |address: &Address| match address {
        Address::Name(name, UDP_PORT) if !name.contains(':') => Some(name.clone()),
        _ => None,
    };
    let mut names = Vec::new();
    for Peer { name, addresses, dns, .. } in
        config.peers.iter().filter(|peer| peer.register.is_some())
    {
        match addresses.iter().find_map(host_name).or(dns.clone()) {
            Some(found) => names.push(found),
            None => writeln!(
                io::stderr(),
                "hipctl: the server {name} is left out: it has no host name on port {UDP_PORT}; give one with --servers"
            )?,
        }
    }
    Ok(names)
}

#[derive(Serialize)]
struct Entry {
    name: String,
    hit: Ipv6Addr,
    alias: Option<Ipv4Addr>,
}

pub(crate) fn hosts(context: &Context, file: Option<&Path>) -> Result<()> {
    let entry = |name: &str, hit, alias| Entry { name: format!("{name}.hip"), hit, alias };
    let entries: Vec<Entry> = match context.ask::<Status>(&Request::Status) {
        Err(error) if error.is::<NotRunning>() => {
            let config = context.load_config()?;
            let state = State::load(&config)?;
            let aliases = config.aliases.map(|range| state.aliases(range)).unwrap_or_default();
            let known = config.peers.iter().filter_map(|peer| Some((peer, state.hit_of(peer)?)));
            known
                .map(|(peer, hit)| entry(&peer.name, hit.into(), aliases.get(&hit).copied()))
                .collect()
        }
        status => {
            let peers = status?.peers.into_iter();
            peers
                .filter_map(|peer| Some(entry(&peer.name?, peer.hit?.parse().ok()?, peer.alias)))
                .collect()
        }
    };
    let lines = entries.iter().flat_map(|Entry { name, hit, alias }| {
        let addresses = [IpAddr::from(*hit)].into_iter().chain(alias.map(IpAddr::from));
        addresses.map(|address| (address, name.as_str()))
    });
    let Some(file) = file else {
        return context.report(&json!({ "hosts": entries }), |_| {
            lines.map(|(address, name)| format!("{address} {name}\n")).collect()
        });
    };
    let changed = hosts_file::update(file, &lines.collect::<Vec<_>>())?;
    context.report(&json!({ "hosts": entries, "changed": changed }), |_| {
        let file = file.display();
        if changed { format!("Updated {file}.") } else { format!("{file} is up to date.") }
    })
}
