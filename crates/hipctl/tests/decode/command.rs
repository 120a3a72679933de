//! What reaches the terminal, and pipes at either end.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use etherparse::PacketBuilder;
use hip_esp::Sealer;
use hip_testkit::sim::{A, B, Sim};
use hip_testkit::{pcap, vectors};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::HostId;
use hip_wire::{EspSuite, SaKeys, Secret};
use serde_json::Value;

use crate::{ENCRYPTED, REKEY, Sample, text};

#[test]
fn the_text_shows_parameters_verdicts_and_a_summary() {
    let sample = Sample::vector(ENCRYPTED);
    let shown = sample.run(&[]).success();
    for expected in [
        "1  06:06:33.976502Z  192.0.2.1 > 192.0.2.2  I1  2001:21:e53d:82fe:ef80:8843:aee2:1348 > 2001:22:",
        "\n    ESP_INFO                old SPI 0x00000000, new SPI 0x2a31777d, KEYMAT index 160\n",
        "\n      HOST_ID               rsa, ",
        "\n    passed: structure, checksum, hit, signature\n",
        "ESP 0xa92f98cd #1  ICMPv6 echo request, id 49693, seq 40869\n",
        "\n8 frames: 4 HIP and 4 ESP packets, 0 skipped.\n8 passed, 0 not fully checked, 0 failed.\n",
    ] {
        assert!(shown.contains(expected), "{expected} in {shown}");
    }
    let outcome = Sample::vector("cutehip-rsa-p256-v4").run(&[]);
    outcome.fails_with("16 packets failed to verify");
    assert!(outcome.stdout.contains("\n    FAILED puzzle: "));
}

#[test]
fn the_json_keeps_its_fields() {
    let report = Sample::vector(ENCRYPTED).decode();
    let has = |value: &Value, fields: &str| {
        fields.split(' ').for_each(|field| assert!(value.get(field).is_some(), "{field}"));
    };
    let (hip, esp) = (&report.packets[0], &report.packets[4]);
    for packet in [hip, esp] {
        has(packet, "record frame time transport source source_port destination destination_port");
        has(packet, "length sender receiver repeat_of result checks");
        has(&packet["checks"][0], "check result reason");
    }
    has(hip, "version type name parameters");
    has(&hip["parameters"][0], "type name encrypted contents description");
    has(esp, "spi sequence esp_suite next_header payload description");
    has(
        &report.summary,
        "frames skipped fragments hip esp passed unchecked failed cut_off damage warnings",
    );
}

#[test]
fn each_decrypted_packet_gets_a_line() {
    let ip = || PacketBuilder::ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64);
    let mut packets = vec![Vec::new(); 3];
    ip().tcp(40000, 22, 7, 1).syn().write(&mut packets[0], &[]).unwrap();
    ip().udp(5000, 53).write(&mut packets[1], b"query").unwrap();
    ip().icmpv4_echo_request(3, 4).write(&mut packets[2], &[]).unwrap();
    let cases: [(u8, &[u8], &str); 5] = [
        (6, &packets[0][20..], "TCP 40000 > 22 SYN, seq 7, 0 bytes"),
        (17, &packets[1][20..], "UDP 5000 > 53, 5 bytes"),
        (4, &packets[2], "10.0.0.1 > 10.0.0.2 ICMP echo request, id 3, seq 4"),
        (59, &[], "dummy"),
        (6, &[1], "protocol 6, 1 byte"),
    ];

    let derived = vectors::load(&[REKEY]).remove(0).derived;
    let spi = text(&derived["esp_packets"][0]["spi"]);
    let key = Secret::new(&vectors::bytes(&derived["esp_sas"][spi]["enc_key"]));
    let spi = u32::from_str_radix(&spi[2..], 16).unwrap();
    let mut sealer =
        Sealer::new(SaKeys::new(spi, EspSuite::AES128_GCM, key, Secret::new(&[]))).unwrap();
    let mut datagram = Sim::connected(1).network.log.remove(0);
    let sealed = cases.map(|(next_header, payload, _)| {
        datagram.payload = [&[0; 16], payload, &[0; 32]].concat();
        let len = sealer.seal(&mut datagram.payload, payload.len(), next_header).unwrap();
        datagram.payload.truncate(len);
        pcap::frame(&datagram)
    });
    let report = Sample::vector(REKEY).edited(|frames| _ = frames.splice(4.., sealed)).decode();
    let lines: Vec<_> =
        report.packets[4..].iter().map(|packet| text(&packet["description"])).collect();
    assert_eq!(lines, cases.map(|(.., line)| line));
}

#[test]
fn a_name_from_a_packet_cannot_steer_the_terminal() {
    let mut sim = Sim::connected(1);
    let identity = sim[A].identity();
    let host_id = HostId::from(hip_wire::crypto::Signer::identity(&identity));
    let names = [(2, "a\x1b[2J\n\u{9b}\u{202e}z"), (1, "\x02\x1b\x07\x03org\0")];
    let packets = names.map(|(domain_type, name)| {
        let mut notify = Builder::new(PacketType::NOTIFY, sim[A].hit, sim[B].hit);
        notify.push(&HostId { domain_type, domain: name.as_bytes(), ..host_id });
        sim.network.log[0].with_packet(&notify.finish().unwrap())
    });
    sim.network.log = packets.into();
    let sample = Sample::simulated(&sim, &[A]);
    let shown = sample.run(&[]).stdout;
    assert!(
        shown.contains(r"a\u{1b}[2J\n\u{9b}\u{202e}z") && shown.contains(r"\u{1b}\u{7}.org"),
        "{shown}"
    );
    let both = shown + &sample.run(&["--json"]).stdout;
    assert!(both.chars().all(|character| matches!(character, '\n' | ' '..='~')));
}

#[test]
fn standard_input_is_decoded_as_it_comes() {
    let (sample, folder) = (Sample::vector(REKEY), tempfile::tempdir().unwrap());
    let mut command = sample.command(&folder);
    let mut child =
        command.args(["-", "--json"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut lines) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let (start, rest) = sample.capture.split_at(pcap::write(&sample.frames()[..1]).len());
    start.chunks(3).for_each(|piece| input.write_all(piece).unwrap());
    assert!(lines.next().unwrap().unwrap().contains(r#""name":"I1""#));
    input.write_all(rest).unwrap();
    drop(input);
    assert!(lines.last().unwrap().unwrap().contains(r#""passed":38"#));
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_closed_pipe_is_no_failure_and_leaves_the_table_whole() {
    let (sample, folder) = (Sample::vector(REKEY), tempfile::tempdir().unwrap());
    for arguments in [&["capture"][..], &["capture", "--esp-sa", "piped"]] {
        let closed = std::io::pipe().unwrap().1;
        let output = sample.command(&folder).args(arguments).stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]));
    }
    sample.run_in(&folder, &["--esp-sa", "whole"]).success();
    let [piped, whole] = ["piped", "whole"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert_eq!(piped, whole);
}

#[test]
fn the_table_is_private_has_the_noted_keys_and_replaces_only_its_like() {
    let (sample, folder) = (Sample::vector(REKEY), tempfile::tempdir().unwrap());
    let path = folder.path().join("esp_sa");
    let sas = vectors::load(&[REKEY]).remove(0).derived["esp_sas"].as_object().unwrap().clone();
    for _ in 0..2 {
        sample.run_in(&folder, &["--esp-sa", "esp_sa"]).success();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let table = fs::read_to_string(&path).unwrap();
        for (spi, sa) in &sas {
            let rows =
                table.lines().filter(|row| row.contains(spi) && row.contains(text(&sa["enc_key"])));
            assert_eq!(rows.count(), 2);
        }
        fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    }
    sample.run_in(&folder, &["--esp-sa", "capture"]).fails_with("hipctl did not write it");
    assert_eq!(fs::read(folder.path().join("capture")).unwrap(), sample.capture);
    assert_eq!(sample.with_keylog(None).run(&["--esp-sa", "esp_sa"]).code, Some(2));
}
