//! Many datagrams in one system call, on UDP and raw sockets alike.

use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use crate::check;
use crate::control_message::ControlMessages;

/// The most messages that one call handles.
pub const MAX_BATCH: usize = 64;

/// A datagram to send, or with `segment_len` a run of UDP datagrams for the kernel to cut up.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    /// Where it goes.
    pub destination: SocketAddr,
    /// The source address; `None` leaves it to the routing table.
    pub source: Option<IpAddr>,
    /// The interface to leave by, or zero. With one, IPv6 takes that interface's own source.
    pub interface: u32,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The length of each datagram but the last.
    pub segment_len: Option<u16>,
    /// The bytes.
    pub payload: &'a [u8],
}

/// A received datagram, or a run of UDP datagrams that the kernel has joined.
#[derive(Clone, Copy, Debug)]
pub struct Incoming {
    /// Who sent it.
    pub source: SocketAddr,
    /// The address that it was sent to, if the socket reports packet info.
    pub destination: Option<IpAddr>,
    /// DSCP and ECN, if the socket reports them.
    pub traffic_class: u8,
    /// Where it begins in the buffer.
    pub start: usize,
    /// Its length; zero if it did not fit its slot.
    pub len: usize,
    /// The length of each joined datagram but the last; never zero.
    pub segment_len: usize,
}

/// What a message header points to.
#[derive(Clone, Copy)]
struct Parts {
    /// A `sockaddr_in` or a `sockaddr_in6`.
    address: Address,
    data: libc::iovec,
    control: ControlMessages,
}

#[derive(Clone, Copy)]
#[repr(C, align(4))]
struct Address([u8; size_of::<libc::sockaddr_in6>()]);

/// Sends up to [`MAX_BATCH`] messages without blocking, and returns how many went.
///
/// An error is that of the first message.
pub fn send_batch<'a>(
    socket: impl AsFd,
    messages: impl IntoIterator<Item = Outgoing<'a>>,
) -> io::Result<usize> {
    let mut parts = [MaybeUninit::<Parts>::uninit(); MAX_BATCH];
    let mut headers = [MaybeUninit::<libc::mmsghdr>::uninit(); MAX_BATCH];
    let mut count = 0;
    for ((parts, header), message) in parts.iter_mut().zip(&mut headers).zip(messages) {
        let data = libc::iovec {
            iov_base: message.payload.as_ptr().cast_mut().cast(),
            iov_len: message.payload.len(),
        };
        let control = message.control_messages();
        header.write(
            parts
                .write(Parts { address: Address::new(message.destination), data, control })
                .header(),
        );
        count += 1;
    }
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the first `count` headers are initialised, and point to `parts` and to the payloads.
    // These outlive the call, and the kernel only reads them.
    check(unsafe {
        libc::sendmmsg(fd, headers.as_mut_ptr().cast(), count, libc::MSG_DONTWAIT as _)
    })
}

/// Receives without blocking, each message into one slot of `buffer`, and describes them in `found`.
pub fn receive_batch(
    socket: impl AsFd,
    buffer: &mut [u8],
    slot_len: usize,
    found: &mut Vec<Incoming>,
) -> io::Result<()> {
    found.clear();
    let mut parts = [MaybeUninit::<Parts>::uninit(); MAX_BATCH];
    let mut headers = [MaybeUninit::<libc::mmsghdr>::uninit(); MAX_BATCH];
    let mut count = 0;
    for ((parts, header), slot) in
        parts.iter_mut().zip(&mut headers).zip(buffer.chunks_exact_mut(slot_len))
    {
        let data = libc::iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: slot.len() };
        let control =
            ControlMessages { len: ControlMessages::EMPTY.bytes.len(), ..ControlMessages::EMPTY };
        header.write(parts.write(Parts { address: Address([0; _]), data, control }).header());
        count += 1;
    }
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the first `count` headers are initialised, and point to `parts` and to separate slots
    // of `buffer`. These outlive the call, and the kernel writes within the given lengths.
    let received = check(unsafe {
        libc::recvmmsg(
            fd,
            headers.as_mut_ptr().cast(),
            count,
            libc::MSG_DONTWAIT as _,
            ptr::null_mut(),
        )
    })?;
    for (index, (parts, header)) in parts.iter_mut().zip(&headers).take(received).enumerate() {
        // SAFETY: the kernel fills no more than the `count` entries that were initialised above.
        let (parts, header) = unsafe { (parts.assume_init_mut(), header.assume_init_ref()) };
        parts.control.len = header.msg_hdr.msg_controllen as _;
        let len = if header.msg_hdr.msg_flags & libc::MSG_TRUNC == 0 {
            header.msg_len as usize
        } else {
            0
        };
        found.push(parts.describe(index * slot_len, len));
    }
    Ok(())
}

impl Outgoing<'_> {
    fn control_messages(&self) -> ControlMessages {
        let mut control = ControlMessages::EMPTY;
        match self.source {
            // `in_pktinfo`: the interface, the source, and a field for receiving.
            Some(IpAddr::V4(v4)) => control.push(
                libc::IPPROTO_IP,
                libc::IP_PKTINFO,
                [self.interface.to_ne_bytes(), v4.octets(), [0; 4]].as_flattened(),
            ),
            // `in6_pktinfo`: the source, and the interface.
            Some(IpAddr::V6(v6)) => {
                let mut info = [0; 20];
                match self.interface {
                    0 => info[..16].copy_from_slice(&v6.octets()),
                    index => info[16..].copy_from_slice(&index.to_ne_bytes()),
                }
                control.push(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, &info);
            }
            None => {}
        }
        if self.traffic_class != 0 {
            let (level, kind) = match self.destination {
                SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_TOS),
                SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_TCLASS),
            };
            control.push(level, kind, &i32::from(self.traffic_class).to_ne_bytes());
        }
        if let Some(len) = self.segment_len {
            control.push(libc::SOL_UDP, libc::UDP_SEGMENT, &len.to_ne_bytes());
        }
        control
    }
}

impl Parts {
    fn header(&mut self) -> libc::mmsghdr {
        // SAFETY: all zeros is a valid `mmsghdr`, whose padding fields differ among C libraries.
        let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
        header.msg_hdr.msg_name = self.address.0.as_mut_ptr().cast();
        header.msg_hdr.msg_namelen = self.address.0.len() as _;
        header.msg_hdr.msg_iov = &raw mut self.data;
        header.msg_hdr.msg_iovlen = 1;
        header.msg_hdr.msg_control = self.control.bytes.as_mut_ptr().cast();
        header.msg_hdr.msg_controllen = self.control.len as _;
        header
    }

    fn describe(&self, start: usize, len: usize) -> Incoming {
        let source = self.address.get();
        let mut incoming = Incoming {
            source,
            destination: None,
            traffic_class: 0,
            start,
            len,
            segment_len: len.max(1),
        };
        let int = |data: &[u8]| data.first_chunk().copied().map_or(0, i32::from_ne_bytes);
        for (level, kind, data) in self.control.iter() {
            match (level, kind) {
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    incoming.destination = data.last_chunk::<4>().map(|&v4| v4.into())
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    incoming.destination = data.first_chunk::<16>().map(|&v6| v6.into())
                }
                (libc::IPPROTO_IP, libc::IP_TOS) => {
                    incoming.traffic_class = data.first().copied().unwrap_or(0)
                }
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) => incoming.traffic_class = int(data) as u8,
                (libc::SOL_UDP, libc::UDP_GRO) if int(data) > 0 => {
                    incoming.segment_len = int(data) as usize
                }
                _ => {}
            }
        }
        incoming
    }
}

/// Both forms begin with the family and the port. IPv4's address follows; IPv6 has a flow label
/// before its address, and a scope after it.
impl Address {
    fn new(address: SocketAddr) -> Self {
        let mut bytes = [0; _];
        let family = match address {
            SocketAddr::V4(v4) => {
                bytes[4..8].copy_from_slice(&v4.ip().octets());
                libc::AF_INET
            }
            SocketAddr::V6(v6) => {
                bytes[8..24].copy_from_slice(&v6.ip().octets());
                bytes[24..].copy_from_slice(&v6.scope_id().to_ne_bytes());
                libc::AF_INET6
            }
        };
        bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
        Self(bytes)
    }

    fn get(&self) -> SocketAddr {
        let [f0, f1, p0, p1, a, b, c, d, v6 @ .., s0, s1, s2, s3] = self.0;
        let port = u16::from_be_bytes([p0, p1]);
        if i32::from(u16::from_ne_bytes([f0, f1])) == libc::AF_INET6 {
            SocketAddrV6::new(Ipv6Addr::from(v6), port, 0, u32::from_ne_bytes([s0, s1, s2, s3]))
                .into()
        } else {
            (Ipv4Addr::new(a, b, c, d), port).into()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;
    use crate::set_option;

    #[test]
    fn addresses_class_and_segments_cross_loopback() {
        let (sender, receiver) =
            (UdpSocket::bind("0.0.0.0:0").unwrap(), UdpSocket::bind("127.0.0.2:0").unwrap());
        set_option(&receiver, libc::IPPROTO_IP, libc::IP_PKTINFO, 1).unwrap();
        set_option(&receiver, libc::IPPROTO_IP, libc::IP_RECVTOS, 1).unwrap();
        let source = IpAddr::from([127, 0, 0, 3]);
        let destination = receiver.local_addr().unwrap();
        let run = Outgoing {
            destination,
            source: Some(source),
            interface: 0,
            traffic_class: 0xba,
            segment_len: Some(4),
            payload: b"abcdef",
        };
        let long = Outgoing { segment_len: None, payload: &[0; 17], ..run };
        assert_eq!(send_batch(&sender, [run, long]).unwrap(), 2);

        let (mut buffer, mut found, mut payloads) = ([0; 64], Vec::new(), Vec::new());
        while payloads.len() < 3 {
            receiver.peek(&mut [0]).unwrap();
            receive_batch(&receiver, &mut buffer, 16, &mut found).unwrap();
            for message in &found {
                assert_eq!(
                    (message.source.ip(), message.destination, message.traffic_class),
                    (source, Some(destination.ip()), 0xba)
                );
                payloads.push(buffer[message.start..][..message.len].to_vec());
            }
        }
        assert_eq!(payloads, [&b"abcd"[..], b"ef", b""]);
    }
}
