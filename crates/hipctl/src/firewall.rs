//! hipfw's `status` as text.

use hip_config::Rate;
use hip_control::protocol::{FirewallStatus, LegacyStatus, SubscriberStatus};

use crate::status::{render_confinement, render_policy, render_refused, render_warnings};
use crate::table::{self, bytes};

pub(crate) fn render(status: &FirewallStatus) -> String {
    let legacy =
        status.dmz.as_ref().map_or("dropped".into(), |dmz| render_dmz(dmz, &status.legacy));
    let summary = format!(
        "Clients    {}\nNot HIP    {legacy}\n{}{}{}",
        status.clients.join(", "),
        render_confinement(&status.confinement),
        render_policy(&status.policy),
        render_warnings(&status.warnings),
    );
    let all = || status.subscribers.iter();
    let sections = [
        Some(summary),
        table::render(["SUBSCRIBER", "PATHS", "SENT", "RECEIVED"], all().map(subscriber_row)),
        table::render(["SUBSCRIBER", "AT", "PEER", "AT"], all().flat_map(path_rows)),
        render_refused(&status.refused),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn render_dmz(dmz: &str, legacy: &LegacyStatus) -> String {
    let Some(bits_per_second) = legacy.bits_per_second else {
        return format!("to and from {dmz} only");
    };
    format!(
        "to and from {dmz} only, at {} each way; {} sent, {} received, {} packets dropped",
        Rate { bits_per_second },
        bytes(legacy.tx_bytes),
        bytes(legacy.rx_bytes),
        legacy.dropped_packets,
    )
}

fn subscriber_row(one: &SubscriberStatus) -> [String; 4] {
    [one.hit.clone(), one.paths.len().to_string(), bytes(one.tx_bytes), bytes(one.rx_bytes)]
}

fn path_rows(one: &SubscriberStatus) -> impl Iterator<Item = [String; 4]> {
    one.paths.iter().map(|path| {
        [
            one.hit.clone(),
            path.address.to_string(),
            path.peer.clone(),
            path.peer_address.to_string(),
        ]
    })
}
