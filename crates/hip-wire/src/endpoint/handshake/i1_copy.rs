//! The copy that follows an I1, long before its timeout.
//!
//! Under a flood, a Responder answers a stranger only when it asks again. One that has answered the
//! I1 discards the copy (RFC 7401 §5.3.1).

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use crate::endpoint::config::RECOVERS_QUICKLY;
use crate::{Instant, Path, placeholder};

/// On a local network the R1 has come by then, and a queue that dropped the I1 has had time to drain.
const DELAY: Duration = Duration::from_millis(20);

/// For the I1s on one path. The default sends no copies.
#[derive(Default)]
pub(super) struct I1Copy {
    is_wanted: bool,
    pending: Option<Box<(Instant, Vec<u8>)>>,
}

impl I1Copy {
    /// One of the peer's `servers` would count the copy against its limits on what it forwards.
    pub(super) fn new(path: Option<&Path>, servers: &[SocketAddr]) -> Self {
        let is_direct = |path: &Path| {
            let remote = path.remote.ip();
            !placeholder::is_any(remote) && servers.iter().all(|server| server.ip() != remote)
        };
        Self { is_wanted: RECOVERS_QUICKLY && path.is_some_and(is_direct), pending: None }
    }

    /// For an I1 that has just gone out.
    pub(super) fn schedule(&mut self, now: Instant, i1: Vec<u8>) {
        if RECOVERS_QUICKLY && self.is_wanted {
            self.pending = Some(Box::new((now + DELAY, i1)));
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.pending.as_ref().filter(|_| RECOVERS_QUICKLY).map(|pending| pending.0)
    }

    pub(super) fn take_due(&mut self, now: Instant) -> Option<Vec<u8>> {
        self.deadline().filter(|&at| at <= now)?;
        self.pending.take().map(|pending| pending.1)
    }
}
