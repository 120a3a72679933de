//! A copy of the keys that say what must not leave in clear. `hipd block` falls back on it, so that a
//! typing error in the config and a reboot do not open the routed networks.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Config, read_text, section};
use crate::files::{self, with_suffix};

const SUFFIX: &str = ".blocked";
const HEADING: &str =
    "# hipd writes this file, and `hipd block` reads it if the config has an error.";

impl Config {
    /// Writes the copy beside the identity if it differs, and removes it if nothing is blocked.
    pub fn store_blocked(&self) -> Result<()> {
        let (path, text) = (with_suffix(&self.identity, SUFFIX), self.blocked_keys());
        let outcome = match (text, fs::read_to_string(&path)) {
            (Some(text), Ok(stored)) if text == stored => Ok(()),
            (Some(text), _) => files::replace(&path, text.as_bytes()),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            (None, _) => fs::remove_file(&path),
        };
        outcome.with_context(|| format!("cannot write {}", path.display()))
    }

    /// The copy that belongs to a config file which may have mistakes. Without one, it has only the identity.
    pub fn load_blocked(config_path: &Path) -> Self {
        let text = read_text(config_path).unwrap_or_default();
        let named = section::top_value(&text, "identity");
        let identity = named.and_then(|named| section::file_path(&named, config_path).ok());
        let identity = identity.unwrap_or(Self::default().identity);
        let copy = Self::load(&with_suffix(&identity, SUFFIX)).unwrap_or_default();
        Self { identity, ..copy }
    }

    /// The parser has let no character into these values that TOML would have to escape. Writing them
    /// with toml_edit would add its whole formatter to hipd.
    fn blocked_keys(&self) -> Option<String> {
        let mut keys =
            self.aliases.map_or(String::new(), |range| format!("aliases = \"{range}\"\n"));
        for peer in self.peers.iter().filter(|peer| !peer.routes.is_empty()) {
            let routes: Vec<_> = peer.routes.iter().map(|route| format!("\"{route}\"")).collect();
            let (name, hit, routes) = (&peer.name, peer.hit?, routes.join(", "));
            keys +=
                &format!("\n[[peer]]\nname = \"{name}\"\nhit = \"{hit}\"\nroutes = [{routes}]\n");
        }
        let interface = self.interface.as_ref().filter(|_| !keys.is_empty())?;
        Some(format!("{HEADING}\ninterface = \"{interface}\"\n{keys}"))
    }
}
