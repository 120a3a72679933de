//! An open WebSocket, at either end: it moves messages between the connection and its link.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use hip_wire::placeholder;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use crate::link::Link;
use crate::links::Registration;
use crate::message::{MAX_MESSAGE_LEN, Message};

pub(crate) const SUBPROTOCOL: &str = "hip";
/// From the first step of opening a connection to its last.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Web servers and proxies close a connection that is silent for a minute.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// A client writes a HIP packet together with those that follow it so soon. A proxy that uses Nagle's
/// algorithm would hold a second write back for a whole round trip.
const GATHERING_TIME: Duration = Duration::from_millis(1);
const MAX_GATHERED: usize = 8;
const MAX_SERVER_SILENCE: Duration = Duration::from_secs(30);
const MAX_CLIENT_SILENCE: Duration = Duration::from_secs(60);
/// The pace at which one connection's HIP packets are read, after a burst of 128.
const CONTROL_INTERVAL: Duration = Duration::from_millis(1);
const CONTROL_BURST: Duration = Duration::from_millis(128);
/// A TLS record. rustls would read it in four system calls.
const READ_BUFFER_LEN: usize = 17 * 1024;
/// What the kernel may hold beside the data in flight. The rest waits where it can be dropped.
#[cfg(any(target_os = "linux", target_os = "android"))]
const MAX_UNSENT_LEN: u32 = 16 * 1024;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Boxed, so that the programs have one copy of the code for TLS and plain connections.
pub(crate) type WebSocket = WebSocketStream<Box<dyn Stream>>;

pub(crate) fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(8 * 1024)
        .write_buffer_size(8 * 1024)
        .max_write_buffer_size(2 * MAX_MESSAGE_LEN)
        .max_message_size(Some(MAX_MESSAGE_LEN))
        .max_frame_size(Some(MAX_MESSAGE_LEN))
}

pub(crate) fn prepare(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    let socket = SockRef::from(&stream);
    socket.set_tcp_nodelay(true)?;
    #[cfg(any(target_os = "linux", target_os = "android"))]
    socket.set_tcp_notsent_lowat(MAX_UNSENT_LEN)?;
    let (reader, writer) = stream.into_split();
    #[cfg(target_os = "linux")]
    let reader = crate::quick_ack::QuickAck(reader);
    Ok(Box::new(tokio::io::join(BufReader::with_capacity(READ_BUFFER_LEN, reader), writer)))
}

/// Returns why the connection has ended.
pub(crate) async fn run(socket: WebSocket, registration: &Registration) -> anyhow::Error {
    let (sink, stream) = socket.split();
    let is_client = placeholder::is_server(registration.address);
    let max_silence = if is_client { MAX_SERVER_SILENCE } else { MAX_CLIENT_SILENCE };
    let Err(error) = tokio::select! {
        ended = receive(stream, registration, max_silence) => ended,
        ended = send(sink, &registration.link, is_client) => ended,
    };
    error
}

async fn receive(
    mut stream: SplitStream<WebSocket>,
    Registration { links, address, .. }: &Registration,
    max_silence: Duration,
) -> Result<Infallible> {
    let mut paced_until = Instant::now();
    loop {
        let frame = timeout(max_silence, stream.next()).await;
        // tungstenite's errors repeat their causes in their own text.
        let frame = frame.ok().context("the other end is silent")?.transpose();
        match frame.map_err(|error| anyhow!("{error}"))? {
            Some(Frame::Binary(bytes)) => {
                let message = Message::parse(*address, bytes.to_vec());
                let message = message.context("a message is malformed")?;
                let cost = CONTROL_INTERVAL * message.control_packets as u32;
                links.deliver(message).await;
                paced_until = paced_until.max(Instant::now()) + cost;
                if paced_until > Instant::now() + CONTROL_BURST {
                    sleep_until(paced_until - CONTROL_BURST).await;
                }
            }
            Some(Frame::Ping(_) | Frame::Pong(_)) => {}
            Some(Frame::Close(_)) | None => bail!("the other end has closed the connection"),
            Some(_) => bail!("a message is not binary"),
        }
        // Many small frames may lie in one read, and the other connections need their turns.
        tokio::task::coop::consume_budget().await;
    }
}

async fn send(
    mut sink: SplitSink<WebSocket, Frame>,
    link: &Link,
    is_client: bool,
) -> Result<Infallible> {
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let (frame, is_control) = tokio::select! {
            batch = link.next_message() => (Frame::binary(batch.bytes), batch.is_control),
            _ = pings.tick(), if is_client => (Frame::Ping(Default::default()), false),
        };
        let sent = async {
            sink.feed(frame).await?;
            if is_client && is_control {
                sleep(GATHERING_TIME).await;
                for batch in std::iter::from_fn(|| link.pop()).take(MAX_GATHERED) {
                    sink.feed(Frame::binary(batch.bytes)).await?;
                }
            }
            sink.flush().await
        };
        sent.await.map_err(|error| anyhow!("{error}"))?;
    }
}
