//! The project's targets, judged on the medians of one run.

use crate::HERE;
use crate::beside::{OTHER_FLOW, OTHER_PEER};
use crate::contenders::{BORINGTUN, HIPD_CHACHA20, HIPD_RAW, SMALL, WIREGUARD};
use crate::contest::{NO_OFFLOADS, OFFLOADS};
use crate::cores;
use crate::figure::{Report, Series, number};
use crate::firewall::{FEW, FIREWALL, MANY, PLAIN, REPORTING};
use crate::floods::{FLOODS, STEADY, UTMOST};
use crate::hybrid::{CLASSICAL, DIRECT, HYBRID, RELAYED, RESPONDER, TCP};
use crate::load::{ALL_CYCLES, FILTERED, FIRST_CYCLES};
use crate::moves::{POOR_PATHS, SILENT_FAILURES, SOFT_MOVES};
use crate::networks::{CUTS, DIRECTORY, HUB, JOINS, MEAN, RESTARTS};
use crate::node::{BBR, CONNECTED, CUBIC, FROM_NODE, LISTENING, MIB, WAKE_UPS};
use crate::programs::{BASELINE, HIPD};
use crate::restarts::{OF_HOSTS, OF_RELAYS};
use crate::scale::{ALONE, CLASSICAL_KEYS, CROWDED, EACH_ASSOCIATION};
use crate::sites::{GAPS, ONE_WEBSOCKET, REGISTRATION, RELAYED_ROUND_TRIP_MS, UNREACHED};
use crate::slow_links::{LOSSY, SHORT_QUEUE};

enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

/// The rows of a table, without those whose figures are missing.
pub(crate) fn evaluate(report: &Report) -> Vec<[String; 4]> {
    use Goal::{AtLeast, AtMost};

    let of_rows = |id, [above, below]: [&str; 2], column| {
        Some(report.median(id, above, column)? / report.median(id, below, column)?)
    };
    let of_columns = |id, row, [above, below]: [&str; 2]| {
        Some(report.median(id, row, above)? / report.median(id, row, below)?)
    };
    let to_wireguard = |id, row| of_rows(id, [row, WIREGUARD], OFFLOADS);
    let solver = |hash| of_columns("solver", hash, ["solver", "plain loop"]);
    let extreme = |id, rows: &[&str], sample: fn(&Series) -> f64, worse: fn(f64, f64) -> f64| {
        let figure = report.figures.iter().find(|figure| figure.id == id)?;
        rows.iter().filter_map(|row| figure.cell(row, HERE)).map(sample).reduce(worse)
    };
    let worst = |id, rows: &[&str], share| {
        let figure = report.figures.iter().find(|figure| figure.id == id)?;
        rows.iter()
            .filter_map(|row| figure.cell(row, HIPD))
            .map(|it| it.quantile(share))
            .reduce(f64::max)
    };
    let on_link = |rows: [&'static str; 2]| {
        let ratio = |row| of_columns("slow-links", row, [HIPD, WIREGUARD]);
        rows.into_iter().filter_map(ratio).reduce(f64::min)
    };
    let spread = |rows: [&'static str; 2]| {
        let [one, all] = cores::THREADS;
        rows.into_iter().filter_map(|row| of_columns("cores", row, [all, one])).reduce(f64::min)
    };
    let growth = |column| {
        Some(
            report.median("cycles", ALL_CYCLES, column)?
                - report.median("cycles", FIRST_CYCLES, column)?,
        )
    };
    let hybrid_delay = |row| {
        Some(
            report.median("hybrid-delay", row, HYBRID)?
                - report.median("hybrid-delay", row, CLASSICAL)?,
        )
    };
    let to_classical = |id, row| of_columns(id, row, [HYBRID, CLASSICAL]);
    let sites =
        report.figures.iter().find(|figure| figure.id == "sites").map(|it| it.series.iter());
    let is_unreached = |series: &&Series| series.note.as_deref() == Some(UNREACHED);
    let targets = [
        ("TCP, to wireguard-go", to_wireguard("tcp", HIPD), AtLeast(3.2)),
        ("TCP, to the baseline", of_rows("tcp", [HIPD, BASELINE], OFFLOADS), AtLeast(1.3)),
        ("TCP with ChaCha20, to wireguard-go", to_wireguard("tcp", HIPD_CHACHA20), AtLeast(2.4)),
        ("the same over raw IP", to_wireguard("tcp", HIPD_RAW), AtLeast(0.75)),
        ("CPU time per GB, to wireguard-go", to_wireguard("cpu", HIPD), AtMost(0.24)),
        ("64-byte packets, to wireguard-go", to_wireguard("small", HIPD), AtLeast(2.0)),
        ("round trip, to boringtun", of_rows("ping", [HIPD, BORINGTUN], OFFLOADS), AtMost(1.0)),
        (
            "a ping on another flow beside a transfer, to wireguard-go",
            of_rows(OTHER_FLOW, [HIPD, WIREGUARD], HERE),
            AtMost(0.5),
        ),
        ("the same to another peer", of_rows(OTHER_PEER, [HIPD, WIREGUARD], HERE), AtMost(0.5)),
        (
            "one peer's ChaCha20 on all cores, to one thread: the worse of sealing and opening",
            spread(cores::ROWS[0]),
            AtLeast(1.4),
        ),
        (
            "TCP on a long, lossy link, to wireguard-go: the worse of CUBIC and BBR",
            on_link(LOSSY),
            AtLeast(1.0),
        ),
        ("the same on a slow link with a short queue", on_link(SHORT_QUEUE), AtLeast(1.0)),
        (
            "classical exchanges for each second of CPU, to the baseline",
            of_rows("backends", [HIPD, BASELINE], CLASSICAL_KEYS),
            AtLeast(1.8),
        ),
        (
            "ms of a newcomer's exchange under 20,000 I1s a second",
            worst("newcomer", &[STEADY], 0.5),
            AtMost(50.0),
        ),
        (
            "ms of the longest one under the most I1s",
            worst("newcomer", &[UTMOST], 1.0),
            AtMost(1000.0),
        ),
        (
            "the most datagrams lost in a move whose old address works",
            worst("move-loss", &SOFT_MOVES, 1.0),
            AtMost(0.0),
        ),
        (
            "ms of gap when an uplink fails silently",
            worst("failover", &SILENT_FAILURES, 0.5),
            AtMost(400.0),
        ),
        (
            "failovers on slow or lossy links",
            worst("false-failover", &POOR_PATHS, 1.0),
            AtMost(0.0),
        ),
        ("ms of gap in the worst kind of restart", worst("restart", &OF_HOSTS, 0.5), AtMost(500.0)),
        ("the same of a relay", worst("restart", &OF_RELAYS, 0.5), AtMost(1000.0)),
        ("round trips more with hybrid keys", hybrid_delay(DIRECT), AtMost(1.5)),
        ("the same through a relay", hybrid_delay(RELAYED), AtMost(1.5)),
        (
            "the Responder's CPU with them, to classical",
            to_classical("hybrid-cpu", RESPONDER),
            AtMost(2.0),
        ),
        ("TCP with them, to classical", to_classical("hybrid-tcp", TCP), AtLeast(0.95)),
        ("MiB when idle", report.median("memory", HIPD, "idle"), AtMost(6.0)),
        ("the same in the `small` build", report.median("memory", SMALL, "idle"), AtMost(4.0)),
        ("MiB at the peak", report.median("memory", HIPD, "peak"), AtMost(16.0)),
        (
            "a node's TCP, to wireguard-go",
            of_rows("node-tcp", [FROM_NODE, WIREGUARD], HERE),
            AtLeast(0.7),
        ),
        (
            "a node's TCP on a long, lossy link, to the kernel's CUBIC",
            of_rows("node-loss", [FROM_NODE, CUBIC], HERE),
            AtLeast(0.5),
        ),
        (
            "the same, to the kernel's BBR",
            of_rows("node-loss", [FROM_NODE, BBR], HERE),
            AtLeast(0.5),
        ),
        ("MiB of an idle echo server", report.median("node-idle", CONNECTED, MIB), AtMost(6.0)),
        (
            "its wake-ups while it only listens",
            report.median("node-idle", LISTENING, WAKE_UPS),
            AtMost(0.0),
        ),
        (
            "KiB for each idle association",
            report.median("crowd-memory", EACH_ASSOCIATION, HERE),
            AtMost(8.0),
        ),
        (
            "TCP beside idle associations, to none",
            of_rows("crowd", [CROWDED, ALONE], HERE),
            AtLeast(0.9),
        ),
        (
            "the Responder's time, to its primitives",
            of_columns("responder", "ECDSA-256 + ECDH-256", ["measured", "primitives"]),
            AtMost(1.25),
        ),
        ("the SHA-256 solver, to a plain loop", solver("SHA-256"), AtLeast(1.5)),
        ("the SHA-384 solver, to a plain loop", solver("SHA-384"), AtLeast(1.5)),
        (
            "relayed TCP, to direct",
            of_rows("relay", ["relayed", "direct"], HERE),
            AtLeast(1.0 / 3.0),
        ),
        (
            "pairs of sites that do not connect",
            sites.clone().map(|all| all.filter(is_unreached).count() as f64),
            AtMost(0.0),
        ),
        (
            "the slowest first ping between them, in relayed round trips",
            sites
                .and_then(|all| all.map(|it| it.median() / RELAYED_ROUND_TRIP_MS).reduce(f64::max)),
            AtMost(5.0),
        ),
        (
            "ms to a registration without UDP",
            report.median("without-udp", REGISTRATION, HERE),
            AtMost(1500.0),
        ),
        (
            "ms of gap when UDP is blocked",
            extreme("without-udp", &GAPS, Series::median, f64::max),
            AtMost(3000.0),
        ),
        (
            "TCP through the WebSocket relay, to wireguard-go's direct TCP",
            of_rows("websocket", [ONE_WEBSOCKET, WIREGUARD], HERE),
            AtLeast(0.4),
        ),
        (
            "from `join` to a ping, ms",
            extreme("network-join", &JOINS, Series::median, f64::max),
            AtMost(1000.0),
        ),
        (
            "from `member remove` to the last cut, ms",
            extreme("network-cut", &CUTS, Series::median, f64::max),
            AtMost(2000.0),
        ),
        (
            "bytes of a change for each member",
            report.median("network-change", MEAN, HERE),
            AtMost(1024.0),
        ),
        (
            "MiB of the directory at a member",
            report.median("network-memory", DIRECTORY, HERE),
            AtMost(3.0),
        ),
        (
            "MiB of the hub",
            extreme("network-memory", &[HUB], |series| series.quantile(1.0), f64::max),
            AtMost(100.0),
        ),
        (
            "seconds until all members are back",
            extreme("network-restart", &RESTARTS, Series::median, f64::max),
            AtMost(60.0),
        ),
        (
            "the longest base exchange under any flood, ms",
            extreme("flood-connect", &FLOODS, |series| series.quantile(1.0), f64::max),
            AtMost(1000.0),
        ),
        (
            "TCP under the worst flood, to none",
            extreme("flood-tcp", &FLOODS, Series::median, f64::min),
            AtLeast(0.5),
        ),
        (
            "MiB that the worst flood takes",
            extreme("flood-memory", &FLOODS, |series| series.quantile(1.0), f64::max),
            AtMost(5.0),
        ),
        ("MiB that many connections leave behind", growth("MiB"), AtMost(0.5)),
        ("descriptors that they leave behind", growth("descriptors"), AtMost(0.0)),
        (
            "CPU time per GB with `allow`, to none",
            extreme("allow", &FILTERED, Series::median, f64::max),
            AtMost(1.05),
        ),
        (
            "TCP through hipfw, to plain forwarding",
            of_rows("router", [FIREWALL, PLAIN], OFFLOADS),
            AtLeast(0.9),
        ),
        (
            "the same without veth's offloads",
            of_rows("router", [FIREWALL, PLAIN], NO_OFFLOADS),
            AtLeast(0.9),
        ),
        (
            "a verdict on I1 with 100,000 subscribers, to 10",
            of_columns("decision", "I1", [MANY, FEW]),
            AtMost(2.0),
        ),
        ("the same on I2", of_columns("decision", "I2", [MANY, FEW]), AtMost(2.0)),
        (
            "hipfw's peak MiB with its subscribers connected",
            report.median("router-memory", REPORTING, HERE),
            AtMost(6.0),
        ),
    ];
    let row = |(name, value, goal): (&str, Option<f64>, Goal)| {
        let (is_met, goal) = match goal {
            AtLeast(least) => (value? >= least, format!("{} or more", number(least))),
            AtMost(most) => (value? <= most, format!("{} or less", number(most))),
        };
        Some([name.into(), number(value?), goal, if is_met { "met" } else { "MISSED" }.into()])
    };
    targets.into_iter().filter_map(row).collect()
}
