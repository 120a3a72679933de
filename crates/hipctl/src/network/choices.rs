//! `network offer` and `network exit`, which edit this host's `[[network]]` table.

use anyhow::{Context as _, Result, bail};
use hip_config::Editor;
use hip_control::network::{Action, Network, Verdict};
use serde_json::json;

use super::render::List;
use super::request;
use crate::context::Context;
use crate::edit::Edit;

pub(super) fn offer(context: &Context, network: Option<String>, routes: &[String]) -> Result<()> {
    let Network { network, name, .. } = chosen(context, network)?;
    // The operator approves a mapped LAN by the prefix that the members see.
    let shown: Vec<_> = routes.iter().filter_map(|it| it.split_whitespace().last()).collect();
    let done = match shown.join(",") {
        none if none.is_empty() => format!("This host offers {network} nothing."),
        shown => format!(
            "Offered to {network}. On the hub, `hipctl member set {} --routes {shown}` approves it.",
            name.unwrap_or_default()
        ),
    };
    edit(context, &network, &done, |editor, own| editor.set_offer(&network, routes, own))
}

pub(super) fn exit(context: &Context, network: Option<String>, member: Option<&str>) -> Result<()> {
    let network = chosen(context, network)?.network;
    let mut done = "This host uses its own uplink.".to_owned();
    if let Some(member) = member {
        // An exit that does not work blocks the Internet, and may cut off whoever is typing this.
        let action = Action::TestRule { from: None, to: member.into(), port: None };
        let Verdict { ports, .. } = context.ask(&request(Some(network.clone()), action))?;
        let port = ports.into_iter().find(|it| it.ends_with("internet"));
        let port = Some(port.unwrap_or("any to internet".into()));
        let action = Action::TestRule { from: None, to: member.into(), port };
        let verdict: Verdict = context.ask(&request(Some(network.clone()), action))?;
        anyhow::ensure!(verdict.allowed, "{}; the exit is unchanged", verdict.explanation);
        done = format!("This host reaches the Internet through {member}.");
    }
    let member = member.map(|it| it.split('.').next().unwrap_or(it));
    edit(context, &network, &done, |editor, _| editor.set_exit(&network, member))
}

fn chosen(context: &Context, name: Option<String>) -> Result<Network> {
    let list: List<Network> = context.ask(&request(None, Action::List))?;
    let is_meant = |it: &Network| match &name {
        Some(name) => it.network.eq_ignore_ascii_case(name.trim()),
        None => it.ended.is_none(),
    };
    let mut meant = list.into_values().flatten().filter(is_meant);
    match (meant.next(), meant.next()) {
        (Some(network), None) => Ok(network),
        (None, _) => {
            bail!("this host is in no such network; `hipctl network list` shows its networks")
        }
        _ => bail!("this host is in several networks; choose one with --network"),
    }
}

fn edit(
    context: &Context,
    network: &str,
    done: &str,
    change: impl FnOnce(&mut Editor, hip_wire::Hit) -> Result<()>,
) -> Result<()> {
    let path = context.config_path();
    let mut edit = Edit::open(context, &path)?;
    let own = *edit.own_hits().first().context("this host has no identity")?;
    change(edit.editor(), own)?;
    let outcome = edit.apply(context)?;
    let report = json!({ "network": network, "config": path, "applied": outcome.applied, "warnings": outcome.warnings });
    context.report(&report, |_| format!("{done}{}", outcome.remarks()))
}
