//! IPv4 aliases. No packet, in either direction, may come out with the addresses of other hosts.

use std::io::IoSlice;

use hip_esp::beet;

use super::alias::{AliasTable, Aliases};
use super::cutting::{concat, segments};
use super::offload::VIRTIO_HEADER_LEN;
use super::{OWN, PEER};
use crate::input::Input;
use crate::kernel::socket_table::SocketTable;

const OWN_ALIAS: [u8; 4] = [198, 19, 0, 1];
const PEER_ALIAS: [u8; 4] = [198, 19, 0, 2];

pub(super) fn run(input: &mut Input<'_>) {
    let table = AliasTable { own: OWN_ALIAS.into(), peers: [(PEER, PEER_ALIAS.into())].into() };
    let mut aliases = Aliases::new(OWN.into(), table, Some(SocketTable));
    while !input.is_empty() {
        match input.flag() {
            true => send(&mut aliases, input.chunk()),
            false => receive(&mut aliases, input.byte(), input.chunk()),
        }
    }
}

fn send(aliases: &mut Aliases, frame: &[u8]) {
    for translated in aliases.translate_sent(frame).and_then(Result::ok).unwrap_or_default() {
        let sent = beet::strip(&translated[VIRTIO_HEADER_LEN..], OWN).unwrap();
        assert_eq!((sent.peer, aliases.destination(frame)), (PEER, Some(PEER)));
        segments(&translated, false);
    }
}

fn receive(aliases: &mut Aliases, next_header: u8, payload: &[u8]) {
    let header = beet::header(PEER, OWN, next_header, payload.len() as u16, 0);
    let check = |parts: &[IoSlice<'_>]| {
        let packet = &concat(parts)[VIRTIO_HEADER_LEN..];
        if packet[0] >> 4 == 6 {
            assert_eq!(packet[8..40], header[8..]);
        } else {
            assert_eq!(packet[12..20], [PEER_ALIAS, OWN_ALIAS].concat());
            assert_eq!(usize::from(u16::from_be_bytes([packet[2], packet[3]])), packet.len());
        }
        Ok(())
    };
    aliases
        .deliver(&[&[0; VIRTIO_HEADER_LEN], &header[..], payload].map(IoSlice::new), check)
        .unwrap();
}
