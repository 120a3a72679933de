//! Making metrics, and the small HTTP server that gives them to Prometheus.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use hip_control::protocol::{self, Metric, Request, Response, Sample};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::control_socket::{CLIENT_PATIENCE, Call, Reply};
use crate::seats::Seats;

const MAX_SCRAPERS: usize = 16;
const MAX_REQUEST_LEN: u64 = 8192;

pub fn sample<const N: usize>(labels: [(&'static str, &str); N], value: u64) -> Sample {
    Sample {
        labels: labels.into_iter().map(|(label, text)| (label.into(), text.into())).collect(),
        value,
    }
}

/// A name that ends in `_total` is a counter's.
pub fn metric(name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) -> Metric {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    Metric {
        name: name.into(),
        kind: kind.into(),
        help: help.into(),
        samples: samples.into_iter().collect(),
    }
}

/// Stops listening when dropped.
pub struct MetricsServer(JoinHandle<()>);

impl MetricsServer {
    pub fn start(address: SocketAddr, calls: mpsc::Sender<Call>) -> Result<Self> {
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
    let mut seats = Seats::new(MAX_SCRAPERS);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // No scraper holds its seat, so there is always room.
        seats.make_room();
        seats.serve(|_| tokio::time::timeout(CLIENT_PATIENCE, serve(stream, calls.clone()))).await;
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
