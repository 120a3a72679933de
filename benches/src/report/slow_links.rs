//! TCP through each tunnel on links that, unlike the processor, limit the rate.

use std::time::Duration;

use anyhow::Result;
use hip_testkit::lab::{self, Host};

use crate::contenders::{self, Contender};
use crate::figure::Report;
use crate::long_link::LongLink;
use crate::tunnel::{self, Tunnel};
use crate::{Plan, measure};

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

/// A row, its link, and its congestion control.
type Case = (&'static str, Bottleneck, &'static str);

/// Each makes about 10 Mbit/s, so that all fit on the cores at once.
const LIGHT: [Case; 3] =
    [(LOSSY[0], LONG, "cubic"), (SHORT_QUEUE[0], SLOW, "cubic"), (SHORT_QUEUE[1], SLOW, "bbr")];
const HEAVY: Case = (LOSSY[1], LONG, "bbr");

/// The queue is in a router, so that the sender feels no back pressure from it.
struct Way {
    tunnel: Tunnel,
    case: Case,
    column: &'static str,
    _router: Host,
}

impl Way {
    fn up(case @ (_, bottleneck, _): Case, (column, kind): &Contender, seed: u64) -> Self {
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
        Self {
            tunnel: Tunnel::between(kind, client, server, "192.0.2.2"),
            case,
            column,
            _router: router,
        }
    }

    fn tcp(&self, seconds: u32) -> Result<f64> {
        let Tunnel { client, server, target, .. } = &self.tunnel;
        let target = format!("{target} --congestion {}", self.case.2);
        Ok(measure::tcp(client, server, &target, seconds)?.mbit_per_second)
    }
}

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let long = if plan.is_quick { plan.seconds } else { 3 * plan.seconds };
    let method = format!(
        "The lossy link has a round trip of 50 ms, a queue as long, and loses 0.1 % each way, with one seed for all tunnels in a round. \
         The other has 20 ms, and a queue of ten packets. BBR's transfers on the lossy link take turns of {} s. The others run at once for {long} s.",
        plan.seconds
    );
    report.figure("slow-links", "TCP on slow links", "Mbit/s", &method);
    let mut tunnels = contenders::builds(plan);
    tunnels.extend(contenders::wireguard(plan, report));
    let mut groups = Vec::new();
    for case @ (row, _, algorithm) in LIGHT.into_iter().chain([HEAVY]) {
        if !measure::has_congestion_control(algorithm)? {
            report.left_out.push(format!("{row}: the kernel has not loaded tcp_{algorithm}"));
            continue;
        }
        groups.extend(tunnels.iter().map(|tunnel| (case, tunnel)));
    }
    // A quick run gives up the heavy transfers' turns for its time.
    let (heavy, light): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|(case, _)| case.0 == HEAVY.0 && !plan.is_quick);
    for round in 0..plan.rounds {
        let turns = heavy.chunks(1).map(|alone| (alone, plan.seconds));
        for (group, seconds) in [(&light[..], long)].into_iter().chain(turns) {
            let ways =
                measure::at_once(group, |&(case, tunnel)| Ok(Way::up(case, tunnel, round.into())))?;
            for (way, rate) in ways.iter().zip(measure::at_once(&ways, |way| way.tcp(seconds))?) {
                report.add("slow-links", way.case.0, way.column, [rate]);
            }
        }
    }
    Ok(())
}
