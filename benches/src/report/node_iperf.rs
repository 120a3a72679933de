//! A client of iperf3's server on hip-node's sockets, so that the same server counts a node's transfers
//! and the kernel's.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hip_node::{Node, TcpStream};
use hip_testkit::lab::{Host, TIMEOUT};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

use crate::measure::{self, IPERF_PORT, Tcp};

/// iperf3's own size of a write.
const BLOCK_LEN: usize = 128 << 10;
/// It tells the server which connections belong together.
const COOKIE: [u8; 37] = *b"abcdefghijklmnopqrstuvwxyz0123456789\0";

// The states that the control connection announces.
const TEST_START: u8 = 1;
const TEST_RUNNING: u8 = 2;
const TEST_END: u8 = 4;
const PARAM_EXCHANGE: u8 = 9;
const CREATE_STREAMS: u8 = 10;
const EXCHANGE_RESULTS: u8 = 13;
const DISPLAY_RESULTS: u8 = 14;
const IPERF_DONE: u8 = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    FromNode,
    ToNode,
}

/// Runs a node on one thread of `client`, with the hipd of `server` as its peer at `address`.
pub(crate) fn tcp(
    client: &Host,
    (server, address): (&Host, &str),
    direction: Direction,
    seconds: u32,
) -> Result<Tcp> {
    let _server = measure::iperf_server(server, IPERF_PORT);
    let span = Duration::from_secs(seconds.into());
    let run = async {
        let builder = Node::builder().identity_file(client.path("identity.pem"));
        let node = builder.peer("server", server.hit, address).start().await?;
        let outcome = timeout(span + TIMEOUT, test(&node, direction, span)).await;
        node.close().await;
        outcome.context("the node's transfer is stuck")?
    };
    client
        .enter(|| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run))
}

async fn test(node: &Node, direction: Direction, span: Duration) -> Result<Tcp> {
    let mut control = connect(node).await?;
    control.set_nodelay(true);
    expect(&mut control, PARAM_EXCHANGE).await?;
    let mut parameters =
        json!({ "tcp": true, "time": span.as_secs(), "parallel": 1, "len": BLOCK_LEN });
    if direction == Direction::ToNode {
        // The server looks only at whether the key is there.
        parameters["reverse"] = true.into();
    }
    send(&mut control, &parameters).await?;
    expect(&mut control, CREATE_STREAMS).await?;
    let mut data = connect(node).await?;
    expect(&mut control, TEST_START).await?;
    expect(&mut control, TEST_RUNNING).await?;

    let (start, mut block, mut read) = (Instant::now(), vec![0; BLOCK_LEN], 0);
    let transfer = async {
        loop {
            match direction {
                Direction::FromNode => data.write_all(&block).await?,
                Direction::ToNode => match data.read(&mut block).await? {
                    0 => return anyhow::Ok(()),
                    len => read += len,
                },
            }
        }
    };
    if let Ok(early) = timeout_at(start + span, transfer).await {
        early?;
        anyhow::bail!("iperf3 closed the stream");
    }
    let elapsed = start.elapsed().as_secs_f64();

    control.write_u8(TEST_END).await?;
    expect(&mut control, EXCHANGE_RESULTS).await?;
    let ours = json!({
        "cpu_util_total": 0, "cpu_util_user": 0, "cpu_util_system": 0,
        "sender_has_retransmits": 0, "streams": [],
    });
    send(&mut control, &ours).await?;
    let mut theirs = vec![0; control.read_u32().await? as usize];
    control.read_exact(&mut theirs).await?;
    expect(&mut control, DISPLAY_RESULTS).await?;
    control.write_u8(IPERF_DONE).await?;

    // As with iperf3's client, the receiver's count is the result.
    let theirs: Value = serde_json::from_slice(&theirs)?;
    let field = |name: &str| theirs["streams"][0][name].as_f64().context("iperf3 gave no result");
    let (bytes, seconds) = match direction {
        Direction::FromNode => (field("bytes")?, field("end_time")?),
        Direction::ToNode => (read as f64, elapsed),
    };
    Ok(Tcp { mbit_per_second: bytes * 8.0 / seconds / 1e6, gigabytes: bytes / 1e9 })
}

async fn connect(node: &Node) -> Result<TcpStream> {
    let mut stream = node.connect("server", IPERF_PORT).await?;
    stream.write_all(&COOKIE).await?;
    Ok(stream)
}

async fn expect(control: &mut TcpStream, expected: u8) -> Result<()> {
    let state = control.read_u8().await?;
    ensure!(state == expected, "iperf3 is in state {state}, and not {expected}");
    Ok(())
}

async fn send(control: &mut TcpStream, message: &Value) -> Result<()> {
    let text = message.to_string();
    Ok(control.write_all(&[&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()).await?)
}
