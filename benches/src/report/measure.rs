//! Running ping, iperf3 and hipctl, and reading what a process has used.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use hip_testkit::lab::{Host, Process, wait_for};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde_json::Value;

pub(crate) const IPERF_PORT: u16 = 5201;
/// Below 10 ms, ping spins between packets and takes a core from the tunnel.
pub(crate) const PING_INTERVAL: Duration = Duration::from_millis(20);
pub(crate) const PING_TIMEOUT_MS: f64 = 30_000.0;

fn run(host: &Host, command: &str) -> Result<String> {
    let outcome = host.try_sh(command);
    ensure!(outcome.code == Some(0), "`{command}` failed: {}{}", outcome.stdout, outcome.stderr);
    Ok(outcome.stdout)
}

pub(crate) fn json(host: &Host, command: &str) -> Result<Value> {
    Ok(serde_json::from_str(&run(host, &format!("{command} --json"))?)?)
}

/// Runs a job for each item, all at once. That suits jobs that mostly wait.
pub(crate) fn at_once<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    job: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let running: Vec<_> = items.into_iter().map(|item| scope.spawn(|| job(item))).collect();
        let ended: Vec<_> = running.into_iter().map(|thread| thread.join()).collect();
        ended.into_iter().map(|it| it.map_err(|_| anyhow!("a measurement has panicked"))?).collect()
    })
}

/// A daemon that has just started may not have its routes yet, and ping gives up at once without one.
pub(crate) fn wait_for_reply(client: &Host, target: &str) {
    wait_for("the first reply", || run(client, &format!("ping -n -c1 -w30 {target}")).is_ok());
}

/// In milliseconds. `len` counts the ICMP header.
pub(crate) fn round_trips(
    client: &Host,
    target: &str,
    len: usize,
    count: usize,
) -> Result<Vec<f64>> {
    let (seconds, interval) = (PING_TIMEOUT_MS / 1e3, PING_INTERVAL.as_secs_f64());
    let output =
        run(client, &format!("ping -n -W{seconds} -c{count} -i{interval} -s{} {target}", len - 8))?;
    Ok(output
        .split("time=")
        .skip(1)
        .filter_map(|rest| rest.split(' ').next()?.parse().ok())
        .collect())
}

/// In milliseconds, as the daemon times them.
pub(crate) fn handshakes(client: &Host, hipctl: &str, peer: &str, runs: usize) -> Result<Vec<f64>> {
    let once = |_| {
        json(client, &format!("{hipctl} close {peer}"))?;
        let connected = json(client, &format!("{hipctl} connect {peer}"))?;
        ensure!(
            connected["already_connected"] == false,
            "{peer} connects by itself; it must not be persistent or in use"
        );
        connected["total_ms"].as_f64().context("hipctl gave no time")
    };
    (0..runs).map(once).collect()
}

/// For one client.
pub(crate) fn iperf_server(host: &Host, port: u16) -> Process {
    let server = host.spawn(&format!("exec iperf3 --server --port {port} --one-off --forceflush"));
    server.wait_for_output("Server listening");
    server
}

pub(crate) struct Tcp {
    pub(crate) mbit_per_second: f64,
    pub(crate) gigabytes: f64,
}

fn iperf(client: &Host, arguments: &str) -> Result<impl Fn(&str) -> f64 + use<>> {
    let result = json(client, &format!("iperf3 --client {arguments}"))?;
    ensure!(result["end"]["sum_received"].is_object(), "iperf3 failed: {}", result["error"]);
    Ok(move |field: &str| result["end"]["sum_received"][field].as_f64().unwrap_or_default())
}

/// To a server that runs already.
pub(crate) fn tcp_to(client: &Host, target: &str, seconds: u32) -> Result<Tcp> {
    let received = iperf(client, &format!("{target} --time {seconds}"))?;
    Ok(Tcp {
        mbit_per_second: received("bits_per_second") / 1e6,
        gigabytes: received("bytes") / 1e9,
    })
}

pub(crate) fn tcp(client: &Host, server: &Host, target: &str, seconds: u32) -> Result<Tcp> {
    let _server = iperf_server(server, IPERF_PORT);
    tcp_to(client, target, seconds)
}

pub(crate) fn copy(client: &Host, server: &Host, target: &str, bytes: u64) -> Result<()> {
    let _server = iperf_server(server, IPERF_PORT);
    iperf(client, &format!("{target} --bytes {bytes}")).map(drop)
}

/// Thousands of 64-byte UDP payloads that arrive each second, from a sender that does not hold back.
pub(crate) fn small_packets(
    client: &Host,
    server: &Host,
    target: &str,
    seconds: u32,
) -> Result<f64> {
    let _server = iperf_server(server, IPERF_PORT);
    let received =
        iperf(client, &format!("{target} --time {seconds} --udp --bitrate 0 --length 64"))?;
    Ok(received("bytes") / 64.0 / received("seconds") / 1000.0)
}

pub(crate) fn memory_mib(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib = status.split(field).nth(1).and_then(|rest| rest.split_whitespace().next());
    Ok(kib.context("no such field")?.parse::<f64>()? / 1024.0)
}

/// Of all its threads. A process that sleeps throughout has none.
pub(crate) fn context_switches(process: u32) -> Result<u64> {
    let mut sum = 0;
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        let status = fs::read_to_string(thread?.path().join("status"))?;
        for (_, count) in status.lines().filter_map(|line| line.split_once("_ctxt_switches:")) {
            sum += count.trim().parse::<u64>()?;
        }
    }
    Ok(sum)
}

pub(crate) fn cpu_time(process: u32) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(process as i32))?.now()?.into())
}

pub(crate) fn cpu_seconds(processes: &[u32]) -> Result<f64> {
    processes.iter().map(|&id| Ok(cpu_time(id)?.as_secs_f64())).sum()
}

pub(crate) fn has_congestion_control(algorithm: &str) -> Result<bool> {
    let available = fs::read_to_string("/proc/sys/net/ipv4/tcp_available_congestion_control")?;
    Ok(available.split_whitespace().any(|name| name == algorithm))
}

/// Returns what tells how busy all cores have been since this call, in percent.
pub(crate) fn machine_load() -> Result<impl Fn() -> Result<f64>> {
    let read = || {
        let stat = fs::read_to_string("/proc/stat")?;
        let ticks: Vec<f64> =
            stat.split_whitespace().skip(1).take(8).map(str::parse).collect::<Result<_, _>>()?;
        let [_, _, _, idle, waiting, ..] = ticks[..] else {
            anyhow::bail!("/proc/stat is too short")
        };
        Ok((idle + waiting, ticks.iter().sum::<f64>()))
    };
    let (idle_before, all_before) = read()?;
    Ok(move || read().map(|(idle, all)| 100.0 * (1.0 - (idle - idle_before) / (all - all_before))))
}
