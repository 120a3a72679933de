//! The signer's decisions. Each is on disk before it takes effect: the ledger first, so that a crash
//! between the two files can spend a use or note a removal, but never admit a host unrecorded.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hip_config::{Address, identity, parse_name};
use hip_crypto::{Identity, KeyAlgorithm, SystemRandom};
use hip_wire::Hit;
use hip_wire::crypto::Random;

use super::directory::{
    Contents, Directory, Hub, MAX_HUB_ADDRESSES, Member, Settings, check_groups,
};
use super::files::{DIRECTORY, Files, KEY, LEDGER};
use super::ledger::{self, Invitation, Ledger};
use super::message::Refusal;
use super::name::normal_name;
use super::routes::{Route, Target};
use super::rules::{DEFAULT_GROUP, Rule, Selector, parse_ports};
use super::token::{Secret, Token};

/// A directory is signed again when it is this old.
pub(super) const RENEWAL_AGE: u64 = 86_400;
/// Leaves room for a number after it.
const MAX_STEM_LEN: usize = 56;

pub(super) struct Authority {
    key: Identity,
    ledger: Ledger,
    files: Files,
}

/// A change in the making. Dropping it changes nothing.
pub(super) struct Draft<'a> {
    authority: &'a mut Authority,
    old: &'a Directory,
    date: u64,
    /// The settings, and the members that are new or changed.
    contents: Contents<Member>,
    /// It has the other members, which are not copied.
    base: &'a Directory,
    removed: HashSet<Hit>,
    /// A copy, once it has changed.
    ledger: Option<Ledger>,
}

impl Authority {
    pub(super) fn create(
        files: Files,
        name: &str,
        hub: Hit,
        host: &str,
        addresses: &[String],
        date: u64,
    ) -> Result<(Self, Directory)> {
        let path = files.path(KEY).context("a hub needs an identity file")?;
        let everyone = Selector::Group(DEFAULT_GROUP.into());
        let rule = Rule {
            id: 1,
            from: everyone.clone(),
            to: everyone,
            ports: vec!["any".into()],
            expires: None,
        };
        let hubs = vec![Hub { hit: hub, addresses: normal_addresses(addresses)? }];
        let member = Member {
            hit: hub,
            name: normal_name(host)?,
            groups: vec![DEFAULT_GROUP.into()],
            expires: None,
        };
        let contents = Contents {
            settings: Settings { name: name.into(), hubs, rules: vec![rule], routes: Vec::new() },
            members: vec![member],
        };
        // An attempt that was cut off may have left a key.
        let key = identity::load_private(&path)?;
        let key = key.map_or_else(|| identity::create(&path, KeyAlgorithm::default()), Ok)?;
        let directory = Directory::sign(&key, 1, date, &contents)?;
        let mut ledger = Ledger::default();
        ledger.note_signed(directory.version());
        files.write_record(LEDGER, &ledger)?;
        files.write(DIRECTORY, directory.bytes())?;
        Ok((Self { key, ledger, files }, directory))
    }

    /// `None` on a host that lacks the network's key.
    pub(super) fn load(files: &Files, signer: Hit) -> Result<Option<Self>> {
        let Some(path) = files.path(KEY) else { return Ok(None) };
        let Some(key) = identity::load_private(&path)? else { return Ok(None) };
        // An attempt to make a network of this name may have left it.
        if key.hit() != signer {
            return Ok(None);
        }
        Ok(Some(Self { key, ledger: files.read_record(LEDGER)?, files: files.clone() }))
    }

    pub(super) fn signer(&self) -> Hit {
        self.key.hit()
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(super) fn draft<'a>(&'a mut self, old: &'a Directory, clock: u64) -> Draft<'a> {
        Draft {
            authority: self,
            old,
            date: old.signing_date(clock),
            contents: Contents { settings: old.contents().settings.clone(), members: Vec::new() },
            base: old,
            removed: HashSet::new(),
            ledger: None,
        }
    }

    fn change_ledger(&mut self, change: impl FnOnce(&mut Ledger) -> Result<()>) -> Result<()> {
        let mut ledger = self.ledger.clone();
        change(&mut ledger).and_then(|()| self.files.write_record(LEDGER, &ledger))?;
        self.ledger = ledger;
        Ok(())
    }

    pub(super) fn invite(
        &mut self,
        directory: &Directory,
        name: Option<&str>,
        groups: &[String],
        uses: u32,
        [date, lifetime]: [u64; 2],
        member_for: Option<u64>,
    ) -> Result<(Invitation, Token)> {
        let name = name.map(normal_name).transpose()?;
        if let Some(name) = name.as_ref().filter(|name| uses == 1 && self.is_taken(directory, name))
        {
            bail!("a member or a group has the name {name}");
        }
        let mut groups = normal_groups(directory, groups)?;
        groups.extend(groups.is_empty().then(|| DEFAULT_GROUP.into()));
        let mut secret = Secret::default();
        SystemRandom::new()?.fill(&mut *secret);
        let invitation = Invitation {
            hash: ledger::hash(&secret),
            name,
            groups,
            uses,
            expires: date.saturating_add(lifetime),
            member_for,
            serial: directory.serial,
            is_revoked: false,
            used_by: Vec::new(),
        };
        self.change_ledger(|ledger| ledger.add(invitation.clone(), date))?;
        let (network, hub) = (directory.name().into(), directory.hubs()[0].clone());
        Ok((invitation, Token { network, signer: self.signer(), hub, secret }))
    }

    pub(super) fn revoke(&mut self, id: &str) -> Result<()> {
        self.change_ledger(|ledger| {
            let mut all = ledger.invitations.iter_mut();
            let found = all.find(|it| it.id().eq_ignore_ascii_case(id.trim()));
            let unknown = "no invitation has that ID; `hipctl invite list` shows them";
            found.context(unknown).map(|invitation| invitation.is_revoked = true)
        })
    }

    /// Goes on from a directory that our files had lost. Of our own, only this hub's addresses stay.
    pub(super) fn recover(
        &mut self,
        ours: &Directory,
        lost: &Directory,
        clock: u64,
    ) -> Result<Directory> {
        let mut ledger = self.ledger.clone();
        ledger.note_recovery(lost.serial);
        let mut draft = self.draft(if lost.serial > ours.serial { lost } else { ours }, clock);
        (draft.base, draft.ledger) = (lost, Some(ledger));
        draft.contents.settings = lost.contents().settings.clone();
        let addresses = &mut draft.contents.settings.hubs[0].addresses;
        for address in &ours.hubs()[0].addresses {
            if !addresses.contains(address) {
                addresses.truncate(MAX_HUB_ADDRESSES - 1);
                addresses.insert(0, address.clone());
            }
        }
        draft.commit()
    }

    /// The outer error is the hub's, and the inner one is the host's.
    pub(super) fn enrol(
        &mut self,
        old: &Directory,
        clock: u64,
        hit: Hit,
        secret: &Secret,
        [name, host]: [Option<&str>; 2],
    ) -> Result<Result<Directory, Refusal>> {
        let mut ledger = self.ledger.clone();
        let invitation = match ledger.redeem(secret, hit, old.signing_date(clock)) {
            Ok(invitation) => invitation,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let is_exact = name.is_some() || (invitation.name.is_some() && invitation.uses == 1);
        let wanted =
            name.or(invitation.name.as_deref()).or(host).and_then(|it| parse_name(it).ok());
        let wanted = wanted.unwrap_or("host".into());
        let stem = &wanted[..wanted.len().min(MAX_STEM_LEN)];
        let numbered = (2..).map(|number| format!("{stem}-{number}")).take_while(|_| !is_exact);
        let groups = self.groups(old);
        let is_free = |name: &String| {
            old.named(name).is_none_or(|it| it.hit == hit) && !groups.contains(&name.as_str())
        };
        let Some(name) = [wanted.clone()].into_iter().chain(numbered).find(is_free) else {
            return Ok(Err(Refusal::NameTaken));
        };
        let expires = invitation.member_for.map(|length| old.date(clock).saturating_add(length));
        let member = Member { hit, name, groups: invitation.groups.clone(), expires };
        let mut draft = self.draft(old, clock);
        // A host that left while the hub was down is still listed.
        draft.contents.put(member);
        draft.ledger = Some(ledger);
        draft.commit().map(Ok)
    }

    /// Those that a member, an invitation or a rule has.
    fn groups<'a>(&'a self, directory: &'a Directory) -> HashSet<&'a str> {
        let settings = &directory.contents().settings;
        let ruled = settings.rules.iter().flat_map(|rule| [&rule.from, &rule.to]).filter_map(
            |it| match it {
                Selector::Group(group) => Some(group),
                Selector::Member(_) => None,
            },
        );
        let invited = self.ledger.invitations.iter().flat_map(|it| &it.groups);
        let all = directory.groups().chain(invited).chain(ruled);
        all.map(String::as_str).chain([DEFAULT_GROUP]).collect()
    }

    fn is_taken(&self, directory: &Directory, name: &str) -> bool {
        directory.named(name).is_some() || self.groups(directory).contains(name)
    }
}

impl Draft<'_> {
    pub(super) fn commit(self) -> Result<Directory> {
        let Self { authority, old, date, contents, base, removed, ledger } = self;
        let is_kept =
            |it: &Member| !removed.contains(&it.hit) && contents.index_of(it.hit).is_err();
        let mut kept = base.members().filter(is_kept).peekable();
        let mut changed = contents.members.iter().cloned().peekable();
        let mut all = std::iter::from_fn(|| {
            let is_next = |it: &Member| kept.peek().is_none_or(|kept| it.hit < kept.hit);
            changed.next_if(is_next).or_else(|| kept.next())
        });
        let (key, serial) = (&authority.key, old.serial + 1);
        let directory = Directory::sign_members(key, serial, date, &contents.settings, &mut all)?;
        let mut ledger = ledger.unwrap_or_else(|| authority.ledger.clone());
        ledger.note_signed(directory.version());
        authority.files.write_record(LEDGER, &ledger)?;
        authority.ledger = ledger;
        authority.files.write(DIRECTORY, directory.bytes()).map(|()| directory)
    }

    fn ensure_future(&self, expires: Option<u64>) -> Result<()> {
        ensure!(expires.is_none_or(|end| end > self.date), "that date has passed");
        Ok(())
    }

    fn ensure_not_signer(&self, hit: Hit) -> Result<()> {
        ensure!(
            self.old.hubs()[0].hit != hit,
            "this host has the network's key, and must stay its hub"
        );
        Ok(())
    }

    pub(super) fn remove_member(&mut self, hit: Hit, reason: Refusal) -> Result<()> {
        self.ensure_not_signer(hit)?;
        let ledger = self.ledger.get_or_insert_with(|| self.authority.ledger.clone());
        ledger.note_end(hit, self.old.serial + 1, reason);
        self.contents.remove(hit);
        self.removed.insert(hit);
        Ok(())
    }

    /// Members with no clock learn of an end only from a new directory. Returns whether there was any.
    pub(super) fn remove_expired(&mut self) -> Result<bool> {
        let (old, date) = (self.old.contents(), self.date);
        let has_ended = |end: Option<u64>| end.is_some_and(|end| end <= date);
        self.contents.settings.rules.retain(|rule| !has_ended(rule.expires));
        for &(hit, _) in self.old.ends().iter().filter(|&&(_, end)| end <= date) {
            self.remove_member(hit, Refusal::Expired)?;
        }
        Ok(self.ledger.is_some() || self.contents.settings.rules.len() != old.settings.rules.len())
    }

    pub(super) fn set_member(
        &mut self,
        hit: Hit,
        name: Option<&str>,
        groups: Option<&[String]>,
        expires: Option<u64>,
    ) -> Result<()> {
        let at = self.contents.put(self.base.member(hit).context("it is no member")?);
        if let Some(name) =
            name.map(normal_name).transpose()?.filter(|it| *it != self.contents.members[at].name)
        {
            ensure!(
                !self.authority.is_taken(self.old, &name),
                "a member or a group has the name {name}"
            );
            self.contents.members[at].name = name;
        }
        if let Some(groups) = groups {
            let (member, groups) =
                (&mut self.contents.members[at], normal_groups(self.old, groups)?);
            ensure!(!groups.contains(&member.name), "a member and a group cannot have one name");
            member.groups = groups;
        }
        if let Some(end) = expires.map(|end| Some(end).filter(|&end| end != 0)) {
            self.ensure_not_signer(hit).and_then(|()| self.ensure_future(end))?;
            self.contents.members[at].expires = end;
        }
        Ok(())
    }

    pub(super) fn set_routes(&mut self, hit: Hit, routes: &[String]) -> Result<()> {
        let all = &mut self.contents.settings.routes;
        all.retain(|route| route.member != hit);
        for text in routes {
            all.push(Route { member: hit, to: Target::parse(text)?.to_string() });
        }
        Ok(())
    }

    pub(super) fn set_hub(&mut self, hit: Hit, addresses: &[String]) -> Result<()> {
        if addresses.is_empty() {
            self.ensure_not_signer(hit)?;
        }
        let (hubs, addresses) = (&mut self.contents.settings.hubs, normal_addresses(addresses)?);
        match hubs.iter_mut().find(|hub| hub.hit == hit) {
            Some(hub) => hub.addresses = addresses,
            None => hubs.push(Hub { hit, addresses }),
        }
        hubs.retain(|hub| !hub.addresses.is_empty());
        Ok(())
    }

    /// Returns its ID, which is never that of an earlier rule.
    pub(super) fn add_rule(
        &mut self,
        ends: [&str; 2],
        ports: &[String],
        expires: Option<u64>,
    ) -> Result<u32> {
        self.ensure_future(expires)?;
        let [from, to] = ends.map(|name| self.selector(name));
        let ports =
            ports.iter().map(|text| Ok(parse_ports(text)?.to_string())).collect::<Result<_>>()?;
        let id = u32::try_from(self.old.serial + 1)?;
        self.contents.settings.rules.push(Rule { id, from: from?, to: to?, ports, expires });
        Ok(id)
    }

    fn selector(&self, name: &str) -> Result<Selector> {
        let name = normal_name(name)?;
        match self.old.named(&name) {
            Some(member) => Ok(Selector::Member(member.hit)),
            None if self.authority.is_taken(self.old, &name) => Ok(Selector::Group(name)),
            None => bail!(
                "there is no member or group {name}; a group begins with `hipctl invite --groups` or `hipctl member set --groups`"
            ),
        }
    }

    pub(super) fn remove_rule(&mut self, id: u32) -> Result<()> {
        let rules = &mut self.contents.settings.rules;
        let at = rules.iter().position(|rule| rule.id == id);
        rules.remove(
            at.with_context(|| format!("there is no rule {id}; `hipctl rule list` shows them"))?,
        );
        Ok(())
    }
}

fn normal_groups(directory: &Directory, texts: &[String]) -> Result<Vec<String>> {
    let mut groups = Vec::new();
    for text in texts {
        let group = normal_name(text)?;
        ensure!(
            directory.named(&group).is_none(),
            "{group} is a member, and cannot be a group too"
        );
        groups.extend(Some(group).filter(|group| !groups.contains(group)));
    }
    check_groups(&groups).map(|()| groups)
}

fn normal_addresses(texts: &[String]) -> Result<Vec<String>> {
    let normal = |text: &String| text.parse().map(|it: Address| it.to_string());
    texts.iter().map(normal).collect::<Result<_, _>>().map_err(|error| anyhow!(error))
}
