//! Changes to a packet that leave its lengths, its order and its checksum right.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use hip_testkit::sim::Datagram;
use hip_wire::codec::packet::{self, Builder, PacketType};
use hip_wire::codec::param::{
    Candidate, Locator, LocatorSet, LocatorValue, MappedAddress, ParamType, Parameter,
};
use hip_wire::{CandidateKind, Hit, Transport, UDP_PORT};

use super::world::World;
use crate::input::Input;

/// All that we know, and an unknown critical and an unknown optional one.
static TYPES: LazyLock<Vec<ParamType>> = LazyLock::new(|| {
    let known = (0..=u16::MAX).map(ParamType).filter(|kind| kind.name().is_some());
    [ParamType(5001), ParamType(5002)].into_iter().chain(known).collect()
});

pub(super) enum Edit {
    /// Of the parameter with this index, counting round.
    Contents(usize, Change),
    Remove(usize),
    Repeat(usize),
    /// In place of any of its type.
    Put(ParamType, Vec<u8>),
    Kind(PacketType),
    Sender(Hit),
    Receiver(Hit),
    /// Of the first eight, which may break the packet.
    HeaderByte(usize, u8),
    Source(IpAddr, Option<u16>),
    Destination(IpAddr, Option<u16>),
    /// The next HIT, or an address so much further on. Repeated, it makes a crowd.
    Stranger {
        hit: bool,
        address: u32,
    },
}

/// Offsets count round.
pub(super) enum Change {
    Write(usize, Vec<u8>),
    /// From the end, where a number has its low byte.
    Add(usize, u8),
    Resize(usize),
}

impl Edit {
    pub(super) fn pick(world: &World, input: &mut Input<'_>) -> Option<Self> {
        let port =
            |input: &mut Input<'_>| input.pick(&[None, Some(UDP_PORT), Some(10501), Some(7)]);
        let bytes = |input: &mut Input<'_>| {
            let len = input.pick(&[1, 2, 4, 3, 0, 8, 12, 16, 20, 48]);
            input.take(len).to_vec()
        };
        Some(match input.below(21) {
            0..3 => Self::Contents(input.below(16), Change::Write(input.below(64), bytes(input))),
            3 | 4 => Self::Contents(input.below(16), Change::Add(input.below(16), input.byte())),
            5 => Self::Contents(input.below(16), Change::Resize(usize::from(input.word()) % 2048)),
            6 => Self::Contents(
                input.below(16),
                Change::Write(4 * input.below(16), pick_spi(world, input).to_be_bytes().into()),
            ),
            7 => Self::Remove(input.below(16)),
            8 => Self::Repeat(input.below(16)),
            9 | 10 => Self::Put(input.pick(&TYPES), bytes(input)),
            11 | 12 => {
                let donor = world.pick_packet(input)?;
                let tlv = donor.packet()?.tlvs().take(1 + input.below(16)).last()?;
                Self::Put(tlv.kind(), tlv.contents().into())
            }
            13 => Self::put(ParamType::LOCATOR_SET, &pick_locators(world, input)),
            // Several parameters have this form.
            14 => Self::put(
                input.pick(&TYPES),
                &MappedAddress(SocketAddr::new(
                    world.pick_address(input),
                    port(input).unwrap_or(0),
                )),
            ),
            15 => Self::Kind(PacketType(input.pick(&[1, 2, 3, 4, 16, 17, 18, 19]))),
            16 => {
                let hit = world.hits.get(input.below(5)).copied().unwrap_or(Hit::NULL);
                if input.flag() { Self::Sender(hit) } else { Self::Receiver(hit) }
            }
            17 => Self::HeaderByte(input.below(8), input.byte()),
            18 => Self::Source(world.pick_address(input), port(input)),
            19 => Self::Stranger { hit: input.flag(), address: input.pick(&[0, 1, 256]) },
            _ => Self::Destination(world.pick_address(input), port(input)),
        })
    }

    fn put<'a>(kind: ParamType, parameter: &impl Parameter<'a>) -> Self {
        let mut contents = Vec::new();
        parameter.write(&mut contents);
        Self::Put(kind, contents)
    }

    pub(super) fn apply(&self, datagram: &mut Datagram) {
        let is_udp = datagram.transport == Transport::Udp;
        let readdress = |end: &mut SocketAddr, ip: IpAddr, port: Option<u16>| {
            if ip.is_ipv4() == end.is_ipv4() {
                *end = SocketAddr::new(ip, port.filter(|_| is_udp).unwrap_or(end.port()));
            }
        };
        match *self {
            Self::Source(ip, port) => readdress(&mut datagram.source, ip, port),
            Self::Destination(ip, port) => readdress(&mut datagram.destination, ip, port),
            Self::Stranger { address: step, .. } => {
                datagram.source.set_ip(match datagram.source.ip() {
                    IpAddr::V4(v4) => IpAddr::V4(v4.to_bits().wrapping_add(step).into()),
                    IpAddr::V6(v6) => {
                        IpAddr::V6(v6.to_bits().wrapping_add(u128::from(step) << 64).into())
                    }
                })
            }
            _ => {}
        }
        if let Some(packet) = self.rebuild(datagram) {
            replace_packet(datagram, packet);
        }
    }

    fn rebuild(&self, datagram: &Datagram) -> Option<Vec<u8>> {
        let packet = datagram.packet()?;
        let (mut kind, mut sender, mut receiver) =
            (packet.kind(), packet.sender(), packet.receiver());
        let mut tlvs: Vec<_> =
            packet.tlvs().map(|tlv| (tlv.kind(), tlv.contents().to_vec())).collect();
        let count = tlvs.len();
        match self {
            Self::Contents(index, change) => change.apply(&mut tlvs[index.checked_rem(count)?].1),
            Self::Remove(index) => _ = tlvs.remove(index.checked_rem(count)?),
            Self::Repeat(index) => tlvs.push(tlvs[index.checked_rem(count)?].clone()),
            Self::Put(kind, contents) => {
                tlvs.retain(|(other, _)| other != kind);
                tlvs.push((*kind, contents.clone()));
            }
            Self::Kind(other) => kind = *other,
            Self::Sender(hit) => sender = *hit,
            Self::Receiver(hit) => receiver = *hit,
            Self::Stranger { hit, .. } => {
                sender = Hit::from_octets(
                    (u128::from_be_bytes(sender.octets()) + u128::from(*hit)).to_be_bytes(),
                )
            }
            Self::HeaderByte(..) | Self::Source(..) | Self::Destination(..) => {}
        }
        let mut builder = Builder::new(kind, sender, receiver);
        tlvs.iter().for_each(|(kind, contents)| _ = builder.push_raw(*kind, contents));
        let mut bytes = builder.finish().ok()?;
        if let Self::HeaderByte(at, byte) = *self {
            bytes[at] = byte;
        }
        Some(bytes)
    }
}

impl Change {
    fn apply(&self, contents: &mut Vec<u8>) {
        let len = contents.len();
        match self {
            Self::Resize(len) => contents.resize(*len, 0),
            _ if len == 0 => {}
            Self::Write(at, bytes) => {
                contents[at % len..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new)
            }
            Self::Add(back, step) => {
                let byte = &mut contents[len - 1 - back % len];
                *byte = byte.wrapping_add(*step);
            }
        }
    }
}

/// Frames a packet for the datagram's transport.
pub(super) fn replace_packet(datagram: &mut Datagram, mut packet: Vec<u8>) {
    if datagram.transport == Transport::Udp {
        *datagram = datagram.with_packet(&packet);
    } else {
        let checksum = packet::checksum(datagram.source.ip(), datagram.destination.ip(), &packet);
        packet[4..6].copy_from_slice(&checksum.to_be_bytes());
        datagram.payload = packet;
    }
}

/// One that is in use, if any is.
fn pick_spi(world: &World, input: &mut Input<'_>) -> u32 {
    let in_use = world.pairs().filter_map(|(host, peer)| world.sim.status(host, peer));
    in_use.take(input.below(8)).last().map_or(0, |status| status.inbound_spi)
}

fn pick_locators(world: &World, input: &mut Input<'_>) -> LocatorSet<'static> {
    let spi = pick_spi(world, input);
    let mut locators = Vec::new();
    for _ in 0..input.below(4) {
        let (mut ip, form, priority) = (world.pick_address(input), input.below(8), input.byte());
        let (preferred, lifetime) = (input.flag(), input.pick(&[u32::MAX, 0, 1, 60]));
        let traffic_type = input.pick(&[0, 0, 1, 2]);
        for _ in 0..input.pick(&[1, 1, 1, 20]) {
            let (address, kind) = (SocketAddr::new(ip, UDP_PORT), CandidateKind(form as u8 % 4));
            let value = match form {
                0 | 1 => LocatorValue::Esp(spi, ip),
                2 => LocatorValue::Address(ip),
                3 => LocatorValue::Other(9, &[0; 4]),
                _ => LocatorValue::Transport(
                    spi,
                    Candidate { address, kind, priority: u32::from_be_bytes([priority; 4]) },
                ),
            };
            locators.push(Locator { traffic_type, preferred, lifetime, value });
            if let IpAddr::V4(v4) = &mut ip {
                *v4 = (v4.to_bits() + 256).into();
            }
        }
    }
    LocatorSet(locators)
}
