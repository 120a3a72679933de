//! A copy of the keys that say what must not leave in clear. `hipd block` falls back on it, so that a
//! typing error in the config and a reboot do not open the routed networks.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ipnet::IpNet;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Table, value};

use super::{Config, read_text, section};
use crate::files;

impl Config {
    /// Writes the copy beside the identity if it differs, and removes it if nothing is blocked.
    pub fn store_blocked(&self) -> Result<()> {
        let (path, text) = (path_beside(&self.identity), self.blocked_keys());
        let outcome = match (text, fs::read_to_string(&path)) {
            (Some(text), Ok(stored)) if text == stored => Ok(()),
            (Some(text), _) => files::replace(&path, text.as_bytes()),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            (None, _) => fs::remove_file(&path),
        };
        outcome.with_context(|| format!("cannot write {}", path.display()))
    }

    /// The copy that belongs to a config file which may have mistakes.
    pub fn load_blocked(config_path: &Path) -> Result<Self> {
        let text = read_text(config_path).unwrap_or_default();
        let named = section::top_value(&text, "identity");
        let identity = named.and_then(|named| section::file_path(&named, config_path).ok());
        Self::load(&path_beside(&identity.unwrap_or(Self::default().identity)))
    }

    fn blocked_keys(&self) -> Option<String> {
        let list = |all: &[IpNet]| value(all.iter().map(IpNet::to_string).collect::<Array>());
        let mut document = DocumentMut::new();
        if let Some(range) = self.aliases {
            document["aliases"] = value(range.to_string());
        }
        let mut peers = ArrayOfTables::new();
        for peer in self.peers.iter().filter(|peer| !peer.routes.is_empty()) {
            let hit = value(peer.hit?.to_string());
            let keys = [("name", value(&peer.name)), ("hit", hit), ("routes", list(&peer.routes))];
            peers.push(Table::from_iter(keys));
        }
        if document.is_empty() && peers.is_empty() {
            return None;
        }
        document["interface"] = value(self.interface.as_ref()?);
        document["peer"] = peers.into();
        Some(format!(
            "# hipd writes this file, and `hipd block` reads it if the config has an error.\n{document}"
        ))
    }
}

fn path_beside(identity: &Path) -> PathBuf {
    let mut path = identity.as_os_str().to_owned();
    path.push(".blocked");
    path.into()
}
