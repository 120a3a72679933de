//! TCP through each tunnel on links that, unlike the processor, limit the rate.

use std::time::Duration;

use anyhow::Result;
use hip_testkit::lab::{self, Host};

use crate::figure::Report;
use crate::long_link::LongLink;
use crate::tunnel::{self, Kind, Tunnel};
use crate::{HERE, Plan, contenders, measure};

/// Each has a row for CUBIC, and one for BBR.
pub(crate) const LOSSY: [&str; 2] = ["100 Mbit/s, lossy, CUBIC", "100 Mbit/s, lossy, BBR"];
pub(crate) const SHORT_QUEUE: [&str; 2] =
    ["10 Mbit/s, short queue, CUBIC", "10 Mbit/s, short queue, BBR"];

#[derive(Clone, Copy)]
struct Bottleneck {
    /// The parameters of tbf.
    shape: &'static str,
    round_trip: Duration,
    loss: f64,
}

const LONG: Bottleneck = Bottleneck {
    shape: "rate 100mbit burst 32k latency 50ms",
    round_trip: Duration::from_millis(50),
    loss: 0.001,
};
const SLOW: Bottleneck = Bottleneck {
    shape: "rate 10mbit burst 3000 limit 15000",
    round_trip: Duration::from_millis(20),
    loss: 0.0,
};

#[derive(Clone, Copy)]
struct Case {
    row: &'static str,
    bottleneck: Bottleneck,
    congestion_control: &'static str,
    /// The tunnels run at once where each makes about 10 Mbit/s, which leaves the cores mostly idle.
    is_light: bool,
    /// In usual transfers. CUBIC's rate depends on losses that come about once a second.
    length: u32,
}

#[rustfmt::skip]
const CASES: [Case; 4] = [
    Case { row: LOSSY[0], bottleneck: LONG, congestion_control: "cubic", is_light: true, length: 3 },
    Case { row: LOSSY[1], bottleneck: LONG, congestion_control: "bbr", is_light: false, length: 1 },
    Case { row: SHORT_QUEUE[0], bottleneck: SLOW, congestion_control: "cubic", is_light: true, length: 1 },
    Case { row: SHORT_QUEUE[1], bottleneck: SLOW, congestion_control: "bbr", is_light: true, length: 1 },
];

/// The queue is in a router, so that the sender feels no back pressure from it.
struct Way {
    tunnel: Tunnel,
    _router: Host,
}

impl Way {
    fn up(bottleneck: Bottleneck, kind: &Kind, seed: u64) -> Self {
        let [client, router, server] = ["a", "router", "b"].map(Host::new);
        lab::cable((&client, "eth0", &["198.51.100.2/24"]), (&router, "lan", &["198.51.100.1/24"]));
        // A batch then reaches the queue as a burst of packets, as it does from a network card.
        tunnel::disable_offloads(&client, "eth0");
        let link = LongLink { delay: bottleneck.round_trip / 2, loss: bottleneck.loss, seed };
        link.join((&router, "wan", &["192.0.2.1/24"]), (&server, "eth0", &["192.0.2.2/24"]));
        router.sysctl("ipv4/ip_forward", "1");
        router.sh(&format!("tc qdisc add dev wan root tbf {}", bottleneck.shape));
        client.sh("ip route add 192.0.2.0/24 via 198.51.100.1");
        server.sh("ip route add 198.51.100.0/24 via 192.0.2.1");
        Self { tunnel: Tunnel::between(kind, client, server, "192.0.2.2"), _router: router }
    }

    fn tcp(&self, congestion_control: &str, seconds: u32) -> Result<f64> {
        let Tunnel { client, server, target, .. } = &self.tunnel;
        let target = format!("{target} --congestion {congestion_control}");
        Ok(measure::tcp(client, server, &target, seconds)?.mbit_per_second)
    }
}

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "The lossy link has a round trip of 50 ms, a queue as long, and loses 0.1 % each way, with one seed for all tunnels in a round. \
                  The other has 20 ms, and a queue of ten packets. With BBR on the lossy link the tunnels take turns, and otherwise they run at once.";
    report.figure("slow-links", "TCP on slow links", "Mbit/s", method);
    let method =
        "Of the whole machine. Near 100, the processor limits the rates above and not the link.";
    report.figure("slow-links-load", "Load during those transfers", "% of all cores", method);
    let mut tunnels = contenders::builds(plan);
    tunnels.extend(contenders::wireguard(plan, report));
    let mut cases = Vec::new();
    // A quick run has each link once.
    for case @ Case { row, congestion_control, .. } in
        CASES.into_iter().step_by(if plan.is_quick { 3 } else { 1 })
    {
        match measure::has_congestion_control(congestion_control)? {
            true => cases.push(case),
            false => report
                .left_out
                .push(format!("{row}: the kernel has not loaded tcp_{congestion_control}")),
        }
    }
    for (round, case) in
        (0..plan.rounds).flat_map(|round| cases.iter().map(move |case| (round, case)))
    {
        let seconds = plan.seconds * if plan.is_quick { 1 } else { case.length };
        for group in tunnels.chunks(if case.is_light { tunnels.len() } else { 1 }) {
            let ways = measure::at_once(group, |(_, kind)| {
                Ok(Way::up(case.bottleneck, kind, round.into()))
            })?;
            let load = measure::machine_load()?;
            let rates = measure::at_once(&ways, |way| way.tcp(case.congestion_control, seconds))?;
            report.add("slow-links-load", case.row, HERE, [load()?]);
            for ((column, _), rate) in group.iter().zip(rates) {
                report.add("slow-links", case.row, column, [rate]);
            }
        }
    }
    Ok(())
}
