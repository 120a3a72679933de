//! The file of the peers that have used post-quantum keys: a heading, and then one HIT on each line.
//!
//! It is apart from the state file, which a release without the KEM would write back without them.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hip_wire::Hit;

use crate::config::Config;
use crate::files;
use crate::state::State;

const HEADING: &str = "hipd post-quantum pins, version 1";
pub const MAX_PINS: usize = 65_536;
const MAX_FILE_LEN: u64 = 64 * MAX_PINS as u64;

pub struct PinFile(PathBuf);

impl PinFile {
    /// `None` for a host whose identity is only in memory.
    pub fn of(config: &Config) -> Option<Self> {
        State::has_file(config).then(|| Self(files::with_suffix(&config.identity, ".post-quantum")))
    }

    /// Empty if there is no file.
    pub fn read(&self) -> Result<Vec<Hit>> {
        let read = || match File::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            file => parse(&files::read_text(file?, MAX_FILE_LEN)?),
        };
        let path = self.0.display();
        read().with_context(|| {
            format!("cannot use {path}, which holds the post-quantum pins; mend it or move it away")
        })
    }

    pub fn write(&self, pins: impl Iterator<Item = Hit>) -> Result<()> {
        let lines: String = pins.map(|hit| format!("{hit}\n")).collect();
        files::replace(&self.0, format!("{HEADING}\n{lines}").as_bytes())
            .with_context(|| format!("cannot write {}", self.0.display()))
    }
}

pub fn parse(text: &str) -> Result<Vec<Hit>> {
    let mut lines = text.lines().map(str::trim);
    ensure!(lines.next().is_none_or(|first| first == HEADING), "line 1 is not {HEADING:?}");
    let mut pins = Vec::new();
    for (number, line) in (2..).zip(lines).filter(|(_, line)| !line.is_empty()) {
        pins.push(line.parse().ok().with_context(|| format!("line {number} is not a HIT"))?);
    }
    ensure!(pins.len() <= MAX_PINS, "it has more than {MAX_PINS} pins");
    Ok(pins)
}
