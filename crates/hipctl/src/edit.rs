//! One change to the peers of the config file, applied by the running daemon.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use hip_config::Editor;
use hip_config::identity;
use hip_control::client::NotRunning;
use hip_control::protocol::{Host, Reloaded, Request};
use hip_wire::Hit;

use crate::context::Context;

pub(crate) struct Edit {
    editor: Editor,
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

    pub(crate) fn editor(&mut self) -> &mut Editor {
        &mut self.editor
    }

    pub(crate) fn own_hits(&self) -> Vec<Hit> {
        let config = self.editor.config();
        let stored = identity::load(&config.identity).ok().map(|identity| identity.hit());
        let v1 = config.identity_v1.as_ref().and_then(|path| identity::v1::load(path).ok());
        let running = self.daemon.iter().flat_map(|host| [Some(&host.hit), host.hit_v1.as_ref()]);
        let running = running.filter_map(|hit| hit?.parse().ok()).filter(|_| stored.is_none());
        stored.into_iter().chain(v1.map(|identity| identity.hit())).chain(running).collect()
    }

    /// Saves the file. Returns whether the daemon has applied it, and if not, a sentence that says why.
    pub(crate) fn apply(self, context: &Context) -> Result<(bool, String)> {
        for own in self.own_hits() {
            self.editor.config().check_own_hit(own)?;
        }
        self.editor.save()?;
        let needs_v1 =
            self.editor.config().peers.iter().any(|peer| peer.hit.is_some_and(Hit::is_v1));
        Ok(match &self.daemon {
            None => (false, " hipd is not running; it will read this when it starts.".into()),
            Some(host) if host.config.canonicalize().ok() != self.path.canonicalize().ok() => {
                (false, format!(" The running hipd reads {} instead.", host.config.display()))
            }
            Some(host) if needs_v1 && host.hit_v1.is_none() => {
                (false, " Restart hipd, which was started without `identity_v1`.".into())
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
