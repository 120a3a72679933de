//! What the kernel tells the daemons.

use hip_linux::netlink::{Attributes, LinkMessage, Message, split};
use hip_wire::UDP_PORT;
use netlink_packet_core::{NetlinkDeserializable, NetlinkPayload};

use hip_syscalls::ControlMessages;
use hipfw::kernel::datagram::{Datagram, Fragments};
use hipfw::kernel::log::{Direction, Logged};

use crate::input::Input;

fn messages<T: NetlinkDeserializable>(bytes: &[u8]) -> impl Iterator<Item = T> {
    split(bytes).filter_map(|message| match message.payload {
        NetlinkPayload::InnerMessage(inner) => Some(inner),
        _ => None,
    })
}

/// As messages about links, as replies of nftables, and as logged packets.
pub(crate) fn netlink(bytes: &[u8]) {
    for link in messages::<LinkMessage>(bytes) {
        assert!(![link.name(), link.link_kind()].iter().any(|text| text.ends_with('\0')));
    }
    for message in messages::<Message>(bytes) {
        walk(&message.attributes, 3);
        if let Some(logged) = Logged::new(&message) {
            assert!(logged.packet.len() < bytes.len());
        }
    }
}

fn walk(attributes: &Attributes, depth: u8) {
    for (kind, value) in
        (1..8).filter(|_| depth > 0).filter_map(|kind| Some((kind, attributes.get(kind)?)))
    {
        let again = Attributes::default().nested(kind, value.clone()).get(kind).unwrap();
        assert_eq!((again.to_number(), again.to_text()), (value.to_number(), value.to_text()));
        walk(&value, depth - 1);
    }
}

/// The ancillary data of a datagram.
pub(crate) fn ancillary(bytes: &[u8]) {
    let [mut read, mut written] = [ControlMessages::EMPTY; 2];
    read.len = bytes.len();
    read.bytes.iter_mut().zip(bytes).for_each(|(place, byte)| *place = *byte);
    read.iter().for_each(|(level, kind, data)| written.push(level, kind, data));
    assert!(written.iter().eq(read.iter()));
}

/// The IP packets that hipfw is given. What it sends on must hold the same HIP packet.
pub(crate) fn logged_packets(input: &mut Input<'_>) {
    let mut fragments = Fragments::default();
    let mut parse = |packet: Vec<u8>| {
        let logged = Logged { direction: Direction::Outward, packet, bridged: None };
        Datagram::parse(&logged, UDP_PORT, &mut fragments)
    };
    while !input.is_empty() {
        let Ok(Some(datagram)) = parse(input.chunk().into()) else { continue };
        let Ok(packet) = datagram.packet() else { continue };
        let again = parse(datagram.with(packet.bytes().into(), true).unwrap()).unwrap().unwrap();
        assert_eq!((again.addresses, again.ports), (datagram.addresses, datagram.ports));
        assert_eq!(again.packet().unwrap().bytes(), packet.bytes());
    }
}
