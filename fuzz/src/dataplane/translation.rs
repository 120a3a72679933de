//! IPv4 aliases. No packet, in either direction, may come out with the addresses of other hosts.

use std::net::SocketAddr;

use hip_esp::{Error, beet};
use hip_tunnel::alias::Aliases;
use hip_tunnel::offload::Frame;
use hip_tunnel::{AliasTable, Egress, Output, SocketMatch, VIRTIO_HEADER_LEN};
use hip_wire::{Instant, Transmit};

use super::offload::segments;
use super::{OWN, PEER};
use crate::input::Input;

const OWN_ALIAS: [u8; 4] = [198, 19, 0, 1];
const PEER_ALIAS: [u8; 4] = [198, 19, 0, 2];

pub(super) fn run(input: &mut Input<'_>) {
    let table = AliasTable { own: OWN_ALIAS.into(), peers: [(PEER, PEER_ALIAS.into())].into() };
    let mut aliases = Aliases::new(OWN.into(), table);
    while !input.is_empty() {
        match input.flag() {
            true => send(&mut aliases, input.chunk()),
            false => receive(&mut aliases, input.byte(), input.chunk()),
        }
    }
}

fn send(aliases: &mut Aliases, frame: &[u8]) {
    let Some(frame) = Frame::parse(frame) else { return };
    for translated in
        aliases.translate_sent(Instant::ZERO, frame).and_then(Result::ok).unwrap_or_default()
    {
        let sent = beet::strip(&translated[VIRTIO_HEADER_LEN..], OWN).unwrap();
        assert_eq!((sent.peer, aliases.destination(frame.packet)), (PEER, Some(PEER)));
        segments(&translated, false);
    }
}

fn receive(aliases: &mut Aliases, next_header: u8, payload: &[u8]) {
    let header = beet::header(PEER, OWN, next_header, payload.len() as u16, 0);
    assert!(aliases.deliver(
        Instant::ZERO,
        &[&[0; VIRTIO_HEADER_LEN], &header, payload],
        &mut Stack
    ));
}

/// An IP stack that checks each packet. An application listens on each odd port, by IPv4.
struct Stack;

impl Output for Stack {
    fn deliver(&mut self, parts: &[&[u8]]) -> bool {
        let packet = parts[1..].concat();
        if packet[0] >> 4 == 6 {
            assert_eq!(packet[8..40], [PEER.octets(), OWN.octets()].concat());
        } else {
            assert_eq!(packet[12..20], [PEER_ALIAS, OWN_ALIAS].concat());
            assert_eq!(usize::from(u16::from_be_bytes([packet[2], packet[3]])), packet.len());
        }
        true
    }

    fn find_socket(&mut self, _: u8, local: SocketAddr, _: SocketAddr) -> SocketMatch {
        if local.is_ipv4() && local.port() % 2 == 1 {
            SocketMatch::Listening
        } else {
            SocketMatch::None
        }
    }

    fn send_control(&mut self, _: Transmit, _: u32) {
        panic!("translation sends nothing");
    }

    fn send_esp(
        &mut self,
        _: Egress,
        _: u8,
        _: usize,
        _: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        panic!("translation sends nothing");
    }
}
