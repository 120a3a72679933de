//! The default gateway for IPv4. Only Linux tells it without a system library.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};

/// That of this thread's network namespace, which need not be the process's.
const TABLE: &str = "/proc/thread-self/net/route";
const MAX_ROUTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Gateway {
    pub(super) address: Ipv4Addr,
    /// Our address on its link.
    pub(super) local: Ipv4Addr,
}

impl Gateway {
    /// With a `remote`, only if the default route is the one that leads there.
    pub(super) fn find(remote: Option<Ipv4Addr>) -> Option<Self> {
        let lines = BufReader::new(File::open(TABLE).ok()?).lines().map_while(Result::ok);
        let address = default_gateway(lines.take(MAX_ROUTES), remote)?;
        // Connecting asks the routing table, and sends nothing.
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
        socket.connect((address, crab_nat::GATEWAY_PORT)).ok()?;
        let IpAddr::V4(local) = socket.local_addr().ok()?.ip() else { return None };
        Some(Self { address, local })
    }
}

fn default_gateway(
    table: impl Iterator<Item = impl AsRef<str>>,
    remote: Option<Ipv4Addr>,
) -> Option<Ipv4Addr> {
    let address =
        |hex: &str| Some(Ipv4Addr::from(u32::from_str_radix(hex, 16).ok()?.to_ne_bytes()));
    let matching = table.filter_map(|line| {
        let fields: Vec<&str> = line.as_ref().split_whitespace().collect();
        let &[_, network, gateway, _, _, _, metric, mask, ..] = &fields[..] else { return None };
        let [network, gateway, mask] = [network, gateway, mask].map(address);
        let (mask, metric) = (mask?, metric.parse::<i64>().ok()? as u32);
        let matches = mask.is_unspecified() || remote? & mask == network?;
        matches.then_some((mask.is_unspecified(), metric, gateway?))
    });
    let (is_default, _, gateway) =
        matching.min_by_key(|&(is_default, metric, _)| (is_default, metric))?;
    (is_default && !gateway.is_unspecified()).then_some(gateway)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(network: [u8; 4], mask: [u8; 4], gateway: [u8; 4], metric: i32) -> String {
        let [network, mask, gateway] = [network, mask, gateway].map(u32::from_ne_bytes);
        format!("eth0\t{network:08X}\t{gateway:08X}\t0003\t0\t0\t{metric}\t{mask:08X}\t0\t0\t0")
    }

    #[test]
    fn only_the_best_default_route_counts_and_only_for_what_it_carries() {
        let mut table = vec![
            "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU".into(),
            route([0; 4], [0; 4], [192, 168, 2, 1], 600),
            route([0; 4], [0; 4], [192, 168, 1, 1], 100),
            route([0; 4], [0; 4], [192, 168, 3, 1], -2),
            route([10, 0, 0, 0], [255, 0, 0, 0], [192, 168, 1, 9], 700),
        ];
        let found = |table: &[String], remote: Option<[u8; 4]>| {
            default_gateway(table.iter(), remote.map(Into::into)).map(|it| it.octets())
        };
        assert_eq!(found(&table, None), Some([192, 168, 1, 1]));
        assert_eq!(found(&table, Some([203, 0, 113, 2])), Some([192, 168, 1, 1]));
        assert_eq!(found(&table, Some([10, 1, 2, 3])), None);
        // A link without a router, such as a VPN's or a modem's.
        table.push(route([0; 4], [0; 4], [0; 4], 50));
        assert_eq!(found(&table, None), None);
    }
}
