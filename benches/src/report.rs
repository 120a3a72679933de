//! The figures as a Markdown table.

use crate::handover::Gaps;
use crate::measure::Samples;
use crate::traversal::{PathSamples, ServerLoad};

pub(crate) fn print(all: &[Samples]) {
    let reference = all
        .iter()
        .find(|samples| samples.tunnel == "wireguard-go")
        .map(|samples| quantile(&samples.tcp_mbit_per_second, 0.5));
    println!(
        "| Tunnel | TCP Mbit/s, median (range) | Ratio | CPU s/GB | Round trip µs | Idle MiB | Peak MiB |"
    );
    println!("|---|---|---|---|---|---|---|");
    for samples in all {
        let Samples { tunnel, idle_mib, peak_mib, .. } = samples;
        let [least, rate, most] =
            [0.0, 0.5, 1.0].map(|share| quantile(&samples.tcp_mbit_per_second, share));
        let ratio = reference.map_or("-".into(), |reference| format!("{:.2}", rate / reference));
        let (cpu, round_trip) = (
            quantile(&samples.cpu_seconds_per_gb, 0.5),
            quantile(&samples.round_trip_ms, 0.5) * 1000.0,
        );
        println!(
            "| {tunnel} | {rate:.0} ({least:.0} to {most:.0}) | {ratio} | {cpu:.2} | {round_trip:.0} | {idle_mib:.1} | {peak_mib:.1} |"
        );
    }
    if reference.is_none() {
        println!("\nThere is no ratio without --wireguard.");
    }
}

pub(crate) fn print_gaps(all: &[Gaps]) {
    println!("\n| Event | Runs | Median gap ms | Longest gap ms |\n|---|---|---|---|");
    for Gaps { event, milliseconds } in all {
        let [median, longest] = [0.5, 1.0].map(|share| quantile(milliseconds, share));
        println!("| {event} | {} | {median:.1} | {longest:.1} |", milliseconds.len());
    }
}

pub(crate) fn print_traversal(paths: &[PathSamples], server: &ServerLoad) {
    println!(
        "\n| Path | First ping ms, median | Longest | TCP Mbit/s | Ratio |\n|---|---|---|---|---|"
    );
    let direct =
        paths.first().map_or(f64::NAN, |direct| quantile(&direct.tcp_mbit_per_second, 0.5));
    for PathSamples { path, first_ping_ms, tcp_mbit_per_second } in paths {
        let [median, longest] = [0.5, 1.0].map(|share| quantile(first_ping_ms, share));
        let rate = quantile(tcp_mbit_per_second, 0.5);
        println!("| {path} | {median:.0} | {longest:.0} | {rate:.0} | {:.2} |", rate / direct);
    }
    let ServerLoad { registrations, empty_mib, peak_mib } = server;
    println!(
        "\nA server with {registrations} registrations takes {peak_mib:.1} MiB, and with none {empty_mib:.1} MiB."
    );
}

fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = (sorted.len().saturating_sub(1) as f64 * share).round() as usize;
    sorted.get(position).copied().unwrap_or(f64::NAN)
}
