//! `status` as text.

use std::net::IpAddr;

use hip_config::{parse_compat, weakness};
use hip_control::protocol::{
    Confinement, Host, PeerStatus, PolicyStatus, Presence, RefusedHost, Status,
};

use crate::table::{self, bytes, seconds};

pub(crate) fn render(Status { host, peers, refused }: &Status) -> String {
    let headings =
        ["PEER", "HIT", "STATE", "PATH", "REMOTE", "MTU", "SUITE", "SENT", "RECEIVED", "AGE"];
    let mut sections = vec![
        render_host(host),
        table::render(headings, peers.iter().map(peer_row)).unwrap_or(table::NO_PEERS.into()),
    ];
    sections.extend(table::render(
        ["PEER", "PRESENCE", "LAST HEARD", "ROUND TRIP"],
        peers.iter().filter_map(presence_row),
    ));
    sections.extend(table::render(
        ["PEER", "LOCATOR", "STATE", "IN USE FROM"],
        peers.iter().flat_map(locator_rows),
    ));
    sections.extend(table::render(
        ["SERVER", "FOR", "STATE", "SEES US AT", "RELAYS FROM"],
        peers.iter().filter_map(server_row),
    ));
    sections.extend(table::render(
        ["CLIENT", "FOR", "EXPIRES IN", "RELAYED FROM", "RELAYED"],
        peers.iter().filter_map(client_row),
    ));
    sections.extend(table::render(
        ["PEER", "ALIAS"],
        peers.iter().filter_map(|peer| Some([peer.label().into(), peer.alias?.to_string()])),
    ));
    sections.extend(table::render(
        ["PEER", "ROUTES", "LEASED TO IT", "LEASED FROM IT"],
        peers.iter().filter_map(tunnel_row),
    ));
    sections.push(peers.iter().flat_map(remarks).collect());
    sections.extend(render_refused(refused));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

pub(crate) fn render_refused(refused: &[RefusedHost]) -> Option<String> {
    let headings = ["LATELY REFUSED", "FROM", "TIMES", "LAST", "REASON"];
    table::render(headings, refused.iter().map(refused_row))
}

pub(crate) fn render_warnings(warnings: &[String]) -> String {
    warnings.iter().map(|warning| format!("Warning    {warning}\n")).collect()
}

pub(crate) fn render_policy(policy: &PolicyStatus) -> String {
    let list = match (policy.serial, &policy.signed_at) {
        (Some(serial), Some(date)) => {
            let end =
                policy.expires.as_ref().map(|end| format!(", until {end}")).unwrap_or_default();
            format!("serial {serial} of {date}{end}; subscribers: {}", policy.subscribers)
        }
        _ => "none yet, so no subscriber is admitted".into(),
    };
    let sources = policy.sources.iter().map(|source| {
        let age = source.checked_seconds_ago.map(|ago| format!("{} ago", seconds(ago)));
        let outcome = source.error.as_deref().unwrap_or("good");
        let state = age.map_or("not read yet".into(), |age| format!("{age}: {outcome}"));
        format!("Source     {}, {state}\n", source.source)
    });
    format!("Policy     {list}\n{}", sources.collect::<String>())
}

pub(crate) fn render_confinement(
    Confinement { uid, capabilities, landlock, memory_locked }: &Confinement,
) -> String {
    let capabilities =
        if capabilities.is_empty() { "no capabilities".into() } else { capabilities.join(" and ") };
    let landlock = if *landlock { "on" } else { "off" };
    let memory = if *memory_locked { "locked" } else { "not locked" };
    format!("Runs as    user {uid}, with {capabilities}; Landlock {landlock}; memory {memory}\n")
}

fn list(addresses: &[IpAddr]) -> String {
    addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn render_host(host: &Host) -> String {
    let interface = match (&host.interface, host.mtu) {
        (Some(name), Some(mtu)) => {
            format!("{name}, MTU {mtu}, guard {}", if host.guard { "on" } else { "OFF" })
        }
        _ if host.rootless => "none (rootless)".into(),
        _ => "none".into(),
    };
    let socks = host.socks.map(|address| format!("SOCKS      {address}\n"));
    let exposed =
        (!host.expose.is_empty()).then(|| format!("Exposes    {}\n", host.expose.join(", ")));
    let addresses = if host.addresses.is_empty() { "none".into() } else { list(&host.addresses) };
    let problems = host.problems.iter().map(|problem| format!("Problem    {problem}\n"));
    let warnings = problems.collect::<String>() + &render_warnings(&host.warnings);
    let gateway = (!host.inner_addresses.is_empty())
        .then(|| format!("Gateway    {}\n", list(&host.inner_addresses)));
    let policy = host.policy.as_ref().map(render_policy);
    let alias = host.alias.map(|alias| format!("Alias      {alias}\n"));
    let resolver = host.resolver.map(|address| {
        let announced = if host.resolver_announced { "known to" } else { "not used by" };
        format!("Resolver   {address}, {announced} systemd-resolved\n")
    });
    let services = (!host.serve.is_empty())
        .then(|| format!("Serves     {}; clients: {}\n", host.serve.join(" and "), host.clients));
    let websocket = (!host.websocket.is_empty()).then(|| {
        let addresses: Vec<_> = host.websocket.iter().map(ToString::to_string).collect();
        format!("WebSocket  {}; connections: {}\n", addresses.join(", "), host.websocket_clients)
    });
    let puzzle = (host.puzzle > 0).then(|| format!("Puzzle     K = {}\n", host.puzzle));
    let confinement = Some(render_confinement(&host.confinement));
    let options: String = [
        confinement,
        socks,
        exposed,
        puzzle,
        alias,
        resolver,
        services,
        websocket,
        gateway,
        policy,
    ]
    .into_iter()
    .flatten()
    .collect();
    let v1 = host.hit_v1.as_ref().map(|hit| format!("HIT, v1    {hit}\n")).unwrap_or_default();
    format!(
        "HIT        {}\n{v1}Interface  {interface}\nAddresses  {addresses}\nUDP port   {}\n{options}{warnings}",
        host.hit, host.port
    )
}

fn remarks(peer: &PeerStatus) -> impl Iterator<Item = String> {
    let path = peer.path.as_ref().zip(peer.path_reason.as_ref());
    let compat = peer.compat.as_deref().and_then(|name| parse_compat(name).ok()?);
    let remarks = [
        compat.map(|compat| format!("compat {compat} is {}", weakness(compat))),
        path.map(|(path, reason)| format!("{path}: {reason}")),
        peer.relay_quota_left.map(|left| format!("{} of its relay quota is left", bytes(left))),
        peer.last_error.clone(),
    ];
    remarks.into_iter().flatten().map(|remark| format!("{}: {remark}\n", peer.label()))
}

fn tunnel_row(peer: &PeerStatus) -> Option<[String; 4]> {
    let row = [
        peer.label().into(),
        peer.routes.join(", "),
        list(&peer.leased_to),
        list(&peer.leased_from),
    ];
    row[1..].iter().any(|cell| !cell.is_empty()).then_some(row)
}

fn server_row(peer: &PeerStatus) -> Option<[String; 5]> {
    let registration = peer.registration.as_ref()?;
    let state = match (registration.registered, &registration.refusal) {
        (true, _) => "registered".into(),
        (false, Some(refusal)) => format!("refused: {refusal}"),
        (false, None) => "not registered".into(),
    };
    let [reflexive, relayed] = [registration.reflexive, registration.relayed]
        .map(|address| address.map(|address| address.to_string()).unwrap_or_default());
    Some([peer.label().into(), registration.service.clone(), state, reflexive, relayed])
}

fn client_row(peer: &PeerStatus) -> Option<[String; 5]> {
    let registration = peer.client_registration.as_ref();
    (registration.is_some() || peer.relayed_bytes > 0).then(|| {
        [
            peer.label().into(),
            registration.map(|it| it.service.clone()).unwrap_or_default(),
            registration.and_then(|it| it.expires_in_seconds).map(seconds).unwrap_or_default(),
            registration.and_then(|it| Some(it.relayed?.to_string())).unwrap_or_default(),
            bytes(peer.relayed_bytes),
        ]
    })
}

/// An idle peer that has never been heard has nothing to show.
fn presence_row(peer: &PeerStatus) -> Option<[String; 4]> {
    let presence = match peer.presence {
        Presence::Online => "online",
        Presence::Idle => peer.last_heard_seconds_ago.map(|_| "idle")?,
        Presence::Offline => "offline",
    };
    Some([
        peer.label().into(),
        presence.into(),
        peer.last_heard_seconds_ago.map(|ago| format!("{} ago", seconds(ago))).unwrap_or_default(),
        peer.round_trip_ms.map(|ms| format!("{ms:.1} ms")).unwrap_or_default(),
    ])
}

fn peer_row(peer: &PeerStatus) -> [String; 10] {
    let raw = if peer.transport.as_deref() == Some("raw") { " (raw)" } else { "" };
    [
        peer.name.clone().unwrap_or_default(),
        peer.hit.clone().unwrap_or_default(),
        peer.state.clone(),
        peer.path.clone().unwrap_or_default(),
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
            peer.label().into(),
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
