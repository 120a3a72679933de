//! The measurements of one tunnel.

use std::fs;

use anyhow::{Context, Result};
use hip_testkit::lab::Host;
use serde::Serialize;
use serde_json::Value;

use crate::tunnel::Tunnel;

/// The unit of the times in /proc, which is fixed for user space.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Default, Serialize)]
pub(crate) struct Samples {
    pub(crate) tunnel: String,
    pub(crate) tcp_mbit_per_second: Vec<f64>,
    /// Of both tunnel processes together.
    pub(crate) cpu_seconds_per_gb: Vec<f64>,
    pub(crate) round_trip_ms: Vec<f64>,
    /// Of the larger end, connected but before any transfer.
    pub(crate) idle_mib: f64,
    /// Of the larger end, over the whole run.
    pub(crate) peak_mib: f64,
}

impl Samples {
    pub(crate) fn at_rest(tunnel: &Tunnel) -> Result<Self> {
        Ok(Self {
            tunnel: tunnel.name.clone(),
            idle_mib: larger_memory_mib(tunnel, "VmRSS:")?,
            ..Self::default()
        })
    }

    pub(crate) fn add_round(&mut self, tunnel: &Tunnel, seconds: u32) -> Result<()> {
        let Tunnel { client, server, target, .. } = tunnel;
        let pings = client.sh(&format!("ping -n -c 100 -i 0.005 {target}"));
        self.round_trip_ms.extend(round_trips(&pings));

        let cpu_before = cpu_seconds(tunnel)?;
        let Tcp { mbit_per_second, gigabytes } = tcp(client, server, target, seconds)?;
        self.tcp_mbit_per_second.push(mbit_per_second);
        self.cpu_seconds_per_gb.push((cpu_seconds(tunnel)? - cpu_before) / gigabytes);
        self.peak_mib = larger_memory_mib(tunnel, "VmHWM:")?;
        Ok(())
    }
}

/// In milliseconds, from what ping prints.
pub(crate) fn round_trips(output: &str) -> impl Iterator<Item = f64> {
    output.split("time=").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok())
}

pub(crate) struct Tcp {
    pub(crate) mbit_per_second: f64,
    pub(crate) gigabytes: f64,
}

pub(crate) fn tcp(client: &Host, server: &Host, target: &str, seconds: u32) -> Result<Tcp> {
    let receiver = server.spawn("exec iperf3 --server --one-off --forceflush");
    receiver.wait_for_output("Server listening");
    let result: Value = serde_json::from_str(
        &client.sh(&format!("iperf3 --client {target} --time {seconds} --json")),
    )?;
    let received = |field: &str| {
        result["end"]["sum_received"][field]
            .as_f64()
            .with_context(|| format!("iperf3 failed: {}", result["error"]))
    };
    Ok(Tcp {
        mbit_per_second: received("bits_per_second")? / 1e6,
        gigabytes: received("bytes")? / 1e9,
    })
}

pub(crate) fn memory_mib(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib = status.split(field).nth(1).and_then(|rest| rest.split_whitespace().next());
    Ok(kib.context("no such field")?.parse::<f64>()? / 1024.0)
}

fn larger_memory_mib(tunnel: &Tunnel, field: &str) -> Result<f64> {
    tunnel
        .process_ids
        .iter()
        .try_fold(0.0, |largest, &id| Ok(f64::max(largest, memory_mib(id, field)?)))
}

fn cpu_seconds(tunnel: &Tunnel) -> Result<f64> {
    tunnel.process_ids.iter().try_fold(0.0, |sum, id| {
        let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
        let user_and_system =
            stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(sum + user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    })
}
