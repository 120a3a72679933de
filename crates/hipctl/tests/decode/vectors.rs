//! Exchanges of other implementations.

use std::fs;

use hip_testkit::{testdata, vectors};

use crate::{ENCRYPTED, REKEY, Report, Sample, list, text};

#[test]
fn exchanges_verify_by_their_profiles_and_decrypt_to_the_noted_payloads() {
    for vector in vectors::load(&["ref-", "cutehipfixed-", "cutehip-", "openhip1-"]) {
        let compat = if vector.name.starts_with("cutehip-") { "cutehip" } else { "off" };
        let report =
            Report::from(Sample::vector(&vector.name).run(&["--json", "--compat", compat]));
        report.assert_all_passed();
        assert_eq!(report.packets.len(), vector.packets.len());
        let ours: Vec<_> =
            report.packets.iter().filter(|packet| packet["record"] == "esp").collect();
        assert_eq!(ours.len(), list(&vector.derived["esp_packets"]).count());
        for (ours, noted) in ours.into_iter().zip(list(&vector.derived["esp_packets"])) {
            let fields = ["frame", "next_header", "payload"];
            assert_eq!(fields.map(|field| &ours[field]), fields.map(|field| &noted[field]));
            assert_eq!(ours["sequence"], noted["seq"]);
            assert_eq!(format!("{:#010x}", ours["spi"].as_u64().unwrap()), noted["spi"]);
            assert_eq!(ours["sender"], vector.derived["esp_sas"][text(&noted["spi"])]["sender"]);
        }
    }
}

#[test]
fn each_kind_of_packet_gets_its_checks() {
    let report = Sample::vector(ENCRYPTED).decode();
    let checks = report.packets[..5].iter().map(|packet| {
        list(&packet["checks"]).map(|check| text(&check["check"])).collect::<Vec<_>>().join(" ")
    });
    let expected = [
        "structure checksum",
        "structure checksum hit signature",
        "structure checksum puzzle mac encrypted hit signature",
        "structure checksum mac signature",
        "icv",
    ];
    assert_eq!(checks.collect::<Vec<_>>(), expected);
    let places: Vec<_> = report.parameters("HOST_ID").iter().map(|id| &id["encrypted"]).collect();
    assert_eq!(places, [false, true]);
}

#[test]
fn unmodified_cutehip_fails_at_its_five_deviations_and_nowhere_else() {
    for vector in vectors::load(&["cutehip-"]) {
        let mut expected = Vec::from(
            [
                "3 puzzle: the solution holds only with the HITs swapped",
                "3 mac: the MAC is made with the receiver's key",
                "4 mac: the MAC is made with the receiver's key",
                "4 signature: HIP_SIGNATURE_2 stands in place of HIP_SIGNATURE",
            ]
            .map(String::from),
        );
        let fault = "the ICV has 32 bytes, and leaves out the high half of the sequence number";
        expected.extend(
            list(&vector.derived["esp_packets"])
                .map(|esp| format!("{} icv: {fault}", esp["frame"])),
        );
        let report = Sample::vector(&vector.name).decode();
        assert_eq!((report.checks("failed"), report.checks("unchecked")), (expected, vec![]));
    }
}

#[test]
fn without_a_key_log_macs_and_esp_are_unchecked() {
    let report = Sample::vector(REKEY).with_keylog(None).decode();
    report.assert_none_failed();
    assert_eq!(report.summary["passed"], 2);
    for check in report.checks("unchecked") {
        assert!(
            check.ends_with("mac: no key log was given")
                || check.ends_with("icv: no key log was given")
        );
    }

    let unchecked = Sample::vector(ENCRYPTED).with_keylog(None).decode().checks("unchecked");
    let of_i2 = [
        "3 encrypted: the key is not known",
        "3 hit: the HOST_ID is encrypted",
        "3 signature: no HOST_ID that fits the sender's HIT has been seen",
    ];
    assert_eq!(unchecked[1..4], of_i2);
}

#[test]
fn whatever_frames_the_capture_misses_nothing_fails() {
    let sample = Sample::vector(REKEY);
    for missing in 0..sample.frames().len() {
        sample.edited(|frames| _ = frames.remove(missing)).decode().assert_none_failed();
        sample.edited(|frames| _ = frames.drain(..missing)).decode().assert_none_failed();
        let end = (missing + 3).min(sample.frames().len());
        sample.edited(|frames| _ = frames.drain(missing..end)).decode().assert_none_failed();
    }
    let late = sample.edited(|frames| _ = frames.drain(..4)).decode();
    assert_eq!(late.summary["passed"], 0);
    assert_eq!(
        late.checks("unchecked")[0],
        "1 icv: no ESP_INFO in the capture has announced this SPI"
    );
}

#[test]
fn a_packet_seen_twice_verifies_twice_and_names_its_first_frame() {
    for vector in vectors::load(&["ref-"]) {
        let twice = |frames: &mut Vec<Vec<u8>>| {
            *frames = frames.iter().flat_map(|f| [f.clone(), f.clone()]).collect()
        };
        let report = Sample::vector(&vector.name).edited(twice).decode();
        report.assert_all_passed();
        for [first, second] in report.packets.as_chunks().0 {
            assert_eq!(
                second["repeat_of"].as_u64(),
                first["repeat_of"].as_u64().or(first["frame"].as_u64())
            );
            assert_eq!(second["sequence"], first["sequence"]);
        }
    }
}

fn live(run: &str) -> Report {
    let path = |ending| testdata("live").join(format!("{run}.{ending}"));
    let keylog = fs::read_to_string(path("keys.jsonl")).ok();
    let sample = Sample { capture: fs::read(path("pcap")).unwrap(), keylog };
    Report::from(sample.run(&["--json", "--compat", "cutehip"]))
}

#[test]
fn our_runs_with_openhip_and_cutehip_verify() {
    let runs =
        ["openhip-rsa-raw", "openhip-dsa-udp", "cutehip-rsa", "cutehip-ecdsa", "cutehip-p521"];
    for run in runs {
        live(run).assert_all_passed();
    }
}

#[test]
fn our_runs_with_hipl_verify_but_for_its_unsigned_keepalives() {
    live("hipl-dsa-raw").assert_all_passed();

    let mut report = live("hipl-rsa-udp");
    let is_keepalive = |packet: &mut serde_json::Value| packet["name"] == "NOTIFY";
    let keepalives: Vec<_> = report.packets.extract_if(.., is_keepalive).collect();
    assert_eq!(keepalives.len(), 3);
    for keepalive in keepalives {
        assert_eq!(keepalive["parameters"], serde_json::json!([]));
        assert_eq!(keepalive["result"], "failed");
    }
    report.assert_all_passed();
}
