//! Changing the peers in a config file, and nothing else in it.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use hip_wire::{Hit, Keepalive, Service, Transport};
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, RawString, Table, Value};

use super::{Address, Config, keepalive_name, read_text, transport_name, unknown_peer};
use crate::files;

/// The keys of a peer to write. `None` leaves a key as it is, and `Some(None)` removes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PeerChange {
    pub name: Option<String>,
    pub hit: Option<Hit>,
    pub addresses: Option<Vec<Address>>,
    pub persistent: Option<bool>,
    pub keepalive: Option<Keepalive>,
    pub transport: Option<Transport>,
    pub register: Option<Option<Service>>,
    pub via: Option<Vec<String>>,
    pub dns: Option<Option<String>>,
}

/// One edit. Other editors of the same folder wait until this one is dropped.
pub struct Editor {
    /// With links followed, so that a link stays one.
    target: PathBuf,
    /// With LF line ends, whatever the file has.
    text: String,
    uses_crlf: bool,
    config: Config,
    _lock: File,
}

impl Editor {
    /// A file that does not exist is taken as empty.
    pub fn open(path: &Path) -> Result<Self> {
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let lock = files::create_parent(&target).and_then(|()| File::open(files::parent(&target)));
        let lock = lock
            .and_then(|folder| folder.lock().map(|()| folder))
            .map_err(|error| cannot_write(path, error))?;
        let text = match read_text(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => {
                text.with_context(|| format!("cannot read the config file {}", path.display()))?
            }
        };
        let config = Config::parse(&text, path).context("the config file needs mending first")?;
        Ok(Self {
            target,
            uses_crlf: text.contains("\r\n"),
            text: text.replace("\r\n", "\n"),
            config,
            _lock: lock,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn add_peer(&mut self, change: &PeerChange) -> Result<()> {
        self.check_unique(change, None)?;
        let mut document: DocumentMut = self.text.parse()?;
        let mut table = Table::new();
        change.write_to(&mut table);
        // Comments at the end of the file stay where they are: above the new table.
        let mut above = raw_text(Some(document.trailing())).to_owned();
        if !above.is_empty() && !above.ends_with('\n') {
            above.push('\n');
        }
        if !self.text.trim().is_empty() && !self.text.ends_with("\n\n") {
            above.push('\n');
        }
        table.decor_mut().set_prefix(above);
        table.set_position(Some(isize::MAX));
        document.set_trailing("");
        peer_tables(&mut document)?.push(table);
        self.replace(&document)
    }

    pub fn set_peer(&mut self, name_or_hit: &str, change: &PeerChange) -> Result<()> {
        let index = self.index_of(name_or_hit)?;
        self.check_unique(change, Some(index))?;
        let mut document: DocumentMut = self.text.parse()?;
        change.write_to(
            peer_tables(&mut document)?.get_mut(index).context("the peer's table is missing")?,
        );
        self.replace(&document)
    }

    pub fn remove_peer(&mut self, name_or_hit: &str) -> Result<()> {
        let index = self.index_of(name_or_hit)?;
        let mut document: DocumentMut = self.text.parse()?;
        let tables = peer_tables(&mut document)?;
        // A comment above a table may be about more than that table, so it stays.
        let above = raw_text(tables.get(index).and_then(|table| table.decor().prefix())).to_owned();
        tables.remove(index);
        if above.contains('#') {
            match tables.get_mut(index).map(Table::decor_mut) {
                Some(next) => next.set_prefix(above + raw_text(next.prefix())),
                None => document.set_trailing(above + raw_text(Some(document.trailing()))),
            }
        }
        self.replace(&document)
    }

    /// Replaces the file in one step, with its mode and owner.
    pub fn save(&self) -> Result<()> {
        let text = if self.uses_crlf { self.text.replace('\n', "\r\n") } else { self.text.clone() };
        let write = || -> io::Result<()> {
            let old = self.target.metadata().ok();
            let staged = files::stage(
                &self.target,
                text.as_bytes(),
                old.as_ref().map_or(0o644, |old| old.mode() & 0o777),
            )?;
            if let Some(old) = old {
                // Only root can give a file away; anyone else becomes its owner.
                fchown(staged.as_file(), Some(old.uid()), Some(old.gid())).ok();
            }
            staged.persist(&self.target)?;
            files::sync_parent(&self.target)
        };
        write().map_err(|error| cannot_write(&self.target, error))
    }

    fn replace(&mut self, document: &DocumentMut) -> Result<()> {
        let text = document.to_string();
        self.config = Config::parse(&text, &self.target)
            .context("this change would make the config file invalid")?;
        self.text = text;
        Ok(())
    }

    fn index_of(&self, name_or_hit: &str) -> Result<usize> {
        let name = self.config.peer(name_or_hit).map(|peer| &peer.name);
        self.config
            .peers
            .iter()
            .position(|peer| Some(&peer.name) == name)
            .with_context(|| unknown_peer(name_or_hit))
    }

    fn check_unique(&self, change: &PeerChange, except: Option<usize>) -> Result<()> {
        for (_, peer) in
            self.config.peers.iter().enumerate().filter(|&(index, _)| Some(index) != except)
        {
            let name = &peer.name;
            if change.name.as_ref() == Some(name) {
                bail!("there is already a peer named {name}; `hipctl peer set {name}` changes it");
            }
            if change.hit.is_some() && change.hit == peer.hit {
                bail!("the peer {name} already has this HIT; `hipctl peer set {name}` changes it");
            }
        }
        Ok(())
    }
}

impl PeerChange {
    fn write_to(&self, table: &mut Table) {
        let addresses = self
            .addresses
            .as_ref()
            .map(|all| all.iter().map(Address::to_string).collect::<Array>());
        let values: [(&str, Option<Value>); 9] = [
            ("name", self.name.as_ref().map(Value::from)),
            ("hit", self.hit.map(|hit| hit.to_string().into())),
            ("addresses", addresses.map(Value::from)),
            ("persistent", self.persistent.map(Value::from)),
            ("keepalive", self.keepalive.map(|keepalive| keepalive_name(keepalive).into())),
            ("transport", self.transport.map(|transport| transport_name(transport).into())),
            ("register", self.register.flatten().map(|service| service.to_string().into())),
            ("via", self.via.as_ref().map(|names| names.iter().collect::<Array>().into())),
            ("dns", self.dns.clone().flatten().map(Value::from)),
        ];
        for (key, is_removed) in
            [("register", self.register == Some(None)), ("dns", self.dns == Some(None))]
        {
            if is_removed {
                *entry(table, key) = Item::None;
            }
        }
        for (key, mut value) in values.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            let item = entry(table, key);
            if let Some(old) = item.as_value() {
                *value.decor_mut() = old.decor().clone();
            }
            *item = Item::Value(value);
        }
    }
}

/// The item of a key in whatever case it was written, made empty if absent.
fn entry<'a>(table: &'a mut Table, key: &str) -> &'a mut Item {
    let written =
        table.iter().map(|(written, _)| written).find(|written| written.eq_ignore_ascii_case(key));
    let written = written.unwrap_or(key).to_owned();
    table.entry(&written).or_insert(Item::None)
}

/// A list of inline tables is rewritten as `[[peer]]` tables.
fn peer_tables(document: &mut DocumentMut) -> Result<&mut ArrayOfTables> {
    let item = entry(document.as_table_mut(), "peer");
    *item = Item::ArrayOfTables(std::mem::take(item).into_array_of_tables().unwrap_or_default());
    item.as_array_of_tables_mut().context("the peers are not a list of tables")
}

fn raw_text(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}

fn cannot_write(path: &Path, error: io::Error) -> anyhow::Error {
    let remedy =
        if error.kind() == io::ErrorKind::PermissionDenied { "; run this with sudo" } else { "" };
    anyhow!("cannot write the config file {}: {error}{remedy}", path.display())
}
