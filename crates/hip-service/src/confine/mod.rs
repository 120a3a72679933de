//! Giving up what a daemon needs only to start. The kernel keeps all of this for each thread, so it
//! must happen while there is only one.

mod files;
mod privileges;

use anyhow::{Context, Result, ensure};
use hip_control::config::Confine;
use hip_control::protocol::Confinement;
use nix::unistd::{User, geteuid};

pub use self::files::Needs;

/// What is in force.
pub struct Confined {
    pub status: Confinement,
    /// `None` without Landlock.
    granted: Option<files::Granted>,
}

/// For while an error can still leave the host as it was, and before any file is made: a folder that
/// exists is not given to the user.
pub fn prepare(settings: &Confine, needs: &Needs) -> Result<Option<User>> {
    let user = find_user(settings)?;
    needs.make_folders(user.as_ref());
    Ok(user)
}

fn find_user(settings: &Confine) -> Result<Option<User>> {
    let Some(name) = &settings.user else { return Ok(None) };
    let user =
        name.parse().map_or_else(|_| User::from_name(name), |id: u32| User::from_uid(id.into()));
    let user = user.ok().flatten().with_context(|| {
        format!(
            "there is no user {name}; make one with `useradd --system {name}`, or change `user`"
        )
    })?;
    ensure!(
        geteuid().is_root() || geteuid() == user.uid,
        "only root can become the user {name}; use sudo, or remove `user`"
    );
    Ok(Some(user))
}

/// Keeps CAP_NET_ADMIN if the daemon `manages_network`, and access to the files that it `needs`.
pub fn enter(settings: &Confine, needs: &Needs, manages_network: bool) -> Result<Confined> {
    let user = prepare(settings, needs)?;
    let capabilities = privileges::reduce(user.as_ref(), needs, manages_network)
        .context("cannot give up privileges")?;
    if let Some(user) = &user {
        needs.check_access().with_context(|| format!("as the user {}", user.name))?;
    }
    let granted = settings.landlock.then(|| files::restrict(needs, manages_network)).transpose();
    let granted =
        granted.context("cannot set up Landlock; `landlock = false` does without")?.flatten();
    let status = Confinement { uid: geteuid().as_raw(), capabilities, landlock: granted.is_some() };
    Ok(Confined { status, granted })
}

impl Confined {
    /// For a reload, whose new paths may lie outside what was granted at the start.
    pub fn check(&self, needs: &Needs) -> Result<()> {
        self.granted.as_ref().map_or(Ok(()), |granted| granted.check(needs))
    }
}
