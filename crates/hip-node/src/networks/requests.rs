//! The control socket's requests about networks.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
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
use super::replica::Replica;
use super::{Networks, host_name, report};

/// How long an answer waits for the hub.
const HUB_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_RETRY: Duration = Duration::from_millis(500);

/// A client of `join` that waits until others can reach us, or one of `leave` until the hub knows.
pub(super) struct Waiting {
    signer: Hit,
    reply: Reply,
    until: Instant,
    /// When to tell the hub next that we are leaving.
    next_leave: Option<Instant>,
}

impl Waiting {
    pub(super) fn for_registration(now: Instant, signer: Hit, reply: Reply) -> Self {
        Self { signer, reply, until: now + HUB_TIMEOUT, next_leave: None }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.next_leave.map_or(self.until, |at| at.min(self.until))
    }
}

impl Networks {
    /// `silence` gives the time since a host with a working association was last heard.
    pub(crate) fn handle_request(
        &mut self,
        now: Instant,
        network: Option<&str>,
        action: Action,
        silence: &dyn Fn(Hit) -> Option<Duration>,
        reply: Reply,
    ) {
        let outcome = match action {
            Action::Join { token, name } => {
                return self.join(now, &token.0, name.as_deref(), reply);
            }
            Action::Leave => match self.begin_leaving(network) {
                Ok(Some(signer)) => {
                    let waiting = Waiting::for_registration(now, signer, reply);
                    return self.waiting.push(Waiting { next_leave: Some(now), ..waiting });
                }
                other => other.and_then(|_| field("hub_knows", true)),
            },
            Action::Create { name, addresses, host } => self.create(now, &name, &addresses, host),
            Action::List => {
                let all: Vec<_> =
                    self.networks.iter().map(|it| report::network(it, self.own)).collect();
                field("networks", all)
            }
            action => self.index_of(network).and_then(|index| {
                let (mut cx, networks) = self.parts(now);
                act(&mut networks[index], &mut cx, action, silence)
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

    fn create(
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

    pub(super) fn answer_waiting(&mut self, now: Instant, is_registered: &dyn Fn(Hit) -> bool) {
        for mut waiting in std::mem::take(&mut self.waiting) {
            let (mut cx, networks) = self.parts(now);
            let Some(network) =
                networks.iter_mut().find(|it| it.membership.signer == waiting.signer)
            else {
                waiting.reply.refuse("this host is no longer in that network".to_owned());
                continue;
            };
            let (hub, is_late) =
                (network.directory().map(|it| it.hubs()[0].hit), waiting.until <= now);
            match (waiting.next_leave, hub) {
                (Some(at), Some(hub)) if !is_late => {
                    if at <= now {
                        cx.effects.outbox.send(hub, waiting.signer, Body::Leave);
                        waiting.next_leave = Some(now + LEAVE_RETRY);
                    }
                    self.waiting.push(waiting);
                }
                (Some(_), _) => {
                    hub.into_iter().for_each(|_| network.end(&mut cx, Refusal::Left));
                    send(waiting.reply, field("hub_knows", hub.is_none()));
                }
                (None, Some(hub)) if !is_late && !is_registered(hub) => self.waiting.push(waiting),
                (None, _) => {
                    let outcome = network.current().map(|_| report::network(network, cx.own));
                    send(waiting.reply, outcome.and_then(value));
                }
            }
        }
    }
}

fn act(
    network: &mut Network,
    cx: &mut Context<'_>,
    action: Action,
    silence: &dyn Fn(Hit) -> Option<Duration>,
) -> Result<String> {
    let directory = network.current()?;
    let (date, find) = (directory.signing_date(cx.clock), |name: &str| member(&directory, name));
    match action {
        Action::Members => {
            let all = directory.by_name().map(|it| report::member(network, &it, cx, silence));
            field("members", all.collect::<Vec<_>>())
        }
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
            value(new.member(hit).map(|it| report::member(network, &it, cx, silence)))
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
        Action::Create { .. } | Action::List | Action::Join { .. } | Action::Leave => {
            bail!("that is about no one network")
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
