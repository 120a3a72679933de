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

/// What has become of a saved change.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) applied: bool,
    /// A sentence that says why the daemon has not applied it.
    pub(crate) note: String,
    pub(crate) warnings: Vec<String>,
}

impl Outcome {
    /// To follow the sentence that says what was done.
    pub(crate) fn remarks(&self) -> String {
        let warnings = self.warnings.iter().map(|text| format!("\nWarning: {text}."));
        self.note.clone() + &warnings.collect::<String>()
    }
}

impl Edit {
    pub(crate) fn open(context: &Context, path: &Path) -> Result<Self> {
        let daemon = match context.ask::<Host>(&Request::Host) {
            Err(error) if error.is::<NotRunning>() => None,
            host => Some(host?),
        };
        Ok(Self {
            editor: Editor::open_as(path, context.user_files(path))?,
            path: path.into(),
            daemon,
        })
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

    /// Saves the file, and has the daemon read it.
    pub(crate) fn apply(self, context: &Context) -> Result<Outcome> {
        for own in self.own_hits() {
            self.editor.config().check_own_hit(own)?;
        }
        self.editor.save()?;
        let needs_v1 =
            self.editor.config().peers.iter().any(|peer| peer.hit.is_some_and(Hit::is_v1));
        let note = match &self.daemon {
            None => " hipd is not running; it will read this when it starts.".into(),
            Some(host) if host.config.canonicalize().ok() != self.path.canonicalize().ok() => {
                format!(" The running hipd reads {} instead.", host.config.display())
            }
            Some(host) if needs_v1 && host.hit_v1.is_none() => {
                " Restart hipd, which was started without `identity_v1`.".into()
            }
            Some(_) => {
                let Reloaded { warnings, .. } =
                    context.ask(&Request::Reload).with_context(|| {
                        format!("{} is changed, but not applied", self.path.display())
                    })?;
                return Ok(Outcome { applied: true, warnings, ..Outcome::default() });
            }
        };
        Ok(Outcome { note, ..Outcome::default() })
    }
}
