//! Streams, and listening for them.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;
use tokio::task::coop;

use super::stack::{Key, Stack};
use super::{Address, Shared, wait_for};

/// A TCP connection with a peer, from [`Node::connect`](crate::Node::connect) or
/// [`TcpListener::accept`].
///
/// A write waits while the peer does not read, and `shutdown` closes the sending half alone. A read or a
/// write that is cancelled has moved no data. Dropping the stream still delivers what was written, but
/// resets the connection if the peer's data is left unread.
///
/// The stream lasts through moves, rekeys and outages. It fails if the peer refuses a new association,
/// or has left data unanswered for 15 minutes.
pub struct TcpStream {
    shared: Arc<Shared>,
    key: Key,
}

/// A TCP port at a node's HIT, from [`Node::listen`](crate::Node::listen). Dropping it resets the
/// connections that have not been accepted.
pub struct TcpListener {
    shared: Arc<Shared>,
    port: u16,
    arrivals: Arc<Notify>,
}

impl TcpStream {
    pub(super) async fn connect(
        shared: Arc<Shared>,
        open: impl FnOnce(&mut Stack) -> io::Result<Key>,
    ) -> io::Result<Self> {
        let key = shared.with(open)?;
        let stream = Self { shared, key };
        poll_fn(|cx| stream.poll(cx, |stack, waker| stack.poll_connected(key, waker))).await?;
        Ok(stream)
    }

    /// The peer's authenticated HIT, and its port.
    pub fn peer(&self) -> Address {
        self.key.remote
    }

    /// The port at our end.
    pub fn local_port(&self) -> u16 {
        self.key.port
    }

    /// With `true`, small writes are sent at once, without Nagle's algorithm. The default is `false`.
    pub fn set_nodelay(&self, nodelay: bool) {
        self.shared.with(|stack| stack.set_nodelay(self.key, nodelay));
    }

    /// Probes the peer whenever the stream has been idle for this long, from a second to a day. The
    /// stream fails if no answer has come 15 minutes later. The default is `None`.
    pub fn set_keepalive(&self, idle: Option<Duration>) {
        let idle = idle.map(|it| it.clamp(Duration::from_secs(1), Duration::from_secs(86_400)));
        self.shared.with(|stack| stack.set_keepalive(self.key, idle));
    }

    /// Waits until the peer's TCP has acknowledged all that was written, and the shutdown if there was one.
    pub async fn delivered(&self) -> io::Result<()> {
        wait_for(&self.shared.has_sent, || self.shared.lock().delivery(self.key)).await
    }

    /// Ends the connection with a reset, which tells the peer that it has not got all the data. Reads
    /// and writes fail from then on.
    pub fn reset(&self) {
        self.shared.with(|stack| stack.abort(self.key));
    }

    /// A stream that is always ready must still let the runtime's other tasks run.
    fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        operation: impl FnOnce(&mut Stack, &Waker) -> Poll<T>,
    ) -> Poll<T> {
        let budget = ready!(coop::poll_proceed(cx));
        let outcome = ready!(self.shared.with(|stack| operation(stack, cx.waker())));
        budget.made_progress();
        Poll::Ready(outcome)
    }
}

impl AsyncRead for TcpStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let take = |data: &[u8]| {
            let len = data.len().min(buffer.remaining());
            buffer.put_slice(&data[..len]);
            len
        };
        self.poll(cx, |stack, waker| stack.poll_read(self.key, waker, take))
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(cx, |stack, waker| stack.poll_write(self.key, waker, data))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(cx, |stack, _| stack.poll_shutdown(self.key))
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        self.shared.with(|stack| stack.release(self.key));
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpStream")
            .field("port", &self.key.port)
            .field("peer", &self.peer())
            .finish()
    }
}

impl TcpListener {
    pub(super) fn bind(shared: Arc<Shared>, port: u16) -> io::Result<Self> {
        let (port, arrivals) = shared.with(|stack| stack.listen(port))?;
        Ok(Self { shared, port, arrivals })
    }

    /// Waits for a connection, and gives it with the caller's authenticated HIT.
    ///
    /// It loses nothing if it is cancelled, and fails only when the node has stopped.
    pub async fn accept(&self) -> io::Result<(TcpStream, Address)> {
        coop::consume_budget().await;
        let next = || self.shared.with(|stack| stack.accept(self.port)).transpose();
        let key = wait_for(&self.arrivals, next).await?;
        Ok((TcpStream { shared: self.shared.clone(), key }, key.remote))
    }

    /// The port on which it listens.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for TcpListener {
    fn drop(&mut self) {
        self.shared.with(|stack| stack.unlisten(self.port));
    }
}

impl fmt::Debug for TcpListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpListener").field("port", &self.port).finish()
    }
}
