//! The machines that the pages name, and the Internet between them.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use hip_testkit::lab::Host;
use hip_testkit::lab::hotspot::{bridge, plug};
use hip_wire::Hit;

use crate::machine::Machine;

/// The machine `www` is also the router of 203.0.113.0/24, where all public addresses are.
pub struct Network {
    machines: BTreeMap<String, Machine>,
    /// By placeholder, such as `BOARD_HIT` or `TOKEN`.
    hits: BTreeMap<String, String>,
}

impl Network {
    pub fn new() -> Self {
        let www = Host::new("www");
        bridge(&www, "lan");
        www.sh("ip address add 203.0.113.1/24 dev lan; ip address add 198.51.100.80 dev lo");
        www.sh("ssh-keygen -q -t ed25519 -N '' -f key");
        let key = www.path("key");
        let machines = [("www".into(), Machine::boot(www, &key))].into();
        Self { machines, hits: BTreeMap::new() }
    }

    /// Adds a machine to the /24 behind `router`, which has the first address there.
    pub fn add(&mut self, name: &str, address: &str, router: &str) -> &mut Machine {
        let host = Host::new(name);
        plug(&host, "eth0", &[&format!("{address}/24")], &self[router].host, "lan");
        host.sh(&format!("ip route add default via {}.1", address.rsplit_once('.').unwrap().0));
        let machine = Machine::boot(host, &self["www"].host.path("key"));
        self.machines.entry(name.into()).or_insert(machine)
    }

    /// Adds a home router, which lets nothing in from outside.
    pub fn add_nat(&mut self, name: &str, outside: &str, inside: &str) {
        let host = &self.add(name, outside, "www").host;
        bridge(host, "lan");
        host.sh(&format!("ip address add {inside}/24 dev lan"));
        host.sysctl("ipv4/ip_forward", "1");
        host.nft(
            "table ip home {
                chain input { type filter hook input priority 0; iifname eth0 ct state new drop; }
                chain forward { type filter hook forward priority 0; iifname eth0 ct state new drop; }
                chain nat { type nat hook postrouting priority 100; oifname eth0 masquerade; }
            }",
        );
    }

    /// A reader knows a host's HIT only after a command has printed it there.
    pub fn note_hit(&mut self, host: &str, output: &str) {
        if let Some(hit) = output.lines().next().and_then(|line| line.parse::<Hit>().ok()) {
            self.hits.insert(format!("{}_HIT", host.to_uppercase()), hit.to_string());
        } else if output.starts_with("hip1") {
            self.hits.insert("TOKEN".into(), output.trim().into());
        } else if let Ok(json) = serde_json::from_str::<serde_json::Value>(output)
            && let Some(signer) = json["networks"][0]["signer"].as_str()
        {
            self.hits.insert("SIGNER".into(), signer.into());
        }
    }

    pub fn with_hits(&self, text: &str) -> String {
        let words = text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
        let fill = |word: &str| {
            let mut hits = self.hits.iter();
            match hits.find(|(placeholder, _)| word.starts_with(*placeholder)) {
                Some((placeholder, hit)) => word.replace(placeholder, hit),
                None => word.into(),
            }
        };
        words.map(fill).collect()
    }

    /// Runs a command that a page takes as done.
    #[track_caller]
    pub fn sh(&mut self, host: &str, script: &str) -> String {
        let output = self[host].sh(&self.with_hits(script));
        self.note_hit(host, &output);
        output
    }
}

impl Index<&str> for Network {
    type Output = Machine;

    fn index(&self, name: &str) -> &Machine {
        self.machines.get(name).unwrap_or_else(|| panic!("there is no machine {name}"))
    }
}

impl IndexMut<&str> for Network {
    fn index_mut(&mut self, name: &str) -> &mut Machine {
        self.machines.get_mut(name).unwrap_or_else(|| panic!("there is no machine {name}"))
    }
}
