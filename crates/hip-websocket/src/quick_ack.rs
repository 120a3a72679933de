//! Acknowledging small segments at once.
//!
//! A proxy that uses Nagle's algorithm holds a packet back until we have acknowledged the one before. A delayed
//! ACK would thus add 40 ms wherever two HIP packets follow each other.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::tcp::OwnedReadHalf;

/// The kernel acknowledges two full segments at once by itself.
const SMALL_LEN: usize = 2800;

pub(crate) struct QuickAck(pub(crate) OwnedReadHalf);

impl AsyncRead for QuickAck {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        if buffer.filled().len() - before < SMALL_LEN {
            // The option lasts only until the next ACK.
            socket2::SockRef::from(self.0.as_ref()).set_tcp_quickack(true)?;
        }
        Poll::Ready(Ok(()))
    }
}
