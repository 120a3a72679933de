//! The packets that our rules log and drop. The constants are those of linux/netfilter/nfnetlink_log.h.

use std::io;

use hip_linux::netlink::{self, Attributes, Message, Netlink};
use hip_syscalls::Readable;
use libc::{NFULA_CFG_CMD, NFULA_CFG_MODE, NFULA_CFG_QTHRESH};
use netlink_packet_core::{NLM_F_ACK, NetlinkPayload};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_NETFILTER;

pub(super) const GROUP: u16 = 139;
/// No HIP packet is longer, with its outer headers.
const COPY_LEN: u32 = 2304;
/// A few hundred packets wait for us at most.
const QUEUE_LEN: i32 = 1 << 20;
const BUFFER_LEN: usize = 16 * 1024;

/// Its name is that of its chain, and the prefix of what that logs.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Outward,
    Inward,
    Between,
}

impl Direction {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Outward => "from_client",
            Self::Inward => "to_client",
            Self::Between => "between_clients",
        }
    }

    /// Whether the source is a client, and whether the destination is.
    pub fn clients(self) -> [bool; 2] {
        [self != Self::Inward, self != Self::Outward]
    }
}

pub struct Logged {
    pub direction: Direction,
    /// From its IP header on.
    pub packet: Vec<u8>,
    pub bridged: Option<Bridged>,
}

/// The port by which a frame was to leave, and its Ethernet header.
pub struct Bridged {
    pub(super) port: u32,
    pub(super) header: Vec<u8>,
}

pub struct Log {
    socket: Socket,
    readable: Readable,
}

impl Log {
    pub fn open() -> io::Result<Self> {
        let mode = [&COPY_LEN.to_be_bytes()[..], &[libc::NFULNL_COPY_PACKET as u8, 0]].concat();
        let attributes = Attributes::default()
            .bytes(NFULA_CFG_CMD as u16, &[libc::NFULNL_CFG_CMD_BIND as u8])
            .bytes(NFULA_CFG_MODE as u16, &mode)
            .number(NFULA_CFG_QTHRESH as u16, 1);
        let kind = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG) as u16;
        let mut netlink = Netlink::open(NETLINK_NETFILTER)?;
        netlink.request([(Message { kind, family: 0, resource: GROUP, attributes }, NLM_F_ACK)])?;
        let socket = netlink.into_socket();
        socket.set_non_blocking(true)?;
        hip_syscalls::set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, QUEUE_LEN).ok();
        Ok(Self { readable: Readable::new(&socket)?, socket })
    }

    /// An error means that the kernel has dropped some, because we fell behind.
    pub async fn next(&self) -> io::Result<Vec<Logged>> {
        let mut buffer = Vec::with_capacity(BUFFER_LEN);
        self.readable.read_with(|| self.socket.recv(&mut buffer, 0)).await?;
        let messages = netlink::split::<Message>(&buffer);
        let read = |payload| {
            if let NetlinkPayload::InnerMessage(inner) = payload {
                Logged::new(&inner)
            } else {
                None
            }
        };
        Ok(messages.filter_map(|message| read(message.payload)).collect())
    }
}

impl Logged {
    pub fn new(message: &Message) -> Option<Self> {
        let get = |kind: i32| message.attributes.get(kind as u16);
        let prefix = get(libc::NFULA_PREFIX)?.into_bytes();
        let direction = [Direction::Outward, Direction::Inward, Direction::Between]
            .into_iter()
            .find(|direction| prefix.starts_with(direction.name().as_bytes()))?;
        let mut logged =
            Self { direction, packet: get(libc::NFULA_PAYLOAD)?.into_bytes(), bridged: None };
        if i32::from(message.family) == libc::NFPROTO_BRIDGE {
            let port =
                get(libc::NFULA_IFINDEX_PHYSOUTDEV).or_else(|| get(libc::NFULA_IFINDEX_OUTDEV))?;
            let mut header = get(libc::NFULA_HWHEADER)?.into_bytes();
            // The kernel holds a VLAN tag apart from the header: its EtherType, and the tag itself.
            let tag = get(libc::NFULA_VLAN).into_iter().flat_map(|vlan| [vlan.get(1), vlan.get(2)]);
            let ether_type = header.split_off(header.len().min(12));
            header.extend(tag.flatten().flat_map(Attributes::into_bytes).chain(ether_type));
            logged.bridged = Some(Bridged { port: port.to_number() as u32, header });
        }
        Some(logged)
    }
}
