//! The account to which a daemon switches when root starts it.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use hip_config::Confine;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, posix_spawn};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Gid, Group, Uid, User, getegid, geteuid};
use rustix::thread::{self, CapabilitySet};

/// Neither useradd nor systemd hands these out, and a container with 65,536 ids has them.
const SPARE_IDS: RangeInclusive<u32> = 65_520..=65_531;
const SERVICE_USER: &str = "hipd";
pub(super) const STATE_FOLDER: &str = "/var/lib/hipd";

pub(super) struct Account {
    pub(super) uid: Uid,
    pub(super) gid: Gid,
    /// Whether the config names it, so that the operator has seen to its access to files.
    pub(super) is_named: bool,
}

impl Account {
    /// `None` if the daemon keeps its user.
    pub(super) fn choose(settings: &Confine) -> Result<Option<Self>> {
        match &settings.user {
            Some(name) => Self::named(name).map(Some),
            None => Ok(Self::default_for_root()),
        }
    }

    /// Whether a daemon without `user` may have made a file of this owner.
    pub(super) fn is_former_owner(uid: u32) -> bool {
        uid == 0 || SPARE_IDS.contains(&uid)
    }

    fn named(name: &str) -> Result<Self> {
        let user = name
            .parse()
            .map_or_else(|_| User::from_name(name), |id: u32| User::from_uid(id.into()));
        let user = user.ok().flatten().with_context(|| {
            format!(
                "there is no user {name}; make one with `useradd --system {name}`, or change `user`"
            )
        })?;
        ensure!(
            geteuid().is_root() || geteuid() == user.uid,
            "only root can become the user {name}; use sudo, or remove `user`"
        );
        Ok(Self { uid: user.uid, gid: user.gid, is_named: true })
    }

    /// Never a shared account such as `nobody`, whose other programs could signal and command us.
    fn default_for_root() -> Option<Self> {
        // Without the last, root's own files could be out of reach afterwards.
        let needed = CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::DAC_OVERRIDE;
        if !geteuid().is_root() || !thread::capabilities(None).ok()?.effective.contains(needed) {
            return None;
        }
        let (uid, gid) = service_ids().or_else(spare_ids)?;
        // A group other than root's was chosen so that its members can use the control socket.
        let gid = Some(getegid()).filter(|gid| gid.as_raw() != 0).unwrap_or(gid);
        Some(Self { uid, gid, is_named: false })
    }
}

/// Only once the service has run. systemd gives it the files in its folder only if it must also give
/// it the folder, so an identity that root made first would stay out of its reach.
fn service_ids() -> Option<(Uid, Gid)> {
    let owner = std::fs::metadata(STATE_FOLDER).ok()?.uid();
    if Account::is_former_owner(owner) {
        return None;
    }
    let user = User::from_name(SERVICE_USER).ok()??;
    (user.uid.as_raw() == owner).then_some((user.uid, user.gid))
}

/// An id that no account and no group has.
fn spare_ids() -> Option<(Uid, Gid)> {
    let is_taken = |id: u32| {
        getent("passwd", id).unwrap_or_else(|_| matches!(User::from_uid(id.into()), Ok(Some(_))))
            || getent("group", id)
                .unwrap_or_else(|_| matches!(Group::from_gid(id.into()), Ok(Some(_))))
    };
    SPARE_IDS.into_iter().find(|&id| !is_taken(id)).map(|id| (id.into(), id.into()))
}

/// Whether the database has the id. Asking the name service in this process would keep its modules
/// resident, which is 700 KiB with systemd's. `std::process::Command` would add 20 KB of code.
fn getent(database: &str, id: u32) -> io::Result<bool> {
    let arguments =
        [CString::new("getent")?, CString::new(database)?, CString::new(id.to_string())?];
    let mut environment = Vec::new();
    for (name, value) in std::env::vars_os() {
        environment.push(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?);
    }
    let (null, mut actions) =
        (File::options().write(true).open("/dev/null")?, PosixSpawnFileActions::init()?);
    actions.add_dup2(null.as_raw_fd(), libc::STDOUT_FILENO)?;
    actions.add_dup2(null.as_raw_fd(), libc::STDERR_FILENO)?;
    let attributes = PosixSpawnAttr::init()?;
    let child = posix_spawn("/usr/bin/getent", &actions, &attributes, &arguments, &environment)?;
    Ok(waitpid(child, None)? == WaitStatus::Exited(child, 0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn getent_tells_a_taken_id_from_a_free_one() {
        assert!(super::getent("passwd", 0).unwrap());
        assert!(!super::getent("group", 2_000_000_123).unwrap());
    }
}
