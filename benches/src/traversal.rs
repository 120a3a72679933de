//! Two hosts behind NATs, and what their server costs.

use std::net::UdpSocket;

use anyhow::{Context, Result, ensure};
use hip_testkit::lab::Host;
use hip_testkit::lab::crowd::Crowd;
use hip_testkit::lab::village::{HUB_ADDRESS, Site, Village};
use hip_wire::{Event, Instant, PeerConfig, Service, UDP_PORT};
use serde::Serialize;

use crate::measure::{self, memory_mib};

/// So many clients register at a time.
const BATCH: u64 = 100;

#[derive(Default, Serialize)]
pub(crate) struct PathSamples {
    pub(crate) path: &'static str,
    pub(crate) first_ping_ms: Vec<f64>,
    pub(crate) tcp_mbit_per_second: Vec<f64>,
}

#[derive(Serialize)]
pub(crate) struct ServerLoad {
    pub(crate) registrations: u64,
    pub(crate) empty_mib: f64,
    pub(crate) peak_mib: f64,
}

/// Each round has new hosts and NATs, so that no mapping is left from the last.
pub(crate) fn measure_paths(rounds: u32, seconds: u32) -> Result<Vec<PathSamples>> {
    let mut all = [("direct", Site::PreservingNat), ("relayed", Site::RandomisingNat)]
        .map(|(path, site)| (site, PathSamples { path, ..PathSamples::default() }));
    for _ in 0..rounds {
        for (site, samples) in &mut all {
            let Village { a, b, .. } = &Village::running([*site; 2]);
            let ping = a.sh(&format!("ping -n -c1 -W30 {}", b.hit));
            samples
                .first_ping_ms
                .push(measure::round_trips(&ping).next().context("ping gave no time")?);
            ensure!(
                a.status_of(b)["path"] == samples.path,
                "the first ping was not {}",
                samples.path
            );
            samples
                .tcp_mbit_per_second
                .push(measure::tcp(a, b, &b.hit.to_string(), seconds)?.mbit_per_second);
        }
    }
    Ok(all.into_iter().map(|(_, samples)| samples).collect())
}

pub(crate) fn measure_server(registrations: u64) -> Result<ServerLoad> {
    let mut village = Village::empty();
    village.start_hub("accept = 'any'");
    let Village { hub, internet, .. } = &village;
    let empty_mib = memory_mib(hub.daemon().id(), "VmRSS:")?;
    let mut server = PeerConfig::default();
    (server.addresses, server.register) =
        (vec![(HUB_ADDRESS.parse::<std::net::IpAddr>()?, UDP_PORT).into()], Some(Service::Relay));
    for first in (0..registrations).step_by(BATCH as usize) {
        register(internet, first..registrations.min(first + BATCH), hub, &server)?;
    }
    let held = hub.metric("hipd_clients");
    ensure!(held == registrations, "only {held} registrations were held at once; try fewer");
    Ok(ServerLoad { registrations, empty_mib, peak_mib: memory_mib(hub.daemon().id(), "VmHWM:")? })
}

fn register(
    site: &Host,
    seeds: std::ops::Range<u64>,
    hub: &Host,
    server: &PeerConfig,
) -> Result<()> {
    let mut crowd = Crowd::new(site.enter(|| UdpSocket::bind("0.0.0.0:0"))?, seeds);
    crowd.instruct(|endpoint| _ = endpoint.set_peer(Instant::ZERO, hub.hit, server.clone()));
    crowd.serve_until(|event| matches!(event, Event::RegistrationChanged { .. }));
    Ok(())
}
