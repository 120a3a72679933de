//! Networks, members, invitations and rules, as the control socket shows them.

use anyhow::Result;
use hip_config::policy::format_date;
use hip_config::{AllowRule, Destination, ordered};
use hip_control::metrics::sample;
use hip_control::network as shown;
use hip_control::protocol::Sample;
use hip_wire::Hit;

use super::directory::{Directory, Member};
use super::ledger::Invitation;
use super::message::Refusal;
use super::network::{Context, Network};
use super::presence::Query;
use super::routes;
use super::rules::{self, Rule, Selector};
use super::{Associations, Networks};

pub(super) fn network(network: &Network, own: Hit) -> shown::Network {
    let directory = network.directory();
    let name_of = |hit| directory.and_then(|it| it.member(hit)).map(|member| member.name);
    let hubs = directory.iter().flat_map(|it| it.hubs()).map(|hub| shown::Hub {
        name: name_of(hub.hit).unwrap_or_default(),
        addresses: hub.addresses.clone(),
    });
    let role = match directory {
        None => "former",
        Some(_) if network.authority.is_some() => "signer",
        Some(directory) if directory.is_hub(own) => "hub",
        Some(_) => "member",
    };
    shown::Network {
        network: network.name().into(),
        signer: network.membership.signer.to_string(),
        name: name_of(own),
        role: role.into(),
        ended: network.membership.ended.map(|reason| reason.to_string()),
        serial: directory.map(|it| it.serial),
        expires: directory.map(|it| format_date(it.expires)),
        members: directory.map_or(0, |it| it.contents().members.len()),
        hubs: hubs.collect(),
    }
}

pub(super) fn member(
    network: &Network,
    member: &Member,
    cx: &Context<'_>,
    links: &dyn Associations,
) -> shown::Member {
    let ours = network.presence.sighting(cx.now, cx.own, member.hit, links);
    let answer = network.query.as_ref().and_then(Query::answer);
    let hubs =
        answer.and_then(|all| all.get(all.binary_search_by_key(&member.hit, |it| it.hit).ok()?));
    let both = || ours.iter().chain(hubs);
    let is_online = both().any(|it| it.is_online);
    let can_tell = answer.is_some()
        || network.directory().is_some_and(|it| it.is_hub(cx.own) || it.is_hub(member.hit));
    let routes = network.directory().into_iter().flat_map(|it| it.routes_of(member.hit));
    shown::Member {
        name: member.name.clone(),
        hit: member.hit.to_string(),
        groups: member.groups.clone(),
        routes: routes.map(|route| route.to_string()).collect(),
        expires: member.expires.map(format_date),
        online: (can_tell || is_online).then_some(is_online),
        last_seen_seconds_ago: both().map(|it| it.age).min(),
        version: both().map(|it| it.version.clone()).find(|version| !version.is_empty()),
    }
}

pub(super) fn invitation(invitation: &Invitation, date: u64) -> shown::Invitation {
    let state = match invitation.refusal(date) {
        None => "open",
        Some(Refusal::TokenRevoked) => "revoked",
        Some(Refusal::TokenUsedUp) => "used up",
        Some(_) => "expired",
    };
    shown::Invitation {
        id: invitation.id().into(),
        token: None,
        name: invitation.name.clone(),
        groups: invitation.groups.clone(),
        uses_left: invitation.uses_left(),
        member_for_seconds: invitation.member_for,
        expires: format_date(invitation.expires),
        state: state.into(),
    }
}

fn name_of(directory: &Directory, hit: Hit) -> String {
    directory.member(hit).map_or_else(|| hit.to_string(), |member| member.name)
}

pub(super) fn rule(directory: &Directory, rule: &Rule) -> shown::Rule {
    let [from, to] = [&rule.from, &rule.to].map(|selector| match selector {
        Selector::Member(hit) => name_of(directory, *hit),
        Selector::Group(group) => group.clone(),
    });
    shown::Rule {
        id: rule.id,
        from,
        to,
        ports: rule.ports.clone(),
        expires: rule.expires.map(format_date),
    }
}

pub(super) fn verdict(
    directory: &Directory,
    [from, to]: [Hit; 2],
    port: Option<&str>,
    clock: u64,
) -> Result<shown::Verdict> {
    let wanted = port.map(rules::parse_ports).transpose()?;
    let approved: Vec<_> = directory.routes_of(to).collect();
    let holds = |granted: AllowRule, wanted: &AllowRule| {
        let anywhere = AllowRule { destination: Destination::Anywhere, ..granted };
        routes::covers(granted.destination, wanted.destination, &approved)
            && rules::intersect(wanted, &anywhere).as_ref() == Some(wanted)
    };
    let covers = |rule: &&Rule| {
        wanted.as_ref().is_none_or(|wanted| rule.allows().any(|granted| holds(granted, wanted)))
    };
    let is_routed =
        wanted.as_ref().is_none_or(|it| routes::covers(it.destination, it.destination, &approved));
    let found = directory
        .rules_between(from, to, clock)
        .into_iter()
        .find(covers)
        .map(|it| rule(directory, it));
    let [from_name, to_name] = [from, to].map(|hit| name_of(directory, hit));
    let what = wanted.map_or("anything".into(), |ports| ports.to_string());
    let lapsed = [from, to].into_iter().find(|&hit| directory.valid_member(hit, clock).is_none());
    let explanation = match (&found, lapsed) {
        (Some(shown::Rule { id, from, to, ports, expires }), _) => {
            let end = expires.as_ref().map(|end| format!(" until {end}")).unwrap_or_default();
            format!("rule {id} lets {from} open {} on {to}{end}", ports.join(", "))
        }
        _ if directory.expires <= directory.date(clock) => {
            format!("the directory of {} has expired", directory.name())
        }
        (None, Some(hit)) => format!("the membership of {} has expired", name_of(directory, hit)),
        (None, None) if !is_routed => format!("{to_name} has no approved route for {what}"),
        (None, None) => {
            format!("no rule of {} lets {from_name} open {what} on {to_name}", directory.name())
        }
    };
    let granted = directory.rules_between(from, to, clock).into_iter().flat_map(|it| &it.ports);
    let ports = ordered::distinct(granted.cloned());
    Ok(shown::Verdict { allowed: found.is_some(), rule: found, explanation, ports })
}

impl Networks {
    /// The name and the help of each metric, with a sample for each network.
    pub(crate) fn metrics(
        &self,
        is_up: &dyn Fn(Hit) -> bool,
    ) -> Vec<(&'static str, &'static str, Vec<Sample>)> {
        let directories = || self.networks.iter().filter_map(Network::directory);
        let each = |value: &dyn Fn(&Directory) -> Option<u64>| {
            directories()
                .filter_map(|it| Some(sample([("network", it.name())], value(it)?)))
                .collect()
        };
        let online = |it: &Directory| {
            let members =
                it.contents().members.iter().filter(|it| it.hit == self.own || is_up(it.hit));
            it.is_hub(self.own).then(|| members.count() as u64)
        };
        let seconds_left =
            |it: &Directory| Some(it.expires.saturating_sub(it.date((self.clock)())));
        let metrics = [
            (
                "hipd_network_serial",
                "The serial number of the directory.",
                each(&|it| Some(it.serial)),
            ),
            (
                "hipd_network_members",
                "The members in the directory.",
                each(&|it| Some(it.contents().members.len() as u64)),
            ),
            (
                "hipd_network_members_online",
                "On a hub, the members that are connected.",
                each(&online),
            ),
            (
                "hipd_network_seconds_left",
                "The time until the directory expires.",
                each(&seconds_left),
            ),
        ];
        metrics.into_iter().filter(|_| directories().next().is_some()).collect()
    }
}
