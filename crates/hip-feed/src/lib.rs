//! Fetches the subscriber list and keeps it up to date. Each source has a thread, so that a slow
//! source does not delay the others.
//!
//! This crate's Rust API serves hipd and hipfw alone, and is not stable.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only our own programs use it")]

mod expiry;
#[cfg(feature = "https")]
mod tls;
#[cfg(feature = "http")]
mod web;

use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hip_config::policy::{self, List};
use hip_config::text::Printable;
use hip_config::{Feed, ListSource};
use hip_control::metrics::{Samples, metric, sample};
use hip_control::protocol::{Metric, PolicyStatus, SourceStatus};
use tokio::sync::watch;
use tracing::{info, warn};

pub use self::expiry::ListClock;
use self::expiry::{VERSION_1_LIFETIME, Version1Start};

/// Unknown hosts can trigger at most one fetch in this time.
const MIN_REQUEST_INTERVAL: Duration = Duration::from_secs(5);

/// In seconds. A timer notices neither a suspend nor a change of the date, so expiry is also polled.
const EXPIRY_CHECK_INTERVAL: u64 = 10;

/// Its threads end when it is dropped.
pub struct ListFeed {
    shared: Arc<Shared>,
    state: watch::Receiver<State>,
    triggers: Vec<mpsc::SyncSender<()>>,
    requested_at: Option<Instant>,
    expiry_check_at: Instant,
    /// The last expiry warning that was logged.
    logged: Option<String>,
}

struct Shared {
    settings: Feed,
    state: watch::Sender<State>,
    /// Held while a new list is stored, so that an older one cannot overwrite it in the cache.
    update_lock: Mutex<()>,
}

struct State {
    list: Arc<List>,
    clock: ListClock,
    version_1: Version1Start,
    /// Why the start of version 1's lifetime is not stored.
    version_1_problem: Option<String>,
    /// For each source: when it was last asked, and what went wrong.
    checks: Vec<Option<(Instant, Option<String>)>>,
    /// The serial number of the list in the cache.
    cached: u64,
    cache_problem: Option<String>,
}

impl ListFeed {
    /// Returns with the newest list of the cache, the files and the feed that it replaces.
    pub fn start(settings: &Feed, earlier: Option<&Self>) -> Result<Self> {
        settings.sources.iter().try_for_each(ensure_supported)?;
        let earlier = earlier.filter(|earlier| earlier.shared.settings.signer == settings.signer);
        let (mut list, mut cache_problem) = (earlier.map(Self::list).unwrap_or_default(), None);
        let mut cached = 0;
        match open(&settings.cache).and_then(|file| List::read(file, settings.signer, 0)) {
            Ok(Some((stored, _))) => {
                cached = stored.serial;
                if cached > list.serial {
                    list = stored.into();
                }
            }
            // An empty one is a bind mount that has not been written yet.
            Err(error) if settings.cache.metadata().is_ok_and(|cache| cache.len() > 0) => {
                let problem =
                    format!("the cache {} is not used: {error:#}", settings.cache.display());
                warn!("{problem}");
                cache_problem = Some(problem);
            }
            _ => {}
        }
        if cached < list.serial {
            cache_problem
                .get_or_insert("the cache is behind; a restart would take an older list".into());
        }
        let checks = vec![None; settings.sources.len()];
        let (clock, version_1) = {
            let before = earlier.map(|earlier| earlier.state.borrow());
            let same = before.as_ref().filter(|before| before.list.serial == list.serial);
            (
                same.map_or_else(|| ListClock::starting_at(&list), |same| same.clock),
                Version1Start::load(&settings.cache, before.as_ref().map(|old| &old.version_1)),
            )
        };
        let mut state = State {
            list,
            clock,
            version_1,
            version_1_problem: None,
            checks,
            cached,
            cache_problem,
        };
        state.bound_version_1();
        let (sender, state) = watch::channel(state);
        let shared = Arc::new(Shared {
            settings: settings.clone(),
            state: sender,
            update_lock: Mutex::new(()),
        });

        let mut triggers = Vec::new();
        for (index, source) in settings.sources.iter().enumerate() {
            let (trigger, triggered) = mpsc::sync_channel(1);
            match source {
                ListSource::File(_) => shared.check(index),
                ListSource::Web(_) => trigger.send(())?,
            }
            triggers.push(trigger);
            let shared = shared.clone();
            let keep_checking = move || {
                while triggered.recv_timeout(shared.settings.refresh)
                    != Err(RecvTimeoutError::Disconnected)
                {
                    shared.check(index);
                }
            };
            let thread = std::thread::Builder::new().name(format!("hip-list-{index}"));
            thread.spawn(keep_checking).context("cannot start a thread")?;
        }
        Ok(Self {
            shared,
            state,
            triggers,
            requested_at: None,
            expiry_check_at: Instant::now(),
            logged: None,
        })
    }

    pub fn list(&self) -> Arc<List> {
        self.state.borrow().list.clone()
    }

    /// Gives the date against which to check [`Self::list`].
    pub fn clock(&self) -> ListClock {
        self.state.borrow().clock
    }

    /// Returns after each check of a source, and when the list ends. Even with no new list, entries
    /// may have expired.
    pub async fn refreshed(&mut self) {
        loop {
            // We hold the sender too, so only the time can run out.
            let changed =
                tokio::time::timeout_at(self.expiry_check_at.into(), self.state.changed());
            let is_checked = changed.await.is_ok();
            if self.check_expiry() || is_checked {
                return;
            }
        }
    }

    /// Returns whether the expiry warning has changed.
    fn check_expiry(&mut self) -> bool {
        self.shared.state.send_if_modified(|state| {
            state.bound_version_1();
            false
        });
        let (list, date) = (self.list(), self.clock().date());
        let left = list.expires.map(|end| end.saturating_sub(date)).filter(|&left| left > 0);
        let wait = left.unwrap_or(EXPIRY_CHECK_INTERVAL).min(EXPIRY_CHECK_INTERVAL);
        self.expiry_check_at = Instant::now() + Duration::from_secs(wait);
        let warning = expiry::warning(&list, date);
        let is_new = warning != self.logged;
        warning.iter().filter(|_| is_new).for_each(|warning| warn!("{warning}"));
        self.logged = warning;
        is_new
    }

    /// Checks all sources now. Call it when an unknown host connects, since it may have just subscribed.
    pub fn request_refresh(&mut self) {
        if self.requested_at.is_none_or(|at| at.elapsed() >= MIN_REQUEST_INTERVAL) {
            self.requested_at = Some(Instant::now());
            self.triggers.iter().for_each(|trigger| _ = trigger.try_send(()));
        }
    }

    pub fn status(&self) -> PolicyStatus {
        let (settings, state) = (&self.shared.settings, self.state.borrow());
        let list = Some(&state.list).filter(|list| list.serial != 0);
        let sources =
            settings.sources.iter().zip(&state.checks).map(|(source, check)| SourceStatus {
                source: source.to_string(),
                checked_seconds_ago: check.as_ref().map(|(at, _)| at.elapsed().as_secs()),
                error: check.as_ref().and_then(|(_, error)| error.clone()),
            });
        PolicyStatus {
            signer: settings.signer.to_string(),
            serial: list.map(|list| list.serial),
            signed_at: list.map(|list| policy::format_date(list.signed_at)),
            expires: state.list.expires.map(policy::format_date),
            subscribers: state.list.len(),
            sources: sources.collect(),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let state = self.state.borrow();
        let clock = (state.list.serial != 0 && expiry::is_clock_unset(&state.list)).then(|| {
            "the clock is behind the list's date, so the list and its subscriptions expire late"
                .into()
        });
        let end = expiry::warning(&state.list, state.clock.date());
        let all = [end, state.cache_problem.clone(), state.version_1_problem.clone(), clock];
        all.into_iter().flatten().collect()
    }

    pub fn metrics<'a>(&self, daemon: &str) -> [Metric<Samples<'a>>; 5] {
        let status = self.status();
        let failing = status.sources.iter().filter(|source| source.error.is_some()).count();
        let (list, date) = (self.list(), self.clock().date());
        let unbounded = if list.version == 1 { VERSION_1_LIFETIME } else { 0 };
        [
            (
                "seconds_left",
                "The time until the list admits nobody.",
                list.expires.map_or(unbounded, |end| end.saturating_sub(date)),
            ),
            (
                "expiring",
                "Whether the list is due to be replaced, or has expired.",
                expiry::is_ending(&list, date).into(),
            ),
            ("serial", "The serial number of the list in force.", status.serial.unwrap_or(0)),
            ("subscribers", "Its entries.", status.subscribers as u64),
            (
                "failing_sources",
                "Sources whose last answer was refused or missing.",
                failing as u64,
            ),
        ]
        .map(|(name, help, value)| {
            metric(&format!("{daemon}_policy_{name}"), help, [sample([], value)])
        })
    }
}

impl State {
    fn bound_version_1(&mut self) {
        if self.list.version != 1 {
            self.version_1_problem = None;
            return;
        }
        let end = self.version_1.end_of(&self.list);
        if self.list.expires != end {
            Arc::make_mut(&mut self.list).expires = end;
        }
        let describe = |error| format!("{error:#}; a restart would put off the list's end");
        self.version_1_problem = self.version_1.store().err().map(describe);
    }
}

impl Shared {
    fn check(&self, index: usize) {
        let source = &self.settings.sources[index];
        let error =
            self.fetch(source).err().map(|error| Printable(&format!("{error:#}")).to_string());
        self.state.send_modify(|state| {
            let before = state.checks[index].replace((Instant::now(), error.clone()));
            if let Some(error) =
                error.filter(|new| before.and_then(|(_, old)| old).as_ref() != Some(new))
            {
                warn!("no list is taken from {source}: {error}");
            }
        });
    }

    fn fetch(&self, source: &ListSource) -> Result<()> {
        let Feed { signer, cache, .. } = &self.settings;
        // While the cache is behind, the current list is fetched again so that it can be stored.
        let serial = || {
            let state = self.state.borrow();
            state.list.serial - u64::from(state.cached < state.list.serial)
        };
        let newer = match source {
            ListSource::File(path) => List::read(open(path)?, *signer, serial()),
            #[cfg(feature = "http")]
            ListSource::Web(url) => {
                List::read(web::get(url, self.settings.token.as_ref())?, *signer, serial())
            }
            #[cfg(not(feature = "http"))]
            ListSource::Web(_) => return ensure_supported(source),
        };
        let _guard = self.update_lock.lock();
        let is_wanted = |(list, _): &(List, _)| list.serial > serial() && !self.state.is_closed();
        let Some((list, bytes)) = newer?.filter(is_wanted) else { return Ok(()) };
        let stored = policy::store(cache, &bytes);
        let problem =
            stored.err().map(|error| format!("{error:#}; a restart would take an older list"));
        self.state.send_modify(|state| {
            if list.serial > state.list.serial {
                info!(
                    serial = list.serial,
                    subscribers = list.len(),
                    "took the list from {source}"
                );
                state.clock = ListClock::starting_at(&list);
            }
            match &problem {
                None => state.cached = list.serial,
                Some(text) if problem != state.cache_problem => warn!("{text}"),
                Some(_) => {}
            }
            (state.list, state.cache_problem) = (list.into(), problem);
            state.bound_version_1();
        });
        Ok(())
    }
}

fn ensure_supported(source: &ListSource) -> Result<()> {
    let (feature, is_built) = match source {
        ListSource::File(_) => return Ok(()),
        ListSource::Web(url) if url.starts_with("https") => ("https", cfg!(feature = "https")),
        ListSource::Web(_) => ("http", cfg!(feature = "http")),
    };
    ensure!(is_built, "the source {source} needs a build with the cargo feature `{feature}`");
    Ok(())
}

/// Opening a pipe would wait for ever.
fn open(path: &Path) -> Result<File> {
    ensure!(path.metadata()?.is_file(), "it is not a file");
    Ok(File::open(path)?)
}
