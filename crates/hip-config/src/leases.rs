//! The file in which a gateway keeps its leases across restarts.
//!
//! Each line has a HIT and the addresses that it holds from then on. A change appends a line, so
//! that a new client costs the same however many there are.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hip_wire::Hit;

use crate::config::Config;
use crate::{files, ordered};

const HEADING: &str = "hipd leases, version 1";
const MAX_FILE_LEN: u64 = 64 << 20;
/// So many outdated lines may stand beside twice the current ones.
const SPARE_LINES: usize = 64;

pub struct LeaseFile {
    path: PathBuf,
    leases: HashMap<Hit, Vec<IpAddr>>,
    /// How many leases the file lists. `None` if it must be written anew.
    lines: Option<usize>,
}

impl LeaseFile {
    /// Empty if there is no file.
    pub fn load(config: &Config) -> Result<Self> {
        let path = files::with_suffix(&config.identity, ".leases");
        let mut this = Self { path, leases: HashMap::new(), lines: None };
        let outcome = match File::open(&this.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => file.map_err(Into::into).and_then(|file| this.read(file)),
        };
        let path = this.path.display();
        outcome.with_context(|| {
            format!("cannot use {path}, which holds the leases; mend it or move it away")
        })?;
        Ok(this)
    }

    /// In the order of their HITs.
    pub fn leases(&self) -> impl Iterator<Item = (Hit, &[IpAddr])> {
        let mut all: Vec<_> =
            self.leases.iter().map(|(&holder, held)| (holder, &held[..])).collect();
        ordered::sort_by_key(&mut all, |&(holder, _)| holder);
        all.into_iter()
    }

    /// Returns once the change is on disk. After an error, the next change writes this one too.
    pub fn set(&mut self, holder: Hit, addresses: Vec<IpAddr>) -> Result<()> {
        let change = line(holder, &addresses);
        self.enter(holder, addresses);
        let lines = self.lines.take().filter(|&lines| lines < 2 * self.leases.len() + SPARE_LINES);
        let append = || {
            let mut file = OpenOptions::new().append(true).open(&self.path)?;
            file.write_all(change.as_bytes()).and_then(|()| file.sync_data())
        };
        self.lines = Some(match lines {
            Some(lines) if append().is_ok() => lines + 1,
            _ => {
                let all: String = self.leases().map(|(holder, held)| line(holder, held)).collect();
                files::replace(&self.path, format!("{HEADING}\n{all}").as_bytes())
                    .with_context(|| format!("cannot write {}", self.path.display()))?;
                self.leases.len()
            }
        });
        Ok(())
    }

    fn read(&mut self, file: File) -> Result<()> {
        let text = files::read_text(file, MAX_FILE_LEN)?;
        // A power cut may have left a part of the last line, whose client was never told.
        let mut lines = text[..text.rfind('\n').unwrap_or(0)].lines();
        ensure!(lines.next().is_none_or(|first| first == HEADING), "line 1 is not {HEADING:?}");
        for (number, line) in (2..).zip(lines).filter(|(_, line)| !line.trim().is_empty()) {
            let mut words = line.split_whitespace();
            let holder = words.next().and_then(|hit| hit.parse().ok());
            let lease = holder.zip(words.map(|address| address.parse().ok()).collect());
            let (holder, addresses) =
                lease.with_context(|| format!("line {number} is not a HIT with addresses"))?;
            self.enter(holder, addresses);
        }
        Ok(())
    }

    fn enter(&mut self, holder: Hit, addresses: Vec<IpAddr>) {
        match addresses.is_empty() {
            true => self.leases.remove(&holder),
            false => self.leases.insert(holder, addresses),
        };
    }
}

fn line(holder: Hit, addresses: &[IpAddr]) -> String {
    let addresses: String = addresses.iter().map(|address| format!(" {address}")).collect();
    format!("{holder}{addresses}\n")
}
