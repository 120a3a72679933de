//! The pinned HITs and the aliases, kept in step with the state file.

use std::path::PathBuf;

use hip_config::Config;
use hip_config::state::State;
use tracing::warn;

pub(crate) struct Store {
    path: PathBuf,
    state: State,
    /// What the file held when we last saw it.
    stored: State,
    /// Why the file lags behind.
    problem: Option<String>,
}

impl Store {
    pub(crate) fn new(config: &Config, state: State) -> Self {
        Self { path: State::path(config), stored: state.clone(), state, problem: None }
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.problem.clone()
    }

    /// Writes the file if `change` has changed anything.
    pub(crate) fn update(&mut self, change: impl FnOnce(&mut State)) {
        let before = self.state.clone();
        change(&mut self.state);
        if self.state != before {
            self.sync();
        }
    }

    /// Takes in the user's edits too. After a failure, the next change or reload tries again.
    pub(crate) fn sync(&mut self) {
        let error = self.state.sync(&mut self.stored, &self.path).err();
        self.problem =
            error.map(|error| format!("{error:#}; a restart forgets new pins and aliases"));
        self.problem.iter().for_each(|problem| warn!("{problem}"));
    }
}
