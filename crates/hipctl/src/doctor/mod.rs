//! `doctor`: finds what is wrong with this host and with a peer, with the daemon up or down.

mod firewall;
mod host;
mod hosts_file;
mod identity;
mod members;
mod nat;
mod network;
mod peer;
mod probe;
mod routes;
mod servers;
mod tunnel;
mod websocket;

use anyhow::{Result, anyhow, ensure};
use hip_config::FirewallConfig;
use hip_control::client::NotRunning;
use hip_control::protocol::{Request, Status};
use serde::Serialize;
use serde_json::json;

use crate::check;
use crate::context::{Context, Reported};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    /// For anything but `Ok`, the cause and what to do.
    message: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, check: &'static str, verdict: Verdict, message: impl Into<String>) {
        self.0.push(Finding { check, verdict, message: message.into() });
    }

    fn add_result(&mut self, check: &'static str, outcome: Result<String, String>) {
        let verdict = if outcome.is_ok() { Verdict::Ok } else { Verdict::Problem };
        self.add(check, verdict, outcome.unwrap_or_else(|problem| problem));
    }
}

pub(crate) fn run(context: &Context, peer: Option<&str>) -> Result<()> {
    let mut findings = Findings::default();
    let path = context.config_path();
    ensure!(
        !FirewallConfig::is_in(&path),
        "doctor is for hipd; for hipfw, use `check` and `status`"
    );
    let config = context.load_config();
    match config.as_ref().map_err(|error| anyhow!("{error:#}")).and_then(check::warnings) {
        Ok(warnings) => {
            findings.add("config", Verdict::Ok, format!("no mistake found in {}", path.display()));
            warnings
                .into_iter()
                .for_each(|warning| findings.add("config", Verdict::Warning, warning));
        }
        Err(error) => findings.add("config", Verdict::Problem, format!("{error:#}")),
    }
    let config = config.unwrap_or_default();

    let mut network = None;
    let status = context.ask::<Status>(&Request::Status);
    match &status {
        Ok(status) => {
            host::check_running(&mut findings, &status.host);
            firewall::check(&mut findings, &config, &status.host);
            network = Some(network::check(&mut findings, status));
            servers::check_own(&mut findings, &config, status, peer);
            websocket::check(&mut findings, context, &status.host);
            hosts_file::check(&mut findings, &config, status);
            if peer.is_none() {
                routes::check_all(&mut findings, context, &config, status);
            }
        }
        Err(error) => {
            findings.add("daemon", Verdict::Problem, format!("{error:#}"));
            if error.is::<NotRunning>() {
                host::check_stopped(&mut findings, &config);
            }
        }
    }
    if let Some(peer) = peer {
        peer::check(&mut findings, context, &config, status.as_ref().ok(), peer);
    }

    let problems = findings.0.iter().filter(|finding| finding.verdict == Verdict::Problem).count();
    context.report(
        &json!({ "healthy": problems == 0, "findings": findings.0, "network": network }),
        |_| findings.0.iter().map(render).collect(),
    )?;
    match findings.0.iter().find(|finding| finding.verdict == Verdict::Problem) {
        Some(first) => Err(anyhow!(Reported(format!(
            "problems found: {problems}; the first: {}",
            first.message
        )))),
        None => Ok(()),
    }
}

fn render(Finding { check, verdict, message }: &Finding) -> String {
    let verdict = match verdict {
        Verdict::Ok => "ok",
        Verdict::Warning => "warning",
        Verdict::Problem => "PROBLEM",
    };
    format!("{verdict:<8} {check:<10} {message}\n")
}
