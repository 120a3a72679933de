//! Hearing of changes to links, addresses, routes and rules.

use std::io;

use hip_sys::Readable;
use libc::{
    RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_IFADDR,
    RTNLGRP_IPV6_ROUTE, RTNLGRP_IPV6_RULE, RTNLGRP_LINK,
};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;

const GROUPS: [u32; 7] = [
    RTNLGRP_LINK,
    RTNLGRP_IPV4_IFADDR,
    RTNLGRP_IPV6_IFADDR,
    RTNLGRP_IPV4_ROUTE,
    RTNLGRP_IPV6_ROUTE,
    RTNLGRP_IPV4_RULE,
    RTNLGRP_IPV6_RULE,
];
const MESSAGES_PER_TURN: usize = 1024;

pub(crate) struct Monitor {
    socket: Socket,
    readable: Readable,
}

impl Monitor {
    pub(crate) fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        socket.set_non_blocking(true)?;
        GROUPS.into_iter().try_for_each(|group| socket.add_membership(group))?;
        Ok(Self { readable: Readable::new(&socket)?, socket })
    }

    /// Returns when anything has changed. We read the whole state afterwards, so the messages'
    /// contents do not matter, and neither does it that the kernel dropped some.
    pub(crate) async fn changed(&self) {
        let discard = || self.socket.recv(&mut &mut [0; 1][..], 0);
        self.readable.read_with(discard).await.ok();
        (0..MESSAGES_PER_TURN)
            .find(|_| discard().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
    }
}
