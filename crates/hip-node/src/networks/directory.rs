//! A network's signed directory, as docs/internals/networks.md specifies it.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use hip_config::policy::{self, DIRECTORY_VERSION, Envelope, MemberEntry};
use hip_config::{Address, WebSocketUrl, ordered};
use hip_crypto::Identity;
use hip_wire::Hit;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::name::check_name;
use super::routes::{self, Route, Target};
use super::rules::Rule;
use super::serde_hit;

pub(super) const MAX_MEMBERS: usize = 50_000;
pub(super) const MAX_HUBS: usize = 4;
pub(super) const MAX_HUB_ADDRESSES: usize = 8;
const MAX_GROUPS: usize = 16;
const MAX_RULES: usize = 4096;
const VALIDITY: u64 = 30 * 86_400;

/// What the signer decides. It has whole [`Member`]s only while the signer edits it.
#[derive(Clone)]
pub(super) struct Contents<M = Entry> {
    pub(super) settings: Settings,
    /// In the order of their HITs.
    pub(super) members: Vec<M>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) name: String,
    /// The first has the network's key.
    pub(super) hubs: Vec<Hub>,
    pub(super) rules: Vec<Rule>,
    pub(super) routes: Vec<Route>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Hub {
    #[serde(with = "serde_hit")]
    pub(super) hit: Hit,
    pub(super) addresses: Vec<String>,
}

/// The fields that serde skips are in its [`MemberEntry`], where a firewall finds them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    #[serde(skip, default = "no_hit")]
    pub(super) hit: Hit,
    pub(super) name: String,
    pub(super) groups: Vec<String>,
    #[serde(skip)]
    pub(super) expires: Option<u64>,
}

/// Tells directories apart, even if a restored hub has given two of them one serial number.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) serial: u64,
    /// The start of the SHA-256 of all but the signature, which anyone could vary.
    digest: [u8; 8],
}

fn no_hit() -> Hit {
    Hit::NULL
}

/// Leads to a member in the directory's bytes. Decoded members would take five times their room.
pub(super) struct Entry {
    pub(super) hit: Hit,
    at: u32,
    /// In the directory's `names`.
    name_end: u32,
}

/// Its signature and its contents have been checked.
pub(super) struct Directory {
    pub(super) serial: u64,
    digest: [u8; 8],
    pub(super) signed_at: u64,
    pub(super) expires: u64,
    contents: Contents,
    /// The members' names, one after another.
    names: String,
    /// Indices of members.
    by_name: Vec<u32>,
    /// Those that any member has.
    groups: HashSet<String>,
    /// The members that have an end date, in order.
    ends: Vec<(Hit, u64)>,
    bytes: Arc<Vec<u8>>,
    /// Where the settings, the members and the signature begin.
    starts: [usize; 3],
}

impl Directory {
    pub(super) fn sign(
        key: &Identity,
        serial: u64,
        date: u64,
        contents: &Contents<Member>,
    ) -> Result<Self> {
        Self::sign_members(
            key,
            serial,
            date,
            &contents.settings,
            &mut contents.members.iter().cloned(),
        )
    }

    /// The members come in order.
    pub(super) fn sign_members(
        key: &Identity,
        serial: u64,
        date: u64,
        settings: &Settings,
        members: &mut dyn Iterator<Item = Member>,
    ) -> Result<Self> {
        let (hubs, settings) = (&settings.hubs, postcard::to_allocvec(settings)?);
        let mut entries = [&u32::try_from(settings.len())?.to_be_bytes(), &settings[..]].concat();
        for ref member @ Member { hit, expires, .. } in members {
            let is_hub = hubs.iter().any(|hub| hub.hit == hit);
            let details = &postcard::to_allocvec(member)?;
            MemberEntry { hit, expires, is_hub, details }.write(&mut entries)?;
        }
        let bytes = policy::seal(key, DIRECTORY_VERSION, serial, date..date + VALIDITY, &entries)?;
        drop(entries);
        Self::verify(bytes, key.hit())
    }

    pub(super) fn verify(mut bytes: Vec<u8>, signer: Hit) -> Result<Self> {
        let Envelope { version, serial, signed_at, expires, entries } =
            Envelope::open(&bytes, signer)?;
        let expires = expires.filter(|_| version == DIRECTORY_VERSION);
        let expires = expires.context("it is a list of subscribers")?;
        let (len, rest) = bytes[entries.clone()].split_first_chunk().context("it is empty")?;
        let parts = rest.split_at_checked(u32::from_be_bytes(*len) as usize);
        let (settings, mut rest) = parts.context("its settings are truncated")?;
        let settings = postcard::from_bytes(settings)?;
        let starts = [entries.start + len.len(), entries.end - rest.len(), entries.end];
        let mut contents = Contents { settings, members: Vec::new() };
        let (mut names, mut groups, mut ends) = (String::new(), HashSet::new(), Vec::new());
        while !rest.is_empty() {
            ensure!(
                contents.members.len() < MAX_MEMBERS,
                "a network has at most {MAX_MEMBERS} members"
            );
            let at = u32::try_from(entries.end - rest.len())?;
            let member = Member::read(&mut rest)?;
            member.check()?;
            names.push_str(&member.name);
            groups.extend(member.groups);
            ends.extend(member.expires.map(|end| (member.hit, end)));
            contents.members.push(Entry { hit: member.hit, at, name_end: names.len() as u32 });
        }
        contents.check(&names)?;
        contents.members.shrink_to_fit();
        bytes.shrink_to_fit();
        let name = |index: &u32| contents.name(&names, *index as usize);
        let mut by_name: Vec<u32> = (0..contents.members.len() as u32).collect();
        ordered::sort_by(&mut by_name, |a, b| name(a).cmp(name(b)));
        if let Some(pair) = by_name.windows(2).find(|pair| name(&pair[0]) == name(&pair[1])) {
            anyhow::bail!("another member has the name {}", name(&pair[0]));
        }
        let digest = Sha256::digest(&bytes[..entries.end])[..8].try_into()?;
        let bytes = bytes.into();
        Ok(Self {
            serial,
            digest,
            signed_at,
            expires,
            contents,
            names,
            by_name,
            groups,
            ends,
            bytes,
            starts,
        })
    }

    pub(super) fn version(&self) -> Version {
        Version { serial: self.serial, digest: self.digest }
    }

    /// Whether it has the same settings and members.
    pub(super) fn is_renewal_of(&self, old: &Self) -> bool {
        self.bytes[self.starts[0]..self.starts[2]] == old.bytes[old.starts[0]..old.starts[2]]
    }

    /// The signer believes its clock if that is set, so that one wrong date does not outlast it.
    pub(super) fn signing_date(&self, clock: u64) -> u64 {
        if clock >= policy::EARLIEST_DATE { clock } else { self.signed_at }
    }

    pub(super) fn to_edit(&self) -> Contents<Member> {
        Contents { settings: self.contents.settings.clone(), members: self.members().collect() }
    }

    pub(super) fn members(&self) -> impl Iterator<Item = Member> {
        (0..self.contents.members.len()).filter_map(|index| self.decode(index))
    }

    /// It cannot fail, since `verify` has read each member.
    fn decode(&self, index: usize) -> Option<Member> {
        Member::read(&mut &self.bytes[self.contents.members[index].at as usize..]).ok()
    }

    pub(super) fn contents(&self) -> &Contents {
        &self.contents
    }

    pub(super) fn name(&self) -> &str {
        &self.contents.settings.name
    }

    pub(super) fn hubs(&self) -> &[Hub] {
        &self.contents.settings.hubs
    }

    pub(super) fn is_hub(&self, hit: Hit) -> bool {
        self.hubs().iter().any(|hub| hub.hit == hit)
    }

    pub(super) fn bytes(&self) -> &Arc<Vec<u8>> {
        &self.bytes
    }

    /// One change touches one stretch of each.
    pub(super) fn sections(&self) -> [Range<usize>; 4] {
        let [settings, members, signature] = self.starts;
        [0..settings, settings..members, members..signature, signature..self.bytes.len()]
    }

    pub(super) fn lists(&self, hit: Hit) -> bool {
        self.contents.index_of(hit).is_ok()
    }

    pub(super) fn member(&self, hit: Hit) -> Option<Member> {
        self.decode(self.contents.index_of(hit).ok()?)
    }

    pub(super) fn name_of(&self, hit: Hit) -> Option<&str> {
        Some(self.contents.name(&self.names, self.contents.index_of(hit).ok()?))
    }

    pub(super) fn named(&self, name: &str) -> Option<Member> {
        let name_at = |index: &u32| self.contents.name(&self.names, *index as usize);
        let found = self.by_name.binary_search_by(|index| name_at(index).cmp(name));
        self.decode(self.by_name[found.ok()?] as usize)
    }

    pub(super) fn by_name(&self) -> impl Iterator<Item = Member> {
        self.by_name.iter().filter_map(|&index| self.decode(index as usize))
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &String> {
        self.groups.iter()
    }

    pub(super) fn ends(&self) -> &[(Hit, u64)] {
        &self.ends
    }

    /// A clock that was never set is behind the directory's own date, which then stands in for it.
    pub(super) fn date(&self, clock: u64) -> u64 {
        clock.max(self.signed_at)
    }

    /// Whether it is a member whose time has not run out, in a directory whose time has not.
    pub(super) fn is_valid(&self, hit: Hit, clock: u64) -> bool {
        let end = self.ends.binary_search_by_key(&hit, |&(hit, _)| hit).map(|at| self.ends[at].1);
        self.lists(hit) && self.date(clock) < self.expires.min(end.unwrap_or(u64::MAX))
    }

    pub(super) fn valid_member(&self, hit: Hit, clock: u64) -> Option<Member> {
        self.member(hit).filter(|_| self.is_valid(hit, clock))
    }

    /// The rules in force that lead from one host to another. Both must be members.
    pub(super) fn rules_between(&self, from: Hit, to: Hit, clock: u64) -> Vec<&Rule> {
        let ends = self.valid_member(from, clock).zip(self.valid_member(to, clock));
        let Some((from, to)) = ends else { return Vec::new() };
        let applies = |rule: &&Rule| {
            rule.expires.is_none_or(|end| self.date(clock) < end)
                && rule.from.matches(from.hit, &from.groups)
                && rule.to.matches(to.hit, &to.groups)
        };
        self.contents.settings.rules.iter().filter(applies).collect()
    }

    /// What the operator has approved for a member.
    pub(super) fn routes_of(&self, member: Hit) -> impl Iterator<Item = Target> {
        let own = self.contents.settings.routes.iter().filter(move |it| it.member == member);
        own.filter_map(|route| Target::parse(&route.to).ok())
    }

    /// The next date at which something ends.
    pub(super) fn next_expiry(&self, clock: u64) -> Option<u64> {
        let members = self.ends.iter().map(|&(_, end)| Some(end));
        let rules = self.contents.settings.rules.iter().map(|rule| rule.expires);
        let ends = members.chain(rules).flatten().chain([self.expires]);
        ends.filter(|&end| end > self.date(clock)).min()
    }
}

impl Contents<Member> {
    /// As a binary search gives it.
    pub(super) fn index_of(&self, hit: Hit) -> Result<usize, usize> {
        self.members.binary_search_by_key(&hit, |member| member.hit)
    }

    /// Adds or replaces it, and gives its index.
    pub(super) fn put(&mut self, member: Member) -> usize {
        self.members.retain(|it| it.hit != member.hit);
        let (Ok(at) | Err(at)) = self.index_of(member.hit);
        self.members.insert(at, member);
        at
    }

    /// Takes its rules, its routes and its place as a hub with it.
    pub(super) fn remove(&mut self, hit: Hit) {
        self.members.retain(|member| member.hit != hit);
        self.settings.hubs.retain(|hub| hub.hit != hit);
        self.settings.rules.retain(|rule| !rule.names(hit));
        self.settings.routes.retain(|route| route.member != hit);
    }
}

impl Contents {
    /// As a binary search gives it.
    pub(super) fn index_of(&self, hit: Hit) -> Result<usize, usize> {
        self.members.binary_search_by_key(&hit, |entry| entry.hit)
    }

    pub(super) fn name<'a>(&self, names: &'a str, index: usize) -> &'a str {
        let start = index.checked_sub(1).map_or(0, |previous| self.members[previous].name_end);
        &names[start as usize..self.members[index].name_end as usize]
    }

    fn check(&self, names: &str) -> Result<()> {
        let Settings { name, hubs, rules, routes } = &self.settings;
        check_name(name)?;
        check_hubs(hubs)?;
        ensure!(hubs.iter().all(|hub| self.index_of(hub.hit).is_ok()), "a hub is no member");
        ensure!(rules.len() <= MAX_RULES, "a network has at most {MAX_RULES} rules");
        rules.iter().try_for_each(Rule::check)?;
        ensure!(self.members.is_sorted_by(|a, b| a.hit < b.hit), "its members are out of order");
        routes::check(routes, |hit| Some(self.name(names, self.index_of(hit).ok()?)))
    }
}

impl Member {
    fn read(rest: &mut &[u8]) -> Result<Self> {
        let MemberEntry { hit, expires, details, .. } = MemberEntry::read(rest)?;
        Ok(Self { hit, expires, ..postcard::from_bytes(details)? })
    }

    fn check(&self) -> Result<()> {
        let Self { hit, name, groups, .. } = self;
        ensure!(
            Hit::try_from(std::net::Ipv6Addr::from(*hit)).is_ok() && !hit.is_v1(),
            "{hit} is no HIT"
        );
        check_name(name).and_then(|()| check_groups(groups))
    }
}

impl Hub {
    pub(super) fn addresses(&self) -> impl Iterator<Item = Address> {
        self.addresses.iter().filter_map(|text| text.parse().ok())
    }

    pub(super) fn urls(&self) -> impl Iterator<Item = WebSocketUrl> {
        self.addresses().filter_map(|address| address.url().cloned())
    }
}

pub(super) fn check_groups(groups: &[String]) -> Result<()> {
    ensure!(groups.len() <= MAX_GROUPS, "a member has at most {MAX_GROUPS} groups");
    groups.iter().try_for_each(|group| check_name(group))
}

/// Gives each of a hub's hosts a `wss://` address, unless there is a WebSocket address already.
pub(crate) fn add_websocket_addresses(texts: &mut Vec<String>, port: u16) {
    let given: Vec<Address> = texts.iter().filter_map(|text| text.parse().ok()).collect();
    if given.iter().any(|address| address.url().is_some()) {
        return;
    }
    for url in given.iter().filter_map(|address| address.with_websocket_port(port)) {
        let text = url.to_string();
        if texts.len() < MAX_HUB_ADDRESSES && !texts.contains(&text) {
            texts.push(text);
        }
    }
}

pub(super) fn check_hubs(hubs: &[Hub]) -> Result<()> {
    ensure!((1..=MAX_HUBS).contains(&hubs.len()), "a network has 1 to {MAX_HUBS} hubs");
    for Hub { addresses, .. } in hubs {
        let has_some = (1..=MAX_HUB_ADDRESSES).contains(&addresses.len());
        ensure!(has_some, "a hub has 1 to {MAX_HUB_ADDRESSES} addresses");
        for text in addresses {
            let address: Address = text.parse().map_err(|error: String| anyhow!(error))?;
            ensure!(address.to_string() == *text, "{text:?} is not in its usual form");
        }
    }
    Ok(())
}
