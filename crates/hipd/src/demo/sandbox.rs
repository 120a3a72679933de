//! Namespaces that have no name, so that the kernel removes them however the demo ends.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{getegid, geteuid};

/// Leaves the machine's network, and returns a folder that only this process tree can see.
///
/// Must be called before any thread starts.
pub(super) fn enter() -> Result<PathBuf> {
    let private = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET;
    if unshare(private).is_err() {
        let (user, group) = (geteuid(), getegid());
        let become_root = || -> Result<()> {
            unshare(private | CloneFlags::CLONE_NEWUSER)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
            Ok(fs::write("/proc/self/gid_map", format!("0 {group} 1"))?)
        };
        become_root().context("this system gives this user no namespaces")?;
    }
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)
        .and_then(|()| mount(Some("tmpfs"), "/tmp", Some("tmpfs"), MsFlags::empty(), none))
        .context("cannot mount a private /tmp")?;
    Ok("/tmp".into())
}

/// A network namespace.
pub(super) struct Namespace(File);

impl Namespace {
    pub(super) fn new() -> Result<Self> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            Ok(Self(File::open("/proc/thread-self/ns/net")?))
        })
    }

    /// Moves the calling thread in, and with it the sockets and children that it makes.
    pub(super) fn join(&self) -> Result<()> {
        Ok(setns(&self.0, CloneFlags::CLONE_NEWNET)?)
    }

    pub(super) fn run<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| self.join().and_then(|()| job()))
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn on_own_thread<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let mut outcome = Err(anyhow!("a thread of the demo failed"));
    // Boxed, so that the program has one copy of the code that starts a thread.
    let job: Box<dyn FnOnce() + Send> = Box::new(|| outcome = job());
    std::thread::scope(|scope| scope.spawn(job).join()).ok();
    outcome
}
