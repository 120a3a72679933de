//! Changing the peers or a network's table in a config file, and nothing else in it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use hip_wire::{Compat, Hit, Keepalive, PostQuantum, Service, Transport};
use ipnet::IpNet;
use toml_edit::{Array, DocumentMut, Table, Value};

use super::table_file::{TableFile, rename, set};
use super::{
    Address, AllowRule, Config, Peer, UserFiles, keepalive_name, parse, post_quantum_name,
    transport_name, unknown_peer,
};

/// The keys of a peer to write. `None` leaves a key as it is, and `Some(None)` removes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PeerChange {
    pub name: Option<String>,
    pub hit: Option<Hit>,
    pub addresses: Option<Vec<Address>>,
    pub persistent: Option<bool>,
    pub keepalive: Option<Keepalive>,
    pub transport: Option<Transport>,
    pub allow: Option<Option<Vec<AllowRule>>>,
    pub register: Option<Option<Service>>,
    pub via: Option<Vec<String>>,
    pub dns: Option<Option<String>>,
    pub routes: Option<Vec<IpNet>>,
    pub lease: Option<bool>,
    pub forward: Option<bool>,
    pub compat: Option<Option<Compat>>,
    pub post_quantum: Option<Option<PostQuantum>>,
}

/// One edit. Other editors of the same folder wait until this one is dropped.
pub struct Editor {
    file: TableFile,
    config: Config,
    user: Option<UserFiles>,
}

impl Editor {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_as(path, None)
    }

    /// A file that does not exist is taken as empty. `user` is as for [`Config::load_as`].
    pub fn open_as(path: &Path, user: Option<&UserFiles>) -> Result<Self> {
        let file = TableFile::open(path, "config file", "peer")?;
        let config = parse::config(file.text(), path, user)
            .context("the config file needs mending first")?;
        Ok(Self { file, config, user: user.cloned() })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn add_peer(&mut self, change: &PeerChange) -> Result<()> {
        self.check_unique(change, None)?;
        self.replace(self.file.with_added(|table| change.write_to(table))?)?;
        self.write_explicit_allow(self.config.peers.len() - 1, change)
    }

    pub fn set_peer(&mut self, name_or_hit: &str, change: &PeerChange) -> Result<()> {
        let index = self.index_of(name_or_hit)?;
        self.check_unique(change, Some(index))?;
        let text = self.file.with_all_changed(|tables| {
            change.write_to(tables.get_mut(index).context("its table is missing")?);
            if let Some(new) = &change.name {
                let old = &self.config.peers[index].name;
                tables.iter_mut().for_each(|table| rename(table, "via", old, new));
            }
            Ok(())
        })?;
        self.replace(text)?;
        self.write_explicit_allow(index, change)
    }

    /// Removing `allow` is meant to allow everything, which for some peers is not the default.
    fn write_explicit_allow(&mut self, index: usize, change: &PeerChange) -> Result<()> {
        let peer = &self.config.peers[index];
        let is_limited =
            peer.allow.is_some() || (self.config.gateway.is_some() && peer.gets_lease());
        if change.allow != Some(None) || !is_limited {
            return Ok(());
        }
        let allow = Some(Some(vec![AllowRule::EVERYTHING]));
        let change = PeerChange { allow, ..PeerChange::default() };
        self.replace(self.file.with_changed(index, |table| change.write_to(table))?)
    }

    pub fn remove_peer(&mut self, name_or_hit: &str) -> Result<()> {
        let index = self.index_of(name_or_hit)?;
        let server = &self.config.peers[index].name;
        if let Some(Peer { name, via, .. }) =
            self.config.peers.iter().find(|peer| peer.via.contains(server))
        {
            let others: Vec<&str> =
                via.iter().filter(|&it| it != server).map(String::as_str).collect();
            let command = format!("hipctl peer set {name} --via {}", others.join(","));
            bail!("{name} is reached through {server}; first run `{}`", command.trim_end());
        }
        self.replace(self.file.without(index)?)
    }

    pub fn set_identity_v1(&mut self, path: &Path) -> Result<()> {
        let path = path.to_str().context("the path of the identity is not UTF-8 text")?;
        let mut document: DocumentMut = self.file.text().parse()?;
        set(document.as_table_mut(), "identity_v1", Some(path.into()));
        self.replace(document.to_string())
    }

    /// A host that has no pool gets one, which follows from its HIT so that two gateways rarely share it.
    pub fn set_offer(&mut self, network: &str, offer: &[String], own: Hit) -> Result<()> {
        if self.config.gateway.is_none() && !offer.is_empty() {
            let [.., a, b, c, d] = own.octets();
            // Few LANs use 198.18.0.0/15 (RFC 2544), and a lease must not lie in the client's LAN.
            let mut pool = vec![format!("198.18.{d}.0/24")];
            let has_ipv6 = offer.iter().any(|it| it.contains(':'));
            pool.extend(has_ipv6.then(|| format!("fd{a:02x}:{b:02x}{c:02x}:{d:x}::/64")));
            let mut document: DocumentMut = self.file.text().parse()?;
            let mut gateway = Table::new();
            set(&mut gateway, "pool", list(&pool));
            document.insert("gateway", gateway.into());
            self.replace(document.to_string())?;
        }
        self.set_in_network(network, "offer", list(offer).filter(|_| !offer.is_empty()))
    }

    pub fn set_exit(&mut self, network: &str, member: Option<&str>) -> Result<()> {
        self.set_in_network(network, "exit", member.and_then(text))
    }

    fn set_in_network(&mut self, network: &str, key: &str, value: Option<Value>) -> Result<()> {
        self.file.select("network");
        let changed = match self.config.memberships.iter().position(|it| it.name == network) {
            Some(index) => self.file.with_changed(index, |table| set(table, key, value)),
            None if value.is_none() => Ok(self.file.text().into()),
            None => self.file.with_added(|table| {
                set(table, "name", text(network));
                set(table, key, value);
            }),
        };
        self.file.select("peer");
        self.replace(changed?)
    }

    pub fn save(&self) -> Result<()> {
        self.file.save(0o644)
    }

    fn replace(&mut self, text: String) -> Result<()> {
        self.config = parse::config(&text, self.file.target(), self.user.as_ref())
            .context("this change would make the config file invalid")?;
        self.file.set_text(text);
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
        let mut write = |key, change: Option<Option<Value>>| {
            change.into_iter().for_each(|value| set(table, key, value));
        };
        let flag = |flag: bool| Some(flag.into());
        write("name", self.name.as_ref().map(text));
        write("hit", self.hit.map(text));
        write("addresses", self.addresses.as_deref().map(list));
        write("persistent", self.persistent.map(flag));
        write("keepalive", self.keepalive.map(keepalive_name).map(text));
        write("transport", self.transport.map(transport_name).map(text));
        write("allow", self.allow.as_ref().map(|rules| list(rules.as_ref()?)));
        write("register", self.register.map(|service| text(service?)));
        write("via", self.via.as_deref().map(list));
        write("dns", self.dns.as_ref().map(|name| text(name.as_ref()?)));
        write("routes", self.routes.as_deref().map(list));
        write("lease", self.lease.map(flag));
        write("forward", self.forward.map(flag));
        write("compat", self.compat.map(|compat| text(compat?)));
        write("post_quantum", self.post_quantum.map(|setting| text(post_quantum_name(setting?))));
    }
}

fn text(value: impl ToString) -> Option<Value> {
    Some(value.to_string().into())
}

fn list(values: &[impl ToString]) -> Option<Value> {
    Some(values.iter().map(ToString::to_string).collect::<Array>().into())
}
