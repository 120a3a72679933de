//! Keeping keys out of core files and out of swap.

use std::io;

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

/// This also keeps other processes of the same user from reading our memory.
pub(super) fn forbid_dumps() -> io::Result<()> {
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Locks each page from its first use, so that resident memory does not grow. Gives the capabilities
/// that must be kept for that, or `None` if nothing is locked.
///
/// Under any finite limit an allocation could fail later, so the lock is taken only where none applies.
pub(super) fn lock() -> Option<CapabilitySet> {
    let lock = || mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT);
    let limit = getrlimit(Resource::Memlock);
    let unlimited = Rlimit { current: None, maximum: None };
    if limit.current.is_none() || setrlimit(Resource::Memlock, unlimited).is_ok() {
        return lock().ok().map(|()| CapabilitySet::empty());
    }
    // Root of a user namespace has CAP_IPC_LOCK too, where it lifts no limit. With a limit of zero,
    // only the real one succeeds.
    setrlimit(Resource::Memlock, Rlimit { current: Some(0), ..limit }).ok()?;
    let locked = lock();
    setrlimit(Resource::Memlock, limit).ok();
    locked.ok().map(|()| CapabilitySet::IPC_LOCK)
}
