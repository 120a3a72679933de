//! What hipd has learned or chosen and must not forget: pinned HITs, IPv4 aliases, and the
//! addresses to which peers have moved.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hip_wire::Hit;
use serde::{Deserialize, Serialize};

use crate::config::{AliasRange, Config, Peer, transport_name};
use crate::{files, ordered};

const VERSION: u32 = 1;
const MAX_FILE_LEN: u64 = 64 << 20;
/// Pins outlive their peers, so that commenting a peer out does not let its name take another key.
const MAX_UNUSED_PINS: usize = 4096;
const MAX_ADDRESSES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    version: u32,
    /// By DNS name.
    pins: BTreeMap<String, Ipv6Addr>,
    aliases: BTreeMap<Ipv4Addr, Ipv6Addr>,
    /// By HIT.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    addresses: BTreeMap<Ipv6Addr, LastAddress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct LastAddress {
    address: SocketAddr,
    /// The peer's [`configured_place`] at the time.
    configured: String,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl State {
    pub fn path(config: &Config) -> PathBuf {
        files::with_suffix(&config.identity, ".state")
    }

    /// A host whose identity is only in memory keeps its state there too.
    pub fn has_file(config: &Config) -> bool {
        !config.identity.as_os_str().is_empty()
    }

    /// Empty if there is no file. Only a config with pins or aliases cannot do without a damaged one.
    pub fn load(config: &Config) -> Result<Self> {
        if !Self::has_file(config) {
            return Ok(Self::default());
        }
        let is_needed =
            config.aliases.is_some() || config.peers.iter().any(|peer| peer.dns.is_some());
        let state = Self::read(&Self::path(config));
        if is_needed { state } else { Ok(state.unwrap_or_default()) }
    }

    /// Fails if a change could not be written.
    pub fn check_writable(path: &Path) -> Result<()> {
        files::check_replaceable(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn read(path: &Path) -> Result<Self> {
        let read = || match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            // A bind mount needs a file to exist before there is anything to keep in it.
            Ok(file) if file.metadata()?.len() == 0 => Ok(Self::default()),
            file => Self::parse(&files::read_text(file?, MAX_FILE_LEN)?),
        };
        read().with_context(|| {
            format!(
                "cannot use {}, which holds pinned HITs and aliases; mend it or move it away",
                path.display()
            )
        })
    }

    pub fn parse(text: &str) -> Result<Self> {
        // Another version may have other types for the rest.
        let Versioned { version } = serde_json::from_slice(text.as_bytes())?;
        ensure!(version == VERSION, "its version is {version}, and this program reads {VERSION}");
        let state = serde_json::from_slice::<Self>(text.as_bytes())?;
        for &address in state.pins.values().chain(state.aliases.values()) {
            Hit::try_from(address).with_context(|| format!("{address} is not a HIT"))?;
        }
        Ok(state)
    }

    /// Merges what others have changed in the file since it held `stored`, and writes what we have.
    ///
    /// A damaged file stays as it is. The file holds no secret.
    pub fn sync(&mut self, stored: &mut Self, path: &Path) -> Result<()> {
        let file = Self::read(path)?;
        if file != *stored {
            self.pins = merge(&stored.pins, &self.pins, &file.pins);
            self.aliases = merge(&stored.aliases, &self.aliases, &file.aliases);
            *stored = file;
        }
        self.version = stored.version;
        if self != stored {
            self.version = VERSION;
            let write = || -> io::Result<()> {
                let text = serde_json::to_string_pretty(self)? + "\n";
                files::replace(path, text.as_bytes())
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
            stored.clone_from(self);
        }
        Ok(())
    }

    /// A HIT that the config gives for a pinned name replaces the pin, so that the old key stays out.
    /// A last address goes with its peer, and when the user gives that peer other addresses.
    pub fn follow_config(&mut self, peers: &[Peer]) {
        let relied_on =
            ordered::distinct(peers.iter().filter(|peer| peer.hit.is_none()).map(|peer| &peer.dns));
        for peer in peers.iter().filter(|peer| relied_on.binary_search(&&peer.dns).is_err()) {
            if let (Some(hit), Some(pin)) =
                (peer.hit, peer.dns.as_ref().and_then(|dns| self.pins.get_mut(dns)))
            {
                *pin = hit.into();
            }
        }
        let old = std::mem::take(&mut self.addresses);
        let current = peers.iter().filter_map(|peer| {
            let (&hit, last) = old.get_key_value(&self.hit_of(peer)?.into())?;
            (Some(&last.configured) == configured_place(peer).as_ref()).then(|| (hit, last.clone()))
        });
        self.addresses = ordered::tree(current);
    }

    pub fn last_address(&self, hit: Hit) -> Option<SocketAddr> {
        self.addresses.get(&hit.into()).map(|last| last.address)
    }

    pub fn set_last_address(&mut self, hit: Hit, peer: &Peer, address: Option<SocketAddr>) {
        self.addresses.remove(&hit.into());
        if let Some((address, configured)) = address.zip(configured_place(peer))
            && self.addresses.len() < MAX_ADDRESSES
        {
            self.addresses.insert(hit.into(), LastAddress { address, configured });
        }
    }

    /// The HIT in the config, or else the pinned one.
    pub fn hit_of(&self, peer: &Peer) -> Option<Hit> {
        peer.hit.or_else(|| Hit::try_from(*self.pins.get(peer.dns.as_ref()?)?).ok())
    }

    pub fn pin(&mut self, dns: &str, hit: Hit, names_in_use: &HashSet<&str>) {
        if self.pins.len() >= names_in_use.len() + MAX_UNUSED_PINS {
            let used = self.pins.iter().filter(|(name, _)| names_in_use.contains(name.as_str()));
            self.pins = ordered::tree(used.map(|(name, &hit)| (name.clone(), hit)));
        }
        self.pins.insert(dns.into(), hit.into());
    }

    pub fn aliases(&self, range: AliasRange) -> HashMap<Hit, Ipv4Addr> {
        let inside =
            self.aliases.iter().filter(|(alias, _)| range.for_peers().contains(&alias.to_bits()));
        inside.map(|(&alias, hit)| (Hit::from_octets(hit.octets()), alias)).collect()
    }

    /// Gives each of `peers` an alias while there are any. A former peer's is taken last.
    ///
    /// The search starts at a place that follows from the HIT, so most aliases stay the same even if the file is lost.
    pub fn assign_aliases(&mut self, range: AliasRange, peers: &[Hit]) {
        let (known, all) = (self.aliases(range), range.for_peers());
        let is_free = |&alias: &u32| !self.aliases.contains_key(&alias.into());
        let mut free: Vec<u32> = all.clone().filter(is_free).collect();
        let wanted = ordered::distinct(peers.iter().map(|&hit| Ipv6Addr::from(hit)));
        let mut abandoned: Vec<Ipv4Addr> = self
            .aliases
            .iter()
            .filter(|(alias, hit)| {
                all.contains(&alias.to_bits()) && wanted.binary_search(hit).is_err()
            })
            .map(|(&alias, _)| alias)
            .collect();
        for &hit in peers.iter().filter(|hit| !known.contains_key(hit)) {
            let offset = Ipv6Addr::from(hit).to_bits() as u32 % (all.end() - all.start() + 1);
            let next = free.partition_point(|&alias| alias < all.start() + offset);
            let next = next.checked_rem(free.len()).map(|at| free.remove(at).into());
            let Some(alias) = next.or_else(|| abandoned.pop()) else {
                return;
            };
            self.aliases.insert(alias, hit.into());
        }
    }
}

/// Where the config has us dial a peer, as text.
///
/// `None` for a peer that comes to us or is found through a server. Such hosts roam, and their
/// addresses are not worth a write.
pub fn configured_place(peer: &Peer) -> Option<String> {
    let places = peer.addresses.iter().map(ToString::to_string).chain(peer.dns.clone());
    let places: String = places.map(|place| format!(" {place}")).collect();
    let is_dialled = !places.is_empty() || (peer.persistent && peer.via.is_empty());
    is_dialled.then(|| format!("{}{places}", transport_name(peer.transport)))
}

/// `theirs`, with our changes to `base` wherever they have made none.
fn merge<K: Ord + Clone>(
    base: &BTreeMap<K, Ipv6Addr>,
    ours: &BTreeMap<K, Ipv6Addr>,
    theirs: &BTreeMap<K, Ipv6Addr>,
) -> BTreeMap<K, Ipv6Addr> {
    let changes = ours
        .iter()
        .filter(|&(key, hit)| base.get(key) != Some(hit) && theirs.get(key) == base.get(key));
    let mut merged = theirs.clone();
    merged.extend(changes.map(|(key, &hit)| (key.clone(), hit)));
    merged
}
