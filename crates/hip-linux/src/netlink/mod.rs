//! Blocking netlink requests. The kernel answers each before the send returns.

mod attributes;
mod link;
mod monitor;
mod netfilter;

use std::io;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader,
    NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use netlink_sys::{Socket, SocketAddr};

pub use self::attributes::Attributes;
pub use self::link::LinkMessage;
pub use self::monitor::{Monitor, Notification};
pub use self::netfilter::Message;

/// The kernel refuses a datagram that is longer than the send buffer, which has at least this.
const MIN_SEND_BUFFER: usize = 64 * 1024;
const DUMP_ATTEMPTS: usize = 8;

pub struct Netlink {
    socket: Socket,
    sequence: u32,
}

impl Netlink {
    /// The socket belongs to the calling thread's network namespace.
    pub fn open(protocol: isize) -> io::Result<Self> {
        let mut socket = Socket::new(protocol)?;
        socket.bind_auto()?;
        Ok(Self { socket, sequence: 0 })
    }

    /// The port number that notifications of our own changes carry.
    pub fn port(&self) -> io::Result<u32> {
        let mut address = SocketAddr::new(0, 0);
        self.socket.get_address(&mut address).map(|()| address.port_number())
    }

    /// Gives up the socket, to receive the kernel's unsolicited messages on it.
    pub fn into_socket(self) -> Socket {
        self.socket
    }

    /// Sends messages, each with its flags, in one datagram. Returns the replies or the first error.
    pub fn request<T>(&mut self, messages: impl IntoIterator<Item = (T, u16)>) -> io::Result<Vec<T>>
    where
        T: NetlinkSerializable + NetlinkDeserializable,
    {
        let mut replies = Vec::new();
        self.exchange(messages, |reply| replies.push(reply)).map(|_| replies)
    }

    /// Folds a dump into a value, without holding all its messages. A dump during which the kernel's
    /// list changed may lack entries, so it is made again.
    pub fn dump<T, V: Default>(&mut self, query: T, mut add: impl FnMut(&mut V, T)) -> io::Result<V>
    where
        T: NetlinkSerializable + NetlinkDeserializable + Clone,
    {
        for _ in 0..DUMP_ATTEMPTS {
            let mut value = V::default();
            if self.exchange([(query.clone(), NLM_F_DUMP)], |reply| add(&mut value, reply))? {
                return Ok(value);
            }
        }
        Err(io::Error::new(io::ErrorKind::Interrupted, "the kernel's list keeps changing"))
    }

    /// Returns whether the replies are consistent with each other.
    fn exchange<T>(
        &mut self,
        messages: impl IntoIterator<Item = (T, u16)>,
        mut take: impl FnMut(T),
    ) -> io::Result<bool>
    where
        T: NetlinkSerializable + NetlinkDeserializable,
    {
        let first = self.sequence + 1;
        let (mut datagram, mut last_acknowledged) = (Vec::new(), None);
        for (message, flags) in messages {
            self.sequence += 1;
            if flags & NLM_F_ACK != 0 {
                last_acknowledged = Some(self.sequence);
            }
            let mut header = NetlinkHeader::default();
            (header.flags, header.sequence_number) = (flags | NLM_F_REQUEST, self.sequence);
            let mut message = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(message));
            message.finalize();
            let start = datagram.len();
            datagram.resize(start + message.buffer_len(), 0);
            message.serialize(&mut datagram[start..]);
        }
        if datagram.len() > MIN_SEND_BUFFER {
            let len = i32::try_from(datagram.len()).unwrap_or(i32::MAX);
            let set =
                |option| hip_syscalls::set_option(&self.socket, libc::SOL_SOCKET, option, len);
            set(libc::SO_SNDBUFFORCE).or_else(|_| set(libc::SO_SNDBUF))?;
        }
        self.socket.send(&datagram, 0)?;

        let mut is_consistent = true;
        loop {
            let (datagram, _) = self.socket.recv_from_full()?;
            for reply in split(&datagram).filter(|reply| reply.header.sequence_number >= first) {
                is_consistent &= reply.header.flags & NLM_F_DUMP_INTR == 0;
                match reply.payload {
                    NetlinkPayload::InnerMessage(inner) => take(inner),
                    NetlinkPayload::Done(done) if done.code < 0 => {
                        return Err(io::Error::from_raw_os_error(done.code.saturating_neg()));
                    }
                    NetlinkPayload::Error(error) if error.code.is_some() => {
                        return Err(error.to_io());
                    }
                    NetlinkPayload::Error(_)
                        if Some(reply.header.sequence_number) != last_acknowledged => {}
                    _ => return Ok(is_consistent),
                }
            }
        }
    }
}

/// Skips what cannot be decoded: one odd interface must not hide the others.
pub fn split<T: NetlinkDeserializable>(
    mut datagram: &[u8],
) -> impl Iterator<Item = NetlinkMessage<T>> {
    let messages = std::iter::from_fn(move || {
        let len = u32::from_ne_bytes(*datagram.first_chunk()?) as usize;
        datagram.split_off(..len.max(4).next_multiple_of(4).min(datagram.len()))
    });
    messages.filter_map(|message| NetlinkMessage::deserialize(message).ok())
}
