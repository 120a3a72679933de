//! `network`, `invite`, `join`, `leave`, `member` and `rule`. The daemon does the work.

mod arguments;
mod choices;
mod render;

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context as _, Result, ensure};
use hip_config::Address;
use hip_control::network::{Action, Invitation, Network, Secret, Verdict};
use hip_control::protocol::{MAX_REQUEST_LEN, Request};
use serde_json::Value;
use zeroize::Zeroizing;

pub(crate) use self::arguments::Verb;
use self::arguments::{InviteVerb, MemberVerb, NetworkVerb, RuleVerb};
use crate::context::{Context, Reported};

pub(crate) fn run(context: &Context, verb: Verb) -> Result<()> {
    match verb {
        Verb::Network { choice, verb } => network(context, choice.network, verb),
        Verb::Member { choice, verb } => member(context, choice.network, verb),
        Verb::Rule { choice, verb } => rule(context, choice.network, verb),
        Verb::Invite { choice, verb: Some(InviteVerb::List), .. } => {
            context.relay(&request(choice.network, Action::Invitations), render::invitations)
        }
        Verb::Invite { choice, verb: Some(InviteVerb::Revoke { id }), .. } => {
            let done =
                |_: &Value| "Revoked. The hosts that have joined with it stay members.".into();
            context.relay(&request(choice.network, Action::Revoke { id }), done)
        }
        Verb::Invite { choice, name, groups, uses, expires, member_for, verb: None } => {
            let action = Action::Invite { name, groups, uses, lifetime: expires, member_for };
            invite(context, &request(choice.network, action))
        }
        Verb::Join { token, name } => context.relay(
            &request(None, Action::Join { token: read_token(token)?, name }),
            render::joined,
        ),
        Verb::Leave { network } => {
            context.relay(&request(Some(network), Action::Leave), |left: &Value| {
                match left["hub_knows"] == true {
                    true => "Left.".into(),
                    false => {
                        "Left, but the hub did not answer; run `hipctl member remove` there.".into()
                    }
                }
            })
        }
    }
}

fn request(network: Option<String>, action: Action) -> Request {
    Request::Network { network, action }
}

fn network(context: &Context, network: Option<String>, verb: NetworkVerb) -> Result<()> {
    let texts = |addresses: Vec<Address>| addresses.iter().map(Address::to_string).collect();
    match verb {
        NetworkVerb::Create { name, addresses, host } => {
            let action = Action::Create { name, addresses: texts(addresses), host };
            context.relay(&request(None, action), |made: &Network| {
                format!(
                    "Made the network {}, with this host as its hub. `hipctl invite` adds a host.",
                    made.network
                )
            })
        }
        NetworkVerb::Offer { routes } => choices::offer(context, network, &routes),
        NetworkVerb::Exit { member } => choices::exit(context, network, member.as_deref()),
        NetworkVerb::List => context.relay(&request(None, Action::List), render::networks),
        NetworkVerb::Set { hub, addresses } => {
            let action = Action::SetHub { member: hub, addresses: texts(addresses) };
            context.relay(&request(network, action), |it: &Network| {
                format!("The hubs of {}: {}.", it.network, render::hubs(it))
            })
        }
    }
}

/// Standard output has the token alone, for scripts.
fn invite(context: &Context, request: &Request) -> Result<()> {
    let invitation: Invitation = context.ask(request)?;
    let token = &invitation.token.as_ref().context("hipd gave no token")?.0;
    context.report(&invitation, |_| token.to_string())?;
    if io::stdout().is_terminal() {
        let until = &invitation.expires;
        writeln!(
            io::stderr(),
            "\nOn the new host, run this before {until}:\n  sudo hipctl join {}",
            **token
        )?;
    }
    Ok(())
}

/// A token that was pasted with spaces comes as several arguments.
fn read_token(words: Vec<String>) -> Result<Secret> {
    let words = Zeroizing::new(words);
    let mut text = Zeroizing::new(words.join(" "));
    let limit = MAX_REQUEST_LEN / 2;
    if *text == "-" {
        let mut bytes = Zeroizing::new(Vec::with_capacity(limit as usize + 1));
        io::stdin().take(limit + 1).read_to_end(&mut bytes).context("cannot read the token")?;
        *text = String::from_utf8_lossy(&bytes).into_owned();
    }
    ensure!(text.len() as u64 <= limit, "that is too long for a token");
    Ok(Secret(text))
}

fn member(context: &Context, network: Option<String>, verb: MemberVerb) -> Result<()> {
    match verb {
        MemberVerb::List => context.relay(&request(network, Action::Members), render::members),
        MemberVerb::Set { member, name, groups, routes, expires } => context.relay(
            &request(network, Action::SetMember { member, name, groups, routes, expires }),
            render::member,
        ),
        MemberVerb::Remove { member } => {
            context.relay(&request(network, Action::RemoveMember { member }), render::removed)
        }
    }
}

fn rule(context: &Context, network: Option<String>, verb: RuleVerb) -> Result<()> {
    match verb {
        RuleVerb::Add { from, to, ports, expires } => context
            .relay(&request(network, Action::AddRule { from, to, ports, expires }), render::rule),
        RuleVerb::List => context.relay(&request(network, Action::Rules), render::rules),
        RuleVerb::Remove { id } => context
            .relay(&request(network, Action::RemoveRule { id }), |_: &Value| {
                format!("Removed rule {id}.")
            }),
        RuleVerb::Test { from, to, port } => {
            let action = Action::TestRule { from: Some(from), to, port: Some(port) };
            let verdict: Verdict = context.ask(&request(network, action))?;
            context.report(&verdict, |it| {
                format!("{}: {}.", if it.allowed { "Allowed" } else { "Denied" }, it.explanation)
            })?;
            ensure!(verdict.allowed, Reported("denied".into()));
            Ok(())
        }
    }
}
