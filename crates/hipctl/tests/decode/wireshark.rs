//! Wireshark's tools write captures for us, and decrypt with our table.

use std::fs;
use std::process::Command;

use hip_testkit::lab::Outcome;
use hip_testkit::sim::A;
use hip_testkit::vectors;
use hip_wire::{EspSuite, Transport};
use tempfile::TempDir;

use crate::simulated::life;
use crate::{RAW, REKEY, Report, Sample, list, text};

fn run(folder: &TempDir, line: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-c", line]).current_dir(folder).env("WIRESHARK_CONFIG_DIR", folder.path());
    Outcome::from(command.output().unwrap()).success()
}

#[test]
#[ignore = "needs tshark and editcap"]
fn their_pcapng_and_nanosecond_pcap_read_the_same() {
    let (sample, folder) = (Sample::vector(REKEY), tempfile::tempdir().unwrap());
    let expected = Report::from(sample.run_in(&folder, &["--json"]));
    expected.assert_all_passed();
    for line in [
        "tshark -r capture -F pcapng -w out",
        "editcap -F nsecpcap capture out",
        "editcap -F nsecpcap capture nano && editcap -a 3:remark --capture-comment note nano out",
        "editcap -r capture one 1-3 && editcap -C 14 -T rawip capture two 1-3 && cat one two > out",
    ] {
        run(&folder, line);
        let report = sample.with_capture(fs::read(folder.path().join("out")).unwrap()).decode();
        assert_eq!(report.packets, expected.packets, "{line}");
    }
}

#[test]
#[ignore = "needs tshark"]
fn the_documented_tshark_commands_show_each_packet_as_what_it_is() {
    let (sample, folder) = (Sample::vector(REKEY), tempfile::tempdir().unwrap());
    fs::create_dir(folder.path().join("profile")).unwrap();
    let report = Report::from(sample.run_in(&folder, &["--json", "--esp-sa", "profile/esp_sa"]));
    fs::write(folder.path().join("hip.pcap"), &sample.capture).unwrap();
    let commands = include_str!("../../../../docs/how-to/read-a-capture.md").lines();
    let commands = commands.filter(|line| line.contains("tshark -r"));
    let shown: String = commands.map(|line| run(&folder, line)).collect();
    assert!(!shown.contains("Malformed") && !shown.contains("ISAKMP"), "{shown}");
    let count = |protocol| shown.lines().filter(|line| line.contains(protocol)).count();
    assert_eq!(report.summary["hip"], count(" HIP "), "{shown}");
    assert_eq!(report.summary["esp"], count(" ICMPv6 "), "{shown}");
}

fn decrypted_by_tshark(sample: &Sample) -> (Report, String) {
    let folder = tempfile::tempdir().unwrap();
    let report = Report::from(sample.run_in(&folder, &["--json", "--esp-sa", "esp_sa"]));
    let line = "tshark -n -r capture -d udp.port==10500,udpencap -o esp.enable_encryption_decode:TRUE \
                -Y esp -T fields -e esp.contained_data";
    (report, run(&folder, line))
}

#[test]
#[ignore = "needs tshark"]
fn tshark_decrypts_with_the_table() {
    for vector in vectors::conformant() {
        let (_, payloads) = decrypted_by_tshark(&Sample::vector(&vector.name));
        let noted: Vec<_> =
            list(&vector.derived["esp_packets"]).map(|esp| text(&esp["payload"])).collect();
        assert_eq!(payloads.lines().collect::<Vec<_>>(), noted, "{}", vector.name);
    }
}

#[test]
#[ignore = "needs tshark"]
fn tshark_follows_a_move_and_is_not_stopped_by_a_suite_that_it_lacks() {
    let moving = Sample::simulated(&life(EspSuite::AES128_GCM, Transport::Udp), &[A]);
    let (report, payloads) = decrypted_by_tshark(&moving);
    let mut ours = report.payloads();
    ours.retain(|payload| !payload.is_empty());
    assert_eq!(payloads.lines().filter(|line| line.len() >= 16).collect::<Vec<_>>(), ours);

    let (chacha, cbc) = (
        Sample::simulated(&life(EspSuite::CHACHA20_POLY1305, Transport::Raw), &[A]),
        Sample::vector(RAW),
    );
    let both = chacha.edited(|frames| frames.extend(cbc.frames()));
    let (report, payloads) = decrypted_by_tshark(
        &both.with_keylog(Some(chacha.keylog.unwrap() + cbc.keylog.as_ref().unwrap())),
    );
    assert!(
        text(&report.summary["warnings"][0]).contains("leaves out 10 SAs with ChaCha20-Poly1305")
    );
    assert_eq!(payloads.split_whitespace().collect::<Vec<_>>(), cbc.decode().payloads());
}
