//! The counters, and the small HTTP server that gives them to Prometheus.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hip_control::protocol::{self, Metric, Request, Response, Sample};
use hip_wire::Hit;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::Daemon;
use super::control_socket::{CLIENT_PATIENCE, Call, Reply};
use super::peers::Record;
use crate::dataplane::{Drops, Traffic};

const MAX_SCRAPERS: usize = 16;
const MAX_REQUEST_LEN: u64 = 8192;

#[derive(Default)]
pub(super) struct Totals {
    pub(super) sent: Traffic,
    pub(super) received: Traffic,
    pub(super) control_sent: u64,
    pub(super) control_received: u64,
    pub(super) control_drops: Drops,
    pub(super) established: u64,
    pub(super) failed: u64,
    pub(super) rekeyed: u64,
    pub(super) moved: u64,
}

fn sample<const N: usize>(labels: [(&str, &str); N], value: u64) -> Sample {
    Sample {
        labels: labels.into_iter().map(|(label, text)| (label.into(), text.into())).collect(),
        value,
    }
}

/// A name that ends in `_total` is a counter's.
fn metric(name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) -> Metric {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    Metric {
        name: format!("hipd_{name}"),
        kind: kind.into(),
        help: help.into(),
        samples: samples.into_iter().collect(),
    }
}

fn directions(sent: u64, received: u64) -> [Sample; 2] {
    [sample([("direction", "tx")], sent), sample([("direction", "rx")], received)]
}

impl Daemon {
    pub(super) async fn metrics(&mut self) -> Vec<Metric> {
        let counters = self.sync().await;
        let totals = &self.totals;
        let drops = [
            ("control", &totals.control_drops),
            ("inbound", &counters.inbound_drops),
            ("outbound", &counters.outbound_drops),
        ];
        let drops = drops.into_iter().flat_map(|(layer, Drops(counts))| {
            counts
                .iter()
                .map(move |(reason, &count)| sample([("layer", layer), ("reason", reason)], count))
        });
        let hits = self.peers.hits();
        let is_up = |hit: Hit| self.endpoint.status(hit).is_some();
        // Guests come and go, and would each leave a series behind.
        let named: Vec<(&str, Hit, &Record)> = hits
            .iter()
            .filter_map(|&hit| Some((self.peers.name(hit)?, hit, self.peers.get(hit)?)))
            .collect();
        let peer_bytes = named.iter().flat_map(|&(name, _, record)| {
            [("tx", record.sent), ("rx", record.received)]
                .map(|(way, traffic)| sample([("peer", name), ("direction", way)], traffic.bytes))
        });
        let offloads = [("tun", counters.tun_offload), ("udp", counters.udp_offload)];
        let exchanges = [("established", totals.established), ("failed", totals.failed)];
        vec![
            metric(
                "associations",
                "Associations on which data can flow.",
                [sample([], hits.iter().filter(|&&hit| is_up(hit)).count() as u64)],
            ),
            metric(
                "exchanges_total",
                "Base exchanges by their result.",
                exchanges.map(|(result, count)| sample([("result", result)], count)),
            ),
            metric("rekeys_total", "Completed rekeys.", [sample([], totals.rekeyed)]),
            metric("moves_total", "Completed changes of path.", [sample([], totals.moved)]),
            metric(
                "data_packets_total",
                "Applications' packets.",
                directions(totals.sent.packets, totals.received.packets),
            ),
            metric(
                "data_bytes_total",
                "Applications' bytes, with their IPv6 headers.",
                directions(totals.sent.bytes, totals.received.bytes),
            ),
            metric(
                "control_packets_total",
                "HIP packets.",
                directions(totals.control_sent, totals.control_received),
            ),
            metric("dropped_packets_total", "Dropped packets by layer and reason.", drops),
            metric(
                "offload",
                "Whether an offload is in use.",
                offloads.map(|(kind, on)| sample([("kind", kind)], on.into())),
            ),
            metric(
                "peer_up",
                "Whether data can flow to a peer.",
                named.iter().map(|&(name, hit, _)| sample([("peer", name)], is_up(hit).into())),
            ),
            metric(
                "registered",
                "Whether we are registered with a server.",
                named.iter().filter_map(|&(name, hit, _)| {
                    Some(sample(
                        [("peer", name)],
                        self.endpoint.registration(hit)?.expires.is_some().into(),
                    ))
                }),
            ),
            metric(
                "clients",
                "Hosts that are registered with us.",
                [sample([], self.endpoint.client_count() as u64)],
            ),
            metric(
                "relayed_packets_total",
                "ESP packets forwarded for clients.",
                [sample([], counters.relayed.packets)],
            ),
            metric(
                "relayed_bytes_total",
                "Their bytes, without outer headers.",
                [sample([], counters.relayed.bytes)],
            ),
            metric("peer_bytes_total", "Applications' bytes for each peer.", peer_bytes),
        ]
    }
}

/// Stops listening when dropped.
pub(super) struct MetricsServer(JoinHandle<()>);

impl MetricsServer {
    pub(super) fn start(address: SocketAddr, calls: mpsc::Sender<Call>) -> Result<Self> {
        let bind = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let listener = bind().with_context(|| format!("cannot serve metrics on {address}"))?;
        Ok(Self(tokio::spawn(accept(listener, calls))))
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn accept(listener: TcpListener, calls: mpsc::Sender<Call>) {
    let seats = Arc::new(Semaphore::new(MAX_SCRAPERS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        if let Ok(seat) = seats.clone().try_acquire_owned() {
            let scraper = tokio::time::timeout(CLIENT_PATIENCE, serve(stream, calls.clone()));
            tokio::spawn(async move { (scraper.await.ok(), seat) });
        }
    }
}

async fn serve(mut stream: TcpStream, calls: mpsc::Sender<Call>) -> Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_LEN)).lines();
    let request_line = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let (status, body) = match request_line.split([' ', '?']).collect::<Vec<_>>()[..] {
        ["GET", "/" | "/metrics", ..] => {
            let (sender, answer) = oneshot::channel();
            calls.send(Call { request: Request::Metrics, reply: Reply(sender) }).await?;
            let metrics: Response<Vec<Metric>> = serde_json::from_str(&answer.await?)?;
            ("200 OK", protocol::to_prometheus(&metrics?))
        }
        _ => ("404 Not Found", "only GET /metrics is served\n".into()),
    };
    let headers = format!(
        "Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    Ok(stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await?)
}
