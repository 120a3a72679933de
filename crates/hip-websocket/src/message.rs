//! The packets in one binary message. Each has a header with the server's port and its own length.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use hip_wire::{Path, Transport, UdpPayload, placeholder};

pub const MAX_MESSAGE_LEN: usize = 64 * 1024;
/// Each takes a place in the control thread's queue, which all peers share.
pub(crate) const MAX_CONTROL_PACKETS: usize = 16;
pub(crate) const HEADER_LEN: usize = 4;
/// Stands for the server's own HIP port, whatever its number.
const OWN_PORT: u16 = 0;

/// A message that has arrived, and that holds whole packets alone.
pub struct Message {
    remote: IpAddr,
    pub bytes: Vec<u8>,
    pub(crate) control_packets: usize,
}

/// A place in a [`Message`]. It is apart from the bytes, so that they can be decrypted meanwhile.
pub struct Cursor {
    remote: IpAddr,
    at: usize,
}

impl Message {
    /// `remote` is the placeholder of the other end.
    pub fn parse(remote: IpAddr, bytes: Vec<u8>) -> Option<Self> {
        let (mut cursor, mut control_packets) = (Cursor { remote, at: 0 }, 0);
        while let Some((_, range)) = cursor.next(&bytes) {
            control_packets +=
                usize::from(UdpPayload::classify(&bytes[range]) == UdpPayload::Control);
        }
        (cursor.at > 0 && cursor.at == bytes.len() && control_packets <= MAX_CONTROL_PACKETS)
            .then_some(Self { remote, bytes, control_packets })
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { remote: self.remote, at: 0 }
    }

    /// The SPI of the first packet, if that is ESP from a server.
    pub(crate) fn spi_from_server(&self) -> Option<u32> {
        let (_, range) = self.cursor().next(&self.bytes)?;
        let packet = &self.bytes[range];
        let is_wanted =
            placeholder::is_server(self.remote) && UdpPayload::classify(packet) == UdpPayload::Esp;
        packet.first_chunk().filter(|_| is_wanted).copied().map(u32::from_be_bytes)
    }
}

impl Cursor {
    /// The next packet's path, and its place in the message's bytes.
    pub fn next(&mut self, bytes: &[u8]) -> Option<(Path, Range<usize>)> {
        let &[port_high, port_low, high, low] = bytes.get(self.at..)?.first_chunk()?;
        let start = self.at + HEADER_LEN;
        let range = start..start + usize::from(u16::from_be_bytes([high, low]));
        bytes.get(range.clone()).filter(|packet| !packet.is_empty())?;
        self.at = range.end;

        let port = Some(u16::from_be_bytes([port_high, port_low])).filter(|&it| it != OWN_PORT);
        let remote = SocketAddr::new(self.remote, placeholder::PORT);
        let mut path = Path::new(Transport::Udp, Some(placeholder::LOCAL), remote);
        if placeholder::is_server(self.remote) {
            path.remote.set_port(port.unwrap_or(placeholder::PORT));
        } else {
            path.relay_port = port;
        }
        Some((path, range))
    }
}

pub(crate) fn header(path: &Path, len: u16) -> [u8; HEADER_LEN] {
    let port = match placeholder::is_server(path.remote.ip()) {
        true => Some(path.remote.port()).filter(|&port| port != placeholder::PORT),
        false => path.relay_port,
    };
    (u32::from(port.unwrap_or(OWN_PORT)) << 16 | u32::from(len)).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A packet at the server's own port, and one at the relay port 10501.
    const BYTES: [u8; 11] = [0, 0, 0, 1, 0xaa, 0x29, 0x05, 0, 2, 0xbb, 0xcc];

    #[test]
    fn the_port_is_the_servers_in_both_directions() {
        let (server, client) = (placeholder::server(7), placeholder::client([192, 0, 2, 1], 7));
        for (remote, ports) in [
            (server, [(placeholder::PORT, None), (10501, None)]),
            (client, [(placeholder::PORT, None), (placeholder::PORT, Some(10501))]),
        ] {
            let message = Message::parse(remote.ip(), BYTES.into()).unwrap();
            let (mut cursor, mut written) = (message.cursor(), Vec::<u8>::new());
            for expected in ports {
                let (path, range) = cursor.next(&message.bytes).unwrap();
                assert_eq!((path.remote.port(), path.relay_port), expected);
                written.extend(header(&path, range.len() as u16).iter().chain(&BYTES[range]));
            }
            assert_eq!(written, BYTES);
        }
    }

    #[test]
    fn a_message_ends_with_a_packet_and_has_no_empty_one() {
        let parses = |bytes: &[u8]| Message::parse(placeholder::LOCAL, bytes.into()).is_some();
        let whole: Vec<_> = (0..=BYTES.len()).filter(|&len| parses(&BYTES[..len])).collect();
        assert_eq!(whole, [5, 11]);
        assert!(!parses(&[0; 4]));
        let control = [0, 0, 0, 5, 0, 0, 0, 0, 1];
        assert_eq!([16, 17].map(|count| parses(&control.repeat(count))), [true, false]);
    }
}
