//! A UDP socket that moves many datagrams in one call where the system can, and one at a time elsewhere.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::UdpSocket;

const SOCKET_BUFFER_LEN: usize = 2 << 20;

pub(super) struct OffloadSocket {
    socket: UdpSocket,
    state: UdpSocketState,
}

impl OffloadSocket {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        // quinn-udp forbids fragments on the socket that it is shown, and we need them on a narrow path.
        // So it learns what the system can do from another.
        let state = UdpSocketState::new((&std::net::UdpSocket::bind((address.ip(), 0))?).into())?;
        let socket = std::net::UdpSocket::bind(address)?;
        socket.set_nonblocking(true)?;
        // The system may grant less, or refuse.
        SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_LEN).ok();
        SockRef::from(&socket).set_send_buffer_size(SOCKET_BUFFER_LEN).ok();
        #[cfg(target_os = "linux")]
        nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::UdpGroSegment, &true).ok();
        Ok(Self { socket: UdpSocket::from_std(socket)?, state })
    }

    /// Sends `contents` as datagrams of `segment_len` bytes, of which the last may be shorter.
    pub(super) fn send(
        &self,
        destination: SocketAddr,
        contents: &[u8],
        segment_len: usize,
    ) -> io::Result<()> {
        // tokio's `try_io` would fail until the runtime has polled a new socket.
        let send_each = |contents: &[u8]| {
            let (socket, destination) = (SockRef::from(&self.socket), destination.into());
            contents
                .chunks(segment_len)
                .try_for_each(|it| socket.send_to(it, &destination).map(drop))
        };
        contents.chunks(segment_len * self.state.max_gso_segments()).try_for_each(|contents| {
            if contents.len() <= segment_len {
                return send_each(contents);
            }
            let segment_size = Some(segment_len);
            let transmit =
                Transmit { destination, ecn: None, contents, segment_size, src_ip: None };
            match self.state.try_send((&self.socket).into(), &transmit) {
                // The interface cannot segment, or the datagrams need fragments.
                Err(error) if error.kind() != ErrorKind::WouldBlock => send_each(contents),
                outcome => outcome,
            }
        })
    }

    pub(super) fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<RecvMeta>> {
        let (buffers, mut meta) = (&mut [IoSliceMut::new(buffer)], [RecvMeta::default()]);
        loop {
            ready!(self.socket.poll_recv_ready(cx))?;
            let receive = || self.state.recv((&self.socket).into(), buffers, &mut meta);
            match self.socket.try_io(Interest::READABLE, receive) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome.map(|_| meta[0])),
            }
        }
    }
}
