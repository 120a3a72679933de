//! A data plane of several threads.

use std::collections::HashSet;
use std::fs;
use std::net::UdpSocket;

use hip_testkit::lab::hub::{HUB_ADDRESS, HubTopology, Site};
use hip_testkit::lab::{Host, TIMEOUT, Transfer, cable};

const BURSTS: u32 = 100;
const BURST_LEN: u32 = 20;

/// How often each of the daemon's data threads has waited for work.
fn wake_ups(host: &Host) -> Vec<u64> {
    let tasks = fs::read_dir(format!("/proc/{}/task", host.daemon().id())).unwrap();
    let statuses =
        tasks.filter_map(|task| fs::read_to_string(task.unwrap().path().join("status")).ok());
    let count = |status: String| {
        status.split("\nvoluntary_ctxt_switches:").nth(1)?.split_whitespace().next()?.parse().ok()
    };
    statuses.filter(|status| status.contains("hipd-data")).filter_map(count).collect()
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn each_thread_serves_its_own_peers_and_keeps_their_flows_in_order() {
    let (mut server, mut endings) = (Host::new("server"), HashSet::new());
    let mut clients: Vec<Host> = (0..100)
        .map(|number| Host::new(&format!("c{number}")))
        .filter(|client| endings.insert(client.hit.octets()[15] % 4))
        .take(4)
        .collect();
    for (number, client) in clients.iter_mut().enumerate() {
        let own = [format!("192.0.{number}.2/24"), format!("2001:db8:{number}::2/64")];
        let far = [format!("192.0.{number}.1/24"), format!("2001:db8:{number}::1/64")];
        cable(
            (client, "eth0", &[&own[0], &own[1]]),
            (&server, &format!("eth{number}"), &[&far[0], &far[1]]),
        );
        let (address, transport) =
            (far[number % 2].split('/').next().unwrap(), ["udp", "raw"][number / 2]);
        client.start(&format!("{}transport = '{transport}'", server.as_peer(&[address])));
    }
    server.start(&format!(
        "threads = 4\naliases = '198.19.0.0/24'\n{}",
        clients.iter().map(|client| client.as_peer(&[])).collect::<String>()
    ));
    assert_eq!(server.json("status")["threads"], 4);

    for (thread, client) in
        clients.iter().map(|client| (usize::from(client.hit.octets()[15] % 4), client))
    {
        client.ping(&server);
        let [near, far] =
            [client, &server].map(|host| host.enter(|| UdpSocket::bind(host.at_hit(7)).unwrap()));
        let before = wake_ups(&server);
        for burst in 0..BURSTS {
            for (from, to) in [(&near, &far), (&far, &near)] {
                let numbers =
                    || (0..BURST_LEN).map(|number| (burst * BURST_LEN + number).to_be_bytes());
                to.set_read_timeout(Some(TIMEOUT)).unwrap();
                numbers().for_each(|number| {
                    _ = from.send_to(&number, to.local_addr().unwrap()).unwrap()
                });
                for (expected, mut number) in numbers().map(|number| (number, [0; 4])) {
                    to.recv(&mut number).unwrap();
                    assert_eq!(number, expected);
                }
            }
        }
        let woken: Vec<u64> =
            wake_ups(&server).iter().zip(before).map(|(after, before)| after - before).collect();
        assert!(
            (0..4).all(|other| (woken[other] >= u64::from(BURSTS) / 2) == (other == thread)),
            "{thread}: {woken:?}"
        );
        server.ctl(&format!("rekey {}", client.name)).success();
        server
            .sh(&format!("ping -c1 -W30 {}", server.status_of(client)["alias"].as_str().unwrap()));
    }
    assert_eq!(server.metric("unknown_spi"), 0);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_host_with_several_threads_is_a_relay_too() {
    let mut topology = HubTopology::new([Site::RandomisingNat; 2]);
    topology.start("relay", "", "threads = 4");
    let HubTopology { a, b, hub, .. } = &mut topology;
    hub.start("threads = 8\nserve = 'relay'\naccept = 'any'");
    for host in [&mut *a, &mut *b] {
        host.reboot();
        host.ping(hub);
        assert_eq!(host.status_of(hub)["remote"], format!("{HUB_ADDRESS}:10500"));
    }
    let transfer = Transfer::start(a, b);
    for _ in 0..4 {
        transfer.advance_by(1 << 20);
        a.ctl("rekey b").success();
    }
    transfer.finish();
}
