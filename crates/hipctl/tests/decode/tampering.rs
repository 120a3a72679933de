//! Changed bytes fail, and the report names the cause.

use hip_testkit::pcap;
use hip_wire::codec::packet::Packet;
use hip_wire::codec::param::ParamType;

use crate::{RAW, REKEY, Sample};

/// Frames count from one, and `at` from the start of the HIP or ESP packet.
fn flip(sample: &Sample, frame: usize, at: usize, bits: u8) -> Sample {
    let captured = &pcap::read(&sample.capture)[frame - 1];
    let len = if captured.is_control { captured.hip().len() } else { captured.payload.len() };
    sample.edited(|frames| {
        let start = frames[frame - 1].len() - len;
        frames[frame - 1][start + at] ^= bits;
    })
}

/// `at` counts from the start of the parameter's contents.
fn flip_in(sample: &Sample, frame: usize, kind: ParamType, at: usize) -> Sample {
    let captured = &pcap::read(&sample.capture)[frame - 1];
    let before = Packet::parse(captured.hip()).unwrap().tlvs().take_while(|tlv| tlv.kind() != kind);
    flip(sample, frame, 40 + before.map(|tlv| tlv.bytes().len()).sum::<usize>() + 4 + at, 1)
}

#[test]
fn a_changed_parameter_fails_the_checks_that_cover_it() {
    let sample = Sample::vector(REKEY);
    let report = sample.decode();
    let update = 1 + report.packets.iter().position(|packet| packet["name"] == "UPDATE").unwrap();
    let (mac, signature) = ("mac: wrong MAC", "signature: wrong signature");
    let cases: [(usize, ParamType, usize, &[&str]); 9] = [
        (2, ParamType::HIP_SIGNATURE_2, 9, &[signature]),
        (3, ParamType::HIP_SIGNATURE, 9, &[signature]),
        (update, ParamType::HIP_SIGNATURE, 9, &[signature]),
        // Only R2 shows that the key log has this exchange's secret.
        (3, ParamType::HIP_MAC, 0, &[mac, signature]),
        (4, ParamType::HIP_MAC_2, 0, &[mac, signature]),
        (update, ParamType::HIP_MAC, 0, &[mac, signature]),
        (3, ParamType::SOLUTION, 60, &["puzzle: the puzzle's solution is wrong", signature]),
        (3, ParamType::SOLUTION, 0, &["puzzle: K is 9, but R1 asked for 8", mac, signature]),
        (2, ParamType::HOST_ID, 20, &["hit: the public key does not hash to the sender's HIT"]),
    ];
    for (frame, kind, at, faults) in cases {
        let expected: Vec<_> = faults.iter().map(|fault| format!("{frame} {fault}")).collect();
        assert_eq!(flip_in(&sample, frame, kind, at).decode().checks("failed"), expected, "{kind}");
    }
}

#[test]
fn a_changed_header_fails() {
    let failures =
        |name, frame, at| flip(&Sample::vector(name), frame, at, 0x40).decode().checks("failed");
    assert_eq!(failures(REKEY, 2, 20), ["2 hit: the public key does not hash to the sender's HIT"]);
    assert_eq!(failures(REKEY, 1, 4), ["1 checksum: it is 0x4000, and should be 0x0000"]);
    assert_eq!(
        failures(REKEY, 1, 1),
        ["1 structure: shorter than its header says, or than a header"]
    );
    assert_eq!(failures(REKEY, 1, 43), ["1 structure: parameter DH_GROUP_LIST runs past the end"]);
    let raw = failures(RAW, 1, 44);
    assert!(raw.len() == 1 && raw[0].starts_with("1 checksum: it is"), "{raw:?}");
}

#[test]
fn any_changed_esp_packet_fails_alone_even_the_first_after_a_rekey() {
    for sample in [REKEY, RAW].map(Sample::vector) {
        for esp in pcap::read(&sample.capture).iter().filter(|packet| !packet.is_control) {
            let report = flip(&sample, esp.frame, 30, 1).decode();
            assert_eq!(report.checks("failed"), [format!("{} icv: wrong ICV", esp.frame)]);
            assert!(report.packets[esp.frame - 1]["payload"].is_null());
        }
    }
}

#[test]
fn a_forged_copy_spoils_nothing_for_the_true_packets() {
    let sample = Sample::vector(REKEY);
    let forgeries = [
        (2, flip_in(&sample, 2, ParamType::HOST_ID, 20)),
        (3, flip_in(&sample, 3, ParamType::SOLUTION, 60)),
        (3, flip_in(&sample, 3, ParamType::ESP_INFO, 3)),
        (3, flip_in(&sample, 3, ParamType::ESP_TRANSFORM, 3)),
        (5, flip(&sample, 5, 30, 1)),
    ];
    for (frame, forged) in forgeries {
        for place in [frame - 1, frame] {
            let report = sample
                .edited(|frames| frames.insert(place, forged.frames().remove(frame - 1)))
                .decode();
            let faulty = report.packets.iter().filter(|packet| packet["result"] != "passed");
            let faulty: Vec<_> =
                faulty.map(|packet| (packet["frame"].clone(), packet["result"].clone())).collect();
            assert_eq!(faulty, [((place + 1).into(), "failed".into())]);
        }
    }
}

#[test]
fn another_version_is_named_and_left_unchecked() {
    let sample = flip(&Sample::vector(REKEY), 2, 3, 0x10);
    let report = sample.decode();
    report.assert_none_failed();
    assert_eq!(report.packets[1]["version"], 3);
    assert_eq!(report.checks("unchecked")[0], "2 structure: HIP version 3 is not supported");
    assert!(sample.run(&[]).success().contains("R1 (version 3)"));
}

#[test]
fn no_damage_to_a_file_ends_in_a_panic() {
    let mut random = fastrand::Rng::with_seed(7401);
    for sample in [REKEY, RAW].map(Sample::vector) {
        for _ in 0..40 {
            let mut capture = sample.capture.clone();
            for _ in 0..random.usize(1..40) {
                let at = random.usize(..capture.len());
                capture[at] = random.u8(..);
            }
            let outcome = sample.with_capture(capture).run(&[]);
            assert!(matches!(outcome.code, Some(0 | 1)), "{}", outcome.stderr);
        }
    }
}
