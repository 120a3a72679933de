//! Keeping keys out of core files and out of swap.

use std::ops::Range;
use std::{fs, io};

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
    let flags = MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT;
    let lock = || mlockall(flags).inspect(|()| unlock_programs());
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

/// The pages of the program and its libraries hold no key. They are most of an idle daemon's resident
/// memory, and a small board may need the room. Without /proc they stay locked.
fn unlock_programs() {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    for range in String::from_utf8_lossy(&maps).lines().filter_map(read_only_file) {
        hip_syscalls::unlock_memory(range).ok();
    }
}

/// The addresses in a line of proc_pid_maps(5), if they map a file that is not written through them.
fn read_only_file(line: &str) -> Option<Range<usize>> {
    let mut fields = line.split(' ');
    let (addresses, permissions, inode) = (fields.next()?, fields.next()?, fields.nth(2)?);
    let (start, end) =
        addresses.split_once('-').filter(|_| !permissions.contains('w') && inode != "0")?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}
