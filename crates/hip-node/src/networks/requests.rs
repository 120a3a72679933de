//! The control socket's requests about networks.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use hip_config::policy::EARLIEST_DATE;
use hip_control::call::Reply;
use hip_control::network::{Action, Removed, Secret};
use hip_wire::{Hit, Instant};
use serde::Serialize;

use super::authority::Authority;
use super::directory::Directory;
use super::files::Files;
use super::ledger::User;
use super::message::{Body, Refusal};
use super::name::normal_name;
use super::network::{Context, Network};
use super::presence::Query;
use super::replica::Replica;
use super::{Associations, Networks, host_name, report};

/// How long an answer waits for the hub.
const HUB_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_RETRY: Duration = Duration::from_millis(500);

/// A client whose answer waits for the hub.
pub(super) struct Waiting {
    signer: Hit,
    reply: Reply,
    goal: Goal,
}

#[derive(Clone, Copy)]
enum Goal {
    /// `join` waits until others can reach us.
    Registered { until: Instant },
    /// `leave` tells the hub until it knows.
    Left { until: Instant, next_try: Instant },
    /// `member list` waits for the network's query.
    Presence,
}

impl Waiting {
    pub(super) fn for_registration(now: Instant, signer: Hit, reply: Reply) -> Self {
        Self { signer, reply, goal: Goal::Registered { until: now + HUB_TIMEOUT } }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.goal {
            Goal::Registered { until } => Some(until),
            Goal::Left { until, next_try } => Some(until.min(next_try)),
            Goal::Presence => None,
        }
    }
}

impl Networks {
    pub(crate) fn handle_request(
        &mut self,
        now: Instant,
        network: Option<&str>,
        action: Action,
        links: &dyn Associations,
        reply: Reply,
    ) {
        let outcome = match action {
            Action::Join { token, name } => {
                return self.join(now, &token.0, name.as_deref(), reply);
            }
            Action::Leave => match self.begin_leaving(network) {
                Ok(Some(signer)) => {
                    let goal = Goal::Left { until: now + HUB_TIMEOUT, next_try: now };
                    return self.waiting.push(Waiting { signer, reply, goal });
                }
                other => other.and_then(|_| field("hub_knows", true)),
            },
            Action::Members => match self.begin_listing(now, network, links) {
                Ok(signer) => {
                    return self.waiting.push(Waiting { signer, reply, goal: Goal::Presence });
                }
                Err(error) => Err(error),
            },
            Action::Create { name, addresses, host } => self.create(now, &name, &addresses, host),
            Action::List => {
                let all: Vec<_> =
                    self.networks.iter().map(|it| report::network(it, self.own)).collect();
                field("networks", all)
            }
            action => self.index_of(network).and_then(|index| {
                let (mut cx, networks) = self.parts(now);
                act(&mut networks[index], &mut cx, action, links)
            }),
        };
        send(reply, outcome);
    }

    fn index_of(&self, name: Option<&str>) -> Result<usize> {
        if let Some(name) = name {
            let found =
                self.networks.iter().position(|it| it.name().eq_ignore_ascii_case(name.trim()));
            let unknown = || {
                format!(
                    "this host is in no network {name:?}; `hipctl network list` shows its networks"
                )
            };
            return found.with_context(unknown);
        }
        let current =
            |(_, it): &(usize, &Network)| it.directory().is_some() || self.networks.len() == 1;
        match self.networks.iter().enumerate().filter(current).collect::<Vec<_>>()[..] {
            [(index, _)] => Ok(index),
            [] => bail!(
                "this host is in no network; `hipctl network create` makes one, and `hipctl join` joins one"
            ),
            _ => bail!("this host is in several networks; choose one with --network"),
        }
    }

    pub(super) fn create(
        &mut self,
        now: Instant,
        name: &str,
        addresses: &[String],
        host: Option<String>,
    ) -> Result<String> {
        let (name, date, own) = (normal_name(name)?, (self.clock)(), self.own);
        self.check_room(&name)?;
        ensure!(date >= EARLIEST_DATE, "the hub's clock is not set");
        let (files, host) =
            (Files::new(self.folder.as_deref(), &name), host.unwrap_or_else(host_name));
        let (authority, directory) = Authority::create(files, &name, own, &host, addresses, date)?;
        let network = self.begin(now, Replica::new(&name, authority.signer()), directory)?;
        network.authority = Some(authority);
        value(report::network(network, own))
    }

    /// Gives the network, unless its membership had ended and only the record of that was left.
    fn begin_leaving(&mut self, name: Option<&str>) -> Result<Option<Hit>> {
        let index = self.index_of(name)?;
        let network = &self.networks[index];
        ensure!(
            network.authority.is_none(),
            "this host has the key of {}; to end the network, stop hipd and delete its files beside the identity",
            network.name()
        );
        if network.directory().is_some() {
            return Ok(Some(network.membership.signer));
        }
        network.forget()?;
        self.networks.remove(index);
        Ok(None)
    }

    /// A host that is no hub asks one, if it has any at hand.
    fn begin_listing(
        &mut self,
        now: Instant,
        name: Option<&str>,
        links: &dyn Associations,
    ) -> Result<Hit> {
        let index = self.index_of(name)?;
        let network = &mut self.networks[index];
        let directory = network.current()?;
        let hub = directory.hubs().iter().map(|hub| hub.hit).find(|&hub| links.is_up(hub));
        if network.query.is_none() && !directory.is_hub(self.own) {
            network.query = hub.map(|hub| Query::new(now, hub));
        }
        Ok(network.membership.signer)
    }

    pub(super) fn answer_waiting(&mut self, now: Instant, links: &dyn Associations) {
        for Waiting { signer, reply, mut goal } in std::mem::take(&mut self.waiting) {
            let (mut cx, networks) = self.parts(now);
            let outcome = match networks.iter_mut().find(|it| it.membership.signer == signer) {
                Some(network) => poll(network, &mut cx, &mut goal, links),
                None => Some(Err(anyhow!("this host is no longer in that network"))),
            };
            match outcome {
                Some(outcome) => send(reply, outcome),
                None => self.waiting.push(Waiting { signer, reply, goal }),
            }
        }
        self.networks.iter_mut().for_each(|it| _ = it.query.take_if(|query| query.is_over(now)));
    }
}

/// Gives the answer once there is one.
fn poll(
    network: &mut Network,
    cx: &mut Context<'_>,
    goal: &mut Goal,
    links: &dyn Associations,
) -> Option<Result<String>> {
    let hubs = network.directory().map_or(&[][..], |it| it.hubs());
    match (goal, hubs.first().map(|hub| hub.hit)) {
        (Goal::Left { until, next_try }, Some(hub)) if cx.now < *until => {
            if *next_try <= cx.now {
                cx.effects.outbox.send(hub, network.membership.signer, Body::Leave);
                *next_try = cx.now + LEAVE_RETRY;
            }
            None
        }
        (Goal::Left { .. }, hub) => {
            hub.into_iter().for_each(|_| network.end(cx, Refusal::Left));
            Some(field("hub_knows", hub.is_none()))
        }
        (Goal::Registered { until }, Some(hub))
            if cx.now < *until && !links.is_registered_with(hub) =>
        {
            None
        }
        (Goal::Registered { .. }, _) => {
            Some(network.current().and_then(|_| value(report::network(network, cx.own))))
        }
        (Goal::Presence, Some(_))
            if network.query.as_ref().is_some_and(|it| !it.is_over(cx.now)) =>
        {
            None
        }
        (Goal::Presence, _) => Some(network.current().and_then(|directory| {
            let all = directory.by_name().map(|it| report::member(network, &it, cx, links));
            field("members", all.collect::<Vec<_>>())
        })),
    }
}

fn act(
    network: &mut Network,
    cx: &mut Context<'_>,
    action: Action,
    links: &dyn Associations,
) -> Result<String> {
    let directory = network.current()?;
    let (date, find) = (directory.signing_date(cx.clock), |name: &str| member(&directory, name));
    match action {
        Action::Rules => {
            let all =
                directory.contents().settings.rules.iter().map(|it| report::rule(&directory, it));
            field("rules", all.collect::<Vec<_>>())
        }
        Action::TestRule { from, to, port } => {
            let ends = [from.as_deref().map_or(Ok(cx.own), find)?, find(&to)?];
            value(report::verdict(&directory, ends, port.as_deref(), cx.clock)?)
        }
        Action::Invite { name, groups, uses, lifetime, member_for } => {
            let (invitation, token) = network.as_signer()?.0.invite(
                &directory,
                name.as_deref(),
                &groups,
                uses,
                [date, lifetime],
                member_for,
            )?;
            let mut report = report::invitation(&invitation, date);
            report.token = Some(Secret(token.encode()?));
            value(report)
        }
        Action::Invitations => {
            let all = network.as_signer()?.0.ledger().invitations.iter();
            field("invitations", all.map(|it| report::invitation(it, date)).collect::<Vec<_>>())
        }
        Action::Revoke { id } => {
            network.as_signer()?.0.revoke(&id).and_then(|()| field("id", id.trim()))
        }
        Action::SetHub { member, addresses } => {
            let hit = member.as_deref().map_or(Ok(cx.own), find)?;
            network.change(cx, |draft| draft.set_hub(hit, &addresses))?;
            value(report::network(network, cx.own))
        }
        Action::SetMember { member, name, groups, routes, expires } => {
            let hit = find(&member)?;
            network.change(cx, |draft| {
                routes.iter().try_for_each(|routes| draft.set_routes(hit, routes))?;
                draft.set_member(hit, name.as_deref(), groups.as_deref(), expires)
            })?;
            let new = network.current()?;
            value(new.member(hit).map(|it| report::member(network, &it, cx, links)))
        }
        Action::RemoveMember { member } => {
            let hit = find(&member)?;
            network.change(cx, |draft| draft.remove_member(hit, Refusal::Removed))?;
            let invitations = network.as_signer()?.0.ledger().invitations.iter();
            let open = invitations
                .filter(|it| it.refusal(date).is_none() && it.used_by.contains(&User(hit)));
            let name = directory.member(hit).map(|it| it.name).unwrap_or_default();
            value(Removed { name, open_invitations: open.map(|it| it.id().into()).collect() })
        }
        Action::AddRule { from, to, ports, expires } => {
            let id = network.change(cx, |draft| draft.add_rule([&from, &to], &ports, expires))?;
            let new = network.current()?;
            value(
                new.contents()
                    .settings
                    .rules
                    .iter()
                    .find(|it| it.id == id)
                    .map(|it| report::rule(&new, it)),
            )
        }
        Action::RemoveRule { id } => {
            network.change(cx, |draft| draft.remove_rule(id)).and_then(|()| field("id", id))
        }
        Action::Create { .. }
        | Action::List
        | Action::Join { .. }
        | Action::Leave
        | Action::Members => {
            bail!("that is no request to one network")
        }
    }
}

/// Takes a HIT, or a name as any command shows it.
fn member(directory: &Directory, text: &str) -> Result<Hit> {
    let text = text.trim().to_ascii_lowercase();
    let name = text.strip_suffix(".hip").unwrap_or(&text);
    let name = name.strip_suffix(&format!(".{}", directory.name())).unwrap_or(name);
    let found = directory.named(name).or_else(|| directory.member(text.parse().ok()?));
    let unknown =
        || format!("{} has no member {text:?}; `hipctl member list` shows them", directory.name());
    found.map(|member| member.hit).with_context(unknown)
}

fn value(report: impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&report)?)
}

/// An object with one field. A `Value` would cost a hub megabytes for a long list.
fn field(name: &str, report: impl Serialize) -> Result<String> {
    Ok(format!(r#"{{"{name}":{}}}"#, value(report)?))
}

fn send(reply: Reply, outcome: Result<String>) {
    match outcome {
        Ok(json) => reply.send_json(&json),
        Err(error) => reply.refuse(format!("{error:#}")),
    }
}
