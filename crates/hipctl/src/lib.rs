//! The command line of hipd and hipfw.
//!
//! This Rust API serves the program and its fuzz targets alone, and is not stable.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "the help and docs/ describe the behaviour")]

pub mod arguments;
pub mod decode;
pub mod import;

mod check;
mod cleanup;
mod context;
mod discover;
mod doctor;
mod edit;
mod events;
mod firewall;
mod identity;
mod names;
mod nc;
mod network;
mod peers;
mod policy;
mod status;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use hip_control::protocol::{
    self, Closed, Connected, FirewallStatus, Metric, Refusal, Rekeyed, Reloaded, Request, Status,
    Unpinned,
};
use serde::{Deserialize, Serialize};

use self::arguments::{Arguments, Target, Verb};
use self::context::Context;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum EitherStatus {
    Host(Box<Status>),
    Firewall(Box<FirewallStatus>),
}

/// Runs one command, and prints its report or its error.
pub fn run(Arguments { socket, config, rootless, json, verb }: Arguments) -> ExitCode {
    let context = Context::new(socket, config, rootless, json);
    let Err(error) = dispatch(&context, verb) else { return ExitCode::SUCCESS };
    if error.is::<context::ReaderGone>() {
        return ExitCode::SUCCESS;
    }
    let message = format!("{error:#}");
    if json && !error.is::<context::Reported>() {
        let stage = error.downcast_ref::<Refusal>().and_then(|refusal| refusal.stage.clone());
        context.report(&Refusal { error: message.clone(), stage }, |_| String::new()).ok();
    }
    writeln!(io::stderr(), "hipctl: {message}").ok();
    ExitCode::FAILURE
}

fn dispatch(context: &Context, verb: Verb) -> Result<()> {
    match verb {
        Verb::Keygen { algorithm, out } => identity::keygen(context, algorithm, &out),
        Verb::Id { key, v1: false } => identity::id(context, key.as_deref()),
        Verb::Id { key, v1: true } => identity::id_v1(context, key),
        Verb::Discover(arguments) => discover::run(context, arguments),
        Verb::Peer(verb) => peers::run(context, verb),
        Verb::Import(arguments) => import::run(context, &arguments),
        Verb::Status => context.relay(&Request::Status, |status| match status {
            EitherStatus::Host(host) => status::render(host),
            EitherStatus::Firewall(firewall) => firewall::render(firewall),
        }),
        Verb::Policy { file, verb } => policy::run(context, &file, verb),
        Verb::Connect(Target { peer }) => {
            context.relay(&Request::Connect { peer }, Connected::to_string)
        }
        Verb::Close(Target { peer }) => {
            context.relay(&Request::Close { peer }, |closed: &Closed| {
                if closed.was_connected { "Closed." } else { "There was no association to close." }
                    .into()
            })
        }
        Verb::Rekey { target: Target { peer }, no_dh } => {
            context.relay(&Request::Rekey { peer, new_dh: !no_dh }, |done: &Rekeyed| {
                let source = if done.new_dh { "with" } else { "without" };
                format!(
                    "Rekeyed {source} a new Diffie-Hellman exchange, in {:.3} ms.",
                    done.total_ms
                )
            })
        }
        Verb::Unpin { peer, .. } => {
            context.relay(&Request::Unpin { peer }, |done: &Unpinned| match done.count {
                0 => "There was no pin to lift.".into(),
                1 => "Lifted 1 pin.".into(),
                count => format!("Lifted {count} pins."),
            })
        }
        Verb::Nc { peer, port } => nc::run(context, &peer, port),
        Verb::Networks(verb) => network::run(context, verb),
        Verb::Check => check::run(context),
        Verb::Cleanup => cleanup::run(context),
        Verb::Doctor { peer } => doctor::run(context, peer.as_deref()),
        Verb::Reload => {
            context.relay(&Request::Reload, |reloaded: &Reloaded| format!("Reloaded; {reloaded}."))
        }
        Verb::DnsRecord { name, servers, generic, key } => {
            names::dns_record(context, &name, servers, generic, key.as_deref())
        }
        Verb::Decode(arguments) => decode::run(context, arguments),
        Verb::Hosts { write } => names::hosts(context, write.as_deref()),
        Verb::Events => events::follow(context),
        Verb::Metrics => context.relay(&Request::Metrics, |metrics: &Vec<Metric>| {
            protocol::to_prometheus(metrics.clone())
        }),
    }
}
