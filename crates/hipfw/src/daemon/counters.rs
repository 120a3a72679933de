//! The counts of HIP packets, and hipfw's metrics.

use hip_control::metrics::{Samples, metric, sample};
use hip_control::protocol::Metric;
use hip_linux::nftables::Count;
use hip_tunnel::Drops;

use super::flow_table::FlowTable;
use crate::kernel::filter::Totals;

#[derive(Default)]
pub(super) struct Counters {
    passed: u64,
    dropped: Drops,
}

impl Counters {
    pub(super) fn count_pass(&mut self) {
        self.passed += 1;
    }

    pub(super) fn count_drop(&mut self, reason: &'static str) {
        self.dropped.count(reason);
    }

    pub(super) fn metrics<'a>(
        &'a self,
        flows: &'a FlowTable,
        enrolling_flows: usize,
        kernel: Totals,
    ) -> [Metric<Samples<'a>>; 7] {
        let by_kernel = [("not_admitted", kernel.not_admitted), ("legacy_rate", kernel.over_rate)];
        let drops = self.dropped.iter().chain(by_kernel);
        let legacy = [("tx", kernel.bytes_to_dmz), ("rx", kernel.bytes_from_dmz)];
        let each = |part: fn(Count) -> u64| {
            flows.totals().flat_map(move |(hit, [sent, received])| {
                let hit = hit.to_string();
                [("tx", sent), ("rx", received)].map(|(direction, count)| {
                    sample([("hit", &hit), ("direction", direction)], part(count))
                })
            })
        };
        [
            metric(
                "hipfw_subscribers_present",
                "Subscribers whose ESP passes.",
                [sample([], flows.present() as u64)],
            ),
            metric(
                "hipfw_enrolling_flows",
                "Flows between the enrolment server and hosts that are not on the list.",
                [sample([], enrolling_flows as u64)],
            ),
            metric(
                "hipfw_control_packets_total",
                "HIP packets that were sent on.",
                [sample([], self.passed)],
            ),
            metric(
                "hipfw_dropped_packets_total",
                "Dropped packets by reason.",
                drops.map(|(reason, count)| sample([("reason", reason)], count)),
            ),
            metric("hipfw_subscriber_packets_total", "ESP packets.", each(|count| count.packets)),
            metric(
                "hipfw_subscriber_bytes_total",
                "Their bytes, with IP headers.",
                each(|count| count.bytes),
            ),
            metric(
                "hipfw_legacy_bytes_total",
                "Bytes between the clients and the DMZ, with IP headers.",
                legacy.map(|(direction, bytes)| sample([("direction", direction)], bytes)),
            ),
        ]
    }
}
