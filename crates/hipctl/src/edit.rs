//! One change to the peers of the config file, applied by the running daemon.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use hip_control::client::NotRunning;
use hip_control::config::Editor;
use hip_control::identity;
use hip_control::protocol::{Host, Reloaded, Request};
use hip_wire::Hit;

use crate::context::Context;

pub(crate) struct Edit {
    pub(crate) editor: Editor,
    path: PathBuf,
    daemon: Option<Host>,
}

impl Edit {
    pub(crate) fn open(context: &Context, path: &Path) -> Result<Self> {
        let daemon = match context.ask::<Host>(&Request::Host) {
            Err(error) if error.is::<NotRunning>() => None,
            host => Some(host?),
        };
        Ok(Self { editor: Editor::open(path)?, path: path.into(), daemon })
    }

    pub(crate) fn own_hit(&self) -> Option<Hit> {
        let stored = identity::load(&self.editor.config().identity).ok();
        stored.map(|identity| identity.hit()).or_else(|| self.daemon.as_ref()?.hit.parse().ok())
    }

    /// Saves it. Gives whether the daemon has applied it, and if not, a sentence on why.
    pub(crate) fn apply(self, context: &Context) -> Result<(bool, String)> {
        if let Some(own) = self.own_hit() {
            self.editor.config().check_own_hit(own)?;
        }
        self.editor.save()?;
        Ok(match &self.daemon {
            None => (false, " hipd is not running; it will read this when it starts.".into()),
            Some(host) if host.config.canonicalize().ok() != self.path.canonicalize().ok() => {
                (false, format!(" The running hipd reads {} instead.", host.config.display()))
            }
            Some(_) => {
                let _: Reloaded = context.ask(&Request::Reload).with_context(|| {
                    format!("{} is changed, but not applied", self.path.display())
                })?;
                (true, String::new())
            }
        })
    }
}
