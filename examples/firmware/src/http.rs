//! A web server with one page, which greets the caller by its HIT.

use alloc::vec;
use core::fmt::{self, Write};

use hip_wire::Instant;
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Duration;

use crate::board::memory;

const PORT: u16 = 80;
/// It holds the whole response. A request may be longer.
const BUFFER_LEN: usize = 256;
/// A caller that is silent for this long loses its socket.
const TIMEOUT: Duration = Duration::from_secs(30);
const END_OF_HEADER: [u8; 4] = *b"\r\n\r\n";

/// A socket that serves one caller after another.
pub struct Connection {
    socket: SocketHandle,
    /// The latest bytes of the request, up to the end of its header.
    tail: [u8; 4],
}

impl Connection {
    pub fn new(sockets: &mut SocketSet<'static>) -> Self {
        let buffer = || SocketBuffer::new(vec![0; BUFFER_LEN]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_timeout(Some(TIMEOUT));
        socket.set_ack_delay(None);
        Self { socket: sockets.add(socket), tail: [0; 4] }
    }

    pub fn serve(&mut self, now: Instant, sockets: &mut SocketSet<'_>) {
        let socket = sockets.get_mut::<Socket>(self.socket);
        // That cuts TIME-WAIT short, which would hold the socket for ten seconds.
        if !socket.is_open() {
            self.tail = [0; 4];
            socket.listen(PORT).ok();
        }
        let mut byte = [0];
        while socket.recv_slice(&mut byte) == Ok(1) {
            if self.tail != END_OF_HEADER {
                self.tail = [self.tail[1], self.tail[2], self.tail[3], byte[0]];
            }
        }
        if self.tail == END_OF_HEADER && socket.may_send() {
            match write_page(now, socket) {
                Ok(()) => socket.close(),
                Err(_) => socket.abort(),
            }
        } else if socket.state() == State::CloseWait {
            socket.close();
        }
    }
}

fn write_page(now: Instant, socket: &mut Socket<'_>) -> fmt::Result {
    // The address is the HIT, which the base exchange has proven. There is no need for a login.
    let caller = socket.remote_endpoint().ok_or(fmt::Error)?.addr;
    write!(
        socket,
        "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n\
         Hello, {caller}\n\
         uptime: {} s\n\
         stack: {} of {} bytes\n\
         heap: {} of {} bytes\n",
        (now - Instant::ZERO).as_secs(),
        memory::stack_peak(),
        memory::stack_size(),
        memory::heap_peak(),
        memory::HEAP_SIZE,
    )
}
