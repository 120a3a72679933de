//! A server's listening sockets and the connections that they accept.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hip_wire::placeholder;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::admission::{Admission, Admitted};
use crate::connection::{self, HANDSHAKE_TIMEOUT, WebSocket};
use crate::link::{Link, lock};
use crate::links::Links;
use crate::upgrade::upgrade;
use crate::{MarkSocket, tls};

const BACKLOG: i32 = 1024;
/// The first byte of a TLS connection.
const TLS_HANDSHAKE: u8 = 22;
/// How long a new WebSocket has for a base exchange.
const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(15);
/// One that serves no association of ours must carry ESP this often. Keepalives do.
const IDLE_CHECK: Duration = Duration::from_secs(60);
/// For when the process has no descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A socket that listens, and is not served yet.
pub struct Bound {
    socket: std::net::TcpListener,
    address: SocketAddr,
    tls: TlsAcceptor,
}

/// Dropping it closes the sockets and the connections.
pub struct Listener {
    links: Links,
    admission: Arc<Mutex<Admission>>,
    sockets: Vec<(SocketAddr, AbortHandle)>,
    mark_socket: Option<MarkSocket>,
}

#[derive(Clone)]
struct Server {
    links: Links,
    admission: Arc<Mutex<Admission>>,
    tls: TlsAcceptor,
}

impl Bound {
    /// With `takes_ipv4`, an unspecified IPv6 address stands for those of both versions.
    pub fn new(address: SocketAddr, takes_ipv4: bool) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(!takes_ipv4)?;
        }
        #[cfg(unix)]
        socket.set_reuse_address(true)?;
        // The address may come up later than we do.
        #[cfg(target_os = "linux")]
        socket.set_freebind_v4(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let socket = std::net::TcpListener::from(socket);
        let tls = tls::acceptor().map_err(io::Error::other)?;
        Ok(Self { address: socket.local_addr()?, socket, tls })
    }
}

impl Listener {
    /// Its connections take at most so many `descriptors`.
    pub fn new(links: Links, mark_socket: Option<MarkSocket>, descriptors: usize) -> Self {
        let admission = Arc::new(Mutex::new(Admission::new(descriptors)));
        Self { links, admission, sockets: Vec::new(), mark_socket }
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.sockets.iter().map(|&(address, _)| address).collect()
    }

    pub fn client_count(&self) -> usize {
        self.links.client_count()
    }

    pub fn add(&mut self, Bound { socket, address, tls }: Bound) -> io::Result<()> {
        // The connections inherit the mark.
        self.mark_socket.map_or(Ok(()), |mark| mark(&SockRef::from(&socket)))?;
        let runtime = self.links.runtime()?;
        let _context = runtime.enter();
        let server = Server { links: self.links.clone(), admission: self.admission.clone(), tls };
        let task = runtime.spawn(server.accept(TcpListener::from_std(socket)?));
        self.sockets.push((address, task.abort_handle()));
        Ok(())
    }

    /// Closes the sockets and the connections.
    pub fn close(&mut self) {
        self.sockets.drain(..).for_each(|(_, task)| task.abort());
        lock(&self.admission).evict_all();
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.close();
    }
}

impl Server {
    async fn accept(self, listener: TcpListener) {
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let from = SocketAddr::new(from.ip().to_canonical(), from.port());
            let may_forward = may_be_web_server(from.ip(), &stream);
            let mut admission = lock(&self.admission);
            let source = (!may_forward).then(|| admission.source(from.ip()));
            let Some(Admitted { serial, evicted }) = admission.admit(source) else { continue };
            let serve = self.clone().serve(stream, from, may_forward, serial);
            tokio::spawn(async move {
                tokio::select! {
                    Err(error) = serve => tracing::debug!("the WebSocket from {from} has ended: {error:#}"),
                    _ = evicted => {}
                }
            });
        }
    }

    async fn serve(
        self,
        stream: TcpStream,
        from: SocketAddr,
        may_forward: bool,
        serial: u32,
    ) -> Result<()> {
        // Boxed, so that its memory is freed when it is done.
        let opened = timeout(HANDSHAKE_TIMEOUT, Box::pin(self.open(stream))).await;
        let (socket, forwarded) = opened.ok().context("its handshake is too slow")??;
        let (client, name) = match forwarded.filter(|_| may_forward) {
            Some(client) => (client, client.to_string()),
            None => (from.ip(), from.to_string()),
        };
        let source = lock(&self.admission).source(client);
        let registration = self.links.register(placeholder::client(source, serial).ip(), name);
        let has_room = lock(&self.admission).confirm(serial, source, registration.link.clone());
        ensure!(has_room, "{client} has too many connections");
        tokio::select! {
            error = connection::run(socket, &registration) => Err(error),
            () = unused(&registration.link) => bail!("it is not in use"),
        }
    }

    /// A web server that ends TLS sends plain HTTP, and only that can say whom it speaks for.
    async fn open(&self, stream: TcpStream) -> Result<(WebSocket, Option<IpAddr>)> {
        let mut first = [0];
        stream.peek(&mut first).await?;
        let (has_tls, mut stream) = (first == [TLS_HANDSHAKE], connection::prepare(stream)?);
        if has_tls {
            stream = Box::new(self.tls.accept(stream).await?);
        }
        let (socket, forwarded) = upgrade(stream).await?;
        Ok((socket, forwarded.filter(|_| !has_tls)))
    }
}

/// One runs on this host, or beside it in a container or on the LAN.
fn may_be_web_server(from: IpAddr, stream: &TcpStream) -> bool {
    let is_own = stream.local_addr().is_ok_and(|own| own.ip().to_canonical() == from);
    is_own || from.is_loopback() || hip_config::is_private(from.into())
}

async fn unused(link: &Link) {
    sleep(AUTHENTICATION_TIMEOUT).await;
    while link.take_activity().esp || link.has_association() {
        sleep(IDLE_CHECK).await;
    }
}
