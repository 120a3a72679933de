//! Packets as they cross a link, and what outside judges say of them.

use std::fs;

use hip_wire::packet::{Packet, PacketType};
use nix::sys::signal::Signal;

use super::{Host, Process, wait_for};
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

    /// Waits for a CLOSE_ACK, then has the oracle and tshark judge. Returns the oracle's report.
    pub fn judge(mut self, keylog: &str) -> String {
        let is_close_ack = |packet: &Captured| {
            packet.is_control
                && Packet::parse(packet.hip()).unwrap().kind() == PacketType::CLOSE_ACK
        };
        wait_for("CLOSE_ACK in the capture", || self.packets().iter().any(is_close_ack));
        self.tcpdump.signal(Signal::SIGINT);
        self.tcpdump.wait();

        // On the shared port tshark knows HIP by itself, but must be told that the rest is ESP.
        for (is_control, options, protocol) in
            [(true, "", "hip"), (false, "-d udp.port==10500,udpencap", "esp")]
        {
            let filter = format!("{protocol} && !icmp && !icmpv6");
            let fields = "-T fields -e frame.number -e _ws.malformed -e _ws.expert.message";
            let dissected =
                self.host.sh(&format!("tshark -n -r {FILE} {options} -Y '{filter}' {fields}"));
            // tshark reads HOST_ID in version 1's layout, and says the same of the reference vectors.
            let complaints = dissected.replace("Unknown algorithm type", "");
            assert!(!complaints.contains(char::is_alphabetic), "{dissected}");
            let packets =
                self.packets().iter().filter(|packet| packet.is_control == is_control).count();
            assert_eq!(dissected.lines().count(), packets);
        }

        // Debian's python3-cryptography serves the system's Python, which need not be first on the path.
        let oracle = crate::testdata("oracle/check_hip.py");
        self.host.sh(&format!("/usr/bin/python3 {} --strict {FILE} {keylog}", oracle.display()))
    }
}
