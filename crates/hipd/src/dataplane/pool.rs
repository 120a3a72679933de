//! The data plane's threads, as each of them sees the others.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use hip_tunnel::Handoff;
use nix::sys::eventfd::{EfdFlags, EventFd};

/// Each may hold 64 KiB.
const MAX_HANDOFFS: usize = 256;

/// For each thread, its queue of hand-offs and the eventfd that wakes it.
#[derive(Clone)]
pub(super) struct WorkerPool(Arc<[(SyncSender<Handoff>, EventFd)]>);

impl WorkerPool {
    pub(super) fn new(threads: usize) -> nix::Result<(Self, Vec<Receiver<Handoff>>)> {
        let (mut members, mut receivers) = (Vec::new(), Vec::new());
        for _ in 0..threads {
            let (sender, receiver) = mpsc::sync_channel(MAX_HANDOFFS);
            members.push((
                sender,
                EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?,
            ));
            receivers.push(receiver);
        }
        Ok((Self(members.into()), receivers))
    }

    pub(super) fn waker(&self, thread: usize) -> &EventFd {
        &self.0[thread].1
    }

    pub(super) fn wake(&self, thread: usize) -> bool {
        self.waker(thread).write(1).is_ok()
    }

    /// Returns whether there was room.
    pub(super) fn hand_off(&self, thread: usize, handoff: Handoff) -> bool {
        self.0[thread].0.try_send(handoff).is_ok() && self.wake(thread)
    }
}
