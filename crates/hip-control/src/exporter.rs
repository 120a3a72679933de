//! The small HTTP server that gives the metrics to Prometheus.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::call::{CLIENT_TIMEOUT, Call, Reply};
use crate::connections::Connections;
use crate::protocol::Request;

const MAX_SCRAPERS: usize = 16;
const MAX_REQUEST_LEN: u64 = 8192;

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
    let mut connections = Connections::new(MAX_SCRAPERS);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Any scraper may be dropped, so there is always room.
        connections.make_room();
        connections
            .spawn(|_| tokio::time::timeout(CLIENT_TIMEOUT, serve(stream, calls.clone())))
            .await;
    }
}

/// Answers one HTTP request.
pub async fn serve(mut stream: TcpStream, calls: mpsc::Sender<Call>) -> Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_LEN)).lines();
    let request_line = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let (status, mut body) = match request_line.split([' ', '?']).collect::<Vec<_>>()[..] {
        ["GET", "/" | "/metrics", ..] => {
            let (sender, answer) = oneshot::channel();
            let reply = Reply::new(sender, true);
            calls.send(Call { request: Request::Metrics, reply }).await?;
            ("200 OK", answer.await?)
        }
        _ => ("404 Not Found", "only GET /metrics is served\n".into()),
    };
    let headers = format!(
        "Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    body.insert_str(0, &format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n"));
    Ok(stream.write_all(body.as_bytes()).await?)
}
