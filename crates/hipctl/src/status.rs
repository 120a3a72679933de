//! `status` as text.

use hip_control::protocol::{Host, PeerStatus, RefusedHost, Status};

use crate::table::{self, bytes, seconds};

pub(crate) fn render(Status { host, peers, refused }: &Status) -> String {
    let headings = ["PEER", "HIT", "STATE", "REMOTE", "MTU", "SUITE", "SENT", "RECEIVED", "AGE"];
    let mut sections = vec![
        render_host(host),
        table::render(headings, peers.iter().map(peer_row)).unwrap_or(table::NO_PEERS.into()),
    ];
    sections.extend(table::render(
        ["PEER", "LOCATOR", "STATE", "IN USE FROM"],
        peers.iter().flat_map(locator_rows),
    ));
    let errors = peers
        .iter()
        .filter_map(|peer| Some(format!("{}: {}\n", label(peer), peer.last_error.as_ref()?)));
    sections.push(errors.collect());
    sections.extend(table::render(
        ["LATELY REFUSED", "FROM", "TIMES", "LAST", "REASON"],
        refused.iter().map(refused_row),
    ));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn render_host(host: &Host) -> String {
    let interface = match (&host.interface, host.mtu) {
        (Some(name), Some(mtu)) => {
            format!("{name}, MTU {mtu}, guard {}", if host.guard { "on" } else { "OFF" })
        }
        _ => "none".into(),
    };
    let addresses: Vec<_> = host.addresses.iter().map(ToString::to_string).collect();
    let addresses = if addresses.is_empty() { "none".into() } else { addresses.join(", ") };
    let warnings: String =
        host.warnings.iter().map(|warning| format!("Warning    {warning}\n")).collect();
    format!(
        "HIT        {}\nInterface  {interface}\nAddresses  {addresses}\nUDP port   {}\n{warnings}",
        host.hit, host.port
    )
}

fn label(peer: &PeerStatus) -> &str {
    peer.name.as_ref().unwrap_or(&peer.hit)
}

fn peer_row(peer: &PeerStatus) -> [String; 9] {
    let raw = if peer.transport.as_deref() == Some("raw") { " (raw)" } else { "" };
    [
        peer.name.clone().unwrap_or_default(),
        peer.hit.clone(),
        peer.state.clone(),
        peer.remote.clone().unwrap_or_default() + raw,
        peer.path_mtu.map(|mtu| mtu.to_string()).unwrap_or_default(),
        peer.esp_suite.clone().unwrap_or_default(),
        bytes(peer.tx_bytes),
        bytes(peer.rx_bytes),
        peer.age_seconds.map(seconds).unwrap_or_default(),
    ]
}

fn locator_rows(peer: &PeerStatus) -> impl Iterator<Item = [String; 4]> {
    peer.locators.iter().map(move |locator| {
        let local = peer.local.filter(|_| locator.in_use).map(|local| local.to_string());
        [
            label(peer).into(),
            locator.address.clone(),
            locator.state.clone(),
            local.unwrap_or_default(),
        ]
    })
}

fn refused_row(host: &RefusedHost) -> [String; 5] {
    let ago = format!("{} ago", seconds(host.seconds_ago));
    [
        host.hit.clone(),
        host.remote.ip().to_string(),
        host.count.to_string(),
        ago,
        host.reason.clone(),
    ]
}
