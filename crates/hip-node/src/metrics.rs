//! The counters.

use std::borrow::Cow;

use hip_control::call::Reply;
use hip_control::clock;
use hip_control::metrics::{metric, sample};
use hip_control::protocol::{Presence, Sample};
use hip_tunnel::Counters;
use hip_wire::{Hit, Service};

use crate::peers::Statistics;
use crate::status::View;

fn directions(sent: u64, received: u64) -> [Sample; 2] {
    [sample([("direction", "tx")], sent), sample([("direction", "rx")], received)]
}

/// A sample for each of `peers` that has a value.
fn per_peer<'a>(
    peers: &'a [(Cow<str>, Hit, &Statistics)],
    value: impl Fn(Hit) -> Option<u64> + 'a,
) -> impl Iterator<Item = Sample> + 'a {
    peers.iter().filter_map(move |(name, hit, _)| Some(sample([("peer", &**name)], value(*hit)?)))
}

pub(crate) fn send(reply: Reply, view: &View<'_>, counters: &Counters) {
    let (View { peers, endpoint, .. }, totals) = (view, view.reporter.totals());
    let drops = [
        ("control", &totals.control_drops),
        ("inbound", &counters.inbound_drops),
        ("outbound", &counters.outbound_drops),
    ];
    let drops = drops.into_iter().flat_map(|(layer, counts)| {
        counts
            .iter()
            .map(move |(reason, count)| sample([("layer", layer), ("reason", reason)], count))
    });
    let hits = peers.hits();
    let is_up = |hit: Hit| endpoint.status(hit).is_some();
    // Guests come and go, and would each leave a series behind.
    let named: Vec<(Cow<str>, Hit, &Statistics)> = hits
        .iter()
        .filter_map(|&hit| Some((peers.name(hit)?, hit, peers.statistics(hit)?)))
        .collect();
    let peer_bytes = named.iter().flat_map(|(name, _, record)| {
        [("tx", record.sent), ("rx", record.received)].map(|(direction, traffic)| {
            sample([("peer", &**name), ("direction", direction)], traffic.bytes)
        })
    });
    let serve = &view.config.protocol.serve;
    let offloads = [("tun", counters.tun_offload), ("udp", counters.udp_offload)];
    let exchanges = [("established", totals.established), ("failed", totals.failed)];
    let own = [
        metric(
            "hipd_associations",
            "Associations on which data can flow.",
            [sample([], hits.iter().filter(|&&hit| is_up(hit)).count() as u64)],
        ),
        metric(
            "hipd_exchanges_total",
            "Base exchanges by their result.",
            exchanges.map(|(result, count)| sample([("result", result)], count)),
        ),
        metric(
            "hipd_puzzle_difficulty",
            "The K that a stranger is asked for.",
            [sample([], endpoint.puzzle_difficulty(clock::now()).into())],
        ),
        metric("hipd_rekeys_total", "Completed rekeys.", [sample([], totals.rekeyed)]),
        metric("hipd_moves_total", "Completed changes of path.", [sample([], totals.moved)]),
        metric(
            "hipd_data_packets_total",
            "Applications' packets.",
            directions(totals.sent.packets, totals.received.packets),
        ),
        metric(
            "hipd_data_bytes_total",
            "Applications' bytes, with their IP headers.",
            directions(totals.sent.bytes, totals.received.bytes),
        ),
        metric(
            "hipd_control_packets_total",
            "HIP packets.",
            directions(totals.control_sent, totals.control_received),
        ),
        metric("hipd_dropped_packets_total", "Dropped packets by layer and reason.", drops),
        metric(
            "hipd_offload",
            "Whether an offload is in use.",
            offloads.map(|(kind, on)| sample([("kind", kind)], on.into())),
        ),
        metric(
            "hipd_peer_up",
            "Whether data can flow to a peer.",
            per_peer(&named, |hit| Some(is_up(hit).into())),
        ),
        metric(
            "hipd_peer_offline",
            "Whether a peer that should stay connected is not.",
            per_peer(&named, |hit| Some((view.presence(hit) == Presence::Offline).into())),
        ),
        metric(
            "hipd_peer_last_heard_seconds",
            "The time since a peer's last authenticated packet.",
            per_peer(&named, |hit| Some(view.silence(hit)?.as_secs())),
        ),
        metric(
            "hipd_peer_round_trip_microseconds",
            "The smoothed round trip to a connected peer.",
            per_peer(&named, |hit| Some(endpoint.status(hit)?.round_trip.as_micros() as u64)),
        ),
        metric(
            "hipd_registered",
            "Whether we are registered with a server.",
            per_peer(&named, |hit| Some(endpoint.registration(hit)?.expires.is_some().into())),
        ),
        metric(
            "hipd_clients",
            "Hosts that are registered with us.",
            [sample([], endpoint.client_count() as u64)],
        ),
        metric(
            "hipd_client_registered",
            "Whether a peer is registered with us.",
            per_peer(&named, |hit| (!serve.is_empty()).then(|| endpoint.is_client(hit).into())),
        ),
        metric(
            "hipd_client_relayed_bytes_total",
            "The bytes of ESP forwarded to and from a client.",
            per_peer(&named, |hit| {
                let bytes = counters.relayed_by_client.get(&hit).copied().unwrap_or(0);
                serve.contains(&Service::Relay).then_some(bytes)
            }),
        ),
        metric(
            "hipd_relayed_packets_total",
            "ESP packets forwarded for clients.",
            [sample([], counters.relayed.packets)],
        ),
        metric(
            "hipd_relayed_bytes_total",
            "Their bytes, without outer headers.",
            [sample([], counters.relayed.bytes)],
        ),
        metric("hipd_peer_bytes_total", "Applications' bytes for each peer.", peer_bytes),
    ];
    let of_list = view.subscribers.feed().into_iter().flat_map(|feed| feed.metrics("hipd"));
    let of_networks = view.networks.metrics(&is_up).into_iter();
    let of_networks = of_networks.map(|(name, help, samples)| metric(name, help, samples));
    reply.send_metrics(own.into_iter().chain(of_list).chain(of_networks).collect());
}
