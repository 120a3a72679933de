//! Opening a WebSocket: TCP, perhaps a proxy, perhaps TLS, and the upgrade (RFC 6455 §4.1).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hip_config::{Proxy, WebSocketUrl};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Error};

use crate::connection::{self, HANDSHAKE_TIMEOUT, SUBPROTOCOL, Stream, WebSocket};
use crate::{MarkSocket, proxy, tls};

/// How long one of a host's addresses gets before the next is tried beside it (RFC 8305 §5).
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

type Addresses = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;
/// Finds the addresses of a host name, and gives them a port.
pub type Resolve = Arc<dyn Fn(String, u16) -> Addresses + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    /// `None` leaves it to the environment.
    pub proxy: Option<Proxy>,
    pub resolve: Resolve,
    /// Gives the address at which a NAT64 leads to an IPv4 one, if there is any.
    pub synthesize: Arc<dyn Fn(SocketAddr) -> Option<SocketAddr> + Send + Sync>,
    pub mark_socket: Option<MarkSocket>,
}

/// The two ends of a TCP connection.
#[derive(Clone, Copy)]
pub(crate) struct Ends {
    local: IpAddr,
    remote: SocketAddr,
}

impl Settings {
    pub fn proxy_for(&self, url: &WebSocketUrl) -> Result<Option<Proxy>> {
        // RFC 6455 §4.1 takes the proxy for HTTPS with either scheme. That would take a loopback address
        // for its own.
        let host = url.host();
        let is_own = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        let variable = |name: &str| std::env::var(name).ok().filter(|_| !is_own);
        let from_environment = || Proxy::select(true, host, variable);
        let proxy = self.proxy.clone().map_or_else(from_environment, |it| Ok(Some(it)))?;
        ensure!(
            !proxy.as_ref().is_some_and(Proxy::is_https),
            "a WebSocket needs a proxy at an http:// address; set `proxy`"
        );
        Ok(proxy)
    }

    pub(crate) async fn connect(&self, url: &WebSocketUrl) -> Result<(WebSocket, Ends)> {
        let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
        let (stream, ends) = match self.proxy_for(url)? {
            Some(proxy) => by(deadline, self.connect_through(&proxy, url))
                .await
                .with_context(|| format!("through the proxy {proxy}"))?,
            None => by(deadline, self.connect_tcp(url.host(), url.port())).await?,
        };
        Ok((by(deadline, upgrade(stream, url)).await?, ends))
    }

    /// The proxy looks the server's name up, so we need no DNS of our own for it.
    async fn connect_through(
        &self,
        proxy: &Proxy,
        url: &WebSocketUrl,
    ) -> Result<(Box<dyn Stream>, Ends)> {
        let (mut stream, ends) = self.connect_tcp(proxy.host(), proxy.port()).await?;
        proxy::open_tunnel(&mut stream, &url.authority(), proxy.userinfo()).await?;
        Ok((stream, ends))
    }

    async fn connect_tcp(&self, host: &str, port: u16) -> Result<(Box<dyn Stream>, Ends)> {
        let addresses = match host.parse() {
            Ok(address) => vec![SocketAddr::new(address, port)],
            Err(_) => (self.resolve)(host.into(), port)
                .await
                .with_context(|| format!("cannot resolve {host}"))?,
        };
        let translated = addresses.iter().filter_map(|&address| (self.synthesize)(address));
        let translated = translated.filter(|address| !addresses.contains(address));
        let stream = self.race(addresses.iter().copied().chain(translated).collect()).await?;
        let ends = Ends { local: stream.local_addr()?.ip(), remote: stream.peer_addr()? };
        Ok((connection::prepare(stream)?, ends))
    }

    /// The IP versions take turns.
    async fn race(&self, addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
        let (v6, v4): (Vec<_>, Vec<_>) = addresses.into_iter().partition(SocketAddr::is_ipv6);
        let mut waiting = (0..v6.len().max(v4.len())).flat_map(|at| [v6.get(at), v4.get(at)]);
        let (mut attempts, mut error) = (JoinSet::new(), io::ErrorKind::NotFound.into());
        loop {
            if let Some(&address) = waiting.find_map(|address| address) {
                let socket = self.open(address, Type::STREAM);
                attempts.spawn(async move {
                    TcpSocket::from_std_stream(socket?.into()).connect(address).await
                });
            }
            match timeout(ATTEMPT_DELAY, attempts.join_next()).await {
                Ok(Some(outcome)) => match outcome? {
                    Ok(stream) => return Ok(stream),
                    Err(latest) => error = latest,
                },
                Ok(None) => return Err(error),
                Err(_) => {}
            }
        }
    }

    fn open(&self, remote: SocketAddr, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(remote), kind, None)?;
        socket.set_nonblocking(true)?;
        self.mark_socket.map_or(Ok(()), |mark| mark(&socket)).map(|()| socket)
    }

    /// Whether a new connection would have the same source. Connecting a UDP socket sends nothing.
    pub(crate) fn has_route(&self, Ends { local, remote }: Ends) -> bool {
        let socket = self.open(remote, Type::DGRAM);
        let source =
            socket.and_then(|it| it.connect(&remote.into()).and_then(|()| it.local_addr()));
        source.is_ok_and(|source| source.as_socket().is_some_and(|it| it.ip() == local))
    }
}

async fn by<T>(deadline: Instant, step: impl Future<Output = Result<T>>) -> Result<T> {
    timeout_at(deadline, step).await.ok().context("no answer")?
}

async fn upgrade(mut stream: Box<dyn Stream>, url: &WebSocketUrl) -> Result<WebSocket> {
    if url.has_tls() {
        let name = ServerName::try_from(url.host().to_owned())?;
        stream = Box::new(tls::connector()?.connect(name, stream).await.context("TLS fails")?);
    }
    let path = if url.has_path() { "" } else { "/" };
    let request =
        ClientRequestBuilder::new(format!("{url}{path}").parse()?).with_sub_protocol(SUBPROTOCOL);
    let config = Some(connection::config());
    match tokio_tungstenite::client_async_with_config(request, stream, config).await {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(response)) => Err(anyhow!(
            "a web server answers {}; it must pass WebSockets at this path on to hipd",
            response.status().as_u16()
        )),
        Err(error) => Err(anyhow!("{error}")),
    }
}
