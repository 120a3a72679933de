//! This host's part in one network: as a member, a hub, or the hub that signs.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use hip_config::policy::format_date;
use hip_control::journal::Severity;
use hip_wire::{Hit, Instant};
use tracing::warn;

use super::Associations;
use super::authority::{Authority, Draft, RENEWAL_AGE};
use super::directory::Directory;
use super::files::{DIRECTORY, Files, MEMBERSHIP, Membership, OUTDATED};
use super::message::{Body, Outbox, Refusal};
use super::presence::{self, Presence, Query};
use super::replica::Replica;

/// After a start, the clock gets this long to be set before the signer acts on it.
const SETTLING_TIME: Duration = Duration::from_secs(30);
/// Bounds how late an end is noticed when the clock is set.
const MAX_REVIEW_INTERVAL: u64 = 600;
const EXPIRY_WARNING: u64 = 7 * 86_400;

/// What a network needs of its host for one input, and what it has to tell it.
pub(super) struct Context<'a> {
    pub(super) now: Instant,
    /// In seconds since 1970, if it has been set.
    pub(super) clock: u64,
    pub(super) own: Hit,
    pub(super) associated: &'a HashSet<Hit>,
    pub(super) effects: &'a mut Effects,
}

#[derive(Default)]
pub(crate) struct Effects {
    pub(super) outbox: Outbox,
    /// The members, their rules or their hubs have changed.
    pub(crate) has_changed: bool,
    /// The hosts whose associations are to close, unless they are admitted for another reason.
    pub(crate) unwelcome: Vec<Hit>,
    /// For the log and `hipctl events`, each with its kind.
    pub(crate) news: Vec<(Severity, &'static str, String)>,
}

pub(super) struct Network {
    pub(super) membership: Membership,
    pub(super) authority: Option<Authority>,
    replica: Replica,
    /// For the signer, fetches a directory that its files have lost.
    recovery: Replica,
    files: Files,
    pub(super) presence: Presence,
    /// While `member list` waits for a hub.
    pub(super) query: Option<Query>,
    /// When to look at the end dates again, and the next of them.
    review: (Instant, Option<u64>),
    renewable_from: Instant,
    /// Why the stored directory lags behind.
    store_error: Option<String>,
    /// Why the last directory from a hub was refused.
    sync_error: Option<String>,
    was_restored: bool,
}

impl Effects {
    pub(crate) fn take_messages(&mut self) -> Vec<(Hit, Vec<u8>)> {
        std::mem::take(&mut self.outbox.0)
    }
}

impl Network {
    pub(super) fn load(now: Instant, clock: u64, files: Files, name: &str) -> Result<Self> {
        let membership: Membership = files.read_record(MEMBERSHIP)?;
        let mut network =
            Self::new(now, clock, Replica::new(name, membership.signer), membership, files);
        if membership.ended.is_none() {
            let is_outdated = !network.files.exists(DIRECTORY) && network.files.exists(OUTDATED);
            let bytes = network.files.read(if is_outdated { OUTDATED } else { DIRECTORY })?;
            let mut directory =
                network.replica.verify(bytes).context("its directory is damaged")?;
            if is_outdated {
                // It admits nobody, and still tells where the hubs are.
                directory.expires = directory.signed_at;
            }
            network.replica.replace(directory, false);
            network.authority = Authority::load(&network.files, membership.signer)?;
        }
        Ok(network)
    }

    /// Stores a new membership, with the first directory.
    pub(super) fn begin(
        cx: &mut Context<'_>,
        files: Files,
        order: u64,
        mut replica: Replica,
        directory: Directory,
    ) -> Result<Self> {
        let membership = Membership { signer: replica.signer, order, ended: None };
        files.write(DIRECTORY, directory.bytes())?;
        files.write_record(MEMBERSHIP, &membership)?;
        replica.replace(directory, false);
        let mut network = Self::new(cx.now, cx.clock, replica, membership, files);
        network.announce_to_all(cx, None);
        Ok(network)
    }

    fn new(
        now: Instant,
        clock: u64,
        replica: Replica,
        membership: Membership,
        files: Files,
    ) -> Self {
        Self {
            membership,
            authority: None,
            recovery: Replica::new(replica.name(), replica.signer),
            replica,
            presence: Presence::load(now, clock, &files),
            query: None,
            files,
            review: (now, None),
            renewable_from: now + SETTLING_TIME,
            store_error: None,
            sync_error: None,
            was_restored: false,
        }
    }

    pub(super) fn name(&self) -> &str {
        self.replica.name()
    }

    /// `None` once the membership has ended.
    pub(super) fn directory(&self) -> Option<&Arc<Directory>> {
        self.replica.directory()
    }

    /// A member keeps in step with the hubs, and a hub with every member.
    fn syncs_with(&self, own: Hit, peer: Hit) -> bool {
        self.directory().is_some_and(|it| it.is_hub(peer) || (it.is_hub(own) && it.lists(peer)))
    }

    pub(super) fn handle_established(&mut self, cx: &mut Context<'_>, peer: Hit) {
        if self.syncs_with(cx.own, peer) {
            self.replica.announce(cx.now, peer, &mut cx.effects.outbox);
        }
    }

    pub(super) fn hasten(&self, peer: Hit, out: &mut Outbox) {
        self.replica.hasten(peer, out);
    }

    pub(super) fn handle_closed(&mut self, peer: Hit, last_heard: Instant) {
        self.replica.forget(peer);
        self.recovery.forget(peer);
        self.presence.note_closed(peer, last_heard);
    }

    fn announce_to_all(&mut self, cx: &mut Context<'_>, old: Option<&Directory>) {
        cx.effects.has_changed = true;
        self.review = (cx.now, None);
        for &peer in cx.associated {
            match old.filter(|old| old.lists(peer)) {
                None => self.handle_established(cx, peer),
                Some(old) if self.syncs_with(cx.own, peer) => {
                    self.replica.announce_change(cx.now, peer, old.serial)
                }
                Some(_) => {}
            }
        }
    }

    pub(super) fn handle_message(
        &mut self,
        cx: &mut Context<'_>,
        peer: Hit,
        body: Body,
        links: &dyn Associations,
    ) {
        let Some(directory) = self.directory().cloned() else { return };
        let (is_partner, out) = (self.syncs_with(cx.own, peer), &mut cx.effects.outbox);
        let ledger = self.authority.as_ref().map(Authority::ledger);
        match body {
            // It may come from a host that we do not list, because it joined after our backup.
            Body::Have { have, .. } | Body::Get { have, .. }
                if ledger.is_some_and(|it| it.has_lost(have)) =>
            {
                if let Some(source) = self
                    .recovery
                    .source()
                    .filter(|&it| is_partner && directory.member(it).is_none())
                {
                    self.recovery.forget(source);
                }
                self.recovery.handle_have(cx.now, peer, have.serial, true, out)
            }
            Body::Chunk { .. } if ledger.is_some() => {
                if let Some(Ok(lost)) = self.recovery.handle_part(cx.now, peer, body, out) {
                    self.recover(cx, &lost);
                }
            }
            Body::Have { have, is_answer, program } if is_partner => {
                self.presence.note_version(cx.now, peer, &program);
                self.replica.handle_have(cx.now, peer, have.serial, is_answer, out)
            }
            Body::Get { have, of, offset, count } if is_partner => {
                self.replica.handle_get(cx.now, peer, [have.serial, of], offset, count, out)
            }
            Body::GetPresence { after } if is_partner && directory.is_hub(cx.own) => {
                let sightings = self.presence.sightings(cx.now, cx.own, &directory, after, links);
                for page in presence::pages(after, sightings) {
                    out.send(peer, self.membership.signer, page);
                }
            }
            Body::Presence { .. } => {
                if let Some(query) = &mut self.query {
                    query.handle_page(cx.now, peer, body, &directory);
                }
            }
            Body::Chunk { .. } | Body::Patch(_) if is_partner && ledger.is_none() => {
                match self.replica.handle_part(cx.now, peer, body, out) {
                    Some(Ok(directory)) => self.take(cx, peer, directory),
                    Some(Err(error)) => {
                        self.sync_error = Some(format!(
                            "the directory of {} from {peer} is refused: {error:#}",
                            self.name()
                        ))
                    }
                    None => {}
                }
            }
            Body::Join { ref secret, .. }
                if is_partner && ledger.is_some_and(|it| it.has_redeemed(secret, peer)) =>
            {
                self.replica.announce(cx.now, peer, out)
            }
            Body::Join { secret, name, host } => {
                let Some(authority) = &mut self.authority else { return };
                let names = [name.as_deref(), Some(&*host)];
                let outcome = authority.enrol(&directory, cx.clock, peer, &secret, names);
                let failed = |error| {
                    warn!("cannot add {peer} to {}: {error:#}", directory.name());
                    Err(Refusal::HubFailed)
                };
                match outcome.unwrap_or_else(failed) {
                    Ok(new) => self.publish(cx, new),
                    Err(refusal) => self.refuse(cx, peer, refusal),
                }
            }
            Body::Leave if is_partner && self.authority.is_some() => {
                let outcome = self.change(cx, |draft| draft.remove_member(peer, Refusal::Left));
                outcome.unwrap_or_else(|error| {
                    warn!("cannot take {peer} out of {}: {error:#}", self.name())
                });
            }
            // A hub that only mirrors can expel nobody.
            Body::Refused(reason)
                if reason.ends_membership() && directory.hubs()[0].hit == peer =>
            {
                self.end(cx, reason)
            }
            Body::Have { .. } | Body::Leave => {
                let reason = self.authority.as_ref().map(|it| it.ledger().reason(peer));
                reason.into_iter().for_each(|reason| self.refuse(cx, peer, reason));
            }
            _ => {}
        }
    }

    fn refuse(&self, cx: &mut Context<'_>, peer: Hit, refusal: Refusal) {
        cx.effects.outbox.send(peer, self.membership.signer, Body::Refused(refusal));
    }

    /// Takes a peer's newer directory. It holds even if it cannot be stored, since it may remove a host.
    fn take(&mut self, cx: &mut Context<'_>, from: Hit, directory: Directory) {
        if !directory.lists(cx.own) {
            return self.end(cx, Refusal::NotMember);
        }
        self.store(&directory);
        if self.store_error.is_some()
            && !self.directory().is_some_and(|old| directory.is_renewal_of(old))
        {
            // A restart must not bring back a host that the new one removes.
            self.files.rename(DIRECTORY, OUTDATED).ok();
        }
        self.sync_error = None;
        self.publish(cx, directory);
        self.replica.acknowledge(from, &mut cx.effects.outbox);
    }

    fn store(&mut self, directory: &Directory) {
        let stored = self
            .files
            .write(DIRECTORY, directory.bytes())
            .and_then(|()| self.files.remove(OUTDATED));
        self.store_error =
            stored.err().map(|error| format!("{error:#}; after a restart, this host needs a hub"));
    }

    fn recover(&mut self, cx: &mut Context<'_>, lost: &Directory) {
        let Ok((authority, ours)) = self.as_signer() else { return };
        if !authority.ledger().has_lost(lost.version()) {
            return;
        }
        match authority.recover(&ours, lost, cx.clock) {
            Ok(new) => {
                self.was_restored = true;
                cx.effects.news.push((Severity::Warning, "network", self.restoration()));
                self.publish(cx, new);
            }
            Err(error) => {
                warn!("cannot go on from a member's directory of {}: {error:#}", self.name())
            }
        }
    }

    fn restoration(&self) -> String {
        format!(
            "the files of {} were older than a member's directory, which is now in force; all invitations are \
             revoked, and changes since the restore are undone",
            self.name()
        )
    }

    /// Makes a change as the signer.
    pub(super) fn change<T>(
        &mut self,
        cx: &mut Context<'_>,
        change: impl FnOnce(&mut Draft<'_>) -> Result<T>,
    ) -> Result<T> {
        let (authority, old) = self.as_signer()?;
        let mut draft = authority.draft(&old, cx.clock);
        let outcome = change(&mut draft)?;
        let new = draft.commit()?;
        self.publish(cx, new);
        Ok(outcome)
    }

    pub(super) fn as_signer(&mut self) -> Result<(&mut Authority, Arc<Directory>)> {
        let directory = self.current()?;
        let hub = directory.name_of(directory.hubs()[0].hit).unwrap_or_default();
        let elsewhere =
            || format!("only {hub} has the key of {}; run this there", directory.name());
        Ok((self.authority.as_mut().with_context(elsewhere)?, directory))
    }

    pub(super) fn current(&self) -> Result<Arc<Directory>> {
        self.directory().cloned().with_context(|| self.ending().unwrap_or_default())
    }

    fn publish(&mut self, cx: &mut Context<'_>, new: Directory) {
        let Some(old) = self.directory().cloned() else { return };
        let is_hub = new.is_hub(cx.own);
        let gone = old.contents().members.iter().filter(|it| !new.lists(it.hit));
        for member in gone.filter_map(|it| old.member(it.hit)) {
            self.replica.forget(member.hit);
            self.presence.forget(member.hit);
            cx.effects.unwelcome.push(member.hit);
            if let Some(authority) = &self.authority {
                self.refuse(cx, member.hit, authority.ledger().reason(member.hit));
                let message = format!("{} is out of {}", member.name, new.name());
                cx.effects.news.push((Severity::Info, "member-removed", message));
            }
        }
        let added = new.contents().members.iter().filter(|it| is_hub && !old.lists(it.hit));
        for member in added.filter_map(|it| new.member(it.hit)) {
            let message =
                format!("{} has joined {} with the HIT {}", member.name, new.name(), member.hit);
            cx.effects.news.push((Severity::Info, "member-added", message));
        }
        self.replica.replace(new, is_hub);
        self.announce_to_all(cx, Some(&old));
    }

    pub(super) fn end(&mut self, cx: &mut Context<'_>, reason: Refusal) {
        self.membership.ended = Some(reason);
        self.replica = Replica::new(self.name(), self.membership.signer);
        let stored = self.files.write_record(MEMBERSHIP, &self.membership);
        self.store_error =
            stored.and(self.files.remove(DIRECTORY)).err().map(|it| format!("{it:#}"));
        cx.effects.has_changed = true;
        let severity = if reason == Refusal::Left { Severity::Info } else { Severity::Warning };
        cx.effects.news.extend(self.ending().map(|message| (severity, "network", message)));
    }

    /// Removes the record of a membership that has ended.
    pub(super) fn forget(&self) -> Result<()> {
        self.files.remove(MEMBERSHIP)
    }

    fn ending(&self) -> Option<String> {
        self.membership
            .ended
            .map(|reason| format!("no longer a member of {}: {reason}", self.name()))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.replica.deadline(),
            self.query.as_ref().map(Query::deadline),
            Some(self.review.0),
        ];
        self.directory().and(deadlines.into_iter().flatten().min())
    }

    pub(super) fn handle_timeout(&mut self, cx: &mut Context<'_>, links: &dyn Associations) {
        if self.review.0 <= cx.now {
            self.review_dates(cx);
            if self.presence.take_turn_to_store(cx.now) {
                self.store_presence(cx, links);
            }
        }
        if let Some((hub, question)) = self.query.as_mut().and_then(|it| it.poll_question(cx.now)) {
            cx.effects.outbox.send(hub, self.membership.signer, question);
        }
        self.replica.handle_timeout(cx.now, &mut cx.effects.outbox);
    }

    /// Only a hub does, so that a board's flash is spared.
    pub(super) fn store_presence(&self, cx: &Context<'_>, links: &dyn Associations) {
        if let Some(directory) = self.directory().filter(|it| it.is_hub(cx.own)) {
            let all = self.presence.sightings(cx.now, cx.own, directory, Hit::NULL, links);
            presence::store(&self.files, cx.clock, all);
        }
    }

    fn review_dates(&mut self, cx: &mut Context<'_>) {
        let Some(directory) = self.directory().cloned() else { return };
        let date = directory.date(cx.clock);
        if self.store_error.is_some() {
            self.store(&directory);
        }
        let has_ended = self.review.1.is_some_and(|end| end <= date);
        let next = directory.next_expiry(cx.clock);
        cx.effects.has_changed |= has_ended || self.review.1.is_some_and(|end| Some(end) != next);
        let wait = next.map_or(MAX_REVIEW_INTERVAL, |end| MAX_REVIEW_INTERVAL.min(end - date));
        self.review = (cx.now + Duration::from_secs(wait), next);

        let is_settled = self.renewable_from <= cx.now;
        let Some(authority) = &mut self.authority else { return };
        if !is_settled && !has_ended {
            self.review.0 = self.review.0.min(self.renewable_from);
            return;
        }
        let mut draft = authority.draft(&directory, cx.clock);
        let is_old = directory.signed_at.abs_diff(directory.signing_date(cx.clock)) >= RENEWAL_AGE;
        let renewed = draft
            .remove_expired()
            .and_then(|any| (any || is_old).then(|| draft.commit()).transpose());
        match renewed {
            Ok(new) => new.into_iter().for_each(|new| self.publish(cx, new)),
            Err(error) => warn!("cannot sign the directory of {} again: {error:#}", self.name()),
        }
    }

    pub(super) fn warnings(&self, clock: u64) -> impl Iterator<Item = String> {
        let is_near = |it: &&Arc<Directory>| it.expires < it.date(clock) + EXPIRY_WARNING;
        let expiry = self.directory().filter(is_near).map(|directory| {
            let (name, end) = (self.name(), format_date(directory.expires));
            format!("the directory of {name} admits nobody from {end} on; check this host's clock, and that it reaches a hub")
        });
        let ending = self.ending().filter(|_| self.membership.ended != Some(Refusal::Left));
        let restoration = self.was_restored.then(|| self.restoration());
        [ending, expiry, restoration, self.store_error.clone(), self.sync_error.clone()]
            .into_iter()
            .flatten()
    }
}
