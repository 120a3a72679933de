//! The pinned HITs, the aliases and the last addresses, kept in step with the state file.

use std::path::PathBuf;

use anyhow::Result;
use hip_config::Config;
use hip_config::state::State;
use tracing::warn;

pub(crate) struct Store {
    path: Option<PathBuf>,
    state: State,
    /// What the file held when we last saw it.
    stored: State,
    /// Why the file lags behind.
    problem: Option<String>,
}

impl Store {
    pub(crate) fn new(config: &Config, state: State) -> Self {
        let path = State::has_file(config).then(|| State::path(config));
        Self { path, stored: state.clone(), state, problem: None }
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

    /// Takes in the user's edits too. After a failure, the next change, a reload or the exit tries again.
    pub(crate) fn sync(&mut self) {
        let outcome = self.path.iter().try_for_each(|path| self.state.sync(&mut self.stored, path));
        self.note(outcome);
    }

    pub(crate) fn retry(&mut self) {
        if self.problem.is_some() {
            self.sync();
        }
    }

    /// Finds out now whether a change that is yet to come can be written.
    pub(crate) fn check_writable(&mut self) {
        if self.problem.is_none() {
            self.note(self.path.as_deref().map_or(Ok(()), State::check_writable));
        }
    }

    fn note(&mut self, outcome: Result<()>) {
        let loss = "a restart forgets new pins, aliases and addresses";
        self.problem = outcome.err().map(|error| format!("{error:#}; {loss}"));
        self.problem.iter().for_each(|problem| warn!("{problem}"));
    }
}
