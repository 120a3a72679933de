//! Joining two TCP connections, so that each end sees how the other has ended.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};

/// For each direction of a connection.
pub(super) const BUFFER_LEN: usize = 16 << 10;
/// The programs' own keepalives do not pass a proxy. This is Linux's default.
const KEEPALIVE: Duration = Duration::from_secs(7200);

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {
    /// Sends data at once, since the program has chosen when to write, and looks out for a dead peer.
    fn tune(&self);

    /// Makes dropping it a reset.
    fn reset(&self);

    /// Waits until the data that was written would arrive even if hipd ended now.
    fn delivered(&self) -> Pin<Box<dyn Future<Output = io::Result<()>> + Send + '_>> {
        Box::pin(async { Ok(()) })
    }
}

impl Socket for tokio::net::TcpStream {
    fn tune(&self) {
        self.set_nodelay(true).and_then(|()| SockRef::from(self).set_keepalive(true)).ok();
    }

    fn reset(&self) {
        SockRef::from(self).set_linger(Some(Duration::ZERO)).ok();
    }
}

impl Socket for hip_node::TcpStream {
    fn tune(&self) {
        self.set_nodelay(true);
        self.set_keepalive(Some(KEEPALIVE));
    }

    fn reset(&self) {
        hip_node::TcpStream::reset(self);
    }

    fn delivered(&self) -> Pin<Box<dyn Future<Output = io::Result<()>> + Send + '_>> {
        Box::pin(hip_node::TcpStream::delivered(self))
    }
}

/// It is reset when dropped, unless all its data has been passed on.
pub(super) struct Stream {
    pub(super) socket: Box<dyn Socket>,
    pub(super) is_complete: bool,
}

impl Stream {
    pub(super) fn new(socket: impl Socket + 'static) -> Self {
        socket.tune();
        Self { socket: Box::new(socket), is_complete: false }
    }

    pub(super) async fn join(mut self, mut other: Self) {
        let (near, far) = (&mut self.socket, &mut other.socket);
        let copied = copy_bidirectional_with_sizes(near, far, BUFFER_LEN, BUFFER_LEN).await;
        (self.is_complete, other.is_complete) = (copied.is_ok(), copied.is_ok());
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.is_complete {
            self.socket.reset();
        }
    }
}
