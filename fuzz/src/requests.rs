//! The control socket and the metrics server, each on one end of a socket pair.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use hip_control::call::Call;
use hip_control::exporter;
use hip_control::protocol::{Metric, Request, Response};
use hip_control::server;
use tokio::sync::mpsc;

/// A user without privileges changes nothing, and gets at most one line of JSON.
pub(crate) fn control(bytes: &[u8]) {
    let (requests, answer) = converse(bytes, async |stream, calls| {
        let stream = tokio::net::UnixStream::from_std(stream).unwrap();
        server::serve_unprivileged(stream, calls).await.ok();
    });
    assert!(requests.iter().all(Request::is_read_only));
    if !answer.is_empty() {
        assert_eq!(answer.find('\n'), Some(answer.len() - 1));
        let response: Response<Vec<Metric>> = serde_json::from_str(&answer).unwrap();
        assert_eq!(response.is_ok(), !requests.is_empty());
    }
}

/// A scraper gets the metrics and nothing else.
pub(crate) fn scrape(bytes: &[u8]) {
    let (requests, answer) = converse(bytes, async |stream, calls| {
        let stream = tokio::net::TcpStream::from_std(OwnedFd::from(stream).into()).unwrap();
        exporter::serve(stream, calls).await.ok();
    });
    assert!(matches!(requests[..], [] | [Request::Metrics]));
    assert_eq!(answer.starts_with("HTTP/1.1 200 "), !requests.is_empty());
}

/// What the daemon is asked, and what the client is told.
fn converse(
    bytes: &[u8],
    serve: impl AsyncFnOnce(UnixStream, mpsc::Sender<Call>),
) -> (Vec<Request>, String) {
    let (mut client, server) = UnixStream::pair().unwrap();
    // More might not fit the socket's buffer.
    client.write_all(&bytes[..bytes.len().min(16 * 1024)]).unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    server.set_nonblocking(true).unwrap();

    let (mut requests, (sender, mut calls)) = (Vec::new(), mpsc::channel(1));
    let daemon = async {
        while let Some(Call { request, reply }) = calls.recv().await {
            requests.push(request);
            reply.send_metrics(Vec::new());
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::join!(serve(server, sender), daemon) });

    // The server resets a connection that it has not read to the end.
    let mut answer = Vec::new();
    client.read_to_end(&mut answer).ok();
    (requests, String::from_utf8(answer).unwrap())
}
