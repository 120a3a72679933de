//! One TCP connection: what the application sees, its timeouts, and why it ended.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::task::{Poll, Waker};
use std::time::Duration;

use hip_wire::Instant;
use smoltcp::socket::tcp::{RecvError, Socket, State};
use smoltcp::wire::TcpPacket;

use super::buffers::{Buffers, MappedSocket};
use super::interface::{Ack, Interface};
use super::segments::Segments;
use super::{Ends, Key};

const SEGMENTS_PER_TURN: usize = 16;
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// For unacknowledged data. It is about Linux's, so a stream outlasts the same outages.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(900);
pub(super) const ORPHAN_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Connection {
    key: Key,
    ends: Ends,
    segments: Segments,
    /// When the present timeout began.
    waiting_since: Option<Instant>,
    /// The application has dropped it.
    is_orphan: bool,
    /// It has sent its last segment. smoltcp gets no further call, since at the end of TIME-WAIT it
    /// would discard what is unread.
    is_finished: bool,
    error: Option<(ErrorKind, String)>,
    /// Why HIP has not reached the peer since we last heard from it.
    outage: Option<String>,
}

impl Connection {
    /// The caller passes the SYN to [`Connection::receive`] next.
    pub(super) fn accept(key: Key, ends: Ends, buffers: Buffers) -> Option<Self> {
        let mut socket = MappedSocket::new(buffers).ok()?;
        socket.change(|socket| socket.listen(key.port)).ok()?;
        Some(Self::new(key, ends, socket))
    }

    pub(super) fn connect(
        key: Key,
        ends: Ends,
        buffers: Buffers,
        interface: &mut Interface,
    ) -> io::Result<Self> {
        let mut connection = Self::new(key, ends, MappedSocket::new(buffers)?);
        let (local, remote) = (connection.local(), connection.remote());
        let started =
            connection.change(|socket| socket.connect(interface.context(), remote, local));
        let invalid = |_| io::Error::new(ErrorKind::InvalidInput, "port 0 cannot be connected to");
        started.map(|()| connection).map_err(invalid)
    }

    fn new(key: Key, ends: Ends, socket: MappedSocket) -> Self {
        let (local, remote) =
            ((ends.local, key.port).into(), (ends.remote, key.remote.port).into());
        Self {
            key,
            ends,
            segments: Segments::new(socket, local, remote),
            waiting_since: None,
            is_orphan: false,
            is_finished: false,
            error: None,
            outage: None,
        }
    }

    fn socket(&self) -> &Socket<'_> {
        self.segments.socket.get()
    }

    fn change<T>(&mut self, action: impl FnOnce(&mut Socket<'_>) -> T) -> T {
        self.segments.socket.change(action)
    }

    pub(super) fn ends(&self) -> Ends {
        self.ends
    }

    fn local(&self) -> SocketAddr {
        SocketAddr::new(self.ends.local, self.key.port)
    }

    pub(super) fn remote(&self) -> SocketAddr {
        SocketAddr::new(self.ends.remote, self.key.remote.port)
    }

    pub(super) fn is_opening(&self) -> bool {
        matches!(self.socket().state(), State::SynSent | State::SynReceived)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub(super) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Whether the peer has yet to acknowledge our SYN, data or FIN.
    pub(super) fn is_unacknowledged(&self) -> bool {
        match self.socket().state() {
            State::Established | State::CloseWait => self.socket().send_queue() > 0,
            State::Closed | State::Listen | State::FinWait2 | State::TimeWait => false,
            _ => true,
        }
    }

    pub(super) fn last_sent(&self) -> Ack {
        self.segments.last_sent()
    }

    /// In TIME-WAIT, the answer to a repeated FIN.
    pub(super) fn final_ack(&self) -> Option<Ack> {
        (self.socket().state() == State::TimeWait).then(|| self.last_sent())
    }

    pub(super) fn receive(
        &mut self,
        now: Instant,
        packet: &[u8],
        segment: &TcpPacket<&[u8]>,
        interface: &mut Interface,
    ) {
        let (before, queued) = (self.socket().state(), self.socket().send_queue());
        self.segments.receive(now, packet, segment, interface);
        self.outage = None;
        // Only progress keeps a handshake or an orphan alive, so that a peer cannot hold one for ever.
        let (state, remote) = (self.socket().state(), self.remote());
        let has_progressed = state != before || self.socket().send_queue() < queued;
        if has_progressed || !(self.is_orphan || self.is_opening()) {
            self.waiting_since = None;
        }
        match (before, state) {
            (State::SynSent, State::Closed) => {
                self.abort(ErrorKind::ConnectionRefused, format!("{remote} refused the connection"))
            }
            (State::TimeWait, _) => {}
            (_, State::Closed) if !segment.rst() => {}
            (_, State::Closed | State::Listen) => {
                self.abort(ErrorKind::ConnectionReset, format!("{remote} reset the connection"))
            }
            _ => {}
        }
    }

    /// Sends its share of one turn. Returns when it needs the next, which may be `now`.
    pub(super) fn transmit(&mut self, now: Instant, interface: &mut Interface) -> Option<Instant> {
        if self.is_finished {
            return None;
        }
        self.handle_timeouts(now);
        for _ in 0..SEGMENTS_PER_TURN {
            if !self.segments.send(now, interface) {
                return self.schedule(now, interface);
            }
        }
        Some(now)
    }

    fn timeout(&self) -> Duration {
        match (self.is_opening(), self.is_orphan) {
            (true, _) => HANDSHAKE_TIMEOUT,
            (_, true) => ORPHAN_TIMEOUT,
            _ => SILENCE_TIMEOUT,
        }
    }

    fn handle_timeouts(&mut self, now: Instant) {
        let remote = self.remote();
        if self.waiting_since.is_some_and(|since| since + self.timeout() <= now) {
            let cause = self.outage.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
            self.abort(ErrorKind::TimedOut, format!("{remote} does not answer{cause}"));
        } else if self.is_orphan && self.socket().recv_queue() > 0 {
            // The peer must learn that its data is lost (RFC 9293 §3.6.1).
            self.change(|socket| socket.abort());
        }
    }

    fn schedule(&mut self, now: Instant, interface: &mut Interface) -> Option<Instant> {
        self.is_finished = !self.socket().is_open();
        if self.is_finished {
            return None;
        }
        let is_waiting = self.is_unacknowledged() || self.is_orphan;
        self.waiting_since = is_waiting.then(|| self.waiting_since.unwrap_or(now));
        let timeout = self.waiting_since.map(|since| since + self.timeout());
        self.segments
            .deadline(now, self.is_unacknowledged(), interface)
            .into_iter()
            .chain(timeout)
            .min()
    }

    /// Resets the connection, unless it has ended already.
    pub(super) fn abort(&mut self, kind: ErrorKind, message: String) {
        if self.error.is_none() && !self.is_finished {
            self.error = Some((kind, message));
            self.change(|socket| socket.abort());
        }
    }

    /// A stream that is in use outlasts a base exchange that has failed, unless the peer has refused it.
    pub(super) fn note_outage(&mut self, cause: &str, is_refusal: bool) {
        if is_refusal || self.is_orphan || self.is_opening() {
            let message = format!("cannot reach {}: {cause}", self.remote());
            self.abort(ErrorKind::HostUnreachable, message);
        }
        self.outage = Some(cause.to_owned());
    }

    /// What has been written is still delivered.
    pub(super) fn release(&mut self) {
        (self.is_orphan, self.waiting_since) = (true, None);
        if self.is_opening() {
            self.change(|socket| socket.abort());
        }
        self.segments.is_closing = true;
    }

    pub(super) fn check(&self) -> io::Result<()> {
        self.error.as_ref().map_or(Ok(()), |(kind, text)| Err(io::Error::new(*kind, text.clone())))
    }

    pub(super) fn poll_connected(&mut self, waker: &Waker) -> Poll<io::Result<()>> {
        if self.is_opening() {
            self.change(|socket| socket.register_send_waker(waker));
            return Poll::Pending;
        }
        Poll::Ready(self.check())
    }

    /// `take` gets some of the data, and returns how much of that it has used.
    pub(super) fn poll_read(
        &mut self,
        waker: &Waker,
        take: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<io::Result<()>> {
        match self.change(|socket| socket.recv(|data| (take(data), data.is_empty()))) {
            Ok(true) => {
                self.change(|socket| socket.register_recv_waker(waker));
                Poll::Pending
            }
            Ok(false) | Err(RecvError::Finished) => Poll::Ready(Ok(())),
            Err(RecvError::InvalidState) => {
                Poll::Ready(self.check().and(Err(ErrorKind::NotConnected.into())))
            }
        }
    }

    pub(super) fn poll_write(&mut self, waker: &Waker, data: &[u8]) -> Poll<io::Result<usize>> {
        self.check()?;
        if self.segments.is_closing {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        match self.change(|socket| socket.send_slice(data)) {
            Ok(0) if !data.is_empty() => {
                self.change(|socket| socket.register_send_waker(waker));
                Poll::Pending
            }
            written => Poll::Ready(written.map_err(|_| ErrorKind::BrokenPipe.into())),
        }
    }

    pub(super) fn shut_down(&mut self) -> io::Result<()> {
        self.check().map(|()| self.segments.is_closing = true)
    }

    pub(super) fn set_keepalive(&mut self, interval: Option<Duration>) {
        self.change(|socket| socket.set_keep_alive(interval.map(Into::into)));
        self.change(|socket| socket.set_timeout(interval.map(|it| (it + SILENCE_TIMEOUT).into())));
    }

    pub(super) fn set_nodelay(&mut self, nodelay: bool) {
        self.segments.is_nodelay = nodelay;
    }
}
