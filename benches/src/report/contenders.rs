//! The tunnels that are compared, with their names in the tables.

use crate::Plan;
use crate::figure::Report;
use crate::programs::Build;
use crate::tunnel::Kind;

pub(crate) const WIREGUARD: &str = "wireguard-go";
pub(crate) const BORINGTUN: &str = "boringtun";
pub(crate) const HIPD_RAW: &str = "hipd, raw IP";
pub(crate) const HIPD_CHACHA20: &str = "hipd, ChaCha20";
pub(crate) const SMALL: &str = "hipd, small";

pub(crate) type Contender = (&'static str, Kind);

/// With default settings.
pub(crate) fn of_build(build: &Build) -> Contender {
    (build.name, Kind::Hip { build: build.clone(), settings: "", peer_keys: "" })
}

/// Ours, and any baseline.
pub(crate) fn builds(plan: &Plan) -> Vec<Contender> {
    plan.builds.iter().map(of_build).collect()
}

pub(crate) fn wireguard(plan: &Plan, report: &mut Report) -> Option<Contender> {
    let kind = plan.wireguard.clone().map(|program| Kind::Wireguard(program, "--foreground"));
    if_installed(report, WIREGUARD, kind)
}

/// All other projects' tunnels.
pub(crate) fn others(plan: &Plan, report: &mut Report) -> Vec<Contender> {
    let flags = "--foreground --disable-drop-privileges";
    let boringtun = plan.boringtun.clone().map(|program| Kind::Wireguard(program, flags));
    let all = [
        wireguard(plan, report),
        if_installed(report, BORINGTUN, boringtun),
        if_installed(report, "Nebula", plan.nebula.clone().map(Kind::Nebula)),
    ];
    all.into_iter().flatten().collect()
}

fn if_installed(report: &mut Report, name: &'static str, kind: Option<Kind>) -> Option<Contender> {
    report.left_out.extend(kind.is_none().then(|| format!("{name}: it is not installed")));
    Some((name, kind?))
}
