//! Giving up what a daemon needs only to start. The kernel keeps all of this for each thread, so it
//! must happen while there is only one.

mod account;
mod files;
mod links;
mod memory;
mod privileges;
mod sandbox;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use hip_config::Confine;
use hip_control::protocol::Confinement;
use nix::unistd::geteuid;
use rustix::thread::CapabilitySet;
use tracing::warn;

use self::account::Account;
pub use self::files::Needs;

/// What is in force.
pub struct Confined {
    pub status: Confinement,
    /// `None` without Landlock.
    granted: Option<sandbox::Granted>,
    /// What was out of reach even at the start. The daemon may never use it.
    denied: Vec<PathBuf>,
}

/// Call it before a key is read, while an error still leaves the host unchanged, and before any file is
/// made: a folder that exists is not given to the user.
pub fn prepare(settings: &Confine, needs: &Needs) -> Result<()> {
    prepare_account(settings, needs).map(drop)
}

fn prepare_account(settings: &Confine, needs: &Needs) -> Result<Option<Account>> {
    memory::forbid_dumps().context("cannot turn core dumps off")?;
    let account = Account::choose(settings)?;
    needs.make_folders(account.as_ref());
    Ok(account)
}

/// Keeps CAP_NET_ADMIN if the daemon `manages_network`, and access to the files that it `needs`.
pub fn enter(settings: &Confine, needs: &Needs, manages_network: bool) -> Result<Confined> {
    let account = prepare_account(settings, needs)?;
    let for_lock = memory::lock();
    let mut wanted = for_lock.unwrap_or(CapabilitySet::empty());
    wanted.set(CapabilitySet::NET_ADMIN, manages_network);
    wanted.set(CapabilitySet::NET_BIND_SERVICE, needs.binds_low_ports);
    let capabilities =
        privileges::reduce(account.as_ref(), needs, wanted).context("cannot give up privileges")?;
    // A change of user resets this.
    memory::forbid_dumps().context("cannot turn core dumps off")?;
    if geteuid().is_root() && settings.user.is_none() {
        warn!(
            "the daemon stays root: leaving it takes CAP_SETUID, CAP_SETGID, CAP_DAC_OVERRIDE and a user id to become"
        );
    }
    if let (Some(name), Some((path, verb))) = (&settings.user, needs.first_fatal_denial()) {
        bail!("as the user {name}: cannot {verb} {}; change its owner or mode", path.display());
    }
    let granted = settings.landlock.then(|| sandbox::restrict(needs, manages_network)).transpose();
    let granted =
        granted.context("cannot set up Landlock; `landlock = false` does without")?.flatten();
    let status = Confinement {
        uid: geteuid().as_raw(),
        capabilities,
        landlock: granted.is_some(),
        memory_locked: for_lock.is_some(),
    };
    Ok(Confined { status, granted, denied: needs.denied().map(|(path, _)| path).collect() })
}

impl Confined {
    /// Fails if a reload needs paths outside those that were granted at the start.
    pub fn check(&self, needs: &Needs) -> Result<()> {
        self.granted.iter().try_for_each(|granted| granted.check(needs))?;
        match needs.denied().find(|(path, _)| !self.denied.contains(path)) {
            Some((path, verb)) => bail!(
                "the daemon, as user {}, cannot {verb} {}; change its owner or mode, or restart it",
                self.status.uid,
                path.display()
            ),
            None => Ok(()),
        }
    }
}
