//! The few of netlink-packet-route's messages that we use. Its own enum would link in all the others.

use netlink_packet_core::{
    DecodeError, Emitable, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable, Parseable,
};
use netlink_packet_route::address::AddressMessage;
use netlink_packet_route::route::RouteMessage;
use netlink_packet_route::rule::RuleMessage;

#[derive(Clone)]
pub(super) enum Message {
    NewAddress(AddressMessage),
    DelAddress(AddressMessage),
    GetAddress(AddressMessage),
    NewRoute(RouteMessage),
    DelRoute(RouteMessage),
    GetRoute(RouteMessage),
    NewRule(RuleMessage),
    DelRule(RuleMessage),
    GetRule(RuleMessage),
}

impl Message {
    fn parts(&self) -> (u16, &dyn Emitable) {
        match self {
            Self::NewAddress(body) => (libc::RTM_NEWADDR, body),
            Self::DelAddress(body) => (libc::RTM_DELADDR, body),
            Self::GetAddress(body) => (libc::RTM_GETADDR, body),
            Self::NewRoute(body) => (libc::RTM_NEWROUTE, body),
            Self::DelRoute(body) => (libc::RTM_DELROUTE, body),
            Self::GetRoute(body) => (libc::RTM_GETROUTE, body),
            Self::NewRule(body) => (libc::RTM_NEWRULE, body),
            Self::DelRule(body) => (libc::RTM_DELRULE, body),
            Self::GetRule(body) => (libc::RTM_GETRULE, body),
        }
    }
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        self.parts().0
    }

    fn buffer_len(&self) -> usize {
        self.parts().1.buffer_len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        self.parts().1.emit(buffer);
    }
}

impl NetlinkDeserializable for Message {
    type Error = DecodeError;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        match header.message_type {
            libc::RTM_NEWADDR => AddressMessage::parse(payload).map(Self::NewAddress),
            libc::RTM_NEWROUTE => RouteMessage::parse(payload).map(Self::NewRoute),
            libc::RTM_NEWRULE => RuleMessage::parse(payload).map(Self::NewRule),
            _ => Err("no request of ours has this answer".into()),
        }
    }
}
