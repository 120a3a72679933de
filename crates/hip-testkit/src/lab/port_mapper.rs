//! miniupnpd on a site's router.

use std::fs;

use super::{Host, Process, wait_for};

const CONFIG: &str = "ext_ifname=wan
listening_ip=lan
http_port=5000
ipv6_disable=yes
enable_natpmp=yes
enable_upnp=yes
secure_mode=yes
uuid=00000000-0000-4000-8000-000000000001
upnp_table_name=miniupnpd
upnp_nat_table_name=miniupnpd
upnp_forward_chain=passed
upnp_nat_chain=mapped
upnp_nat_postrouting_chain=peers
";

pub struct PortMapper {
    pub process: Process,
}

impl PortMapper {
    pub(super) fn start(router: &Host, settings: &str) -> Self {
        router.nft(
            "table inet miniupnpd {
                chain passed { }
                chain mapped { }
                chain peers { }
                chain prerouting { type nat hook prerouting priority -100; jump mapped; }
            }",
        );
        fs::write(router.path("miniupnpd.conf"), format!("{CONFIG}{settings}\n")).unwrap();
        let mut process = router
            .spawn("rm -f miniupnpd.pid; exec miniupnpd -d -f miniupnpd.conf -P miniupnpd.pid");
        wait_for("miniupnpd", || {
            assert!(!process.has_exited());
            router.sh("ss -uln").contains(":5351")
        });
        Self { process }
    }
}

/// The rules of the mappings that `router` has now.
pub fn mappings(router: &Host) -> Vec<String> {
    let listing = router.sh("nft list chain inet miniupnpd mapped");
    listing.lines().filter(|line| line.contains("dnat")).map(|line| line.trim().into()).collect()
}
