//! A network's files, in a folder beside the identity. The membership is written last, and marks the
//! others as complete.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hip_config::policy;
use hip_wire::Hit;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::message::Refusal;
use super::serde_hit;

/// A mark and a version. The fields follow in postcard, so any change to them needs the next version.
const RECORD_START: &[u8] = b"HIP-NET\x01";

pub(super) const MEMBERSHIP: &str = "membership";
pub(super) const DIRECTORY: &str = "directory";
/// A directory whose successor could not be stored.
pub(super) const OUTDATED: &str = "outdated";
pub(super) const KEY: &str = "pem";
pub(super) const LEDGER: &str = "ledger";
pub(super) const PRESENCE: &str = "presence";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Membership {
    #[serde(with = "serde_hit")]
    pub(super) signer: Hit,
    /// A host that is in several of our networks has its name from the one that we joined first.
    pub(super) order: u64,
    pub(super) ended: Option<Refusal>,
}

/// Those of one network. A host whose identity is only in memory has none.
#[derive(Clone)]
pub(super) struct Files(Option<PathBuf>);

impl Files {
    pub(super) fn new(folder: Option<&Path>, network: &str) -> Self {
        Self(folder.map(|folder| folder.join(network)))
    }

    pub(super) fn path(&self, kind: &str) -> Option<PathBuf> {
        self.0.as_ref().map(|stem| stem.with_extension(kind))
    }

    pub(super) fn read(&self, kind: &str) -> Result<Vec<u8>> {
        let path = self.path(kind).context("this host keeps no files")?;
        std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub(super) fn write(&self, kind: &str, bytes: &[u8]) -> Result<()> {
        self.path(kind).map_or(Ok(()), |path| policy::store(&path, bytes))
    }

    pub(super) fn read_record<T: DeserializeOwned>(&self, kind: &str) -> Result<T> {
        let bytes = self.read(kind)?;
        let fields = bytes.strip_prefix(RECORD_START);
        let fields =
            fields.with_context(|| format!("its {kind} is damaged, or from a later version"))?;
        postcard::from_bytes(fields).with_context(|| format!("its {kind} is damaged"))
    }

    pub(super) fn write_record(&self, kind: &str, value: &impl Serialize) -> Result<()> {
        self.write(kind, &postcard::to_extend(value, RECORD_START.to_vec())?)
    }

    pub(super) fn exists(&self, kind: &str) -> bool {
        self.path(kind).is_some_and(|path| path.exists())
    }

    /// It works on a full disk.
    pub(super) fn rename(&self, from: &str, to: &str) -> std::io::Result<()> {
        self.path(from).zip(self.path(to)).map_or(Ok(()), |(from, to)| std::fs::rename(from, to))
    }

    pub(super) fn remove(&self, kind: &str) -> Result<()> {
        let Some(path) = self.path(kind) else { return Ok(()) };
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}

/// The networks that have a membership in `folder`.
pub(super) fn stored_networks(folder: &Path) -> Result<Vec<String>> {
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    let name = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        Some(name.strip_suffix(MEMBERSHIP)?.strip_suffix('.')?.to_owned())
    };
    Ok(entries.flatten().filter_map(name).collect())
}
