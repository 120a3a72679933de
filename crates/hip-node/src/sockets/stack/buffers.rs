//! smoltcp's socket, on buffers that take memory only where they have been used.
//!
//! Their size is fixed when the socket is made. An allocator would write zeros to all of them, so they
//! are mapped instead, which also gives them back to the system at the end.

use std::io;

use memmap2::MmapMut;
use self_cell::{MutBorrow, self_cell};
use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, SocketBuffer};

/// The lengths of a stream's buffers, which also limit what it has in flight.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Buffers {
    /// The largest window of some scale, since smoltcp scales the window in its SYN as well.
    pub(super) receive: usize,
    pub(super) send: usize,
}

impl Buffers {
    /// Enough for 160 Mbit/s at a round trip of 50 ms.
    pub(super) const LARGE: Self = Self { receive: 65_535 << 4, send: 1 << 20 };
    pub(super) const SMALL: Self = Self { receive: 65_535, send: 32 << 10 };
}

self_cell!(
    struct Cell {
        owner: MutBorrow<MmapMut>,
        #[not_covariant]
        dependent: SocketSet,
    }
);

pub(super) struct MappedSocket {
    cell: Cell,
    handle: SocketHandle,
}

impl MappedSocket {
    pub(super) fn new(Buffers { receive, send }: Buffers) -> io::Result<Self> {
        let mut handle = SocketHandle::default();
        let cell = Cell::new(MutBorrow::new(MmapMut::map_anon(receive + send)?), |memory| {
            let (send, receive) = memory.borrow_mut().split_at_mut(send);
            let mut sockets = SocketSet::new(vec![SocketStorage::EMPTY]);
            handle = sockets.add(Socket::new(SocketBuffer::new(receive), SocketBuffer::new(send)));
            sockets
        });
        Ok(Self { cell, handle })
    }

    pub(super) fn get(&self) -> &Socket<'_> {
        self.cell.with_dependent(|_, sockets| sockets.get::<Socket<'_>>(self.handle))
    }

    pub(super) fn change<T>(&mut self, action: impl FnOnce(&mut Socket<'_>) -> T) -> T {
        self.cell.with_dependent_mut(|_, sockets| action(sockets.get_mut(self.handle)))
    }

    /// The set, in which it is alone.
    pub(super) fn with_set<T>(&mut self, action: impl FnOnce(&mut SocketSet<'_>) -> T) -> T {
        self.cell.with_dependent_mut(|_, sockets| action(sockets))
    }
}
