//! Adding another stack's peers to the config file, in one edit.

use std::fmt::Write;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, ensure};
use hip_config::{Address, PeerChange, transport_name, weakness};
use hip_wire::{Compat, Transport};
use serde::Serialize;

use super::entry::{Entry, Format, HIPL_PORT, Unusable};
use super::plan::Plan;
use crate::arguments::Import;
use crate::context::{Context, Reported};
use crate::edit::{Edit, Outcome};
use crate::table;

#[derive(Serialize)]
struct Report {
    format: Format,
    config: PathBuf,
    dry_run: bool,
    applied: bool,
    added: Vec<Added>,
    present: Vec<Present>,
    skipped: Vec<Unusable>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Added {
    line: usize,
    name: String,
    hit: String,
    compat: Option<String>,
    transport: &'static str,
    addresses: Vec<String>,
}

#[derive(Serialize)]
struct Present {
    line: usize,
    name: String,
    hit: String,
}

pub(super) fn import(
    context: &Context,
    format: Format,
    entries: Vec<Result<Entry, Unusable>>,
    &Import { ref file, dry_run, .. }: &Import,
) -> Result<()> {
    let path = context.config_path();
    // Opening a config file makes its folder, which a dry run must not.
    let scratch = (dry_run && !path.exists()).then(tempfile::tempdir).transpose()?;
    let opened = scratch.as_ref().map_or(path.clone(), |folder| folder.path().join("hipd.toml"));
    let mut edit = Edit::open(context, &opened)?;

    let own = edit.own_hits();
    let config = edit.editor().config();
    let configured: Vec<_> = config.peers.iter().map(|peer| (&*peer.name, peer.hit)).collect();
    let Plan { new, present, skipped } = Plan::new(entries, &configured, &own);
    let mut warnings = warnings(format, &new, config.port);
    ensure!(
        config.identity_v1.is_some() || !new.iter().any(|entry| entry.hit.is_v1()),
        "nothing is imported: peers of version 1 need `identity_v1`; first import OpenHIP's \
         my_host_identities.xml or HIPL's hip_host_rsa_key_pub, \
         or name a key file under that key in {}",
        path.display()
    );

    let mut added = Vec::new();
    for entry in new {
        let (compat, transport) = (compat(format, &entry), transport(format, &entry));
        let Entry { line, hit, name, addresses, .. } = entry;
        let change = PeerChange {
            name: Some(name.clone()),
            hit: Some(hit),
            addresses: Some(addresses.clone()).filter(|all| !all.is_empty()),
            transport: Some(transport).filter(|&transport| transport == Transport::Raw),
            compat: compat.map(Some),
            ..PeerChange::default()
        };
        edit.editor().add_peer(&change).with_context(|| {
            format!("nothing is imported, because of line {line} of {}", file.display())
        })?;
        let addresses = addresses.iter().map(Address::to_string).collect();
        let (hit, transport) = (hit.to_string(), transport_name(transport));
        let compat = compat.map(|compat| compat.to_string());
        added.push(Added { line, name, hit, compat, transport, addresses });
    }
    let Outcome { applied, note, warnings: unstored } =
        if dry_run || added.is_empty() { Outcome::default() } else { edit.apply(context)? };
    warnings.extend(unstored);

    let present = present
        .into_iter()
        .map(|Entry { line, name, hit, .. }| Present { line, name, hit: hit.to_string() })
        .collect();
    let report =
        Report { format, config: path, dry_run, applied, added, present, skipped, warnings };
    context.report(&report, |report| render(report, &note))?;
    if report.added.is_empty() && report.present.is_empty() {
        return Err(anyhow!(Reported(format!("no line of {} can be used", file.display()))));
    }
    Ok(())
}

fn compat(format: Format, entry: &Entry) -> Option<Compat> {
    if entry.hit.is_v1() {
        Some(Compat::Hipv1)
    } else {
        (format == Format::Cutehip).then_some(Compat::Cutehip)
    }
}

/// OpenHIP and HIPL listen on UDP, but only over IPv4. With the config that it ships, HIPL sends
/// its ESP in UDP even after a base exchange over raw IP, so raw IP would carry no replies.
fn transport(format: Format, entry: &Entry) -> Transport {
    let is_ipv6 = |address: &Address| matches!(address, Address::Socket(SocketAddr::V6(_)));
    let has_udp = format != Format::Cutehip && !entry.addresses.iter().any(is_ipv6);
    if has_udp { Transport::Udp } else { Transport::Raw }
}

fn warnings(format: Format, new: &[Entry], own_port: u16) -> Vec<String> {
    let is_used =
        |&profile: &Compat| new.iter().any(|entry| compat(format, entry) == Some(profile));
    let used = [Compat::Hipv1, Compat::Cutehip].into_iter().filter(is_used);
    let general = used.map(|compat| format!("compat {compat} is {}", weakness(compat)));
    let servers =
        new.iter().filter(|entry| entry.has_rendezvous).map(|Entry { line, name, .. }| {
            format!("line {line}: the rendezvous server of {name} is not imported")
        });
    let is_port_missed = format == Format::Hipl && !new.is_empty() && own_port != HIPL_PORT;
    let port = is_port_missed.then(|| {
        format!(
            "HIPL calls UDP port {HIPL_PORT}, so these peers cannot start a connection; \
             set `port = {HIPL_PORT}` and restart hipd, \
             or run `hipconf nat port peer {own_port}` on each of them"
        )
    });
    general.chain(port).chain(servers).collect()
}

fn render(report: &Report, note: &str) -> String {
    let row = |peer: &Added| {
        [
            peer.name.clone(),
            peer.hit.clone(),
            peer.compat.clone().unwrap_or_default(),
            peer.transport.into(),
            peer.addresses.join(" "),
        ]
    };
    let headings = ["NAME", "HIT", "COMPAT", "TRANSPORT", "ADDRESSES"];
    let mut text = table::render(headings, report.added.iter().map(row)).unwrap_or_default();
    for Present { line, name, .. } in &report.present {
        writeln!(text, "line {line}: left alone: the peer {name} already has this HIT").ok();
    }
    for Unusable { line, reason } in &report.skipped {
        writeln!(text, "line {line}: skipped: {reason}").ok();
    }
    for warning in &report.warnings {
        writeln!(text, "warning: {warning}").ok();
    }
    let (count, config) = (report.added.len(), report.config.display());
    let done = if report.dry_run { "Would add" } else { "Added" };
    let plural = if count == 1 { "" } else { "s" };
    format!("{text}{done} {count} peer{plural} to {config}.{note}")
}
