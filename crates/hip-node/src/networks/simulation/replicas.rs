//! What the benchmarks need to stand in for thousands of members.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use hip_config::{ordered, policy};
use hip_wire::{Hit, Instant};

use crate::networks::directory::{Directory, Member};
use crate::networks::files::{DIRECTORY, Files, KEY, LEDGER};
use crate::networks::ledger::Ledger;
use crate::networks::message::{Body, Message, Outbox};
use crate::networks::replica::Replica;

/// The replicas of members that share their memory, and the work of checking a patch.
pub struct Replicas {
    hub: Hit,
    replicas: Vec<Replica>,
    /// What came of each message with a patch, by the serial number to which it was applied.
    patched: HashMap<(u64, Vec<u8>), Arc<Directory>>,
}

impl Replicas {
    /// Adds members to the directory in the `folder` of a stopped hub, in the hub's own groups.
    pub fn enlist(folder: &Path, network: &str, hits: &[Hit]) -> Result<Self> {
        let files = Files::new(Some(folder), network);
        let key = hip_config::identity::load_private(&files.path(KEY).unwrap_or_default())?;
        let key = key.context("the hub has no key")?;
        let old = Directory::verify(files.read(DIRECTORY)?, key.hit())?;
        let (hub, mut contents) = (old.hubs()[0].hit, old.to_edit());
        let model = old.member(hub).context("the hub is no member")?;
        let member = |(&hit, n)| Member { hit, name: format!("board-{n}"), ..model.clone() };
        contents.members.extend(hits.iter().zip(1..).map(member));
        ordered::sort_by_key(&mut contents.members, |member| member.hit);
        let new = Arc::new(Directory::sign(&key, old.serial + 1, policy::date(), &contents)?);
        let mut ledger: Ledger = files.read_record(LEDGER)?;
        ledger.note_signed(new.version());
        files.write_record(LEDGER, &ledger)?;
        files.write(DIRECTORY, new.bytes())?;
        let replica = |_| {
            let mut replica = Replica::new(network, key.hit());
            replica.replace(new.clone(), false);
            replica
        };
        Ok(Self { hub, replicas: hits.iter().map(replica).collect(), patched: HashMap::new() })
    }

    /// That of a member's directory.
    pub fn serial(&self, member: usize) -> u64 {
        self.replicas[member].serial()
    }

    /// Gives the messages with which a member's association with the hub begins.
    pub fn handle_established(&mut self, now: Instant, member: usize) -> Vec<Vec<u8>> {
        let mut out = Outbox::default();
        self.replicas[member].announce(now, self.hub, &mut out);
        messages(out)
    }

    /// When to call [`Replicas::handle_timeout`].
    pub fn deadline(&self, member: usize) -> Option<Instant> {
        self.replicas[member].deadline()
    }

    /// Gives the messages for the hub.
    pub fn handle_timeout(&mut self, now: Instant, member: usize) -> Vec<Vec<u8>> {
        let mut out = Outbox::default();
        self.replicas[member].handle_timeout(now, &mut out);
        messages(out)
    }

    /// Gives the answers to a message of the hub.
    pub fn handle_message(&mut self, now: Instant, member: usize, bytes: &[u8]) -> Vec<Vec<u8>> {
        let (replica, mut out) = (&mut self.replicas[member], Outbox::default());
        match postcard::from_bytes(bytes).map(|message: Message| message.body) {
            Ok(Body::Have { have, is_answer, .. }) => {
                replica.handle_have(now, self.hub, have.serial, is_answer, &mut out)
            }
            Ok(part) => {
                let key = matches!(part, Body::Patch(_)).then(|| (replica.serial(), bytes.into()));
                let known = key.as_ref().and_then(|key| self.patched.get(key)).cloned();
                let check =
                    || replica.handle_part(now, self.hub, part, &mut out)?.ok().map(Arc::new);
                if let Some(new) = known.or_else(check) {
                    self.patched.extend(key.map(|key| (key, new.clone())));
                    replica.replace(new, false);
                    replica.acknowledge(self.hub, &mut out);
                }
            }
            Err(_) => {}
        }
        messages(out)
    }
}

fn messages(out: Outbox) -> Vec<Vec<u8>> {
    out.0.into_iter().map(|(_, message)| message).collect()
}
