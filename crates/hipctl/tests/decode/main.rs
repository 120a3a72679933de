//! `hipctl decode`, on other stacks' captures and on the simulator's.

mod command;
mod formats;
mod keylog;
mod simulated;
mod tampering;
mod vectors;
mod wireshark;

use std::fs;
use std::process::Command;

use hip_testkit::lab::Outcome;
use hip_testkit::{pcap, testdata};
use hip_wire::Event;
use serde_json::{Value, json};
use tempfile::TempDir;

/// UDP and AES-GCM, with rekeys of every kind.
const REKEY: &str = "ref-p256-gcm-udp4-rekey";
/// Raw IPv6, RSA and AES-CBC.
const RAW: &str = "ref-rsa-modp3072-cbc-raw6";
const ENCRYPTED: &str = "ref-mixed-encrypted-hostid";

#[derive(Clone)]
struct Sample {
    capture: Vec<u8>,
    keylog: Option<String>,
}

impl Sample {
    fn vector(name: &str) -> Self {
        let read = |file| fs::read(testdata("vectors").join(name).join(file)).unwrap();
        let keys: Value = serde_json::from_slice(&read("keys.json")).unwrap();
        let lines = keys["kij"].as_array().unwrap().iter().map(|kij| {
            json!({ "initiator": keys["hit_i"], "responder": keys["hit_r"], "kij": kij })
                .to_string()
                + "\n"
        });
        Self { capture: read("capture.pcap"), keylog: Some(lines.collect()) }
    }

    /// All that was sent, with the secrets that `hosts` have exported.
    fn simulated(sim: &hip_testkit::sim::Sim, hosts: &[usize]) -> Self {
        let events = hosts.iter().flat_map(|&host| &sim[host].events);
        let lines = events.filter_map(|event| {
            let Event::SharedSecret { initiator, responder, kij, .. } = event else { return None };
            let (initiator, responder) = (initiator.to_string(), responder.to_string());
            let kij = hex::encode(kij.expose());
            Some(
                json!({ "initiator": initiator, "responder": responder, "kij": kij }).to_string()
                    + "\n",
            )
        });
        let capture = pcap::write(sim.network.log.iter().map(pcap::frame));
        Self { capture, keylog: Some(lines.collect()) }
    }

    fn frames(&self) -> Vec<Vec<u8>> {
        pcap::frames(&self.capture).map(<[u8]>::to_vec).collect()
    }

    fn with_capture(&self, capture: Vec<u8>) -> Self {
        Self { capture, keylog: self.keylog.clone() }
    }

    fn edited(&self, edit: impl FnOnce(&mut Vec<Vec<u8>>)) -> Self {
        let mut frames = self.frames();
        edit(&mut frames);
        self.with_capture(pcap::write(frames))
    }

    fn with_keylog(&self, keylog: Option<String>) -> Self {
        Self { capture: self.capture.clone(), keylog }
    }

    /// Writes the files `capture` and `keys`. The caller names the capture.
    fn command(&self, folder: &TempDir) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hipctl"));
        command.current_dir(folder).args(["--socket", "absent.sock", "decode"]);
        fs::write(folder.path().join("capture"), &self.capture).unwrap();
        if let Some(keylog) = &self.keylog {
            fs::write(folder.path().join("keys"), keylog).unwrap();
            command.args(["--keylog", "keys"]);
        }
        command
    }

    fn run_in(&self, folder: &TempDir, arguments: &[&str]) -> Outcome {
        self.command(folder).arg("capture").args(arguments).output().unwrap().into()
    }

    fn run(&self, arguments: &[&str]) -> Outcome {
        self.run_in(&tempfile::tempdir().unwrap(), arguments)
    }

    #[track_caller]
    fn decode(&self) -> Report {
        Report::from(self.run(&["--json"]))
    }
}

struct Report {
    packets: Vec<Value>,
    summary: Value,
}

impl Report {
    /// Also holds the summary and the exit status to what the packets say.
    #[track_caller]
    fn from(Outcome { code, stdout, stderr }: Outcome) -> Self {
        let mut packets: Vec<Value> =
            stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let summary = packets.pop().expect(&stderr);
        assert_eq!(summary["record"], "summary", "{stderr}");
        for result in ["passed", "unchecked", "failed"] {
            assert_eq!(
                summary[result],
                packets.iter().filter(|packet| packet["result"] == result).count()
            );
        }
        let is_failure = summary["failed"] != 0 || !summary["damage"].is_null();
        assert_eq!(code, Some(is_failure.into()), "{stderr}");
        Self { packets, summary }
    }

    /// The checks with this result, each as `FRAME CHECK: REASON`.
    fn checks(&self, result: &str) -> Vec<String> {
        let all = self
            .packets
            .iter()
            .flat_map(|packet| list(&packet["checks"]).map(move |check| (packet, check)));
        all.filter(|(_, check)| check["result"] == result)
            .map(|(packet, check)| {
                format!("{} {}: {}", packet["frame"], text(&check["check"]), text(&check["reason"]))
            })
            .collect()
    }

    #[track_caller]
    fn assert_all_passed(&self) {
        assert_eq!([self.checks("failed"), self.checks("unchecked")].concat(), [""; 0]);
        assert!(!self.payloads().is_empty());
    }

    #[track_caller]
    fn assert_none_failed(&self) {
        assert_eq!(self.checks("failed"), [""; 0]);
    }

    fn payloads(&self) -> Vec<&str> {
        self.packets.iter().filter_map(|packet| packet["payload"].as_str()).collect()
    }

    fn parameters(&self, name: &str) -> Vec<&Value> {
        let all = self.packets.iter().flat_map(|packet| list(&packet["parameters"]));
        all.filter(|parameter| parameter["name"] == name).collect()
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
