//! Unmodified programs talk to HITs.

use std::net::UdpSocket;

use hip_testkit::lab::{self, TIMEOUT, Transfer, two_hosts, two_peers, wait_for};

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_first_ping_is_answered_and_ssh_and_iperf3_work() {
    let (mut a, mut b) = two_hosts();
    a.start("");
    b.start("");
    a.ctl(&format!("peer add b {} 192.0.2.2", b.ctl("id").success().trim())).success();
    b.ctl(&format!("peer add a {} 192.0.2.1", a.ctl("id").success().trim())).success();
    a.ping(&b);
    assert_eq!(
        (&a.status_of(&b)["tx_bytes"], &b.status_of(&a)["rx_bytes"]),
        (&104.into(), &104.into())
    );
    a.sh(&format!("ping -c1 -W30 -s 20000 {}", b.hit));

    b.sh("ssh-keygen -q -t ed25519 -N '' -f key");
    let key = b.path("key").display().to_string();
    let options = format!(
        "-o ListenAddress={} -o AuthorizedKeysFile={key}.pub -o StrictModes=no -o PidFile=none -o UsePAM=yes",
        b.hit
    );
    let sshd = b.spawn(&format!(
        "exec unshare -m sh -ec 'mount -t tmpfs tmpfs /run; mkdir /run/sshd; exec /usr/sbin/sshd -De -f /dev/null -h {key} {options}'"
    ));
    sshd.wait_for_output("Server listening");
    let ssh = format!(
        "ssh -F /dev/null -i {key} -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    );
    assert!(a.sh(&format!("{ssh} {} printenv SSH_CLIENT", b.hit)).contains(&a.hit.to_string()));

    let iperf = b.spawn("exec iperf3 --server --one-off --forceflush");
    iperf.wait_for_output("Server listening");
    a.sh(&format!("iperf3 --client {} --bytes 50M --parallel 2", b.hit));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_transfer_stays_whole_across_rekeys_on_every_transport_and_suite() {
    for (address, transport, suite) in [
        ("192.0.2.2", "udp", "aes128-gcm"),
        ("2001:db8::2", "udp", "aes128-cbc-sha256"),
        ("192.0.2.2", "raw", "aes256-cbc-sha256"),
        ("2001:db8::2", "raw", "aes128-gcm"),
    ] {
        let (mut a, mut b) = two_hosts();
        a.start(&format!("{}transport = '{transport}'", b.as_peer(&[address])));
        b.start(&format!(
            "[crypto]\nesp_suites = ['{suite}']\nrekey_bytes = '10MB'\n{}",
            a.as_peer(&[])
        ));
        let transfers = [Transfer::start(&a, &b), Transfer::start(&b, &a)];
        for rekey in ["rekey b", "rekey b --no-dh"] {
            a.ctl(rekey).success();
            transfers.iter().for_each(Transfer::advance);
        }
        wait_for("rekeys by volume", || a.metric("rekeys_total") >= 5);
        transfers.into_iter().for_each(Transfer::finish);
        assert_eq!(
            (&a.status_of(&b)["esp_suite"], &b.status_of(&a)["transport"]),
            (&suite.into(), &transport.into())
        );
        assert_eq!(
            a.metric("layer=\"inbound\"")
                + b.metric("layer=\"inbound\"")
                + a.metric("result=\"established\""),
            1
        );
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn each_offload_has_a_switch_and_hosts_need_not_agree() {
    for (tun, udp) in [(false, true), (true, false), (false, false)] {
        let (mut a, mut b) = two_hosts();
        a.start(&format!("[offload]\ntun = {tun}\nudp = {udp}\n{}", b.as_peer(&["192.0.2.2"])));
        b.start(&a.as_peer(&[]));
        for transfer in [Transfer::start(&a, &b), Transfer::start(&b, &a)] {
            transfer.advance();
            transfer.finish();
        }
        assert_eq!(
            [a.metric("kind=\"tun\""), a.metric("kind=\"udp\""), b.metric("hipd_offload")],
            [tun.into(), udp.into(), 2]
        );
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn datagrams_keep_their_bounds_through_the_offloads() {
    let (a, b) = two_peers("");
    let (sender, receiver) = (
        a.enter(|| UdpSocket::bind("[::]:0").unwrap()),
        b.enter(|| UdpSocket::bind(b.at_hit(7)).unwrap()),
    );
    receiver.set_read_timeout(Some(TIMEOUT)).unwrap();
    hip_syscalls::set_option(&sender, libc::SOL_UDP, libc::UDP_SEGMENT, 1000).unwrap();
    let message: Vec<u8> = (0..20_500).map(|at| (at % 251) as u8).collect();
    sender.send_to(&message, b.at_hit(7)).unwrap();
    for expected in message.chunks(1000) {
        let mut datagram = [0; 2000];
        let len = receiver.recv(&mut datagram).unwrap();
        assert_eq!(&datagram[..len], expected);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_demo_runs_with_and_without_root_and_leaves_nothing_behind() {
    let host = lab::Host::new("demo");
    // A private /dev/net/tun with the mode that distributions give it.
    let unprivileged = "unshare -m sh -ec 'mount -t tmpfs tmpfs /dev/net; mknod -m 666 /dev/net/tun c 10 200
        cp \"$(command -v hipd)\" /dev/net; exec setpriv --reuid 65534 --regid 65534 --clear-groups /dev/net/hipd demo'";
    let traces = || {
        host.sh("ip address; ip -6 route; nft list ruleset; ls -d /tmp/alice /tmp/bob 2>&1 || true")
    };
    let before = traces();
    for script in ["hipd demo", unprivileged] {
        let shown = host.sh(script);
        assert!(
            ["R2 received", "reply 3", "Mbit/s", "sends to 192.0.2.3"]
                .iter()
                .all(|part| shown.contains(part)),
            "{shown}"
        );
        assert_eq!(traces(), before);
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_demo_runs_rootless_where_a_user_gets_no_namespaces_or_no_tun() {
    let host = lab::Host::new("demo");
    host.sh("chmod 755 .; mkdir -m 777 tmp");
    let no_tun = "unshare -m sh -ec 'mount -rt tmpfs tmpfs /dev/net; exec hipd demo'";
    let no_namespaces = "unshare -Ur sh -ec 'echo 0 >/proc/sys/user/max_user_namespaces
        exec setpriv --bounding-set -all --inh-caps -all hipd demo'";
    for (script, cause) in [(no_tun, "cannot make the interface"), (no_namespaces, "no namespaces")]
    {
        let shown = host.sh(&format!("TMPDIR=$PWD/tmp {script}"));
        let parts = [cause, "--rootless", "R2 received", "every byte checked", "is closed"];
        assert!(parts.iter().all(|part| shown.contains(part)), "{shown}");
        assert_eq!(host.sh("ls -A tmp"), "");
    }
    let mut demo = host.spawn(&format!("TMPDIR=$PWD/tmp exec {no_tun}"));
    demo.wait_for_output("Halfway");
    demo.signal(nix::sys::signal::Signal::SIGINT);
    demo.wait();
    assert_eq!(host.sh("ls -A tmp"), "");
}
