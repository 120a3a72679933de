use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Lets a tokio task wait for a descriptor that tokio has no type for, such as a timer.
#[derive(Debug)]
pub struct Readable(AsyncFd<OwnedFd>);

impl Readable {
    /// Watches a duplicate of `source`, which must be non-blocking.
    pub fn new(source: impl AsFd) -> io::Result<Self> {
        let duplicate = source.as_fd().try_clone_to_owned()?;
        // SAFETY: the descriptor is owned, and this type never hands it out to be closed or replaced.
        Ok(Self(unsafe { AsyncFd::register_with_interest(duplicate, Interest::READABLE) }?))
    }

    /// Calls `read` whenever the source is readable, until it gives anything but `WouldBlock`.
    pub async fn read_with<T>(&self, mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.0.async_io(Interest::READABLE | Interest::ERROR, |_| read()).await
    }
}
