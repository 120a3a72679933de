//! Networks, members, invitations and rules as text.

use std::collections::BTreeMap;

use hip_control::network::{Invitation, Member, Network, Removed, Rule};

use crate::table::{self, seconds};

/// An object whose one field is a list.
pub(super) type List<T> = BTreeMap<String, Vec<T>>;

pub(super) fn hubs(network: &Network) -> String {
    let hubs =
        network.hubs.iter().map(|hub| format!("{} at {}", hub.name, hub.addresses.join(" ")));
    hubs.collect::<Vec<_>>().join(", ")
}

pub(super) fn networks(list: &List<Network>) -> String {
    let row = |it: &Network| {
        let role = it.ended.as_ref().map_or(it.role.clone(), |reason| format!("none: {reason}"));
        [
            it.network.clone(),
            it.name.clone().unwrap_or_default(),
            role,
            it.members.to_string(),
            hubs(it),
        ]
    };
    table::render(
        ["NETWORK", "OUR NAME", "ROLE", "MEMBERS", "HUBS"],
        list.values().flatten().map(row),
    )
    .unwrap_or(
        "No networks; `hipctl network create` makes one, and `hipctl join` joins one.".into(),
    )
}

pub(super) fn joined(Network { network, name, .. }: &Network) -> String {
    format!("Joined {network} as {}.", name.as_deref().unwrap_or_default())
}

pub(super) fn invitations(list: &List<Invitation>) -> String {
    let row = |it: &Invitation| {
        let name = it.name.clone().unwrap_or_default();
        [
            it.id.clone(),
            it.state.clone(),
            name,
            it.groups.join(","),
            it.uses_left.to_string(),
            it.expires.clone(),
            it.member_for_seconds.map(seconds).unwrap_or_default(),
        ]
    };
    table::render(
        ["ID", "STATE", "NAME", "GROUPS", "USES LEFT", "EXPIRES", "MEMBER FOR"],
        list.values().flatten().map(row),
    )
    .unwrap_or("No invitations.".into())
}

pub(super) fn members(list: &List<Member>) -> String {
    let row = |it: &Member| {
        let presence =
            it.online.map_or("", |is_online| if is_online { "online" } else { "offline" });
        let seen = it.last_seen_seconds_ago.map(|ago| format!("{} ago", seconds(ago)));
        let [seen, version, expires] =
            [seen, it.version.clone(), it.expires.clone()].map(Option::unwrap_or_default);
        [
            it.name.clone(),
            it.hit.clone(),
            it.groups.join(","),
            presence.into(),
            seen,
            version,
            expires,
            it.routes.join(","),
        ]
    };
    let headings =
        ["MEMBER", "HIT", "GROUPS", "PRESENCE", "LAST SEEN", "VERSION", "EXPIRES", "ROUTES"];
    table::render(headings, list.values().flatten().map(row)).unwrap_or_default()
}

pub(super) fn member(Member { name, groups, routes, expires, .. }: &Member) -> String {
    let groups = if groups.is_empty() { "no group".into() } else { groups.join(", ") };
    let routes = if routes.is_empty() {
        String::new()
    } else {
        format!(" Its routes: {}.", routes.join(", "))
    };
    format!("{name} is in {groups}{}.{routes}", until(expires.as_deref()))
}

pub(super) fn removed(Removed { name, open_invitations }: &Removed) -> String {
    let advice = open_invitations.iter().map(|id| {
        format!("\nOthers can still join with the token that it used. If it kept that, run `hipctl invite revoke {id}`.")
    });
    format!("Removed {name}.") + &advice.collect::<String>()
}

pub(super) fn rules(list: &List<Rule>) -> String {
    let row = |it: &Rule| {
        [
            it.id.to_string(),
            it.from.clone(),
            it.to.clone(),
            it.ports.join(","),
            it.expires.clone().unwrap_or_default(),
        ]
    };
    table::render(["ID", "FROM", "TO", "PORTS", "EXPIRES"], list.values().flatten().map(row))
        .unwrap_or("No rules, so no member reaches another.".into())
}

pub(super) fn rule(Rule { id, from, to, ports, expires }: &Rule) -> String {
    format!(
        "Added rule {id}: {from} may open {} on {to}{}.",
        ports.join(", "),
        until(expires.as_deref())
    )
}

fn until(end: Option<&str>) -> String {
    end.map(|end| format!(" until {end}")).unwrap_or_default()
}
