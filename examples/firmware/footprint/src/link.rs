//! Stands in for a network stack's UDP socket. Each direction is a file of qemu's host, which one
//! board appends to and the other reads. A datagram is its length and then its bytes.

use core::net::SocketAddr;

use hip_wire::{Role, UDP_PORT};
use semihosting::fs::File;
use semihosting::io::{Read, Write};

pub struct Link {
    pub remote: SocketAddr,
    incoming: File,
    outgoing: File,
}

impl Link {
    pub fn open(role: Role) -> Self {
        let (incoming, outgoing, remote) = match role {
            Role::Initiator => (c"to-alice", c"to-bob", [192, 0, 2, 2]),
            Role::Responder => (c"to-bob", c"to-alice", [192, 0, 2, 1]),
        };
        Self {
            remote: (remote, UDP_PORT).into(),
            incoming: File::open(incoming).unwrap(),
            outgoing: File::create(outgoing).unwrap(),
        }
    }

    pub fn send(&mut self, datagram: &[u8]) {
        self.outgoing.write_all(&(datagram.len() as u16).to_be_bytes()).unwrap();
        self.outgoing.write_all(datagram).unwrap();
    }

    /// Returns at once if no datagram has begun to arrive.
    pub fn receive<'a>(&mut self, buffer: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let mut len = [0; 2];
        if self.incoming.read(&mut len[..1]).unwrap() == 0 {
            return None;
        }
        self.fill(&mut len[1..]);
        let datagram = &mut buffer[..u16::from_be_bytes(len).into()];
        self.fill(datagram);
        Some(datagram)
    }

    fn fill(&mut self, mut rest: &mut [u8]) {
        while !rest.is_empty() {
            let len = self.incoming.read(rest).unwrap();
            rest = &mut rest[len..];
            crate::check_timeout();
        }
    }
}

/// Whether the other board has failed.
pub fn is_cut() -> bool {
    File::open(c"failed").is_ok()
}
