//! Telling a peer that is offline from one that is idle, on a clock that the test puts forward.

use std::time::Duration;

use hip_control::clock;
use hip_control::protocol::{Metric, PeerStatus, Presence, Request, Status};

use crate::{Host, with_two_connected_hosts};

async fn let_pass(seconds: u64, hosts: [&Host; 2]) {
    // Each timer fires up to a step late.
    let steps = (seconds as u32 * 10).min(1300);
    for _ in 0..steps {
        // Each round wakes the nodes and delivers their packets, so that no answer seems to take a step.
        for _ in 0..8 {
            for host in hosts {
                host.handle.ping().await.unwrap();
            }
            tokio::task::yield_now().await;
        }
        clock::skip(Duration::from_secs(seconds) / steps);
    }
}

async fn only_peer(host: &Host) -> PeerStatus {
    host.handle.request::<Status>(Request::Status).await.unwrap().peers.remove(0)
}

async fn gauges<const N: usize>(host: &Host, names: [&str; N]) -> [u64; N] {
    let metrics: Vec<Metric> = host.handle.request(Request::Metrics).await.unwrap();
    names.map(|name| metrics.iter().find(|it| it.name == name).unwrap().samples[0].value)
}

async fn register(board: &Host, hub: &Host) {
    hub.reload(&format!("serve = 'rendezvous'\n{}", board.as_peer("board"))).await.unwrap();
    board.reload(&format!("{}register = 'rendezvous'", hub.as_peer("hub"))).await.unwrap();
    while !only_peer(hub).await.is_client {
        let_pass(1, [board, hub]).await;
    }
}

#[test]
fn a_board_whose_link_is_cut_is_offline_at_its_hub_until_it_is_back() {
    const NAMES: [&str; 3] = ["hipd_peer_up", "hipd_peer_offline", "hipd_client_registered"];
    with_two_connected_hosts(async |board, hub| {
        let both = [&board, &hub];
        register(&board, &hub).await;
        let_pass(200, both).await;
        assert_eq!(gauges(&hub, NAMES).await, [1, 0, 1]);
        assert!(only_peer(&board).await.round_trip_ms.is_some());

        board.is_cut.set(true);
        let mut since_cut = 0;
        // The second span outlasts the association.
        for seconds in [135, 1000] {
            let_pass(seconds, both).await;
            since_cut += seconds;
            let seen = only_peer(&hub).await;
            assert_ne!(seen.state, "established");
            assert_eq!((seen.presence, seen.round_trip_ms), (Presence::Offline, None));
            assert!((since_cut..since_cut + 120).contains(&seen.last_heard_seconds_ago.unwrap()));
            assert_eq!(gauges(&hub, NAMES).await, [0, 1, 0]);
            assert_eq!(only_peer(&board).await.presence, Presence::Offline);
        }

        board.is_cut.set(false);
        let_pass(60, both).await;
        assert_eq!(gauges(&hub, NAMES).await, [1, 0, 1]);
    });
}

#[test]
fn a_board_that_has_cancelled_its_registration_becomes_idle() {
    with_two_connected_hosts(async |board, hub| {
        register(&board, &hub).await;
        board.reload(&format!("idle_timeout = '60s'\n{}", hub.as_peer("hub"))).await.unwrap();
        let_pass(200, [&board, &hub]).await;
        for host in [&board, &hub] {
            assert_eq!(only_peer(host).await.presence, Presence::Idle);
            let names = ["hipd_peer_up", "hipd_peer_offline", "hipd_peer_last_heard_seconds"];
            let values = gauges(host, names).await;
            assert!(matches!(values, [0, 0, 60..=u64::MAX]), "{values:?}");
        }
    });
}
