//! Packets as they cross a link, and what independent tools say of them.

use std::collections::BTreeSet;
use std::fs;
use std::ops::RangeInclusive;

use hip_wire::codec::packet::{Packet, PacketType};
use nix::sys::signal::Signal;

use super::{Host, Outcome, Process, wait_for};
use crate::pcap::{self, Captured};

const FILE: &str = "capture.pcap";

pub struct Capture<'a> {
    host: &'a Host,
    tcpdump: Process,
}

impl<'a> Capture<'a> {
    pub fn start(host: &'a Host, link: &str) -> Self {
        let tcpdump = host.spawn(&format!(
            "exec tcpdump -i {link} -n -U --immediate-mode -s 4096 -B 32768 -w - > {FILE}"
        ));
        tcpdump.wait_for_output("listening on");
        Self { host, tcpdump }
    }

    /// Makes a host put each ESP packet on the link by itself, as a network card would.
    pub fn unbatch(host: &Host, link: &str) {
        host.sh(&format!("ethtool -K {link} tx-udp-segmentation off tx off"));
    }

    pub fn file(&self) -> Vec<u8> {
        fs::read(self.host.path(FILE)).unwrap()
    }

    pub fn packets(&self) -> Vec<Captured> {
        pcap::read(&self.file())
    }

    /// Has tshark read each packet, with HIP and ESP on these UDP ports. Returns the parameters' types.
    pub fn dissect(&self, ports: RangeInclusive<u16>) -> BTreeSet<u16> {
        let (first, last) = ports.into_inner();
        fs::copy(self.host.path(FILE), self.host.path("dissected.pcap")).unwrap();
        let packets = pcap::read(&fs::read(self.host.path("dissected.pcap")).unwrap());
        // A relay's link carries each packet twice.
        let options = if first == last { "" } else { "-o esp.do_esp_sequence_analysis:FALSE" };
        let mut types = BTreeSet::new();
        // Where HIP and ESP share a port, tshark reads either the one or the other.
        for (is_control, decoder, protocol) in [(true, "hip", "hip"), (false, "udpencap", "esp")] {
            let dissected = self.host.sh(&format!(
                "tshark -n -r dissected.pcap {options} -d udp.port=={first}-{last},{decoder} -Y '{protocol} && !icmp && !icmpv6' \
                 -T fields -e frame.number -e hip.type -e _ws.malformed -e _ws.expert.message"
            ));
            // tshark reads HOST_ID in version 1's layout, and says the same of the reference vectors.
            let complaints = dissected.replace("Unknown algorithm type", "");
            assert!(!complaints.contains(char::is_alphabetic), "{dissected}");
            let expected = packets.iter().filter(|packet| packet.is_control == is_control).count();
            assert_eq!(dissected.lines().count(), expected);
            let listed = dissected.lines().filter_map(|line| line.split('\t').nth(1));
            types.extend(
                listed.flat_map(|list| list.split(',')).filter_map(|kind| kind.parse::<u16>().ok()),
            );
        }
        types
    }

    /// Waits for a CLOSE_ACK, then has the oracle and tshark check the capture. Returns the oracle's report.
    pub fn verify(self, keylog: &str) -> String {
        self.try_verify(keylog).success()
    }

    /// Like [`Capture::verify`], where the oracle may find fault.
    pub fn try_verify(mut self, keylog: &str) -> Outcome {
        let is_close_ack = |packet: &Captured| {
            packet.is_control
                && Packet::parse(packet.hip()).unwrap().kind() == PacketType::CLOSE_ACK
        };
        wait_for("CLOSE_ACK in the capture", || self.packets().iter().any(is_close_ack));
        self.tcpdump.signal(Signal::SIGINT);
        self.tcpdump.wait();

        self.dissect(10500..=10500);

        // Debian's python3-cryptography serves the system's Python, which need not be first on the path.
        let oracle = crate::testdata("oracle/check_hip.py");
        self.host.try_sh(&format!("/usr/bin/python3 {} --strict {FILE} {keylog}", oracle.display()))
    }
}
